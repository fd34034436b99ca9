#include "daemon/background_task.h"

static void *run(void *argument)
{
    struct background_task *background_task = argument;
    background_task->work(background_task->context);
    background_task->done = true;
    wakeup_ring(background_task->wakeup);
    return NULL;
}

void background_task_start(struct background_task *background_task, const char *name, int wakeup,
                           void (*work)(void *context), void *context)
{
    *background_task = (struct background_task){.work = work, .context = context, .wakeup = wakeup};
    if (thread_start(&background_task->thread, name, run, background_task))
        run(background_task);
}

bool background_task_collect(struct background_task *background_task)
{
    if (!background_task->done)
        return false;
    thread_join(&background_task->thread);
    *background_task = (struct background_task){0};
    return true;
}
