/*
 * What a binary cache shares with the jobs that read for it, which may outlast the cache. Private
 * to the binary*.c files. A counted reference.
 */
#pragma once

#include "model/binary.h"

/* Keys of the parts under a binary's root. */
enum {
    BINARY_KEY_UNWIND,
    BINARY_KEY_SYMBOLS,
    BINARY_KEY_LINES,
    BINARY_KEY_CODE, /* plus a block's number in the file */
};

struct binary_store {
    atomic_uint references;
    struct parts parts;
    size_t share; /* the size that a part should have; it never changes */
    extra_format_list *formats;

    /* The owner's. */
    struct map binaries;       /* by identity */
    ARRAY(struct part *) lent; /* held for the results of binary_cfi */
    ARRAY(struct binary *) borrowers;
    uint64_t lent_at;

    pthread_mutex_t lock;  /* for the three maps below, whose keys are modules' serials */
    struct map retry_at;   /* no job is started before this time */
    struct map identities; /* found by jobs, and not yet taken by binary_attach */
    struct map verified;   /* a later change time at which the file still had its content */
};

void binary_store_release(struct binary_store *store);
/* Holds a part until the owner moves on to another stack. Releases it at once on failure. */
int binary_store_lend(struct binary *binary, struct part *part);

/* The owner may attach it while another thread asks for names. */
static inline struct binary *binary_of(const struct module *module)
{
    return __atomic_load_n(&module->binary, __ATOMIC_ACQUIRE);
}

/* Of an attached module. */
static inline struct elf_origin binary_origin(const struct module *module)
{
    return (struct elf_origin){module_content(module), module->root, module->path,
                               binary_of(module)->store->formats};
}

struct part_request {
    struct module *module;
    struct part *parent; /* held */
    uint64_t key;
    /* Runs on a worker. Sets `result` even if it fails. -ESTALE makes the parent be forgotten. */
    int (*load)(const struct part_request *request, struct part **result);
    unsigned shares; /* of memory that the loading may take */
};

/* Finds or loads a part of an attached module, and returns it held; or NULL. */
struct part *binary_get_part(const struct part_request *request);
/* The identity of the module's content; 0 if that cannot be had, now or ever. */
uint64_t binary_get_identity(struct binary_store *store, struct module *module);

/* Closes a debug file on the workers of a module that it was opened for. */
void binary_close_kept_file(struct workers *workers, struct kept_file *file);

/* The CFI whose range has the address, with the held part that it is in; or NULL. Any thread. */
const struct cfi *binary_get_cfi(struct module *module, uint64_t address, struct part **held);
