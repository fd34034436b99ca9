#include "runtimes/target.h"

#include <stdlib.h>

#include "runtimes/job.h"

struct runtime_target {
    struct runtime_job opening;
    struct runtime_shared *shared;
    pid_t pid;
    pid_t tid;
    uint64_t landmark;
    struct process_handle handle;
};

static void open_handle(struct runtime_job *job)
{
    struct runtime_target *target = (struct runtime_target *)job;
    if (process_handle_init(&target->handle, target->shared->procfs, target->pid))
        return;
    process_handle_open(&target->handle, target->tid);
    process_handle_confirm(&target->handle, target->landmark);
}

static void destroy(struct runtime_job *job)
{
    struct runtime_target *target = (struct runtime_target *)job;
    struct process_handle *handle = &target->handle;
    /* The root comes last, since it can be the last use of a file system that hangs. */
    const int descriptors[] = {handle->folder, handle->memory, handle->root};
    for (size_t i = 0; job->workers && i < sizeof(descriptors) / sizeof(*descriptors); i++)
        workers_close(job->workers, runtime_target_key(target), NULL, descriptors[i]);
    if (!job->workers)
        process_handle_deinit(handle);
    runtime_shared_release(target->shared);
    free(target);
}

struct runtime_target *runtime_target_create(struct runtime_shared *shared, pid_t pid)
{
    struct runtime_target *target = malloc(sizeof(*target));
    if (!target)
        return NULL;
    *target = (struct runtime_target){
        .shared = runtime_shared_hold(shared), .pid = pid, .handle = PROCESS_HANDLE_EMPTY};
    runtime_job_init(&target->opening, shared->workers, open_handle, destroy);
    return target;
}

struct runtime_target *runtime_target_hold(struct runtime_target *target)
{
    runtime_job_hold(&target->opening);
    return target;
}

void runtime_target_release(struct runtime_target *target)
{
    if (target)
        runtime_job_release(&target->opening);
}

bool runtime_target_open(struct runtime_target *target, pid_t tid, uint64_t landmark)
{
    if (target->opening.is_started)
        return true;
    target->tid = tid;
    target->landmark = landmark;
    return runtime_job_start(&target->opening, runtime_target_key(target), NULL);
}

const struct process_handle *runtime_target_await(struct runtime_target *target)
{
    return runtime_job_await(&target->opening) ? &target->handle : NULL;
}

pid_t runtime_target_pid(const struct runtime_target *target)
{
    return target->pid;
}

uint64_t runtime_target_key(const struct runtime_target *target)
{
    return workers_process_key(target->pid);
}
