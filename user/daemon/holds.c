#include "daemon/holds.h"

#include <errno.h>
#include <poll.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/thread.h"

#define MAX_WARDENS 64

struct hold_worker {
    const struct holds *holds;
    pid_t pid;
    struct thread thread;
    int wakeup;
    struct hold hold; /* the thread's */

    pthread_mutex_t lock;
    struct order *orders; /* the first is in hand */
    uint64_t lease_end;   /* 0 unless the process is held */
    size_t threads;
    bool lets_go; /* it is to hold nothing from now on */
    bool finished;
};

void order_release(struct order *order)
{
    if (!order || atomic_fetch_sub(&order->references, 1) != 1)
        return;
    snapshot_deinit(&order->snapshot);
    free(order);
}

static int carry_out(struct hold_worker *hold_worker, struct order *order)
{
    struct hold *hold = &hold_worker->hold;
    if (!hold->suspended) {
        hold_deinit(hold);
        uint64_t lease = order->kind == ORDER_SUSPEND ? order->lease : SNAPSHOT_LEASE_NS;
        int status =
            hold_init(hold, hold_worker->holds->procfs, hold_worker->pid, lease, &order->error);
        if (status)
            return status;
    }
    if (order->kind == ORDER_SUSPEND)
        return hold_suspend(hold, &order->report, &order->error);
    if (order->kind == ORDER_RESUME)
        return hold_resume(hold, &order->error);
    return snapshot_take_with(&order->snapshot, hold, hold_worker->holds->no_runtimes,
                              &order->error);
}

static void obey(struct hold_worker *hold_worker, struct order *order)
{
    order->status = carry_out(hold_worker, order);
    pthread_mutex_lock(&hold_worker->lock);
    if (order->kind == ORDER_SUSPEND && order->status == 0) {
        hold_worker->lease_end = clock_now() + order->lease;
        hold_worker->threads = order->report.threads;
    }
    hold_worker->lease_end = hold_worker->hold.suspended ? hold_worker->lease_end : 0;
    hold_worker->orders = order->next;
    pthread_mutex_unlock(&hold_worker->lock);
    order->done = true;
    order_release(order);
    wakeup_ring(hold_worker->holds->wakeup);
}

/* Waits until `until` for an order. Returns false if the lease, its holder or the process ends. */
static bool keeps_holding(const struct hold_worker *hold_worker, uint64_t lease_end, uint64_t until)
{
    struct pollfd sources[] = {{.fd = hold_worker->hold.pidfd, .events = POLLIN},
                               {.fd = hold_worker->hold.channel, .events = POLLIN},
                               {.fd = hold_worker->wakeup, .events = POLLIN}};
    struct timespec left = clock_timespec(until - MIN(until, clock_now()));
    ppoll(sources, COUNT_OF(sources), &left, NULL);
    wakeup_clear(hold_worker->wakeup);
    return !sources[0].revents && !sources[1].revents && clock_now() < lease_end;
}

static void *run(void *argument)
{
    struct hold_worker *hold_worker = argument;
    for (;;) {
        pthread_mutex_lock(&hold_worker->lock);
        struct order *order = hold_worker->orders;
        hold_worker->lease_end = hold_worker->hold.suspended ? hold_worker->lease_end : 0;
        uint64_t lease_end = hold_worker->lease_end;
        bool lets_go = hold_worker->lets_go;
        bool finished = hold_worker->finished = !order && !lease_end;
        pthread_mutex_unlock(&hold_worker->lock);
        if (finished)
            break;
        if (lease_end && (lets_go || !keeps_holding(hold_worker, lease_end, order ? 0 : lease_end)))
            hold_deinit(&hold_worker->hold);
        else if (order)
            obey(hold_worker, order);
    }
    hold_deinit(&hold_worker->hold);
    wakeup_ring(hold_worker->holds->wakeup);
    return NULL;
}

static void destroy(struct hold_worker *hold_worker)
{
    thread_join(&hold_worker->thread);
    cleanup_close(&hold_worker->wakeup);
    pthread_mutex_destroy(&hold_worker->lock);
    free(hold_worker);
}

