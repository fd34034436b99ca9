#include "record/recording.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/epoll.h>

#include "base/cleanup.h"
#include "kernel/threads.h"
#include "kernel/timers.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/thread.h"
#include "record/describe.h"
#include "record/survey.h"

#define WRITERS_TIMEOUT_NS (2 * NS_PER_SECOND)
#define RUNDOWN_INTERVAL_NS NS_PER_SECOND

enum state {
    CREATED,
    RUNNING,
    STOPPED,
};

struct recording {
    struct engine *engine;
    struct recording_options options;
    struct subscriber subscriber;
    struct timers *timers;
    enum state state;
    int poller;
    uint64_t untracked; /* the kernel's count at the start */
    uint64_t rundown_at;
};

const char *recording_unwind_name(unsigned unwind)
{
    static const char *const names[] = {
        [RS_UNWIND_AUTO] = "auto", [RS_UNWIND_USER] = "user", [RS_UNWIND_FP] = "fp"};
    return unwind < COUNT_OF(names) ? names[unwind] : NULL;
}

static int check_rate(const struct recording *recording, struct error *error)
{
    long limit = file_load_number(recording->engine->procfs,
                                  "sys/kernel/perf_event_max_sample_rate", 100000);
    const struct perf_sampling *sampling = &recording->options.sampling;
    uint64_t rate = sampling->frequency;
    if (!rate && perf_is_clock(sampling->kind))
        rate = NS_PER_SECOND / sampling->period;
    if (rate <= (uint64_t)limit)
        return 0;
    return error_set(error, -ERANGE,
                     "the kernel allows at most %ld samples a second; lower -F, or raise "
                     "kernel.perf_event_max_sample_rate",
                     limit);
}

static int configure(struct recording *recording, struct error *error)
{
    struct engine *engine = recording->engine;
    const struct target *target = recording->options.target;
    struct subscriber *subscriber = &recording->subscriber;
    subscriber->settings.scope = target->scope;
    subscriber->settings.unwind =
        kernel_can_walk(engine->kernel) ? recording->options.unwind : RS_UNWIND_USER;
    int status = target->cgroup >= 0 ? kernel_identify_cgroup(engine->kernel, target->cgroup,
                                                              &subscriber->settings.cgroup)
                                     : 0;
    if (status)
        return error_system(error, status, "find the cgroup in the kernel");
    kernel_configure_slot(engine->kernel, subscriber->slot, &subscriber->settings);
    for (unsigned cpu = 0; cpu < engine->sizes.cpu_count; cpu++)
        *engine_dropped(engine, subscriber->slot, cpu) = 0;
    recording->untracked = kernel_untracked(engine->kernel);

    if (target->named.pids.count == 0)
        engine->broad_slots |= 1u << subscriber->slot;
    array_for_each(pid, &target->named.pids)
        status = status ? status : kernel_add_target(engine->kernel, subscriber->slot, *pid);
    if (status)
        return error_system(error, status, "follow the targets");

    status = recording->options.waits ? kernel_prepare_waits(engine->kernel, subscriber->slot) : 0;
    if (status)
        return error_system(error, status, "follow the scheduler");
    subscriber->waits = recording->options.waits;

    struct cpus cpus;
    target_cpus(target, engine->procfs, &cpus);
    struct timers_options timers = {subscriber->slot, recording->options.sampling, &cpus,
                                    target->cgroup};
    return timers_create(engine->kernel, &timers, &recording->timers, error);
}

int recording_create(struct engine *engine, const struct recording_options *options,
                     struct recording **result, struct error *error)
{
    unsigned slot = (unsigned)__builtin_ctz(~engine->taken_slots);
    if (slot >= RS_SLOTS)
        return error_set(error, -EBUSY, "there are already %d recordings; stop one", RS_SLOTS);
    struct recording *recording = calloc(1, sizeof(*recording));
    if (!recording)
        return error_system(error, -ENOMEM, "start recording");
    *recording = (struct recording){.engine = engine,
                                    .options = *options,
                                    .subscriber.slot = slot,
                                    .poller = epoll_create1(EPOLL_CLOEXEC)};
    engine->taken_slots |= 1u << slot;
    int status = recording->poller < 0 ? error_system(error, -errno, "start recording")
                                       : check_rate(recording, error);
    status = status ? status : configure(recording, error);
    if (status) {
        recording_destroy(recording);
        return status;
    }
    *result = recording;
    return 0;
}

static void announce(struct recording *recording)
{
    struct engine *engine = recording->engine;
    const struct recording_options *options = &recording->options;
    struct utsname system;
    struct trace_start start = {
        .event = trace_text(options->sampling.kind->name),
        .frequency = options->sampling.frequency,
        .period = perf_period(&options->sampling),
        .unwind = trace_text(recording_unwind_name(recording->subscriber.settings.unwind)),
        .target = trace_text(options->description),
        .off_cpu = options->waits,
    };
    describe_host(&start, &system);
    /* With one time for both, nothing can come between them and be first in the trace. */
    uint64_t time = engine_hold(engine);
    unsigned slot = recording->subscriber.slot;
    engine_push(engine, time, MESSAGE_ATTACH, slot, 0)->subscriber = &recording->subscriber;
    engine_push_record(engine, time, slot,
                       &(struct trace_record){.type = TRACE_START, .start = start});
    engine_release(engine);
}

