#include "os/lanes.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/map.h"
#include "os/clock.h"
#include "os/thread.h"

#define MAX_QUEUED 4096

struct lane {
    struct lanes *owner;
    uint64_t key;
    struct lane_job *first; /* after the one in hand */
    struct lane_job **last;
    size_t queued;
    uint64_t busy_since;
};

struct lanes {
    uint64_t patience;
    pthread_mutex_t lock;
    pthread_cond_t progress;
    struct map by_key;
    bool destroyed; /* so the last lane frees this */
};

int lanes_create(uint64_t patience, struct lanes **result)
{
    struct lanes *lanes = *result = calloc(1, sizeof(*lanes));
    if (!lanes)
        return -ENOMEM;
    lanes->patience = patience;
    pthread_mutex_init(&lanes->lock, NULL);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&lanes->progress, &attributes);
    pthread_condattr_destroy(&attributes);
    return 0;
}

static void unlock_or_free(struct lanes *lanes)
{
    bool unused = lanes->destroyed && lanes->by_key.count == 0;
    pthread_mutex_unlock(&lanes->lock);
    if (!unused)
        return;
    map_deinit(&lanes->by_key);
    pthread_cond_destroy(&lanes->progress);
    pthread_mutex_destroy(&lanes->lock);
    free(lanes);
}

/* Returns false at once if what began at `since` has used up the patience. */
static bool wait_for_progress(struct lanes *lanes, uint64_t since)
{
    uint64_t now = clock_now();
    if (now >= since + lanes->patience)
        return false;
    /* In a time namespace, this clock is not the same as clock_now. */
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until = clock_timespec(clock_nanoseconds(until) + since + lanes->patience - now);
    pthread_cond_timedwait(&lanes->progress, &lanes->lock, &until);
    return true;
}

static uint64_t latest_start(const struct lanes *lanes)
{
    uint64_t latest = 0;
    map_for_each(entry, &lanes->by_key)
        latest = MAX(latest, ((const struct lane *)entry->pointer)->busy_since);
    return latest;
}

void lanes_destroy(struct lanes *lanes)
{
    if (!lanes)
        return;
    pthread_mutex_lock(&lanes->lock);
    while (lanes->by_key.count && wait_for_progress(lanes, latest_start(lanes)))
        continue;
    lanes->destroyed = true;
    unlock_or_free(lanes);
}

static void *run(void *argument)
{
    struct lane *lane = argument;
    struct lanes *lanes = lane->owner;
    pthread_mutex_lock(&lanes->lock);
    for (struct lane_job *job; (job = lane->first);) {
        lane->first = job->next;
        lane->last = --lane->queued ? lane->last : &lane->first;
        lane->busy_since = clock_now();
        pthread_mutex_unlock(&lanes->lock);
        job->run(job);

        pthread_mutex_lock(&lanes->lock);
        job->done = true;
        pthread_cond_broadcast(&lanes->progress);
        pthread_mutex_unlock(&lanes->lock);
        job->release(job);
        pthread_mutex_lock(&lanes->lock);
    }
    map_remove(&lanes->by_key, lane->key);
    free(lane);
    pthread_cond_broadcast(&lanes->progress);
    unlock_or_free(lanes);
    return NULL;
}

static struct lane *open_lane(struct lanes *lanes, uint64_t key)
{
    struct lane *lane = malloc(sizeof(*lane));
    if (!lane)
        return NULL;
    *lane = (struct lane){lanes, key, .last = &lane->first, .busy_since = clock_now()};
    struct thread thread;
    if (map_put_pointer(&lanes->by_key, key, lane) || thread_start(&thread, "rs-lane", run, lane)) {
        map_remove(&lanes->by_key, key);
        free(lane);
        return NULL;
    }
    pthread_detach(thread.handle);
    return lane;
}

int lanes_submit(struct lanes *lanes, struct lane_job *job)
{
    pthread_mutex_lock(&lanes->lock);
    struct lane *lane = map_get_pointer(&lanes->by_key, job->key);
    lane = lane ? lane : open_lane(lanes, job->key);
    int status = !lane ? -ENOMEM : lane->queued == MAX_QUEUED ? -EBUSY : 0;
    if (status == 0) {
        job->next = NULL;
        job->submitted_at = clock_now();
        job->done = false;
        *lane->last = job;
        lane->last = &job->next;
        lane->queued++;
    }
    pthread_mutex_unlock(&lanes->lock);
    return status;
}

bool lanes_await(struct lanes *lanes, const struct lane_job *job)
{
    pthread_mutex_lock(&lanes->lock);
    while (!job->done) {
        const struct lane *lane = map_get_pointer(&lanes->by_key, job->key);
        if (!wait_for_progress(lanes, MIN(job->submitted_at, lane->busy_since)))
            break;
    }
    bool done = job->done;
    pthread_mutex_unlock(&lanes->lock);
    return done;
}
