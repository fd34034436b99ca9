#include "engine/drain.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>

#include "async/marker.h"
#include "base/cleanup.h"
#include "engine/sidebands.h"
#include "kernel/cpu_state.h"
#include "os/clock.h"
#include "os/thread.h"
#include "sources/tasks/task_source.h"

#define ROUND_NS (100 * NS_PER_MS)
/* With a round's delay on top, a chunk still ends within every second. */
#define FLUSH_NS (700 * NS_PER_MS)
/* How long a notice may take from its timestamp to its ring. The side band has no in-flight count.
 */
#define GRACE_NS (4 * NS_PER_MS)

/* A program that starts gives a notice for each library. If it is no target, most can wait. */
#define STRANGER_REST_MS 2

/* In epoll's data; a side band has its CPU's number there. */
#define WAKE_FOR_ROUND UINT32_MAX

struct drain {
    struct engine *engine;
    struct thread thread;
    int poller;
    int wakeup;
    atomic_bool stopping;
    uint64_t flush_due;
    uint64_t lost_since; /* the earliest loss not yet passed on, or 0 */
    uint64_t lost_moves; /* the kernel's count, as of the last round */
    bool urgent;         /* something was drained that changes an unwind table */
    bool saw_stranger;   /* the last mapping that was drained is no target's */
    struct sidebands *sidebands;
};

static void note_loss(struct drain *drain, uint64_t time)
{
    drain->lost_since = drain->lost_since ? MIN(drain->lost_since, time) : time;
}

static void on_ring_record(void *context, unsigned cpu, const void *data, size_t size)
{
    struct drain *drain = context;
    struct engine *engine = drain->engine;
    const struct rs_sample *sample = data;
    if (sample->kind == RS_RECORD_WAKE) {
        wakeup_ring(engine->wakeup);
        return;
    }
    drain->urgent |= sample->stop == RS_STOP_NO_TABLE || sample->stop == RS_STOP_STALE_TABLE;
    drain->urgent |= sample->kind == RS_RECORD_DEATH;
    void *space = merge_push(merge_source(engine->merge, cpu), sample->time, size);
    /* A sample that is dropped leaves a gap in its CPU's numbers, which counts it. */
    if (space)
        memcpy(space, data, size);
    else if (sample->kind == RS_RECORD_WAIT || sample->kind == RS_RECORD_WAIT_STACK)
        engine->dropped_waits[sample->slot]++;
    else if (sample->kind == RS_RECORD_CGROUP)
        note_loss(drain, sample->time);
}

static void on_ring_drained(void *context, unsigned cpu, uint64_t watermark)
{
    const struct drain *drain = context;
    merge_publish(merge_source(drain->engine->merge, cpu), watermark);
}

/* At once, since the program may already be writing events. */
static void offer_tasks(const struct engine *engine, const struct sideband_event *event)
{
    const struct procfs_mapping *mapping = &event->mapping;
    task_source_offer(engine->tasks,
                      &(struct task_offer){event->pid, event->tid,
                                           kernel_target_slots(engine->kernel, event->pid),
                                           event->time, mapping->start, mapping->end,
                                           mapping->inode, .just_made = true});
}

static bool is_target(const struct engine *engine, int slot, pid_t pid)
{
    return pid && (engine->broad_slots >> slot & 1 ||
                   kernel_target_slots(engine->kernel, pid) >> slot & 1);
}

/* An idle CPU has no ticks, so the kernel throttles it at any rate. That hides nothing. */
static void on_throttled(const struct engine *engine, const struct sideband_event *event)
{
    int slot = kernel_slot_of_timer(engine->kernel, event->throttled.cpu, event->throttled.timer);
    if (slot < 0 || !(is_target(engine, slot, event->throttled.first_pid) ||
                      is_target(engine, slot, event->pid)))
        return;
    struct message *message =
        merge_push(engine_notice_source(engine), event->time, sizeof(*message));
    if (message)
        *message = (struct message){.kind = MESSAGE_THROTTLED,
                                    .slot = (uint8_t)slot,
                                    .throttled = {event->throttled.cpu, event->throttled.duration}};
}

static void on_notice(void *context, const struct sideband_event *event)
{
    struct drain *drain = context;
    struct engine *engine = drain->engine;
    struct merge_source *source = engine_notice_source(engine);
    if (event->kind == SIDEBAND_KERNEL_SYMBOL) {
        kallsyms_add(engine->kallsyms, event->mapping.start, event->mapping.end,
                     event->mapping.path);
        return;
    }
    if (event->kind == SIDEBAND_THROTTLED) {
        on_throttled(engine, event);
        return;
    }
    if (event->kind == SIDEBAND_LOST || !merge_has_room(source, sizeof(struct message))) {
        note_loss(drain, event->time);
        return;
    }

    struct module *module = NULL;
    if (event->kind == SIDEBAND_MAPPING) {
        bool wanted = engine->broad_slots || kernel_target_slots(engine->kernel, event->pid);
        module =
            module_cache_order(engine->modules, &(struct module_request){event->tid, event->time,
                                                                         &event->mapping, wanted});
        drain->urgent |= wanted;
        drain->saw_stranger = !wanted;
        if (wanted && async_is_marker(event->mapping.path))
            offer_tasks(engine, event);
    }
    struct message *message = module || event->kind != SIDEBAND_MAPPING
                                  ? merge_push_always(source, event->time, sizeof(*message))
                                  : NULL;
    if (!message) {
        module_release(module);
        note_loss(drain, event->time);
        return;
    }
    *message =
        (struct message){.kind = MESSAGE_NOTICE, .notice = {.event = *event, .module = module}};
    message->notice.event.mapping.path = NULL;
}

