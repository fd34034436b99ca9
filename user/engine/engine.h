/*
 * What all recordings share: the BPF programs, the merge, the workers, and two threads, which
 * a third watches.
 *
 *     rings, side band -> drain thread -> merge -> dispatch thread -> each output's queue
 *     rundown, start, stop -> control thread -^
 *
 * The control thread is whichever one calls the functions here and in control.h, one at a time.
 * Every recording must be destroyed before its engine.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/budget.h"
#include "base/error.h"
#include "os/containers.h"
#include "os/workers.h"

#define ENGINE_DEFAULT_MEMORY ((size_t)256 << 20)
#define ENGINE_MAX_PLUGINS 16
#define ENGINE_MAX_STALLS 64

struct plugin;

struct engine_options {
    size_t memory;        /* the whole budget */
    size_t ring_size;     /* for each CPU; 0 to choose it from the budget */
    bool many_copies;     /* stacks will be copied, not walked, so the rings should be larger */
    bool has_thread_maps; /* a source may keep an entry in the kernel for each thread */
    bool no_runtimes;     /* leave interpreters, JITs and their files alone */
    /* Borrowed, or NULL: memory of this process that is allowed on top of the budget. */
    const struct budget *on_top;
    struct containers_options containers;
    const struct plugin *const *plugins; /* borrowed */
    size_t plugin_count;
    uint32_t unloaded_plugins; /* bit set of those whose BPF programs no recording will need */
};

struct engine;

/* Returns -EINVAL if the sizes cannot work. Loads nothing. */
int engine_check(const struct engine_options *options, struct error *error);
/* Whether the budget has room to load another BPF object while the engine runs. */
bool engine_has_room_to_load(const struct engine_options *options);

/* Also returns -EINVAL if the sizes cannot work. */
int engine_create(const struct engine_options *options, struct engine **result,
                  struct error *error);
void engine_destroy(struct engine *engine);
/* Destroys it, and waits until the kernel has freed every BPF object. */
void engine_unload(struct engine *engine);

/* Readable when some recording wants its service. Call engine_acknowledge before giving that. */
int engine_fd(const struct engine *engine);
void engine_acknowledge(const struct engine *engine);

/* Whether each CPU has just been seen outside the BPF programs that write records. */
bool engine_is_quiet(const struct engine *engine);

/* Any thread may use it. */
struct budget *engine_budget(struct engine *engine);
/* The part of the budget that is in BPF maps and perf rings. */
size_t engine_kernel_bytes(const struct engine *engine);
/* The CPU time of the workers, which the process's own CPU clock leaves out. */
uint64_t engine_workers_cpu_ns(const struct engine *engine);

struct engine_stall {
    char what[WORKER_WHAT_SIZE];
    uint64_t duration;
    bool stops_all; /* a thread that every recording needs, and not a worker */
};

/* Returns how many it filled in. Those that stop all come first, and then the longest. */
size_t engine_list_stalls(const struct engine *engine,
                          struct engine_stall stalls[static ENGINE_MAX_STALLS]);
