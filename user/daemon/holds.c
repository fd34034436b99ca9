#include "daemon/holds.h"

#include <errno.h>
#include <poll.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/thread.h"

#define MAX_WARDENS 64

struct warden {
    const struct holds *holds;
    pid_t pid;
    struct thread thread;
    int bell;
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

static int carry_out(struct warden *warden, struct order *order)
{
    struct hold *hold = &warden->hold;
    if (!hold->suspended) {
        hold_deinit(hold);
        uint64_t lease = order->kind == ORDER_SUSPEND ? order->lease : SNAPSHOT_LEASE_NS;
        int status = hold_init(hold, warden->holds->procfs, warden->pid, lease, &order->error);
        if (status)
            return status;
    }
    if (order->kind == ORDER_SUSPEND)
        return hold_suspend(hold, &order->report, &order->error);
    if (order->kind == ORDER_RESUME)
        return hold_resume(hold, &order->error);
    return snapshot_take_with(&order->snapshot, hold, warden->holds->no_runtimes, &order->error);
}

static void obey(struct warden *warden, struct order *order)
{
    order->status = carry_out(warden, order);
    pthread_mutex_lock(&warden->lock);
    if (order->kind == ORDER_SUSPEND && order->status == 0) {
        warden->lease_end = clock_now() + order->lease;
        warden->threads = order->report.threads;
    }
    warden->lease_end = warden->hold.suspended ? warden->lease_end : 0;
    warden->orders = order->next;
    pthread_mutex_unlock(&warden->lock);
    order->done = true;
    order_release(order);
    bell_ring(warden->holds->bell);
}

/* Waits until `until` for an order. Returns false if the lease, its holder or the process ends. */
static bool keeps_holding(const struct warden *warden, uint64_t lease_end, uint64_t until)
{
    struct pollfd sources[] = {{.fd = warden->hold.pidfd, .events = POLLIN},
                               {.fd = warden->hold.channel, .events = POLLIN},
                               {.fd = warden->bell, .events = POLLIN}};
    struct timespec left = clock_timespec(until - MIN(until, clock_now()));
    ppoll(sources, COUNT_OF(sources), &left, NULL);
    bell_clear(warden->bell);
    return !sources[0].revents && !sources[1].revents && clock_now() < lease_end;
}

static void *run(void *argument)
{
    struct warden *warden = argument;
    for (;;) {
        pthread_mutex_lock(&warden->lock);
        struct order *order = warden->orders;
        warden->lease_end = warden->hold.suspended ? warden->lease_end : 0;
        uint64_t lease_end = warden->lease_end;
        bool lets_go = warden->lets_go;
        bool finished = warden->finished = !order && !lease_end;
        pthread_mutex_unlock(&warden->lock);
        if (finished)
            break;
        if (lease_end && (lets_go || !keeps_holding(warden, lease_end, order ? 0 : lease_end)))
            hold_deinit(&warden->hold);
        else if (order)
            obey(warden, order);
    }
    hold_deinit(&warden->hold);
    bell_ring(warden->holds->bell);
    return NULL;
}

static void destroy(struct warden *warden)
{
    thread_join(&warden->thread);
    cleanup_close(&warden->bell);
    pthread_mutex_destroy(&warden->lock);
    free(warden);
}

/* Returns false if the warden is ending. */
static bool hand_to(struct warden *warden, struct order *order)
{
    pthread_mutex_lock(&warden->lock);
    bool taken = !warden->finished;
    struct order **last = &warden->orders;
    while (*last)
        last = &(*last)->next;
    *last = taken ? order : NULL;
    pthread_mutex_unlock(&warden->lock);
    bell_ring(warden->bell);
    return taken;
}

static int appoint(struct holds *holds, struct order *order, struct error *error)
{
    if (holds->wardens.count == MAX_WARDENS)
        return error_set(error, -EBUSY, "too-many: %d processes are held; resume one", MAX_WARDENS);
    struct warden *warden = array_reserve(&holds->wardens, 1) ? NULL : malloc(sizeof(*warden));
    if (!warden)
        return error_system(error, -ENOMEM, "hold the process");
    *warden =
        (struct warden){.holds = holds, .pid = order->pid, .bell = bell_create(), .orders = order};
    pthread_mutex_init(&warden->lock, NULL);
    int status =
        warden->bell < 0 ? warden->bell : thread_start(&warden->thread, "rs-hold", run, warden);
    if (status) {
        destroy(warden);
        return error_system(error, status, "hold the process");
    }
    holds->wardens.items[holds->wardens.count++] = warden;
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
    array_for_each(warden, &holds->wardens)
        taken = taken || ((*warden)->pid == order->pid && hand_to(*warden, order));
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
    array_for_each(place, &holds->wardens) {
        struct warden *warden = *place;
        pthread_mutex_lock(&warden->lock);
        bool finished = warden->finished;
        pthread_mutex_unlock(&warden->lock);
        if (finished)
            destroy(warden);
        else
            holds->wardens.items[kept++] = warden;
    }
    holds->wardens.count = kept;
    if (kept == 0)
        array_free(&holds->wardens);
    return kept == 0;
}

pid_t holds_find_held(const struct holds *holds)
{
    pid_t held = 0;
    array_for_each(place, &holds->wardens) {
        struct warden *warden = *place;
        pthread_mutex_lock(&warden->lock);
        held = warden->lease_end > clock_now() ? warden->pid : held;
        for (const struct order *order = warden->orders; order; order = order->next)
            held = order->kind == ORDER_SUSPEND ? warden->pid : held;
        pthread_mutex_unlock(&warden->lock);
    }
    return held;
}

void holds_resume_all(struct holds *holds)
{
    array_for_each(place, &holds->wardens) {
        struct warden *warden = *place;
        pthread_mutex_lock(&warden->lock);
        warden->lets_go = true;
        pthread_mutex_unlock(&warden->lock);
        bell_ring(warden->bell);
    }
}

json_t *holds_status(const struct holds *holds)
{
    json_t *all = json_array();
    uint64_t now = clock_now();
    array_for_each(place, &holds->wardens) {
        struct warden *warden = *place;
        pthread_mutex_lock(&warden->lock);
        if (warden->lease_end > now)
            json_array_append_new(all, json_pack("{s:i, s:I, s:I}", "pid", warden->pid, "threads",
                                                 (json_int_t)warden->threads, "lease_left_ns",
                                                 (json_int_t)(warden->lease_end - now)));
        pthread_mutex_unlock(&warden->lock);
    }
    return all;
}
