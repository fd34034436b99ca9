/*
 * A piece of I/O on a target, which a worker does for a thread that must not hang.
 *
 * The job is the first member of a struct that owns all that `run` touches, because whoever waits
 * for it may give up and go on. A counted reference. One thread starts it; any may await it.
 */
#pragma once

#include <stdatomic.h>

#include "os/workers.h"

struct runtime_job {
    struct worker_job base;
    struct workers *workers; /* a reference; NULL to run on the thread that starts the job */
    void (*run)(struct runtime_job *job);
    void (*destroy)(struct runtime_job *job); /* on any thread */
    atomic_uint references;
    atomic_bool is_started;
    atomic_bool has_run;
};

/* The caller has the first reference. */
void runtime_job_init(struct runtime_job *job, struct workers *workers,
                      void (*run)(struct runtime_job *job),
                      void (*destroy)(struct runtime_job *job));
void runtime_job_hold(struct runtime_job *job);
void runtime_job_release(struct runtime_job *job);

/*
 * `key` and `what` are as in worker_job. Returns false if the key's queue is full, after which the
 * job may be started again. Waits only where no worker can be had.
 */
bool runtime_job_start(struct runtime_job *job, uint64_t key, const char *what);
/* Waits until the job has run or is overdue, and returns whether it has run. */
bool runtime_job_await(struct runtime_job *job);
