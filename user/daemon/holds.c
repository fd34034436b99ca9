#include "daemon/holds.h"

#include <errno.h>
#include <poll.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/thread.h"

#define MAX_WORKERS 64

struct hold_worker {
    const struct holds *holds;
    struct snapshot_settings snapshots; /* as they were when it started */
    pid_t pid;
    struct thread thread;
    int wakeup;
    struct hold hold; /* only the worker's thread uses it */

    pthread_mutex_t lock;    /* guards every member below it */
    struct hold_task *tasks; /* a queue, whose first is being run */
    uint64_t lease_end;      /* 0 unless the process is held */
    size_t threads;
    bool must_resume; /* the daemon is quitting, so nothing may stay held */
    bool finished;
};

void hold_task_release(struct hold_task *task)
{
    if (!task || atomic_fetch_sub(&task->references, 1) != 1)
        return;
    snapshot_deinit(&task->snapshot);
    free(task);
}

static int carry_out(struct hold_worker *worker, struct hold_task *task)
{
    struct hold *hold = &worker->hold;
    if (!hold->suspended) {
        hold_deinit(hold);
        uint64_t lease = task->action == HOLD_TASK_SUSPEND ? task->lease : SNAPSHOT_LEASE_NS;
        int status = hold_init(hold, worker->holds->procfs, worker->pid, lease, &task->error);
        if (status)
            return status;
    }
    if (task->action == HOLD_TASK_SUSPEND)
        return hold_suspend(hold, &task->report, &task->error);
    if (task->action == HOLD_TASK_RESUME)
        return hold_resume(hold, &task->error);
    worker->snapshots.lists_tasks = task->action == HOLD_TASK_SNAPSHOT_WITH_TASKS;
    return snapshot_take_with(&task->snapshot, hold, &worker->snapshots, &task->error);
}

static void run_task(struct hold_worker *worker, struct hold_task *task)
{
    task->status = carry_out(worker, task);
    pthread_mutex_lock(&worker->lock);
    if (task->action == HOLD_TASK_SUSPEND && task->status == 0) {
        worker->lease_end = clock_now() + task->lease;
        worker->threads = task->report.threads;
    }
    worker->lease_end = worker->hold.suspended ? worker->lease_end : 0;
    worker->tasks = task->next;
    pthread_mutex_unlock(&worker->lock);
    task->done = true;
    hold_task_release(task);
    wakeup_ring(worker->holds->wakeup);
}

/* Waits until `until` for a task. Returns false if the lease, its holder or the process ends. */
static bool keeps_holding(const struct hold_worker *worker, uint64_t lease_end, uint64_t until)
{
    struct pollfd sources[] = {{.fd = worker->hold.pidfd, .events = POLLIN},
                               {.fd = worker->hold.channel, .events = POLLIN},
                               {.fd = worker->wakeup, .events = POLLIN}};
    struct timespec left = clock_timespec(until - MIN(until, clock_now()));
    ppoll(sources, COUNT_OF(sources), &left, NULL);
    wakeup_clear(worker->wakeup);
    return !sources[0].revents && !sources[1].revents && clock_now() < lease_end;
}

static void *run(void *argument)
{
    struct hold_worker *worker = argument;
    for (;;) {
        pthread_mutex_lock(&worker->lock);
        struct hold_task *task = worker->tasks;
        worker->lease_end = worker->hold.suspended ? worker->lease_end : 0;
        uint64_t lease_end = worker->lease_end;
        bool must_resume = worker->must_resume;
        bool finished = worker->finished = !task && !lease_end;
        pthread_mutex_unlock(&worker->lock);
        if (finished)
            break;
        if (lease_end && (must_resume || !keeps_holding(worker, lease_end, task ? 0 : lease_end)))
            hold_deinit(&worker->hold);
        else if (task)
            run_task(worker, task);
    }
    hold_deinit(&worker->hold);
    wakeup_ring(worker->holds->wakeup);
    return NULL;
}

static void destroy(struct hold_worker *worker)
{
    thread_join(&worker->thread);
    cleanup_close(&worker->wakeup);
    pthread_mutex_destroy(&worker->lock);
    free(worker);
}

