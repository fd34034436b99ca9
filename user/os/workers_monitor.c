/*
 * The monitor is the first thread of the workers' process. It starts and joins the workers, and
 * while there are jobs it looks at each worker once a tick, to tell blocked from busy.
 */
#include <errno.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/numbers.h"
#include "os/clock.h"
#include "os/procfs.h"
#include "os/workers_state.h"

#define STACK_SIZE (512 * KIB)
#define TICKS_IN_PATIENCE 40
#define MAX_TICK_NS (50 * NS_PER_MS)
/* Spent patience comes back at this fraction of the clock's rate. */
#define REFUND_FRACTION 10
#define RATION_REFUND_FRACTION 4
/* No thread is added while this many run jobs that began within BRIEF_NS, and so may soon end. */
#define MAX_BRIEF 3
#define BRIEF_NS (10 * NS_PER_MS)
#define RETRY_NS NS_PER_SECOND

uint64_t workers_tick(const struct workers *workers)
{
    return MIN(workers->patience / TICKS_IN_PATIENCE, MAX_TICK_NS);
}

static int start_worker(struct workers *workers, struct worker_job *long_job)
{
    workers->is_starved = true;
    struct worker *worker = malloc(sizeof(*worker));
    if (!worker)
        return -ENOMEM;
    *worker =
        (struct worker){.pool = workers, .wake = PTHREAD_COND_INITIALIZER, .long_job = long_job};
    if (thread_group_add(&worker->thread, STACK_SIZE, workers_serve, worker)) {
        free(worker);
        return -ENOMEM;
    }
    workers->is_starved = false;
    LIST_INSERT_HEAD(&workers->threads, worker, link);
    workers->short_threads += !long_job;
    workers->waking += !long_job;
    return 0;
}

static void join_ended(struct workers *workers)
{
    for (struct worker *worker; (worker = LIST_FIRST(&workers->ended));) {
        LIST_REMOVE(worker, link);
        pthread_mutex_unlock(&workers->lock);
        pthread_join(worker->thread, NULL);
        free(worker);
        pthread_mutex_lock(&workers->lock);
    }
}

static void answer_long_requests(struct workers *workers)
{
    for (struct long_request *request; (request = workers->long_requests);) {
        workers->long_requests = request->next;
        request->status = start_worker(workers, request->job);
        workers->long_jobs -= request->status != 0;
        pthread_cond_broadcast(&workers->progress);
    }
}

/* Returns whether queues are left that wait for a thread, and may get one. */
static bool add_threads(struct workers *workers, uint64_t now)
{
    unsigned wanted = 0;
    for (int kind = 0; kind < KEY_KINDS; kind++)
        wanted += MIN(workers->ready_count[kind], workers_room(workers, kind));
    unsigned brief = 0;
    const struct worker *worker;
    LIST_FOREACH(worker, &workers->threads, link)
        brief += worker->queue && worker->began_at + BRIEF_NS > now;
    while (workers->waking < wanted) {
        if (workers_wake_one(workers))
            continue;
        if (brief + workers->waking >= MAX_BRIEF || start_worker(workers, NULL))
            return true;
    }
    return false;
}

static uint64_t read_clock(clockid_t clock)
{
    struct timespec time;
    return clock_gettime(clock, &time) ? 0 : clock_nanoseconds(time);
}

/* How long the worker has been blocked since the last tick, judged by what it does now. */
static uint64_t measure_blocked(struct worker *worker, int procfs, uint64_t now)
{
    clockid_t clock;
    uint64_t cpu = pthread_getcpuclockid(worker->thread, &clock) ? 0 : read_clock(clock);
    /* A longer gap is a time when we were all stopped or frozen. */
    uint64_t elapsed = MIN(now - worker->seen_at, 4 * workers_tick(worker->pool));
    uint64_t computed = MIN(cpu - worker->cpu, elapsed);
    bool is_first = !worker->seen_at;
    worker->seen_at = now;
    worker->cpu = cpu;
    struct procfs_status status;
    if (procfs_read_status(procfs, worker->tid, &status) == 0 && status.state == 'R')
        return 0;
    worker->queue->asleep_at = now;
    return is_first ? 0 : elapsed - computed;
}

static void refund(struct job_queue *queue, uint64_t now)
{
    queue->spent -= MIN(queue->spent, (now - queue->spent_at) / REFUND_FRACTION);
    queue->spent_at = now;
}

