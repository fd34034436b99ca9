#include "engine/drain.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>

#include "base/cleanup.h"
#include "engine/sidebands.h"
#include "kernel/cpu_state.h"
#include "os/clock.h"
#include "os/thread.h"

#define ROUND_NS (100 * NS_PER_MS)
/* With a round's delay on top, a chunk still ends within every second. */
#define FLUSH_NS (700 * NS_PER_MS)
/* How long a notice may take to reach its buffer, since the side band has no in-flight count. */
#define GRACE_NS (4 * NS_PER_MS)

/* A program that starts gives a notice for each library. If it is no target, most can wait. */
#define STRANGER_REST_MS 2

/*
 * A JIT may protect its code thousands of times a second, and each wake-up interrupts it. With this
 * many mappings that can wait in one period, the side bands are polled instead, through the next.
 */
#define STORM_MAPPINGS 20
#define STORM_PERIOD_NS (20 * NS_PER_MS)
#define STORM_POLL_MS 2

#define CROWDED_ARGUMENTS 512

/* In epoll's data; a side band has its CPU's number there. */
#define WAKE_FOR_ROUND UINT32_MAX

struct drain {
    struct engine *engine;
    struct thread thread;
    int poller;
    atomic_bool stopping;
    uint64_t flush_due;
    uint64_t lost_since; /* the earliest loss not yet passed on, or 0 */
    uint64_t lost_moves; /* the kernel's count, as of the last round */
    bool urgent;         /* something was drained that dispatch should see soon */
    bool saw_stranger;   /* the last mapping that was drained is no target's */
    uint64_t period_end;
    unsigned idle_mappings; /* in this period: those of generated code, or of no target */
    bool is_in_storm;
    struct sidebands *sidebands;
};

static void note_loss(struct drain *drain, uint64_t time)
{
    drain->lost_since = drain->lost_since ? MIN(drain->lost_since, time) : time;
    /* Targets have to be read again before they end. */
    drain->urgent |= drain->engine->taken_slots != 0;
}

/* Long arguments are cut once the merge is a quarter full, so that they crowd out no samples. */
static void push_arguments(struct engine *engine, struct merge_source *source,
                           const struct rs_arguments *record)
{
    size_t sent = MIN(record->length, record->header.size - sizeof(*record));
    bool has_room = merge_has_room(source, 3 * merge_queued(source) + sent);
    size_t kept = has_room ? sent : MIN(sent, CROWDED_ARGUMENTS);
    struct rs_arguments *copy = merge_push(source, record->header.time, sizeof(*copy) + kept);
    if (!copy) {
        for_each_bit(slot, record->slots)
            engine->slots[slot].dropped[RS_RECORD_ARGUMENTS]++;
        return;
    }
    size_t tail = kept / 2;
    memcpy(mempcpy(copy, record, sizeof(*copy) + kept - tail), record->text + sent - tail, tail);
    copy->header.size = (uint32_t)(sizeof(*copy) + kept);
}

static void on_ring_record(void *context, unsigned cpu, const void *data, size_t size)
{
    struct drain *drain = context;
    struct engine *engine = drain->engine;
    const struct rs_record *record = data;
    if (record->type == RS_RECORD_WAKE) {
        wakeup_ring(engine->resources.wakeup);
        return;
    }
    if (record->type >= RS_RECORD_TYPES)
        return;
    drain->urgent |= record->is_urgent;
    struct merge_source *source = merge_source(engine->merge, cpu);
    if (record->type == RS_RECORD_ARGUMENTS) {
        push_arguments(engine, source, data);
        return;
    }
    /* Without a page a stack is only cut short, so pages leave a quarter of the room to events. */
    if (record->type == RS_RECORD_STACK_PAGE &&
        !merge_has_room(source, merge_queued(source) / 3 + size))
        return;
    void *space = merge_push(source, record->time, size);
    if (space)
        memcpy(space, data, size);
    else if (record->type == RS_RECORD_CGROUP)
        note_loss(drain, record->time);
    else
        engine->slots[record->slot].dropped[record->type]++;
}

static void on_ring_drained(void *context, unsigned cpu, uint64_t watermark)
{
    const struct drain *drain = context;
    merge_publish(merge_source(drain->engine->merge, cpu), watermark);
}

/* Each exec maps the vDSO, and then files that cannot wait. */
static bool is_generated(const struct procfs_mapping *mapping)
{
    return procfs_is_anonymous(mapping) && strcmp(mapping->path, "[vdso]") != 0;
}

