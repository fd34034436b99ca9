/*
 * Runs jobs that may hang, away from the threads that must not. Jobs with one key run in order, on
 * a thread that lasts as long as they do, so one that hangs holds up only its own kind. Any thread.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct worker_job {
    uint64_t key;
    void (*run)(struct worker_job *job);
    void (*release)(struct worker_job *job); /* the worker has finished with it */
    /* Private. */
    struct worker_job *next;
    uint64_t submitted_at;
    bool done;
};

/* Keys: what a job may hang on. */
static inline uint64_t workers_device_key(uint64_t device)
{
    return device << 1;
}

static inline uint64_t workers_process_key(pid_t pid)
{
    return (uint64_t)pid << 1 | 1;
}

#define WORKERS_PATIENCE_NS 2000000000ull

struct workers;

int workers_create(uint64_t patience, struct workers **result);
/* Waits for the jobs, but leaves behind those of a worker that is stuck. */
void workers_destroy(struct workers *workers);

/* After an error, neither of the job's functions is called. */
int workers_submit(struct workers *workers, struct worker_job *job);
/* Returns whether it has run. Waits until it, or the job in its way, is older than the patience. */
bool workers_await(struct workers *workers, const struct worker_job *job);
/* Whether the job has run. Never waits. */
bool workers_has_run(struct workers *workers, const struct worker_job *job);
