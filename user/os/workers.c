#include "os/workers.h"

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/cleanup.h"
#include "base/numbers.h"
#include "os/clock.h"
#include "os/workers_state.h"

#define MAX_QUEUED 4096
#define MAX_DEVICE_THREADS 128
#define MAX_PROCESS_THREADS 512
#define MAX_LONG_JOBS 1024
#define LINGER_NS (2 * NS_PER_SECOND)

/* The worker whose job this thread is running, if any. */
static _Thread_local struct worker *current;

int workers_create(uint64_t patience, struct workers **result)
{
    struct workers *workers = *result = malloc(sizeof(*workers));
    if (!workers)
        return -ENOMEM;
    *workers = (struct workers){.references = 1,
                                .patience = patience,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .progress = PTHREAD_COND_INITIALIZER,
                                .attention = PTHREAD_COND_INITIALIZER};
    for (int kind = 0; kind < KEY_KINDS; kind++)
        TAILQ_INIT(&workers->ready[kind]);
    return 0;
}

struct workers *workers_hold(struct workers *workers)
{
    workers->references++;
    return workers;
}

void workers_release(struct workers *workers)
{
    if (!workers || atomic_fetch_sub(&workers->references, 1) != 1)
        return;
    thread_group_release(workers->group);
    map_for_each(entry, &workers->queues)
        free(entry->pointer);
    map_deinit(&workers->queues);
    free(workers);
}

bool workers_wait(struct workers *workers, pthread_cond_t *condition, uint64_t duration)
{
    /* In a time namespace, this clock differs from clock_now. */
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until = clock_timespec(clock_nanoseconds(until) + duration);
    return pthread_cond_clockwait(condition, &workers->lock, CLOCK_MONOTONIC, &until) == 0;
}

/* Whether the monitor runs and will end soon, as far as anyone can tell. */
static bool is_winding_down(const struct workers *workers, uint64_t waited)
{
    if (workers->monitor == MONITOR_ABSENT || waited > workers->patience * 5 / 4)
        return false;
    bool is_stuck = workers->long_jobs;
    if (is_stuck && waited < workers->patience / 2)
        return true;
    map_for_each(entry, &workers->queues) {
        const struct job_queue *queue = entry->pointer;
        if (job_queue_is_busy(queue) && !queue->is_overdue)
            return true;
        is_stuck |= job_queue_is_busy(queue);
    }
    return !is_stuck;
}

void workers_destroy(struct workers *workers)
{
    if (!workers)
        return;
    pthread_mutex_lock(&workers->lock);
    workers->destroyed = true;
    pthread_cond_signal(&workers->attention);
    for (uint64_t start = clock_now(); is_winding_down(workers, clock_now() - start);)
        workers_wait(workers, &workers->progress, workers_tick(workers));
    struct thread_group *ending = NULL;
    if (workers->monitor == MONITOR_ABSENT)
        ending = TAKE(workers->group);
    pthread_mutex_unlock(&workers->lock);
    if (ending)
        thread_group_await(ending);
    thread_group_release(ending);
    workers_release(workers);
}

unsigned workers_room(const struct workers *workers, enum key_kind kind)
{
    unsigned limit = kind == KEY_DEVICE ? MAX_DEVICE_THREADS : MAX_PROCESS_THREADS;
    return limit - MIN(workers->running[kind], limit);
}

bool workers_wake_one(struct workers *workers)
{
    struct worker *worker = LIST_FIRST(&workers->idle);
    if (!worker)
        return false;
    LIST_REMOVE(worker, idle_link);
    worker->is_idle = false;
    workers->waking++;
    pthread_cond_signal(&worker->wake);
    return true;
}

/* Finds a thread for the queue's next job, if that may begin. */
static void offer(struct workers *workers, struct job_queue *queue)
{
    if (!queue->first || queue->runner || queue->resuming || queue->ready_at)
        return;
    enum key_kind kind = workers_key_kind(queue->key);
    queue->ready_at = clock_now();
    TAILQ_INSERT_TAIL(&workers->ready[kind], queue, link);
    workers->ready_count[kind]++;
    bool has_thread = workers_wake_one(workers);
    if (workers->monitor == MONITOR_PARKED || (!has_thread && workers->monitor != MONITOR_CROWDED))
        pthread_cond_signal(&workers->attention);
}

static int enqueue(struct workers *workers, struct worker_job *job, size_t limit)
{
    struct job_queue *queue = map_get_pointer(&workers->queues, job->key);
    if (!queue) {
        queue = malloc(sizeof(*queue));
        if (!queue || map_put_pointer(&workers->queues, job->key, queue)) {
            free(queue);
            return -ENOMEM;
        }
        *queue = (struct job_queue){.key = job->key, .last = &queue->first};
    }
    if (queue->count >= limit)
        return -EBUSY;
    job->next = NULL;
    job->is_handed_on = false;
    *queue->last = job;
    queue->last = &job->next;
    queue->count++;
    offer(workers, queue);
    return 0;
}