static void run_down(struct recording *recording, enum survey_reason reason)
{
    recording->subscriber.wants_rundown = false;
    survey_run(recording->engine, &recording->subscriber, recording->options.target, reason);
    recording->rundown_at = clock_now();
}

int recording_start(struct recording *recording, int fd)
{
    struct engine *engine = recording->engine;
    struct subscriber *subscriber = &recording->subscriber;
    size_t memory = engine->budget.limit;
    struct sink_options sink = {
        fd, engine->sizes.cpu_count, &engine->budget, engine->kallsyms, memory / 4, memory / 16};
    int status = sink_create(&sink, &subscriber->sink);
    if (status)
        return status;
    struct epoll_event readable = {.events = EPOLLIN};
    if (epoll_ctl(recording->poller, EPOLL_CTL_ADD, sink_fd(subscriber->sink), &readable) ||
        epoll_ctl(recording->poller, EPOLL_CTL_ADD, engine->bell, &readable))
        return -errno;

    recording->state = RUNNING;
    announce(recording);
    run_down(recording, SURVEY_START);
    engine->counted_slots |= 1u << subscriber->slot;
    kernel_open_gate(engine->kernel, subscriber->slot);
    timers_enable(recording->timers, true);
    if (subscriber->waits)
        survey_first_waits(engine, subscriber);
    return 0;
}

int recording_fd(const struct recording *recording)
{
    return recording->poller;
}

void recording_service(struct recording *recording)
{
    bell_clear(recording->engine->bell);
    bell_clear(sink_fd(recording->subscriber.sink));
    if (recording->state != RUNNING)
        return;
    timers_follow(recording->timers);
    if (recording->subscriber.wants_rundown &&
        clock_now() - recording->rundown_at > RUNDOWN_INTERVAL_NS)
        run_down(recording, SURVEY_LOSS);
}

struct sink_progress recording_progress(struct recording *recording)
{
    return sink_progress(recording->subscriber.sink);
}

static void admit(const struct recording *recording, const char *what, uint64_t count)
{
    struct trace_record record = {.type = TRACE_LOST_EVENTS,
                                  .lost_events = {trace_text(what), count}};
    if (count)
        engine_send_record(recording->engine, recording->subscriber.slot, &record);
}

static void admit_losses(const struct recording *recording)
{
    struct engine *engine = recording->engine;
    uint64_t untracked = kernel_untracked(engine->kernel) - recording->untracked;
    struct wait_losses waits =
        recording->subscriber.waits ? kernel_wait_losses(engine->kernel) : (struct wait_losses){0};
    if (untracked)
        log_warning("%" PRIu64
                    " child processes were not followed, for want of room; raise --memory",
                    untracked);
    if (waits.unaccounted)
        log_warning(
            "the waits of some threads were not recorded, for want of room; raise --memory");
    admit(recording, "processes", untracked);
    admit(recording, "threads", waits.unaccounted);
    if (recording->subscriber.waits)
        admit(recording, "waits", waits.dropped + atomic_exchange(&engine->dropped_waits, 0));
}

void recording_stop(struct recording *recording, const char *reason)
{
    if (recording->state != RUNNING)
        return;
    recording->state = STOPPED;
    struct engine *engine = recording->engine;
    unsigned slot = recording->subscriber.slot;

    timers_enable(recording->timers, false);
    if (recording->subscriber.waits)
        survey_last_waits(engine);
    engine_send_record(
        engine, slot,
        &(struct trace_record){.type = TRACE_STOP, .stop.reason = trace_text(reason)});
    run_down(recording, SURVEY_STOP);
    if (kernel_close_gate(engine->kernel, slot, WRITERS_TIMEOUT_NS))
        log_warning("a CPU was still writing a sample, which is counted as lost");
    engine->counted_slots &= ~(1u << slot);

    admit_losses(recording);
    engine_hold(engine);
    engine_push_counters(engine, engine_control_source(engine), slot, true);
    engine_push(engine, clock_now(), MESSAGE_DETACH, slot, 0);
    engine_release(engine);
}

void recording_destroy(struct recording *recording)
{
    if (!recording)
        return;
    struct engine *engine = recording->engine;
    struct subscriber *subscriber = &recording->subscriber;
    recording_stop(recording, "failed");
    timers_destroy(recording->timers);
    if (subscriber->waits)
        kernel_close_waits(engine->kernel);
    kernel_remove_targets(engine->kernel, subscriber->slot);
    while (recording->state == STOPPED && !subscriber->detached)
        clock_sleep(NS_PER_MS);
    sink_destroy(subscriber->sink);
    engine->broad_slots &= ~(1u << subscriber->slot);
    engine->taken_slots &= ~(1u << subscriber->slot);
    cleanup_close(&recording->poller);
    free(recording);
}
