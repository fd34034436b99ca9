/*
 * A module is what lies behind an executable mapping: an open file, an ELF image inside one, or
 * generated code. The file is opened while its process lives, so it stays readable after it is
 * deleted or replaced, or its container is gone. A file system or a process can hang, so workers
 * open and close the file, and are waited for only so long. No call here touches a target on the
 * caller's thread, unless it says so or no worker can be started.
 *
 * Modules are counted references, and may be used from any thread. The cache has a lock.
 */
#pragma once

#include <stdatomic.h>
#include <sys/stat.h>

#include "elf/debug_file.h"
#include "elf/image.h"
#include "os/procfs.h"
#include "os/workers.h"

enum module_kind {
    MODULE_ELF,
    MODULE_GENERATED, /* anonymous memory, or a file that is not ELF */
    MODULE_UNOPENED,
};

struct binary;
struct opening;

struct code_address {
    struct module *module; /* borrowed; NULL if nothing is known to be mapped there */
    uint64_t address;      /* the module's own */
};

/* When a frame was seen, and how long its name may be waited for. */
struct naming {
    uint64_t time;
    bool (*must_hurry)(void *context); /* may be NULL */
    void *context;
};

struct code_place {
    enum {
        CODE_UNNAMED,
        CODE_COMPILED,
        CODE_INTERPRETED, /* its addresses are lines */
    } kind;
    uint64_t function;
    uint64_t offset;
    uint32_t line; /* of CODE_INTERPRETED; 0 if it is unknown */
    bool is_inlined;
    uint64_t identity; /* what `identify`, if there is one, gives for this very description */
};

/* The names of a module that a runtime stands behind. Any thread. */
struct code_names {
    /* Differs where the description would. May wait. If NULL, the address is enough. */
    uint64_t (*identify)(struct code_names *names, uint64_t address, const struct naming *naming);
    struct code_place (*describe)(struct code_names *names, uint64_t address, uint64_t time,
                                  struct buffer *name);
    void (*destroy)(struct code_names *names);
    const char *language; /* as in a trace's frames; NULL if unknown */
};

/* What a higher layer has found in a module's file, and keeps with the module. */
struct module_findings {
    void (*release)(struct module_findings *findings);
};

struct module {
    atomic_uint references;
    enum module_kind kind;
    uint64_t serial; /* never reused, unlike the address */
    char *path;
    uint64_t device;
    uint64_t inode;
    uint64_t subvolume;   /* see file_finder_subvolume; 0 in a module that is not open */
    uint64_t image_start; /* of an image inside the file, to which `fd` and `copy` are positioned */
    struct module *outer; /* a reference to the file that such an image is in; else NULL */
    /* The images inside this file. Under the cache's lock. */
    struct {
        ARRAY(struct elf_image_place) places;
        uint64_t wasted_pages; /* read by searches that found none */
    } images;
    int fd;
    int copy; /* of a small file that may soon be built again in place; else -1 */
    /*
     * The root of the process that it was opened for, or -1. Jobs of the device's key may use it.
     */
    int root;
    uint64_t root_device;
    pid_t root_user;         /* `root` is closed once this thread has gone; 0 to keep it */
    uint64_t root_used_at;   /* under the cache's lock, as is `root_user` */
    struct workers *workers; /* a reference, for all use of the descriptors; NULL without a file */
    bool has_quick_status;   /* its file system answers AT_STATX_DONT_SYNC from memory */
    atomic_bool rewritten;
    _Atomic(struct module_findings *) runtimes; /* owned; see runtimes/detect.h */
    struct code_names *names;                   /* owned; NULL unless module_create_named made it */
    struct stat status;                         /* at the time of opening */
    struct elf_summary elf;
    uint64_t used_at;          /* under the cache's lock */
    struct binary *binary;     /* see binary.h */
    struct opening *opening;   /* only in a stand-in, which is MODULE_UNOPENED */
    atomic_uint *binary_users; /* to be lowered when this module goes */
};

/* Who mapped what, and when. */
struct module_request {
    pid_t tid;
    uint64_t time;
    const struct procfs_mapping *mapping;
    bool may_open; /* false for a process that nobody records */
};

struct module_cache;

/* Takes its own reference to the workers. */
int module_cache_create(int procfs, struct workers *workers, struct module_cache **result);
void module_cache_destroy(struct module_cache *cache);
/* Keeps the cache usable, after module_cache_destroy too, for a job that may hang. */
struct module_cache *module_cache_hold(struct module_cache *cache);
void module_cache_release(struct module_cache *cache);
struct workers *module_cache_workers(const struct module_cache *cache);
/* The cache's own copy of `procfs`, which lasts as long as it does. */
int module_cache_procfs(const struct module_cache *cache);
/* The bytes in modules' copies of their files. */
size_t module_cache_copied(const struct module_cache *cache);
/* Past this, files are read in place. Copies that exist stay until their modules go. */
void module_cache_limit_copies(struct module_cache *cache, size_t bytes);

/* Returns a reference; NULL only without memory. A file that cannot be had is MODULE_UNOPENED. */
struct module *module_cache_get(struct module_cache *cache, const struct module_request *request);
/*
 * Like module_cache_get, but it never waits: for a file that is not open yet, it returns a
 * stand-in.
 */
struct module *module_cache_order(struct module_cache *cache, const struct module_request *request);
/* The module that a stand-in is for, unless that is overdue; else `module`. Not a new reference. */
struct module *module_cache_settle(struct module_cache *cache, struct module *module);
/* Whether module_cache_settle would wait. */
bool module_cache_is_pending(struct module_cache *cache, const struct module *module);
/* Closes files that nothing has used for a while, so that we keep no file system busy. */
void module_cache_sweep(struct module_cache *cache);

/* A module with no file. Takes over `names`, even if it returns NULL for want of memory. */
struct module *module_create_named(const char *path, struct code_names *names);

struct module *module_hold(struct module *module);
void module_release(struct module *module);

static inline int module_content(const struct module *module)
{
    return module->copy >= 0 ? module->copy : module->fd;
}

/* Whether it may hold another file's code. A copy of a first segment starts like an ELF file. */
static inline bool module_may_be_copy(const struct module *module)
{
    return module->kind != MODULE_ELF || module->elf.code_end == 0;
}

/* Whether two modules are of one file, and of one image in it, as far as each is known. */
bool module_is_same_file(const struct module *a, const struct module *b);
/* `path` is as /proc gives it, which marks a deleted file. */
bool module_has_path(const struct module *module, const char *path);
/* Whether the file's size and time are still those at its opening. Belongs on a worker. */
bool module_is_unchanged(const struct module *module);
/* Whether the file's change time, which nothing can set back, is the same. Belongs on a worker. */
bool module_is_untouched(const struct module *module);
/* Reads from the module's file on a worker, with no cache. Waits until that is overdue. */
bool module_read(struct module *module, uint64_t offset, void *bytes, size_t size);
uint64_t module_bias(const struct module *module, const struct procfs_mapping *mapping);