/* Returns false if the hold worker is ending. */
static bool hand_to(struct hold_worker *hold_worker, struct order *order)
{
    pthread_mutex_lock(&hold_worker->lock);
    bool taken = !hold_worker->finished;
    struct order **last = &hold_worker->orders;
    while (*last)
        last = &(*last)->next;
    *last = taken ? order : NULL;
    pthread_mutex_unlock(&hold_worker->lock);
    wakeup_ring(hold_worker->wakeup);
    return taken;
}

static int appoint(struct holds *holds, struct order *order, struct error *error)
{
    if (holds->hold_workers.count == MAX_WARDENS)
        return error_set(error, -EBUSY, "too-many: %d processes are held; resume one", MAX_WARDENS);
    struct hold_worker *hold_worker =
        array_reserve(&holds->hold_workers, 1) ? NULL : malloc(sizeof(*hold_worker));
    if (!hold_worker)
        return error_system(error, -ENOMEM, "hold the process");
    *hold_worker = (struct hold_worker){
        .holds = holds, .pid = order->pid, .wakeup = wakeup_create(), .orders = order};
    pthread_mutex_init(&hold_worker->lock, NULL);
    int status = hold_worker->wakeup < 0
                     ? hold_worker->wakeup
                     : thread_start(&hold_worker->thread, "rs-hold", run, hold_worker);
    if (status) {
        destroy(hold_worker);
        return error_system(error, status, "hold the process");
    }
    holds->hold_workers.items[holds->hold_workers.count++] = hold_worker;
    return 0;
}

int holds_order(struct holds *holds, pid_t pid, enum order_kind kind, uint64_t lease,
                struct order **result, struct error *error)
{
    struct order *order = malloc(sizeof(*order));
    if (!order)
        return error_system(error, -ENOMEM, "hold the process");
    /* A thread's id stands for its process. */
    struct procfs_status process;
    *order =
        (struct order){.kind = kind,
                       .lease = lease,
                       .references = 2,
                       .pid = procfs_read_status(holds->procfs, pid, &process) ? pid : process.pid};
    bool taken = false;
    array_for_each(hold_worker, &holds->hold_workers)
        taken = taken || ((*hold_worker)->pid == order->pid && hand_to(*hold_worker, order));
    int status = taken ? 0 : appoint(holds, order, error);
    if (status)
        free(order);
    else
        *result = order;
    return status;
}

bool holds_collect(struct holds *holds)
{
    size_t kept = 0;
    array_for_each(place, &holds->hold_workers) {
        struct hold_worker *hold_worker = *place;
        pthread_mutex_lock(&hold_worker->lock);
        bool finished = hold_worker->finished;
        pthread_mutex_unlock(&hold_worker->lock);
        if (finished)
            destroy(hold_worker);
        else
            holds->hold_workers.items[kept++] = hold_worker;
    }
    holds->hold_workers.count = kept;
    if (kept == 0)
        array_free(&holds->hold_workers);
    return kept == 0;
}

pid_t holds_find_held(const struct holds *holds)
{
    pid_t held = 0;
    array_for_each(place, &holds->hold_workers) {
        struct hold_worker *hold_worker = *place;
        pthread_mutex_lock(&hold_worker->lock);
        held = hold_worker->lease_end > clock_now() ? hold_worker->pid : held;
        for (const struct order *order = hold_worker->orders; order; order = order->next)
            held = order->kind == ORDER_SUSPEND ? hold_worker->pid : held;
        pthread_mutex_unlock(&hold_worker->lock);
    }
    return held;
}

void holds_resume_all(struct holds *holds)
{
    array_for_each(place, &holds->hold_workers) {
        struct hold_worker *hold_worker = *place;
        pthread_mutex_lock(&hold_worker->lock);
        hold_worker->lets_go = true;
        pthread_mutex_unlock(&hold_worker->lock);
        wakeup_ring(hold_worker->wakeup);
    }
}

json_t *holds_status(const struct holds *holds)
{
    json_t *all = json_array();
    uint64_t now = clock_now();
    array_for_each(place, &holds->hold_workers) {
        struct hold_worker *hold_worker = *place;
        pthread_mutex_lock(&hold_worker->lock);
        if (hold_worker->lease_end > now)
            json_array_append_new(all,
                                  json_pack("{s:i, s:I, s:I}", "pid", hold_worker->pid, "threads",
                                            (json_int_t)hold_worker->threads, "lease_left_ns",
                                            (json_int_t)(hold_worker->lease_end - now)));
        pthread_mutex_unlock(&hold_worker->lock);
    }
    return all;
}
