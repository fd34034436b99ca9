/*
 * Finds the file behind a process's mapping, and no other of the same name. It takes two steps,
 * since the process and the file system can each hang: file_finder_pin waits only for the process,
 * and file_finder_open only for file systems. Any thread.
 */
#pragma once

#include "model/module.h"

struct file_finder {
    int procfs;
    struct stat own_root;
    struct stat own_mounts;
};

/* It keeps its own copy of `procfs`. Deinit is safe after a failure. */
int file_finder_init(struct file_finder *finder, int procfs);
void file_finder_deinit(struct file_finder *finder);

/* What only the process could give. The caller owns the descriptors, which have opened nothing. */
struct file_pins {
    int file; /* -1 if the mapping is gone, or we may not follow it */
    int root; /* -1 if the process sees the files that we do, or is gone */
    uint64_t root_device;
    bool root_is_apart;  /* it is known to be another mount than the file's */
    bool has_our_mounts; /* the process was there, and in our mount namespace */
};

struct file_pins file_finder_pin(const struct file_finder *finder,
                                 const struct module_request *request);
/* Returns a descriptor. */
int file_finder_open(const struct file_finder *finder, const struct module_request *request,
                     const struct file_pins *pins);

/*
 * The subvolumes and snapshots of a btrfs repeat inode numbers, and a mapping gives one device for
 * them all, in maps and in perf's notices alike. This is a hash that tells such files apart, also
 * through an overlay. It is 0 on other file systems, and if `fd` is an error.
 */
uint64_t file_finder_subvolume(int fd);
/* Like file_finder_subvolume; 0 also unless the pinned file has the mapping's inode number. */
uint64_t file_finder_pinned_subvolume(const struct file_pins *pins,
                                      const struct procfs_mapping *mapping);
