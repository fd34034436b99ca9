/* The timer source: samples of perf events. Its BPF side is in bpf/sources/timer/. */
#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "kernel/programs.h"
#include "os/file.h"
#include "sources/measures.h"
#include "sources/timer/timers.h"

struct timer_slot {
    struct timers *prepared;
    struct timers *timers;
    struct timers *retired; /* closing them is slow, so it waits until the new ones run */
};

/* All but `host` is the control thread's. */
struct timer_state {
    const struct plugin_host *host;
    struct kernel_links following;
    struct timer_slot slots[RS_SLOTS];
};

struct throttled_message {
    uint8_t type;
    uint8_t slot;
    struct trace_throttled throttled;
};

static const char *const following_programs[] = {"on_migrate", "on_first_placing", NULL};
static const struct kernel_part bpf_part = {
    .programs = (const char *const[]){"on_sample", "on_migrate", "on_first_placing", NULL}};

static int create(const struct plugin_host *host, void **self)
{
    struct timer_state *state = calloc(1, sizeof(*state));
    if (!state)
        return -ENOMEM;
    state->host = host;
    *self = state;
    return 0;
}

static bool is_target(const struct plugin_host *host, int slot, pid_t pid)
{
    return pid && engine_slots_wanting(host->engine, pid) >> slot & 1;
}

static void on_sideband(void *self, const struct sideband_event *event)
{
    const struct plugin_host *host = ((const struct timer_state *)self)->host;
    if (event->kind != SIDEBAND_THROTTLED)
        return;
    int slot =
        timers_find_slot(host->resources->kernel, event->throttled.cpu, event->throttled.timer);
    /* An idle CPU has no ticks, so the kernel throttles it at any rate. That hides nothing. */
    if (slot < 0 ||
        !(is_target(host, slot, event->throttled.first_pid) || is_target(host, slot, event->pid)))
        return;
    struct throttled_message *message =
        engine_push_notice(host->engine, event->time, sizeof(*message));
    if (message)
        *message = (struct throttled_message){
            host->message_type, (uint8_t)slot, {event->throttled.cpu, event->throttled.duration}};
}

static void take_message(void *self __attribute__((unused)), struct dispatch *dispatch,
                         const void *item)
{
    const struct throttled_message *message = item;
    struct trace_record record = {
        .type = TRACE_THROTTLED, .time = dispatch_time(dispatch), .throttled = message->throttled};
    for_each_bit(output, dispatch_outputs(dispatch, 1u << message->slot))
        queue_put_record(dispatch_queue(dispatch, output), &record, NULL, QUEUE_DROPPABLE);
}

static void take_record(void *self __attribute__((unused)), struct dispatch *dispatch,
                        const struct rs_record *record)
{
    const struct rs_stack_event *event = (const void *)record;
    const struct rs_sample *values = stack_event_values(event);
    dispatch_sample(dispatch, event, values->sequence, values->weight);
}

static struct trace_measure measure_of(const struct timer_settings *settings, unsigned event)
{
    const struct perf_sampling *sampling = &settings->events[event];
    return (struct trace_measure){
        .name = trace_text(sampling->kind->name),
        .unit = trace_text(perf_is_clock(sampling->kind) ? "nanoseconds" : "count"),
        .sum = TRACE_SUM_WEIGHTS,
        .event = event,
        .event_name = trace_text(sampling->kind->name),
        .frequency = sampling->frequency,
        .period = perf_period(sampling)};
}

/* The whole clock, or else the first clock, or else the first event. */
static unsigned main_event(const struct timer_settings *settings)
{
    for (unsigned event = 0; event < settings->event_count; event++)
        if (perf_is_whole_clock(settings->events[event].kind))
            return event;
    for (unsigned event = 0; event < settings->event_count; event++)
        if (perf_is_clock(settings->events[event].kind))
            return event;
    return 0;
}

