/*
 * A binary is the content of an ELF file. Modules with the same content (build id and names, else a
 * hash) share one, whatever their paths. Its unwind data, symbols, names and code are read in parts
 * when first needed, and are dropped, least used first, to stay within the cache's limit.
 *
 * A call that has to read waits for a job on the module's workers. If the file system does not
 * answer, it fails for now, and the same call succeeds later.
 *
 * One thread, the owner, uses the cache, binary_attach, binary_cfi and binary_compile_rows. Any
 * thread may ask for names and code.
 */
#pragma once

#include "base/extents.h"
#include "base/parts.h"
#include "elf/extra_lines.h"
#include "model/module.h"
#include "symbols/table.h"
#include "unwind/flow/memory.h"
#include "unwind/rows.h"

/* The rows that the kernel has for the file's addresses from `start` to `end`. */
struct row_run {
    uint64_t start;
    uint64_t end;
    uint64_t base; /* as in struct rows */
    struct extent extent;
    uint64_t used_at;
    bool is_whole; /* it has many pieces, which were loaded ahead of need */
};

/* See stacks/tables.h. The owner's. */
struct binary_rows {
    ARRAY(struct row_run) runs; /* sorted, and none overlap */
    uint32_t version;           /* rises when `runs` changes */
    uint32_t dropped_in;        /* the last version in which a run went */
    uint32_t misses;            /* samples that have made it load rows */
    uint64_t missed_at;
    uint64_t retry_at;
};

struct binary_store;

struct binary {
    uint64_t identity;
    atomic_uint users; /* modules */
    atomic_uint code_loads;
    struct binary_store *store;
    struct part root;
    /* The owner's. */
    uint64_t used_at;
    struct binary_rows rows;
    const struct cfi *last_cfi; /* the latest result of binary_cfi, while that is valid */
};

/* The caller sets `budget`, `limit` and `formats`, and zeroes the rest. */
struct binary_cache {
    struct budget *budget;
    size_t limit; /* bytes to keep, those of loads under way included; 0 for no limit */
    extra_format_list *formats;
    struct binary_store *store;
    struct flow_memory flow; /* what was found in their instructions */
    uint64_t effort_paid_until;
};

/* No thread may be in a call. A job that is stuck frees what it still holds when it ends. */
void binary_cache_deinit(struct binary_cache *cache);
/* Frees the binaries that no module uses, handing their rows to `release`. */
void binary_cache_sweep(struct binary_cache *cache,
                        void (*release)(void *context, struct extent rows), void *context);
/* Calls `visit` for every binary in the cache that `member` is in. */
void binary_visit_all(const struct binary *member,
                      void (*visit)(void *context, struct binary *binary), void *context);

/*
 * Sets module->binary for an ELF module, unless its file cannot be read. `now` is the time of the
 * stack at hand, and so the same for all of its frames.
 */
void binary_attach(struct binary_cache *cache, struct module *module, uint64_t now);

/*
 * CFI whose range has the address; NULL if the file cannot be read. Valid until the next sweep, or
 * the next binary_attach with another time.
 */
const struct cfi *binary_cfi(struct module *module, uint64_t address);
/* The kernel's rows for the range that binary_cfi gives. Deinit is safe after a failure. */
int binary_compile_rows(struct module *module, uint64_t address, struct rows *rows,
                        struct address_range *range);
/* About how many functions have unwind data, if that is in pieces; else 0. */
uint64_t binary_split_functions(struct module *module);

/*
 * Returns the start of the function at one of the file's addresses, or the address itself if that
 * is unknown. Appends the name if a symbol covers it; `name` may be NULL. Sets `named` if the
 * start is also an entry, and not a label or a cold part.
 */
uint64_t binary_find_function(struct module *module, uint64_t address, bool *named,
                              struct buffer *name);
/* As symbol_language, for the code at that address. */
const char *binary_language(struct module *module, uint64_t address);

/* The functions that are active at an address, innermost first. Zeroed, it has none. */
struct binary_scopes {
    size_t count;
    struct extra_scope items[EXTRA_MAX_SCOPES]; /* whose texts last until the deinit */
    struct parts *parts;
    struct part *held;
};

/*
 * Only an extra table gives any. `function` is what binary_find_function gave for the address.
 * Returns false if the file could not be read. Deinit is always safe.
 */
bool binary_scopes_init(struct binary_scopes *scopes, struct module *module, uint64_t function,
                        uint64_t address);
void binary_scopes_deinit(struct binary_scopes *scopes);

/* Whether a read of the module's file is overdue or has just failed, so names may yet come. */
bool binary_is_delayed(const struct module *module);

/* Rises whenever binary_read_code has to read the module's file. */
static inline unsigned binary_code_loads(const struct module *module)
{
    return module->binary ? module->binary->code_loads : 0;
}

bool binary_read_code(const struct module *module, uint64_t address, void *bytes, size_t size);