static void on_notice(void *context, const struct sideband_event *event)
{
    struct drain *drain = context;
    struct engine *engine = drain->engine;
    struct merge_source *source = engine_notice_source(engine);
    if (event->kind == SIDEBAND_KERNEL_SYMBOL) {
        kallsyms_add(engine->resources.kallsyms, event->mapping.start, event->mapping.end,
                     event->mapping.path);
        return;
    }
    for_each_plugin(plugin, engine, on_sideband) plugin->type->on_sideband(plugin->self, event);
    if (event->kind == SIDEBAND_THROTTLED)
        return;
    if (event->kind == SIDEBAND_LOST || !merge_has_room(source, sizeof(struct message))) {
        note_loss(drain, event->time);
        return;
    }

    struct module *module = NULL;
    if (event->kind == SIDEBAND_MAPPING) {
        bool wanted = engine->broad_slots || engine_slots_wanting(engine, event->pid);
        module = module_cache_order(
            engine->resources.modules,
            &(struct module_request){event->tid, event->time, &event->mapping, wanted});
        drain->urgent |= wanted;
        drain->saw_stranger = !wanted;
        drain->idle_mappings += !wanted || is_generated(&event->mapping);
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
        (struct message){.type = MESSAGE_NOTICE, .notice = {.event = *event, .module = module}};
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
    *message = (struct message){.type = MESSAGE_NOTICE,
                                .notice = {.event.kind = SIDEBAND_LOST, .lost_until = clock_now()}};
    drain->lost_since = 0;
}

static void push_flush(struct drain *drain)
{
    struct engine *engine = drain->engine;
    struct merge_source *source = engine_notice_source(engine);
    for_each_bit(slot, engine->counted_slots)
        engine_push_counters_to(engine, source, (unsigned)slot, 0);
    struct message *message = merge_push(source, clock_now(), sizeof(*message));
    if (message)
        *message = (struct message){.type = MESSAGE_FLUSH};
}

/* Returns how soon a plug-in wants another round. */
static uint64_t drain_plugins(const struct engine *engine, uint64_t now, uint64_t watermark)
{
    uint64_t soonest = UINT64_MAX;
    for_each_plugin(plugin, engine, drain)
    {
        uint64_t rest = plugin->type->drain(plugin->self, now, watermark);
        soonest = MIN(soonest, rest);
    }
    return soonest;
}

/* Returns how soon the next round is due. */
static uint64_t run_round(struct drain *drain, uint64_t now)
{
    struct engine *engine = drain->engine;
    kernel_drain(engine->resources.kernel,
                 &(struct kernel_drainer){drain, on_ring_record, on_ring_drained});
    sidebands_drain_all(drain->sidebands);
    uint64_t lost_moves = kernel_lost_moves(engine->resources.kernel);
    if (lost_moves != drain->lost_moves)
        note_loss(drain, now);
    drain->lost_moves = lost_moves;
    pass_on_loss(drain);
    if (now >= drain->flush_due) {
        drain->flush_due = now + FLUSH_NS;
        push_flush(drain);
    }
    merge_publish(engine_notice_source(engine), now - GRACE_NS);
    uint64_t rest = drain_plugins(engine, now, now - GRACE_NS);
    if (!merge_is_empty(engine->merge))
        merge_wake(engine->merge);
    progress_step(&engine->drain_progress);
    return MIN(rest, ROUND_NS);
}

static void watch_for_storm(struct drain *drain, uint64_t now)
{
    bool was_in_storm = drain->is_in_storm;
    bool is_busy = drain->idle_mappings >= STORM_MAPPINGS;
    drain->is_in_storm |= is_busy;
    if (now >= drain->period_end) {
        drain->is_in_storm = is_busy;
        drain->idle_mappings = 0;
        drain->period_end = now + STORM_PERIOD_NS;
    }
    if (was_in_storm || drain->is_in_storm)
        sidebands_poll(drain->sidebands, drain->is_in_storm);
}

/* Drains any side band that has notices. Returns whether a ring or the wake-up asks for a round. */
static bool wait_until(struct drain *drain, uint64_t due)
{
    uint64_t now = clock_now();
    int timeout = due > now ? (int)howmany(due - now, NS_PER_MS) : 0;
    if (drain->is_in_storm && drain->engine->taken_slots)
        timeout = MIN(timeout, STORM_POLL_MS);
    /* With no recording, no file needs opening in time, so notices can wait for the round. */
    int rest = !drain->engine->taken_slots ? timeout
               : drain->saw_stranger       ? MIN(timeout, STRANGER_REST_MS)
                                           : 0;
    struct pollfd others[] = {
        {.fd = drain->engine->drain_wakeup, .events = POLLIN},
        {.fd = kernel_rings_fd(drain->engine->resources.kernel), .events = POLLIN}};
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
    if (woken)
        drain->urgent |= wakeup_clear(drain->engine->drain_wakeup);
    return woken;
}

static void *run(void *argument)
{
    struct drain *drain = argument;
    /* Any process can fill the side band in some tens of milliseconds. */
    thread_favour_self();
    uint64_t wanted = 0; /* a round at this time lets the last urgent thing through */
    for (uint64_t due = 0; !drain->stopping;) {
        bool woken = wait_until(drain, due);
        uint64_t now = clock_now();
        watch_for_storm(drain, now);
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
    int status = watch(drain, engine->drain_wakeup);
    if (status == 0)
        status = watch(drain, kernel_rings_fd(engine->resources.kernel));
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
    engine_hurry(drain->engine);
    thread_join(&drain->thread);
    sidebands_destroy(drain->sidebands);
    for (unsigned cpu = 0; cpu < drain->engine->sizes.cpu_count; cpu++)
        merge_publish(merge_source(drain->engine->merge, cpu), MERGE_IDLE);
    merge_publish(engine_notice_source(drain->engine), MERGE_IDLE);
    drain_plugins(drain->engine, 0, MERGE_IDLE);
    cleanup_close(&drain->poller);
    free(drain);
}
