#include "runtimes/task_session.h"

#include "base/cleanup.h"
#include "runtimes/detect.h"

struct task_runtime task_session_find(const struct mapping *mappings, size_t count)
{
    CLEANUP(runtime_files_deinit) struct runtime_files files = runtime_files_find(mappings, count);
    array_for_each(file, &files.found)
        if (file->finding->runtime->tasks)
            return (struct task_runtime){file->finding->runtime, file->module->inode};
    return (struct task_runtime){0};
}

int task_session_start(const struct task_session_options *options, struct task_session **result)
{
    return options->runtime.runtime->tasks->start(options, result);
}

void task_session_stop(struct task_session *session)
{
    session->type->stop(session);
}

void task_session_destroy(struct task_session *session)
{
    if (session)
        session->type->destroy(session);
}

uint64_t task_session_take(struct task_session *session, const struct task_session_round *round)
{
    return session->type->take(session, round);
}

size_t task_session_bytes(const struct task_session *session)
{
    return session->type->bytes(session);
}
