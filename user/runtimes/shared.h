/*
 * The state that all runtimes share: their part of the memory budget, the pool, the signal to stop,
 * and the warnings given so far. A counted reference, since names and jobs can outlive their
 * recorder. Any thread.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/buffer.h"
#include "base/map.h"
#include "os/workers.h"

struct runtime_shared_options {
    int procfs;              /* is copied */
    struct workers *workers; /* may be NULL if no names are to be fetched */
    size_t limit;            /* bytes */
};

struct runtime_shared {
    atomic_uint references;
    int procfs;
    struct workers *workers;
    atomic_size_t limit; /* follows the room in the budget */
    atomic_size_t bytes;
    atomic_uint long_jobs;
    atomic_bool stopping;
    int cancel;                  /* readable once `stopping` is set */
    pthread_mutex_t warned_lock; /* for `warned` */
    struct map warned;
};

/* NULL on failure. */
struct runtime_shared *runtime_shared_create(const struct runtime_shared_options *options);
struct runtime_shared *runtime_shared_hold(struct runtime_shared *shared);
void runtime_shared_release(struct runtime_shared *shared);
/* Cancels the long jobs, and gives them a second to tidy up. */
void runtime_shared_stop(struct runtime_shared *shared);

/* Runs a function as a long job of the pool. It must end soon once `stopping` is set. */
int runtime_shared_start_long(struct runtime_shared *shared, void (*run)(void *argument),
                              void *argument);

/* Moves a charge that its owner keeps in `charged` to a new amount. */
void runtime_shared_charge(struct runtime_shared *shared, size_t *charged, size_t bytes);
/* Whether a process that has `held` bytes already may have more. Warns if not. */
bool runtime_shared_has_room(struct runtime_shared *shared, size_t held);
/* Whether what can be had again should be given up. */
bool runtime_shared_is_tight(const struct runtime_shared *shared);

/* Each problem is told once, of the first process that has it. `pid` may be 0. */
void runtime_shared_warn(struct runtime_shared *shared, pid_t pid, const char *problem);
