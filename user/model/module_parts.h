/* What the module*.c files share. Any thread. */
#pragma once

#include <pthread.h>

#include "base/map.h"
#include "model/file_finder.h"

struct module_cache {
    atomic_uint references; /* an opening that hangs can outlast the owner */
    struct workers *workers;
    struct file_finder finder;
    atomic_bool warned;
    atomic_size_t copied; /* bytes, in the copies of its files */
    atomic_size_t copy_limit;
    struct module *anonymous;
    pthread_mutex_t lock;       /* for the modules and maps below */
    struct module *vdso;        /* NULL after module_cache_destroy */
    struct module *compat_vdso; /* NULL until a 32-bit process has been read */
    struct map files;  /* by module_file_key; an inode cannot be reused while we hold it open */
    struct map pinned; /* by module_file_key: the opening that has pinned it and is in a queue */
    struct map devices_with_subvolumes; /* of the modules in `files` */
};

/* The job that finds the module for which a stand-in stands. */
struct opening {
    struct worker_job job;
    atomic_uint references; /* the stand-in's and the worker's */
    struct module_cache *cache;
    struct module_request request;
    struct procfs_mapping mapping;
    struct file_pins pins;
    uint64_t subvolume; /* 0 unless the device is known to have them, and the file was pinned */
    bool has_followed;  /* it has queued behind another opening of the file, without pins */
    struct module *result;
    char path[];
};

/* A mapping does not say which subvolume it is of, so it never finds such a file by itself. */
static inline uint64_t module_file_key(const struct procfs_mapping *mapping, uint64_t subvolume)
{
    return mapping->inode ^ mapping->device * 0x9e3779b97f4a7c15ull ^ subvolume;
}

/* module.c. The two that create return NULL without memory. */
struct module *module_create(const char *path, enum module_kind kind);
struct module *module_create_unopened(const struct procfs_mapping *mapping);
/* Takes over the descriptor, which may be an error instead. Reads the file. */
void module_attach_file(struct module *module, int descriptor);
/* Asks no server. Unless it `may_wait`, it is false for a file whose check could hang. */
bool module_seems_untouched(const struct module *module, bool may_wait);
/* Drops a reference. Returns the opening's result, if that is now the caller's to release. */
struct module *opening_release(struct opening *opening);

/* module_cache.c */
/* Each returns a reference, or NULL. Unless it `may_wait`, it misses files whose check could hang.
 */
struct module *module_cache_look_up(struct module_cache *cache, uint64_t key);
struct module *module_cache_find_file(struct module_cache *cache,
                                      const struct procfs_mapping *mapping, uint64_t subvolume,
                                      bool may_wait);
/* Like module_cache_find_file, but gives the image inside the file if the mapping is of one. */
struct module *module_cache_find(struct module_cache *cache, const struct procfs_mapping *mapping,
                                 uint64_t subvolume, bool may_wait);

bool module_cache_has_subvolumes(struct module_cache *cache, uint64_t device);
void module_cache_remember(struct module_cache *cache, struct module *module, uint64_t key);
/* Offers `fresh`, which may be NULL. Returns a reference to the one that is kept, or NULL. */
struct module *module_cache_share_compat_vdso(struct module_cache *cache, struct module *fresh);

/* module_images.c. Both return a reference: to the mapping's image, or to `file` if it has none. */
/* Reads nothing, and returns NULL if it would have to. */
struct module *module_images_find(struct module_cache *cache, struct module *file,
                                  const struct procfs_mapping *mapping, bool may_wait);
/* NULL only without memory. */
struct module *module_images_open(struct module_cache *cache, struct module *file,
                                  const struct module_request *request,
                                  const struct file_pins *pins);

/* module_opening.c */
/* Gives a module whose file has just been opened what later reads of it need. */
void opening_equip(struct module_cache *cache, struct module *module,
                   const struct module_request *request, const struct file_pins *pins);
/* Makes `stand_in` a stand-in, whose file or 32-bit vDSO a worker opens. */
int opening_begin(struct module_cache *cache, struct module *stand_in,
                  const struct module_request *request);
/* Does an opening's work on this thread. Returns a reference, or NULL. */
struct module *opening_run_here(struct module_cache *cache, const struct module_request *request);
