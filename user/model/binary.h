/*
 * A binary is the content of an ELF file: its unwind data and its names, each read when first
 * needed. Modules with the same content (build id and names, else a hash) share one, whatever their
 * paths.
 *
 * One thread, the owner, uses the cache and binary_cfi. Once binary_attach has returned for a
 * module, any thread may ask for that module's names.
 */
#pragma once

#include <pthread.h>

#include "base/budget.h"
#include "base/extents.h"
#include "base/map.h"
#include "model/module.h"
#include "symbols/table.h"
#include "unwind/cfi.h"

/* Where its rows are in the kernel. The owner's. */
struct binary_rows {
    struct extent extent; /* empty if they are not there */
    uint64_t base;
    uint64_t retry_at;
};

struct binary {
    uint64_t identity;
    atomic_uint users;
    struct budget *budget;
    uint64_t used_at; /* the owner's */
    struct binary_rows rows;

    pthread_mutex_t cfi_lock; /* held to load it; unloading takes names_lock too */
    atomic_bool cfi_loaded;
    struct cfi cfi;

    pthread_mutex_t names_lock;
    bool symbols_loaded;
    struct symbol_table symbols;
    atomic_size_t bytes;
};

struct binary_cache {
    struct budget *budget;
    size_t limit; /* bytes of parsed data to keep */
    struct map binaries;
};

/* Every module must have gone first. */
void binary_cache_deinit(struct binary_cache *cache);
/* Frees unused binaries, handing their rows to `release`, and unloads the least used past the
 * limit. */
void binary_cache_sweep(struct binary_cache *cache,
                        void (*release)(void *context, struct extent rows), void *context);

/* Sets module->binary for an ELF module, unless its file can no longer be read. */
void binary_attach(struct binary_cache *cache, struct module *module, uint64_t now);

/* NULL if the file was rewritten before it could be read. Valid until the next sweep. */
const struct cfi *binary_cfi(struct module *module, uint64_t address);

/*
 * Returns the start of the function at one of the file's addresses, or the address itself if that
 * is unknown. Sets `named`, and appends the name, if a symbol covers it; `name` may be NULL.
 */
uint64_t binary_find_function(struct module *module, uint64_t address, bool *named,
                              struct buffer *name);

/* As symbol_language, for the code at that address. Call it after binary_find_function. */
const char *binary_language(struct module *module, uint64_t address);

bool binary_read_code(const struct module *module, uint64_t address, void *bytes, size_t size);
