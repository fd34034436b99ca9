#include "daemon/background_task.h"

static void *run(void *argument)
{
    struct background_task *task = argument;
    task->work(task->context);
    task->done = true;
    wakeup_ring(task->wakeup);
    return NULL;
}

void background_task_start(struct background_task *task, const char *name, int wakeup,
                           void (*work)(void *context), void *context)
{
    *task = (struct background_task){.work = work, .context = context, .wakeup = wakeup};
    if (thread_start(&task->thread, name, run, task))
        run(task);
}

bool background_task_collect(struct background_task *task)
{
    if (!task->done)
        return false;
    thread_join(&task->thread);
    *task = (struct background_task){0};
    return true;
}
