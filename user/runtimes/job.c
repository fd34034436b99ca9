#include "runtimes/job.h"

#include <errno.h>
#include <stddef.h>

static void run_job(struct worker_job *base)
{
    struct runtime_job *job = (struct runtime_job *)base;
    job->run(job);
    job->has_run = true;
}

static void release_job(struct worker_job *base)
{
    runtime_job_release((struct runtime_job *)base);
}

void runtime_job_init(struct runtime_job *job, struct workers *workers,
                      void (*run)(struct runtime_job *job),
                      void (*destroy)(struct runtime_job *job))
{
    *job = (struct runtime_job){.base = {.run = run_job, .release = release_job},
                                .run = run,
                                .destroy = destroy,
                                .references = 1};
    if (workers)
        job->workers = workers_hold(workers);
}

void runtime_job_hold(struct runtime_job *job)
{
    job->references++;
}

void runtime_job_release(struct runtime_job *job)
{
    if (atomic_fetch_sub(&job->references, 1) != 1)
        return;
    struct workers *workers = job->workers;
    job->destroy(job);
    workers_release(workers);
}

bool runtime_job_start(struct runtime_job *job, uint64_t key, const char *what)
{
    job->base.key = key;
    job->base.what = what;
    job->references++;
    int status = job->workers ? workers_submit(job->workers, &job->base) : -ENOMEM;
    if (status)
        job->references--;
    /* Where no more threads are allowed, a risk of waiting is better than no frames at all. */
    if (status == -ENOMEM)
        run_job(&job->base);
    job->is_started = status != -EBUSY;
    return job->is_started;
}

bool runtime_job_await(struct runtime_job *job)
{
    if (!job->is_started)
        return false;
    return job->has_run || workers_await(job->workers, &job->base);
}
