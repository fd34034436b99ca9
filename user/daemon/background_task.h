/*
 * Slow work on a thread of its own, which rings the daemon's wake-up when it is done. Zeroed is
 * idle. One thread starts and collects it.
 */
#pragma once

#include <stdatomic.h>

#include "os/thread.h"

struct background_task {
    struct thread thread;
    void (*work)(void *context);
    void *context;
    int wakeup;
    atomic_bool done;
};

/* If no thread can be had, the work is done before this returns. */
void background_task_start(struct background_task *task, const char *name, int wakeup,
                           void (*work)(void *context), void *context);
/* Returns true once, when the work is done. The task is then idle, and its results can be read. */
bool background_task_collect(struct background_task *task);

static inline bool background_task_is_idle(const struct background_task *task)
{
    return !task->work;
}
