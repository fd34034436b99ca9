/*
 * The pool that does all I/O on targets, away from the threads that must not hang.
 *
 * A job has a key, which is what it may hang on: a file system or a process. Jobs with one key run
 * one at a time, in order, so a job that hangs holds up only its own key. A key becomes *overdue*,
 * and nobody waits for its jobs, in two ways:
 *
 * - It is *stalled*: one job has been blocked for the whole patience. Time spent computing,
 *   waiting for a CPU or in workers_await does not count. The log says when a stall begins and
 *   ends, and workers_list_stalls has it meanwhile.
 * - It is *slow*: jobs that were each blocked for long have used up the patience between them,
 *   which comes back at a tenth of the clock's rate. Brief jobs cost nothing, however many.
 *
 * The workers are in a process of their own that shares our memory and descriptors (see
 * thread_group.h), so getpid() in a job is not Ringside's PID.
 *
 * A counted reference. Any thread, jobs included. The pool's lock is never held during a job's
 * functions, so callers may hold locks of their own.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The submitter owns it, and keeps it valid until `release` is called. */
struct worker_job {
    uint64_t key;
    const char *what; /* the path that it works on, or NULL; a process's key needs none */
    void (*run)(struct worker_job *job);
    void (*release)(struct worker_job *job); /* the worker has finished with it */
    /* Private. */
    struct worker_job *next;
    uint64_t next_key;
    bool is_handed_on;
    bool is_long;
    bool done;
};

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

/* Starts no thread until the first job. */
int workers_create(uint64_t patience, struct workers **result);
/*
 * The creator's release. Waits for jobs that are not overdue, for little more than the patience
 * in all, and leaves the others to finish when they can. Cancel long jobs first.
 */
void workers_destroy(struct workers *workers);
/* For whatever may use the pool after workers_destroy. Release accepts NULL. */
struct workers *workers_hold(struct workers *workers);
void workers_release(struct workers *workers);

/*
 * Returns -EBUSY if the key's queue is full, and -ENOMEM if there is no memory or no thread can be
 * started. After an error, neither of the job's functions is called.
 */
int workers_submit(struct workers *workers, struct worker_job *job);
/*
 * Called from `run`, for a job that may hang on two things in turn: `run` is called again under
 * another key, and the job has run only after that. If that key's queue is full, the job ends.
 */
void workers_hand_on(struct worker_job *job, uint64_t key);
/*
 * Gives a thread of its own to a long job: one that waits on purpose, with its own deadline and
 * way to be cancelled. Its key is ignored, and it is never overdue. Errors are workers_submit's.
 */
int workers_start_long(struct workers *workers, struct worker_job *job);
/* Closes a descriptor on a worker, or here if there can be none. Ignores a negative `fd`. */
void workers_close(struct workers *workers, uint64_t key, const char *what, int fd);

/*
 * Waits until the job has run, or its key is overdue, and returns whether it has run. For a long
 * job it waits no more than the patience. While a job waits here, others with its key may run.
 */
bool workers_await(struct workers *workers, const struct worker_job *job);
/* Never waits. Returns 0 if the job has run, -ETIMEDOUT while it is overdue, else -EINPROGRESS. */
int workers_status(struct workers *workers, const struct worker_job *job);
/*
 * For the one thread of a pool that all recordings depend on, so that many keys together cannot
 * hold it up as no one key can. Its waits for blocked jobs get twice the patience, which comes back
 * at a quarter of the clock's rate. Past that, workers_await gives up on any key that is blocked.
 */
void workers_ration_waits(void);

#define WORKER_WHAT_SIZE 256

struct worker_stall {
    char what[WORKER_WHAT_SIZE]; /* a path, or "process N" */
    uint64_t duration;
};

bool workers_is_stalled(struct workers *workers, uint64_t key);
/* Fills in up to `capacity` stalls, the longest first. Returns how many there are in all. */
size_t workers_list_stalls(struct workers *workers, struct worker_stall *stalls, size_t capacity);

/* The PID of the workers' process, which is our child; 0 if there is none. */
pid_t workers_pid(struct workers *workers);
/* The CPU time of the workers' process, which our own CPU clock leaves out. */
uint64_t workers_cpu_ns(struct workers *workers);