static void pass_on_loss(struct drain *drain)
{
    struct message *message = drain->lost_since
                                  ? merge_push_always(engine_notice_source(drain->engine),
                                                      drain->lost_since, sizeof(*message))
                                  : NULL;
    if (!message)
        return;
    *message = (struct message){.kind = MESSAGE_NOTICE,
                                .notice = {.event.kind = SIDEBAND_LOST, .lost_until = clock_now()}};
    drain->lost_since = 0;
}

static void push_flush(struct drain *drain)
{
    struct engine *engine = drain->engine;
    struct merge_source *source = engine_notice_source(engine);
    for_each_bit(slot, engine->counted_slots)
        engine_push_counters(engine, source, (unsigned)slot, 0);
    struct message *message = merge_push(source, clock_now(), sizeof(*message));
    if (message)
        *message = (struct message){.kind = MESSAGE_FLUSH};
}

/* Returns how soon the next is due. */
static uint64_t run_round(struct drain *drain, uint64_t now)
{
    struct engine *engine = drain->engine;
    kernel_drain(engine->kernel, &(struct kernel_drainer){drain, on_ring_record, on_ring_drained});
    sidebands_drain_all(drain->sidebands);
    uint64_t lost_moves = kernel_lost_moves(engine->kernel);
    if (lost_moves != drain->lost_moves)
        note_loss(drain, now);
    drain->lost_moves = lost_moves;
    pass_on_loss(drain);
    if (now >= drain->flush_due) {
        drain->flush_due = now + FLUSH_NS;
        push_flush(drain);
    }
    merge_publish(engine_notice_source(engine), now - GRACE_NS);
    uint64_t rest = task_source_drain(engine->tasks, now, now - GRACE_NS);
    merge_wake(engine->merge);
    return MIN(rest, ROUND_NS);
}

/* Drains any side band that has notices. Returns whether a ring or the wake-up asks for a round. */
static bool wait_until(struct drain *drain, uint64_t due)
{
    uint64_t now = clock_now();
    int timeout = due > now ? (int)howmany(due - now, NS_PER_MS) : 0;
    /* With no recording, no file needs opening in time, so notices can wait for the round. */
    int rest = !drain->engine->taken_slots ? timeout
               : drain->saw_stranger       ? MIN(timeout, STRANGER_REST_MS)
                                           : 0;
    struct pollfd others[] = {{.fd = drain->wakeup, .events = POLLIN},
                              {.fd = kernel_rings_fd(drain->engine->kernel), .events = POLLIN}};
    if (rest) {
        poll(others, COUNT_OF(others), rest);
        timeout = 0;
    }
    drain->saw_stranger = false;
    struct epoll_event events[64];
    int count = epoll_wait(drain->poller, events, COUNT_OF(events), timeout);
    bool woken = false;
    for (int i = 0; i < count; i++) {
        if (events[i].data.u32 == WAKE_FOR_ROUND)
            woken = true;
        else
            sidebands_drain(drain->sidebands, events[i].data.u32);
    }
    drain->urgent |= woken && wakeup_clear(drain->wakeup);
    return woken;
}

static void *run(void *argument)
{
    struct drain *drain = argument;
    uint64_t wanted = 0; /* a round at this time lets the last urgent thing through */
    for (uint64_t due = 0; !drain->stopping;) {
        bool woken = wait_until(drain, due);
        uint64_t now = clock_now();
        if (woken || now >= due)
            due = now + run_round(drain, now);
        wanted = drain->urgent ? now + GRACE_NS : wanted;
        drain->urgent = false;
        due = wanted > now ? MIN(due, wanted) : due;
    }
    return NULL;
}

static int watch(const struct drain *drain, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.u32 = WAKE_FOR_ROUND};
    return epoll_ctl(drain->poller, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

static int start(struct drain *drain, struct error *error)
{
    struct engine *engine = drain->engine;
    drain->poller = epoll_create1(EPOLL_CLOEXEC);
    drain->wakeup = wakeup_create();
    int status = watch(drain, drain->wakeup);
    status = status ? status : watch(drain, kernel_rings_fd(engine->kernel));
    if (status)
        return error_system(error, status, "start recording");
    status = sidebands_create(&(struct sidebands_options){engine, drain->poller, on_notice, drain},
                              &drain->sidebands, error);
    if (status)
        return status;
    status = thread_start(&drain->thread, "rs-drain", run, drain);
    return status ? error_system(error, status, "start recording") : 0;
}

int drain_create(struct engine *engine, struct drain **result, struct error *error)
{
    struct drain *drain = calloc(1, sizeof(*drain));
    if (!drain)
        return error_system(error, -ENOMEM, "start recording");
    drain->engine = engine;
    int status = start(drain, error);
    if (status) {
        drain_destroy(drain);
        return status;
    }
    *result = drain;
    return 0;
}

void drain_destroy(struct drain *drain)
{
    if (!drain)
        return;
    drain->stopping = true;
    drain_hurry(drain);
    thread_join(&drain->thread);
    sidebands_destroy(drain->sidebands);
    for (unsigned cpu = 0; cpu < drain->engine->sizes.cpu_count; cpu++)
        merge_publish(merge_source(drain->engine->merge, cpu), MERGE_IDLE);
    merge_publish(engine_notice_source(drain->engine), MERGE_IDLE);
    task_source_drain(drain->engine->tasks, 0, MERGE_IDLE);
    cleanup_close(&drain->poller);
    cleanup_close(&drain->wakeup);
    free(drain);
}

void drain_hurry(struct drain *drain)
{
    wakeup_ring(drain->wakeup);
}
