/*
 * Slow work on a thread of its own, which rings the daemon's bell when it is done. Zeroed is idle.
 */
#pragma once

#include <stdatomic.h>

#include "os/thread.h"

struct errand {
    struct thread thread;
    void (*work)(void *context);
    void *context;
    int bell;
    atomic_bool done;
};

/* If no thread can be had, the work is done at once. */
void errand_start(struct errand *errand, const char *name, int bell, void (*work)(void *context),
                  void *context);
/* Returns true once, when it is done; it is then idle, and its results can be read. */
bool errand_collect(struct errand *errand);

static inline bool errand_is_idle(const struct errand *errand)
{
    return !errand->work;
}