static void take_turn(struct worker *worker, struct job_queue *queue)
{
    if (queue->ready_at) {
        enum key_kind kind = workers_key_kind(queue->key);
        TAILQ_REMOVE(&worker->pool->ready[kind], queue, link);
        worker->pool->ready_count[kind]--;
        queue->ready_at = 0;
        queue->is_overdue = false;
    }
    queue->runner = worker;
    worker->queue = queue;
    worker->began_at = clock_now();
    worker->seen_at = 0;
    worker->blocked = 0;
}

static void give_up_turn(struct worker *worker)
{
    struct job_queue *queue = TAKE(worker->queue);
    queue->runner = NULL;
    /* A slow key stays overdue while it has more to do. */
    if (!worker->blocked || !queue->first || queue->stalled_since)
        queue->is_overdue = false;
    queue->stalled_since = 0;
    pthread_cond_broadcast(&worker->pool->progress);
}

static void finish(struct workers *workers, struct worker_job *job)
{
    job->done = true;
    pthread_cond_broadcast(&workers->progress);
    pthread_mutex_unlock(&workers->lock);
    job->release(job);
    pthread_mutex_lock(&workers->lock);
}

static void run_first(struct worker *worker, struct job_queue *queue)
{
    struct workers *workers = worker->pool;
    struct worker_job *job = queue->first;
    queue->first = job->next;
    if (--queue->count == 0)
        queue->last = &queue->first;
    take_turn(worker, queue);
    *stpncpy(queue->what, job->what ? job->what : "", sizeof(queue->what) - 1) = '\0';
    pthread_mutex_unlock(&workers->lock);
    job->run(job);
    pthread_mutex_lock(&workers->lock);

    int handed = -ENOENT;
    if (job->is_handed_on) {
        job->key = job->next_key;
        handed = enqueue(workers, job, MAX_QUEUED);
    }
    if (handed)
        finish(workers, job);
    give_up_turn(worker);
}

/* Runs up to `most` jobs of a queue that is ready. */
static void run_queue(struct worker *worker, struct job_queue *queue, size_t most)
{
    struct workers *workers = worker->pool;
    enum key_kind kind = workers_key_kind(queue->key);
    struct worker *outer = current;
    current = worker;
    workers->running[kind]++;
    for (; most && queue->first && !queue->resuming; most--)
        run_first(worker, queue);
    workers->running[kind]--;
    current = outer;
    offer(workers, queue);
    if (workers->destroyed)
        pthread_cond_signal(&workers->attention);
}

static struct job_queue *next_ready(const struct workers *workers)
{
    for (int kind = 0; kind < KEY_KINDS; kind++)
        if (workers->ready_count[kind] && workers_room(workers, kind))
            return TAILQ_FIRST(&workers->ready[kind]);
    return NULL;
}

/* Returns false if the worker is no longer needed. The last one stays, in case no more start. */
static bool await_work(struct worker *worker)
{
    struct workers *workers = worker->pool;
    if (workers->monitor == MONITOR_ENDING)
        return false;
    LIST_INSERT_HEAD(&workers->idle, worker, idle_link);
    worker->is_idle = true;
    while (worker->is_idle) {
        if (workers->short_threads == 1) {
            pthread_cond_wait(&worker->wake, &workers->lock);
            continue;
        }
        bool is_woken = workers_wait(workers, &worker->wake, LINGER_NS);
        if (!is_woken && worker->is_idle && workers->short_threads > 1) {
            LIST_REMOVE(worker, idle_link);
            return false;
        }
    }
    workers->waking--;
    return true;
}

static void serve_queues(struct worker *worker)
{
    struct workers *workers = worker->pool;
    workers->waking--;
    do {
        for (struct job_queue *queue; (queue = next_ready(workers));)
            run_queue(worker, queue, SIZE_MAX);
    } while (await_work(worker));
    workers->short_threads--;
}