static void judge_worker(struct worker *worker, int procfs, uint64_t now)
{
    struct job_queue *queue = worker->queue;
    uint64_t patience = worker->pool->patience;
    uint64_t blocked = measure_blocked(worker, procfs, now);
    worker->blocked += blocked;
    refund(queue, now);
    /* A job's first ticks are free: a cold disk needs them. */
    if (worker->blocked > patience / TICKS_IN_PATIENCE * 3 / 2)
        queue->spent = MIN(queue->spent + blocked, patience);
    if (worker->blocked >= patience && !queue->stalled_since)
        queue->stalled_since = now - worker->blocked;
    queue->is_overdue |= queue->stalled_since || queue->spent == patience;
}

static void describe(const struct job_queue *queue, char what[WORKER_WHAT_SIZE])
{
    uint64_t number = queue->key >> 1;
    if (workers_key_kind(queue->key) == KEY_PROCESS)
        snprintf(what, WORKER_WHAT_SIZE, "process %d", (int)number);
    else if (*queue->what)
        memcpy(what, queue->what, WORKER_WHAT_SIZE);
    else
        snprintf(what, WORKER_WHAT_SIZE, "device %u:%u", major(number), minor(number));
}

/* Logs one change in the state of a key, without the lock. Returns false if there is none. */
static bool log_change(struct workers *workers)
{
    map_for_each(entry, &workers->queues) {
        struct job_queue *queue = entry->pointer;
        bool is_stalled = queue->stalled_since;
        bool is_slow = queue->is_overdue && queue->spent == workers->patience && !is_stalled &&
                       !queue->logged_stall && !queue->logged_slow && queue->runner &&
                       queue->runner->blocked < workers->patience / 2;
        if (is_stalled == queue->logged_stall && !is_slow)
            continue;
        queue->logged_stall = is_stalled;
        queue->logged_slow |= is_slow;
        const char *prefix =
            workers_key_kind(queue->key) == KEY_DEVICE ? "the file system of " : "";
        char what[WORKER_WHAT_SIZE];
        describe(queue, what);
        pthread_mutex_unlock(&workers->lock);
        if (is_stalled)
            log_warning("%s%s does not answer; code there has no names until it does", prefix,
                        what);
        else if (is_slow)
            log_warning("%s%s is slow; code there gets its names late", prefix, what);
        else
            log_notice("%s%s answers again", prefix, what);
        pthread_mutex_lock(&workers->lock);
        return true;
    }
    return false;
}

static bool forget_if_rested(struct map_entry *entry, void *now)
{
    struct job_queue *queue = entry->pointer;
    refund(queue, *(uint64_t *)now);
    if (job_queue_is_busy(queue) || queue->spent || queue->logged_stall)
        return false;
    free(queue);
    return true;
}

/*
 * Each tick that finds the awaited key blocked is a sample of the waiting, however brief the jobs.
 */
static void charge_ration(struct workers *workers, uint64_t now)
{
    uint64_t refunded = (now - workers->ration_spent_at) / RATION_REFUND_FRACTION;
    workers->ration_spent -= MIN(workers->ration_spent, refunded);
    workers->ration_spent_at = now;
    const struct worker_job *job = workers->rationed_job;
    const struct job_queue *queue = job ? map_get_pointer(&workers->queues, job->key) : NULL;
    if (queue && queue->asleep_at == now)
        workers->ration_spent += workers_tick(workers);
}

static void tick(struct workers *workers, int procfs, uint64_t now)
{
    struct worker *worker;
    LIST_FOREACH(worker, &workers->threads, link)
        if (worker->queue)
            judge_worker(worker, procfs, now);
    charge_ration(workers, now);
    for (int kind = 0; kind < KEY_KINDS; kind++) {
        if (workers_room(workers, kind) && !workers->is_starved)
            continue;
        struct job_queue *queue;
        TAILQ_FOREACH(queue, &workers->ready[kind], link)
            queue->is_overdue |= now > queue->ready_at + workers->patience;
    }
    map_remove_if(&workers->queues, forget_if_rested, &now);
    /* The log comes first, so that a caller who gives up and exits has been told why. */
    while (log_change(workers))
        continue;
    pthread_cond_broadcast(&workers->progress);
}

static bool has_short_jobs(const struct workers *workers)
{
    for (int kind = 0; kind < KEY_KINDS; kind++)
        if (workers->running[kind] || workers->ready_count[kind])
            return true;
    return false;
}

