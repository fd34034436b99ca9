/*
 * /proc, as seen from our own PID namespace. `procfs` is always the descriptor that procfs_open
 * returned, which the caller owns. Any thread.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/array.h"
#include "base/buffer.h"
#include "base/error.h"
#include "os/pid_list.h"

/* What /proc adds to the path of a deleted file. */
#define PROCFS_DELETED " (deleted)"

/* A mapping, which is executable unless procfs_next_range gave it. */
struct procfs_mapping {
    uint64_t start;
    uint64_t end;
    uint64_t offset;
    uint64_t device;
    uint64_t inode; /* 0 if no file is behind it */
    const char *path;
};

struct procfs_access {
    bool executes;
    bool is_shared;
};

struct procfs_status {
    pid_t pid; /* of the process, also when a thread was asked about */
    pid_t parent;
    pid_t tracer; /* 0 if there is none */
    uid_t uid;    /* the real one */
    unsigned threads;
    uint64_t code_size; /* the bytes of its mappings that can be executed and not written */
    char state;
};

/* Mounts a private /proc if the one in place is another namespace's. Returns a descriptor. */
int procfs_open(struct error *error);

/* Each appends to the list. */
int procfs_list_processes(int procfs, struct pid_list *list);
int procfs_list_threads(int procfs, pid_t pid, struct pid_list *list);
/* The processes or threads in the folder at `path` below `parent`, which is any folder of /proc. */
int procfs_list_ids(int parent, const char *path, struct pid_list *list);

/*
 * Reads /proc/PID/NAME. `stat` waits while the process is stuck in an exec; `maps`, `cmdline` and
 * `environ` also while it holds its memory's lock; `cgroup` while any task is being moved.
 */
int procfs_load(int procfs, pid_t pid, const char *name, struct buffer *out);
/* These two wait for no stuck process. */
int procfs_read_status(int procfs, pid_t pid, struct procfs_status *status);
bool procfs_is_kernel_thread(int procfs, pid_t pid);

/*
 * Takes the next executable mapping from the text of a maps file, which it changes, and moves
 * `text` on. Returns false at the end.
 */
bool procfs_next_mapping(char **text, struct procfs_mapping *mapping);
/* Like procfs_next_mapping, but takes a mapping of any kind. */
bool procfs_next_range(char **text, struct procfs_mapping *mapping, struct procfs_access *access);
/* Shared anonymous memory and huge pages count, although the kernel keeps them in files. */
bool procfs_is_anonymous(const struct procfs_mapping *mapping);
bool procfs_is_deleted(const struct procfs_mapping *mapping);
/* The length of a path from /proc without PROCFS_DELETED. */
size_t procfs_path_length(const char *path);

/* Whether this process has a capability, such as CAP_BPF. */
bool procfs_has_capability(int capability);
