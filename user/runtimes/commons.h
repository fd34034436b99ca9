/*
 * What all runtimes' threads and tables share: one share of the memory budget, the signal to stop,
 * and which warnings were given. A counted reference, since names outlive their recorder. Any
 * thread.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/map.h"
#include "kernel/threads.h"

struct commons {
    atomic_uint references;
    size_t limit;
    atomic_size_t bytes;
    atomic_uint threads;
    atomic_bool stopping;
    int cancel; /* readable from then on */
    pthread_mutex_t lock;
    struct map warned;
    pthread_mutex_t kernel_lock;
    struct kernel *kernel; /* borrowed, so NULL once the recorder has stopped */
};

/* NULL on failure. */
struct commons *commons_create(size_t limit);
struct commons *commons_hold(struct commons *commons);
void commons_release(struct commons *commons);

/* Waits for a listing that is under way. */
void commons_set_kernel(struct commons *commons, struct kernel *kernel);
/* As kernel_list_jvm_threads; -ECANCELED without a kernel. */
int commons_list_jvm_threads(struct commons *commons, pid_t pid, struct buffer *out);

/* Moves a charge that its owner keeps in `charged` to a new amount. */
void commons_charge(struct commons *commons, size_t *charged, size_t bytes);
/* For a process that has `held` bytes already. Warns if not. */
bool commons_has_room(struct commons *commons, size_t held);
/* Whether what can be had again should be given up. */
bool commons_is_tight(const struct commons *commons);

/* Each problem is told once, of the first process that has it. */
void commons_warn(struct commons *commons, pid_t pid, const char *problem);