/* Returns when the pool has been destroyed and has no jobs. */
static void watch(struct workers *workers, int procfs)
{
    for (uint64_t next_tick = 0;;) {
        join_ended(workers);
        uint64_t now = clock_now();
        bool is_due = now >= next_tick;
        if (is_due) {
            tick(workers, procfs, now);
            next_tick = now + workers_tick(workers);
        }
        answer_long_requests(workers);
        bool has_jobs = has_short_jobs(workers) || workers->submitters;
        if (workers->destroyed && !has_jobs && !workers->long_jobs)
            return;
        if (add_threads(workers, now)) {
            workers->monitor = MONITOR_CROWDED;
            workers_wait(workers, &workers->attention, MIN(next_tick - now, BRIEF_NS / 2));
        } else if (has_jobs || !is_due) {
            workers->monitor = MONITOR_WATCHING;
            workers_wait(workers, &workers->attention, next_tick - now);
        } else if (LIST_EMPTY(&workers->ended)) {
            workers->monitor = MONITOR_PARKED;
            pthread_cond_wait(&workers->attention, &workers->lock);
        }
    }
}

static void end_threads(struct workers *workers)
{
    workers->monitor = MONITOR_ENDING;
    while (workers_wake_one(workers))
        continue;
    while (!LIST_EMPTY(&workers->threads))
        pthread_cond_wait(&workers->attention, &workers->lock);
    join_ended(workers);
}

static void run_monitor(void *argument, int procfs)
{
    struct workers *workers = argument;
    prctl(PR_SET_NAME, "rs-monitor");
    pthread_mutex_lock(&workers->lock);
    if (start_worker(workers, NULL) == 0) {
        workers->monitor = MONITOR_WATCHING;
        pthread_cond_broadcast(&workers->progress);
        watch(workers, procfs);
        end_threads(workers);
    } else {
        workers->retry_at = clock_now() + RETRY_NS;
    }
    workers->monitor = MONITOR_ABSENT;
    pthread_cond_broadcast(&workers->progress);
    pthread_mutex_unlock(&workers->lock);
    workers_release(workers);
}

int workers_need_monitor(struct workers *workers)
{
    for (;;) {
        if (workers->monitor == MONITOR_STARTING || workers->monitor == MONITOR_ENDING) {
            workers->submitters++;
            pthread_cond_wait(&workers->progress, &workers->lock);
            workers->submitters--;
            continue;
        }
        if (workers->monitor != MONITOR_ABSENT)
            return 0;
        if (clock_now() < workers->retry_at)
            return -ENOMEM;
        thread_group_release(TAKE(workers->group));
        if (thread_group_start(run_monitor, workers_hold(workers), &workers->group)) {
            workers->references--;
            workers->retry_at = clock_now() + RETRY_NS;
            return -ENOMEM;
        }
        workers->monitor = MONITOR_STARTING;
    }
}

bool workers_is_stalled(struct workers *workers, uint64_t key)
{
    pthread_mutex_lock(&workers->lock);
    const struct job_queue *queue = map_get_pointer(&workers->queues, key);
    bool is_stalled = queue && queue->stalled_since;
    pthread_mutex_unlock(&workers->lock);
    return is_stalled;
}

size_t workers_list_stalls(struct workers *workers, struct worker_stall *stalls, size_t capacity)
{
    size_t count = 0;
    pthread_mutex_lock(&workers->lock);
    uint64_t now = clock_now();
    map_for_each(entry, &workers->queues) {
        const struct job_queue *queue = entry->pointer;
        if (!queue->stalled_since)
            continue;
        struct worker_stall stall = {.duration = now - queue->stalled_since};
        describe(queue, stall.what);
        size_t at = MIN(count, capacity);
        for (; at > 0 && stalls[at - 1].duration < stall.duration; at--)
            if (at < capacity)
                stalls[at] = stalls[at - 1];
        if (at < capacity)
            stalls[at] = stall;
        count++;
    }
    pthread_mutex_unlock(&workers->lock);
    return count;
}

pid_t workers_pid(struct workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    bool runs = workers->group && workers->monitor != MONITOR_ABSENT;
    pid_t pid = runs ? thread_group_pid(workers->group) : 0;
    pthread_mutex_unlock(&workers->lock);
    return pid;
}

uint64_t workers_cpu_ns(struct workers *workers)
{
    pid_t pid = workers_pid(workers);
    clockid_t clock;
    return pid && clock_getcpuclockid(pid, &clock) == 0 ? read_clock(clock) : 0;
}
