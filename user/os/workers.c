#include "os/workers.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/map.h"
#include "os/clock.h"
#include "os/thread.h"

#define MAX_QUEUED 4096

struct worker {
    struct workers *owner;
    uint64_t key;
    struct worker_job *first; /* after the one in hand */
    struct worker_job **last;
    size_t queued;
    uint64_t busy_since;
};

struct workers {
    uint64_t patience;
    pthread_mutex_t lock;
    pthread_cond_t progress;
    struct map by_key;
    bool destroyed; /* so the last worker frees this */
};

int workers_create(uint64_t patience, struct workers **result)
{
    struct workers *workers = *result = calloc(1, sizeof(*workers));
    if (!workers)
        return -ENOMEM;
    workers->patience = patience;
    pthread_mutex_init(&workers->lock, NULL);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&workers->progress, &attributes);
    pthread_condattr_destroy(&attributes);
    return 0;
}

static void unlock_or_free(struct workers *workers)
{
    bool unused = workers->destroyed && workers->by_key.count == 0;
    pthread_mutex_unlock(&workers->lock);
    if (!unused)
        return;
    map_deinit(&workers->by_key);
    pthread_cond_destroy(&workers->progress);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}

/* Returns false at once if what began at `since` has used up the patience. */
static bool wait_for_progress(struct workers *workers, uint64_t since)
{
    uint64_t now = clock_now();
    if (now >= since + workers->patience)
        return false;
    /* In a time namespace, this clock is not the same as clock_now. */
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until = clock_timespec(clock_nanoseconds(until) + since + workers->patience - now);
    pthread_cond_timedwait(&workers->progress, &workers->lock, &until);
    return true;
}

static uint64_t latest_start(const struct workers *workers)
{
    uint64_t latest = 0;
    map_for_each(entry, &workers->by_key)
        latest = MAX(latest, ((const struct worker *)entry->pointer)->busy_since);
    return latest;
}

void workers_destroy(struct workers *workers)
{
    if (!workers)
        return;
    pthread_mutex_lock(&workers->lock);
    while (workers->by_key.count && wait_for_progress(workers, latest_start(workers)))
        continue;
    workers->destroyed = true;
    unlock_or_free(workers);
}

static void *run(void *argument)
{
    struct worker *worker = argument;
    struct workers *workers = worker->owner;
    pthread_mutex_lock(&workers->lock);
    for (struct worker_job *job; (job = worker->first);) {
        worker->first = job->next;
        worker->last = --worker->queued ? worker->last : &worker->first;
        worker->busy_since = clock_now();
        pthread_mutex_unlock(&workers->lock);
        job->run(job);

        pthread_mutex_lock(&workers->lock);
        job->done = true;
        pthread_cond_broadcast(&workers->progress);
        pthread_mutex_unlock(&workers->lock);
        job->release(job);
        pthread_mutex_lock(&workers->lock);
    }
    map_remove(&workers->by_key, worker->key);
    free(worker);
    pthread_cond_broadcast(&workers->progress);
    unlock_or_free(workers);
    return NULL;
}

static struct worker *open_worker(struct workers *workers, uint64_t key)
{
    struct worker *worker = malloc(sizeof(*worker));
    if (!worker)
        return NULL;
    *worker = (struct worker){workers, key, .last = &worker->first, .busy_since = clock_now()};
    struct thread thread;
    if (map_put_pointer(&workers->by_key, key, worker) ||
        thread_start(&thread, "rs-worker", run, worker)) {
        map_remove(&workers->by_key, key);
        free(worker);
        return NULL;
    }
    pthread_detach(thread.handle);
    return worker;
}

int workers_submit(struct workers *workers, struct worker_job *job)
{
    pthread_mutex_lock(&workers->lock);
    struct worker *worker = map_get_pointer(&workers->by_key, job->key);
    worker = worker ? worker : open_worker(workers, job->key);
    int status = !worker ? -ENOMEM : worker->queued == MAX_QUEUED ? -EBUSY : 0;
    if (status == 0) {
        job->next = NULL;
        job->submitted_at = clock_now();
        job->done = false;
        *worker->last = job;
        worker->last = &job->next;
        worker->queued++;
    }
    pthread_mutex_unlock(&workers->lock);
    return status;
}

bool workers_await(struct workers *workers, const struct worker_job *job)
{
    pthread_mutex_lock(&workers->lock);
    while (!job->done) {
        const struct worker *worker = map_get_pointer(&workers->by_key, job->key);
        if (!wait_for_progress(workers, MIN(job->submitted_at, worker->busy_since)))
            break;
    }
    bool done = job->done;
    pthread_mutex_unlock(&workers->lock);
    return done;
}

bool workers_has_run(struct workers *workers, const struct worker_job *job)
{
    pthread_mutex_lock(&workers->lock);
    bool done = job->done;
    pthread_mutex_unlock(&workers->lock);
    return done;
}
