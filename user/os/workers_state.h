/*
 * What workers.c and workers_monitor.c share. All of it is guarded by the pool's lock, which is
 * held on entry to each function here.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "base/map.h"
#include "os/thread_group.h"
#include "os/workers.h"

/* Each kind has its own limit on threads, so stuck processes leave threads for file systems. */
enum key_kind {
    KEY_DEVICE,
    KEY_PROCESS,
    KEY_KINDS,
};

/* The jobs of one key. It exists while it has any, or has not got all its patience back. */
struct job_queue {
    uint64_t key;
    struct worker_job *first; /* of those that have not begun */
    struct worker_job **last;
    size_t count;
    struct worker *runner; /* NULL if no job has the turn */
    unsigned awaiting;     /* jobs that gave up the turn in workers_await */
    unsigned resuming;     /* those of `awaiting` that want the turn back */
    uint64_t ready_at;     /* since when it has been in `ready`; else 0 */
    TAILQ_ENTRY(job_queue) link;

    uint64_t spent; /* of the patience, as of `spent_at` */
    uint64_t spent_at;
    uint64_t stalled_since; /* 0 unless it is stalled */
    uint64_t asleep_at;     /* when the monitor last saw its runner blocked */
    bool is_overdue;
    bool logged_stall;
    bool logged_slow;
    char what[WORKER_WHAT_SIZE]; /* of the job that had the turn last; may be empty */
};

struct worker {
    struct workers *pool;
    pthread_t thread;
    pid_t tid;
    pthread_cond_t wake;
    LIST_ENTRY(worker) link;      /* in `threads` or `ended` */
    LIST_ENTRY(worker) idle_link; /* in `idle`, while `is_idle` */
    bool is_idle;
    struct worker_job *long_job;
    struct job_queue *queue; /* whose turn it has */
    uint64_t began_at;
    /* Of the job in hand, as the monitor saw it last. `seen_at` is 0 if it has not. */
    uint64_t seen_at;
    uint64_t cpu;
    uint64_t blocked;
};

/* A call of workers_start_long that waits for the monitor's answer. */
struct long_request {
    struct worker_job *job;
    int status; /* -EINPROGRESS until answered */
    struct long_request *next;
};

struct workers {
    atomic_uint references;
    uint64_t patience;
    pthread_mutex_t lock;
    pthread_cond_t progress;  /* for callers: a job, a key or the monitor has changed state */
    pthread_cond_t attention; /* for the monitor */
    bool destroyed;

    struct map queues;                        /* by key */
    TAILQ_HEAD(, job_queue) ready[KEY_KINDS]; /* queues that need a thread */
    unsigned ready_count[KEY_KINDS];
    unsigned running[KEY_KINDS];
    unsigned long_jobs;
    struct long_request *long_requests;

    LIST_HEAD(, worker) threads;
    LIST_HEAD(, worker) idle; /* the latest first, so that the others time out */
    LIST_HEAD(, worker) ended;
    unsigned short_threads; /* those that take jobs from queues */
    unsigned waking;        /* woken or new, and about to look at `ready` */

    enum {
        MONITOR_ABSENT,
        MONITOR_STARTING,
        MONITOR_PARKED,   /* there are no jobs */
        MONITOR_WATCHING, /* it wakes at each tick */
        MONITOR_CROWDED,  /* it wakes more often, since queues wait for threads */
        MONITOR_ENDING,
    } monitor;
    /* Of the thread that has called workers_ration_waits. */
    const struct worker_job *rationed_job; /* the one that it awaits, or NULL */
    uint64_t ration_spent;
    uint64_t ration_spent_at;

    unsigned submitters; /* waiting for the monitor to start, which must not end before them */
    struct thread_group *group; /* the latest; may be NULL */
    uint64_t retry_at;          /* after the monitor could not be started */
    bool is_starved;            /* the last try to start a thread failed */
};

static inline enum key_kind workers_key_kind(uint64_t key)
{
    return key & 1 ? KEY_PROCESS : KEY_DEVICE;
}

static inline bool job_queue_is_busy(const struct job_queue *queue)
{
    return queue->first || queue->runner || queue->awaiting;
}

/* How long a rationed thread may wait for blocked jobs, less what has come back. */
static inline uint64_t workers_ration(const struct workers *workers)
{
    return 2 * workers->patience;
}

/* workers.c */

/* The body of a worker's thread; `argument` is its struct worker. Called without the lock. */
void *workers_serve(void *argument);
/* How many more threads may run jobs of this kind. */
unsigned workers_room(const struct workers *workers, enum key_kind kind);
/* Takes an idle worker off the list, and wakes it. Returns false if there is none. */
bool workers_wake_one(struct workers *workers);
/* Returns false if the time ran out. */
bool workers_wait(struct workers *workers, pthread_cond_t *condition, uint64_t duration);

/* workers_monitor.c */

/* Starts the monitor and a first worker, unless they run. May let go of the lock meanwhile. */
int workers_need_monitor(struct workers *workers);
uint64_t workers_tick(const struct workers *workers);