/* Returns false if the hold worker is ending. */
static bool hand_to(struct hold_worker *worker, struct hold_task *task)
{
    pthread_mutex_lock(&worker->lock);
    bool taken = !worker->finished;
    struct hold_task **last = &worker->tasks;
    while (*last)
        last = &(*last)->next;
    *last = taken ? task : NULL;
    pthread_mutex_unlock(&worker->lock);
    wakeup_ring(worker->wakeup);
    return taken;
}

static int start_worker(struct holds *holds, struct hold_task *task, struct error *error)
{
    if (holds->workers.count == MAX_WORKERS)
        return error_set(error, -EBUSY, "too-many: %d processes are held; resume one", MAX_WORKERS);
    if (array_reserve(&holds->workers, 1))
        return error_system(error, -ENOMEM, "hold the process");
    struct hold_worker *worker = malloc(sizeof(*worker));
    if (!worker)
        return error_system(error, -ENOMEM, "hold the process");
    *worker = (struct hold_worker){.holds = holds,
                                   .snapshots = holds->snapshots,
                                   .pid = task->pid,
                                   .wakeup = wakeup_create(),
                                   .tasks = task};
    pthread_mutex_init(&worker->lock, NULL);
    int status = worker->wakeup;
    if (worker->wakeup >= 0)
        status = thread_start(&worker->thread, "rs-hold", run, worker);
    if (status) {
        destroy(worker);
        return error_system(error, status, "hold the process");
    }
    holds->workers.items[holds->workers.count++] = worker;
    return 0;
}

/* Gives the task to the worker of its process, or else to a new one. */
static int assign(struct holds *holds, struct hold_task *task, struct error *error)
{
    array_for_each(worker, &holds->workers) {
        if ((*worker)->pid != task->pid)
            continue;
        if (hand_to(*worker, task))
            return 0;
    }
    return start_worker(holds, task, error);
}

int holds_submit(struct holds *holds, pid_t pid, enum hold_action action, uint64_t lease,
                 struct hold_task **result, struct error *error)
{
    struct hold_task *task = malloc(sizeof(*task));
    if (!task)
        return error_system(error, -ENOMEM, "hold the process");
    /* A thread's id stands for its process. */
    struct procfs_status process;
    if (procfs_read_status(holds->procfs, pid, &process) == 0)
        pid = process.pid;
    *task = (struct hold_task){.action = action, .lease = lease, .references = 2, .pid = pid};
    int status = assign(holds, task, error);
    if (status) {
        free(task);
        return status;
    }
    *result = task;
    return 0;
}

bool holds_collect(struct holds *holds)
{
    size_t kept = 0;
    array_for_each(entry, &holds->workers) {
        struct hold_worker *worker = *entry;
        pthread_mutex_lock(&worker->lock);
        bool finished = worker->finished;
        pthread_mutex_unlock(&worker->lock);
        if (finished)
            destroy(worker);
        else
            holds->workers.items[kept++] = worker;
    }
    holds->workers.count = kept;
    if (kept == 0)
        array_free(&holds->workers);
    return kept == 0;
}

pid_t holds_find_held(const struct holds *holds)
{
    pid_t held = 0;
    array_for_each(entry, &holds->workers) {
        struct hold_worker *worker = *entry;
        pthread_mutex_lock(&worker->lock);
        held = worker->lease_end > clock_now() ? worker->pid : held;
        for (const struct hold_task *task = worker->tasks; task; task = task->next)
            held = task->action == HOLD_TASK_SUSPEND ? worker->pid : held;
        pthread_mutex_unlock(&worker->lock);
    }
    return held;
}

void holds_resume_all(struct holds *holds)
{
    array_for_each(entry, &holds->workers) {
        struct hold_worker *worker = *entry;
        pthread_mutex_lock(&worker->lock);
        worker->must_resume = true;
        pthread_mutex_unlock(&worker->lock);
        wakeup_ring(worker->wakeup);
    }
}

json_t *holds_status(const struct holds *holds)
{
    json_t *all = json_array();
    uint64_t now = clock_now();
    array_for_each(entry, &holds->workers) {
        struct hold_worker *worker = *entry;
        pthread_mutex_lock(&worker->lock);
        if (worker->lease_end > now)
            json_array_append_new(all, json_pack("{s:i, s:I, s:I}", "pid", worker->pid, "threads",
                                                 (json_int_t)worker->threads, "lease_left_ns",
                                                 (json_int_t)(worker->lease_end - now)));
        pthread_mutex_unlock(&worker->lock);
    }
    return all;
}
