#include "runtimes/task_session.h"

#include "runtimes/dotnet_tasks.h"
#include "runtimes/kind.h"

struct task_runtime task_session_find(const struct mapping *mappings, size_t count)
{
    const struct module *module = dotnet_tasks_find(mappings, count);
    if (!module)
        return (struct task_runtime){0};
    return (struct task_runtime){(const void *)&dotnet_runtime, module->inode};
}

int task_session_start(const struct task_session_options *options, struct task_session **result)
{
    struct dotnet_tasks *tasks = NULL;
    int status = dotnet_tasks_start(
        &(struct dotnet_tasks_options){options->procfs, options->pid, options->limit}, &tasks);
    if (status == 0)
        *result = (void *)tasks;
    return status;
}

void task_session_stop(struct task_session *session)
{
    dotnet_tasks_stop((void *)session);
}

void task_session_destroy(struct task_session *session)
{
    dotnet_tasks_destroy((void *)session);
}

uint64_t task_session_take(struct task_session *session, const struct task_session_round *round)
{
    return dotnet_tasks_take((void *)session,
                             &(struct dotnet_tasks_round){round->put, round->context, round->now});
}

size_t task_session_bytes(const struct task_session *session)
{
    return dotnet_tasks_bytes((const void *)session);
}
