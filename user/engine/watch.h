/*
 * A thread that looks at the engine once a second. It notices when the drain or the dispatch thread
 * has stalled, and charges the budget for the memory that nobody else has charged.
 *
 * The engine owns it. Any thread may ask for the stall.
 */
#pragma once

#include "engine/engine.h"

struct module_cache;
struct watch;

/* The count of one thread's steps, on a cache line of its own. Only that thread writes it. */
struct progress {
    char before[64];
    atomic_uint steps;
    char after[64];
};

static inline void progress_step(struct progress *progress)
{
    unsigned steps = atomic_load_explicit(&progress->steps, memory_order_relaxed);
    atomic_store_explicit(&progress->steps, steps + 1, memory_order_relaxed);
}

struct watch_options {
    const struct progress *drain;
    const struct progress *dispatch;
    struct budget *budget;
    const struct budget *on_top; /* may be NULL; see engine_options */
    struct module_cache *modules;
    int procfs;
};

/* Borrows all that the options point to. */
int watch_create(const struct watch_options *options, struct watch **result);
/* Accepts NULL. */
void watch_destroy(struct watch *watch);

/* Fills in the stalls, of which there can be two, and returns their number. */
size_t watch_list_stalls(const struct watch *watch, struct engine_stall *stalls);