static void declare_measures(const struct source_settings *settings, struct declared_measures *list)
{
    const struct timer_settings *timer = &settings->timer;
    struct trace_measure first = measure_of(timer, main_event(timer));
    first.name = trace_text("cpu");
    measures_add(list, first);
    for (unsigned event = 0; event < timer->event_count; event++)
        if (event != first.event)
            measures_add(list, measure_of(timer, event));
}

static int check_rate(int procfs, const struct perf_sampling *sampling, struct error *error)
{
    long limit = file_load_number(procfs, "sys/kernel/perf_event_max_sample_rate", 100000);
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

/* The CPUs that these processes may run on now; all of them if none is known. */
static struct cpus cpus_of(int procfs, const struct pid_list *processes)
{
    struct cpus cpus = {0};
    CLEANUP(pid_list_deinit) struct pid_list threads = {0};
    array_for_each(pid, &processes->pids)
        procfs_list_threads(procfs, *pid, &threads);
    array_for_each(tid, &threads.pids)
        cpus_add_affinity(&cpus, *tid);
    if (cpus_count(&cpus) == 0)
        memset(&cpus, 0xff, sizeof(cpus));
    return cpus;
}

static int prepare(void *self, const struct source_request *request, struct error *error)
{
    struct timer_state *state = self;
    struct timer_slot *slot = &state->slots[request->slot];
    const struct engine_resources *resources = state->host->resources;
    const struct timer_settings *settings = &request->settings->timer;
    for (unsigned event = 0; event < settings->event_count; event++) {
        int status = check_rate(resources->procfs, &settings->events[event], error);
        if (status)
            return status;
    }
    struct cpus cpus = cpus_of(resources->procfs, request->processes);
    /* Children of the targets may be on other CPUs by now. */
    if (!request->is_new_target)
        timers_add_cpus(slot->timers, &cpus);
    struct timers_options options = {request->slot, resources->cpu_count, *settings,
                                     request->cgroup, *request->cpus};
    int status = timers_create(resources->kernel, &options, &cpus, &slot->prepared, error);
    if (status || !timers_spare_a_cpu(slot->prepared))
        return status;
    status =
        kernel_links_join(&state->following, resources->kernel, request->slot, following_programs);
    return status ? perf_explain(status, settings->events[0].kind->name, error) : 0;
}

static void conclude(void *self, const struct source_request *request, bool is_accepted)
{
    struct timer_slot *slot = &((struct timer_state *)self)->slots[request->slot];
    if (!is_accepted) {
        timers_destroy(TAKE(slot->prepared));
        return;
    }
    timers_destroy(slot->retired);
    slot->retired = slot->timers;
    slot->timers = TAKE(slot->prepared);
    timers_take_over(slot->timers);
}

static void add_targets(void *self, unsigned slot, const struct pid_list *processes)
{
    struct timer_state *state = self;
    struct cpus cpus = cpus_of(state->host->resources->procfs, processes);
    timers_extend(state->slots[slot].timers, &cpus);
}

static void enable(void *self, unsigned slot)
{
    timers_enable(((struct timer_state *)self)->slots[slot].timers, true);
}

static void service(void *self, unsigned slot)
{
    struct timer_state *state = self;
    timers_destroy(TAKE(state->slots[slot].retired));
    timers_follow(state->slots[slot].timers);
}

static void disable(void *self, unsigned slot)
{
    timers_enable(((struct timer_state *)self)->slots[slot].timers, false);
}

static void release(void *self, unsigned slot)
{
    struct timer_state *state = self;
    timers_destroy(TAKE(state->slots[slot].timers));
    timers_destroy(TAKE(state->slots[slot].retired));
    kernel_links_leave(&state->following, slot);
}

const struct source timer_source = {
    .plugin =
        {
            .bpf = &bpf_part,
            .record_types = 1 << RS_RECORD_SAMPLE,
            .create = create,
            .destroy = free,
            .on_sideband = on_sideband,
            .take_record = take_record,
            .take_message = take_message,
        },
    .declare_measures = declare_measures,
    .prepare = prepare,
    .conclude = conclude,
    .add_targets = add_targets,
    .enable = enable,
    .service = service,
    .disable = disable,
    .release = release,
};