void *workers_serve(void *argument)
{
    struct worker *worker = argument;
    struct workers *workers = worker->pool;
    prctl(PR_SET_NAME, "rs-worker");
    if (worker->long_job)
        worker->long_job->run(worker->long_job);
    pthread_mutex_lock(&workers->lock);
    worker->tid = gettid();
    if (worker->long_job) {
        finish(workers, worker->long_job);
        workers->long_jobs--;
    } else {
        serve_queues(worker);
    }
    LIST_REMOVE(worker, link);
    LIST_INSERT_HEAD(&workers->ended, worker, link);
    pthread_cond_signal(&workers->attention);
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

static int submit(struct workers *workers, struct worker_job *job, size_t limit)
{
    pthread_mutex_lock(&workers->lock);
    job->done = false;
    job->is_long = false;
    int status = workers_need_monitor(workers);
    if (status == 0)
        status = enqueue(workers, job, limit);
    pthread_mutex_unlock(&workers->lock);
    return status;
}

int workers_submit(struct workers *workers, struct worker_job *job)
{
    return submit(workers, job, MAX_QUEUED);
}

void workers_hand_on(struct worker_job *job, uint64_t key)
{
    job->next_key = key;
    job->is_handed_on = true;
}

static int request_thread(struct workers *workers, struct worker_job *job)
{
    int status = workers_need_monitor(workers);
    if (status)
        return status;
    if (workers->long_jobs >= MAX_LONG_JOBS)
        return -EBUSY;
    workers->long_jobs++;
    struct long_request request = {job, -EINPROGRESS, workers->long_requests};
    workers->long_requests = &request;
    pthread_cond_signal(&workers->attention);
    while (request.status == -EINPROGRESS)
        pthread_cond_wait(&workers->progress, &workers->lock);
    /* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): the monitor has unlinked it. */
    return request.status;
}

int workers_start_long(struct workers *workers, struct worker_job *job)
{
    pthread_mutex_lock(&workers->lock);
    job->done = false;
    job->is_long = true;
    int status = request_thread(workers, job);
    pthread_mutex_unlock(&workers->lock);
    return status;
}

struct closing {
    struct worker_job job;
    int fd;
    char what[];
};

static void run_closing(struct worker_job *job)
{
    close(((struct closing *)job)->fd);
}

static void free_closing(struct worker_job *job)
{
    free(job);
}

void workers_close(struct workers *workers, uint64_t key, const char *what, int fd)
{
    if (fd < 0)
        return;
    size_t size = (what ? strlen(what) : 0) + 1;
    struct closing *closing = malloc(sizeof(*closing) + size);
    if (closing) {
        *closing = (struct closing){{key, closing->what, run_closing, .release = free_closing}, fd};
        memcpy(closing->what, what ? what : "", size);
        /* The limit on descriptors bounds these jobs. */
        if (submit(workers, &closing->job, SIZE_MAX) == 0)
            return;
    }
    free(closing);
    close(fd);
}

static int status_of(const struct workers *workers, const struct worker_job *job)
{
    if (job->done)
        return 0;
    const struct job_queue *queue = map_get_pointer(&workers->queues, job->key);
    return !job->is_long && queue && queue->is_overdue ? -ETIMEDOUT : -EINPROGRESS;
}

static _Thread_local bool is_rationed;

void workers_ration_waits(void)
{
    is_rationed = true;
}

static bool is_past_ration(const struct workers *workers, const struct job_queue *queue)
{
    return is_rationed && workers->ration_spent >= workers_ration(workers) && queue->runner &&
           queue->asleep_at == workers->ration_spent_at;
}

static void await_short(struct workers *workers, const struct worker_job *job)
{
    if (is_rationed)
        workers->rationed_job = job;
    while (status_of(workers, job) == -EINPROGRESS) {
        struct job_queue *queue = map_get_pointer(&workers->queues, job->key);
        if (is_past_ration(workers, queue))
            break;
        /* Where no more threads are allowed, a risk of waiting is better than no result. */
        if (workers->is_starved && queue->ready_at &&
            clock_now() > queue->ready_at + workers_tick(workers))
            run_queue(&(struct worker){.pool = workers}, queue, 1);
        else
            pthread_cond_wait(&workers->progress, &workers->lock);
    }
    if (is_rationed)
        workers->rationed_job = NULL;
}

static void await_any(struct workers *workers, const struct worker_job *job)
{
    if (!job->is_long) {
        await_short(workers, job);
        return;
    }
    uint64_t deadline = clock_now() + workers->patience;
    for (uint64_t now; !job->done && (now = clock_now()) < deadline;)
        workers_wait(workers, &workers->progress, deadline - now);
}

/* The waiting job gives up its turn meanwhile, so no circle of jobs can wait for each other. */
static void await_inside_job(struct worker *worker, const struct worker_job *job)
{
    struct workers *workers = worker->pool;
    struct job_queue *queue = worker->queue;
    char what[WORKER_WHAT_SIZE];
    memcpy(what, queue->what, sizeof(what));
    queue->awaiting++;
    give_up_turn(worker);
    offer(workers, queue);
    await_any(workers, job);
    queue->resuming++;
    while (queue->runner)
        pthread_cond_wait(&workers->progress, &workers->lock);
    queue->resuming--;
    queue->awaiting--;
    take_turn(worker, queue);
    memcpy(queue->what, what, sizeof(what));
}

bool workers_await(struct workers *workers, const struct worker_job *job)
{
    pthread_mutex_lock(&workers->lock);
    if (current && current->pool == workers && status_of(workers, job) == -EINPROGRESS)
        await_inside_job(current, job);
    else
        await_any(workers, job);
    bool done = job->done;
    pthread_mutex_unlock(&workers->lock);
    return done;
}

int workers_status(struct workers *workers, const struct worker_job *job)
{
    pthread_mutex_lock(&workers->lock);
    int status = status_of(workers, job);
    pthread_mutex_unlock(&workers->lock);
    return status;
}
