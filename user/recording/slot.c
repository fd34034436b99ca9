#include "recording/slot.h"

#include <errno.h>
#include <inttypes.h>

#include "abi/async.h"
#include "base/cleanup.h"
#include "kernel/threads.h"
#include "kernel/timers.h"
#include "os/cgroup.h"
#include "os/clock.h"
#include "os/file.h"
#include "recording/descendants.h"
#include "sources/offcpu/waits.h"
#include "sources/tasks/task_source.h"

#define WRITERS_TIMEOUT_NS (2 * NS_PER_SECOND)

const char *slot_unwind_name(unsigned unwind)
{
    static const char *const names[] = {
        [RS_UNWIND_AUTO] = "auto", [RS_UNWIND_USER] = "user", [RS_UNWIND_FP] = "fp"};
    return unwind < COUNT_OF(names) ? names[unwind] : NULL;
}

int slot_find_unwind(const char *name, enum rs_unwind *unwind)
{
    for (unsigned mode = 0; slot_unwind_name(mode); mode++) {
        if (strcmp(name, slot_unwind_name(mode)) == 0) {
            *unwind = mode;
            return 0;
        }
    }
    return -EINVAL;
}

static int check_rate(const struct engine *engine, const struct perf_sampling *sampling,
                      struct error *error)
{
    long limit = file_load_number(engine->procfs, "sys/kernel/perf_event_max_sample_rate", 100000);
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

static int open_timers(struct capture *capture, const struct slot_options *options,
                       struct error *error)
{
    struct cpus cpus;
    target_cpus(&options->target->named, capture->engine->procfs, &cpus);
    /* Children of the targets may be on other CPUs by now. */
    if (options->target == capture->options.target)
        timers_add_cpus(capture->timers, &cpus);
    struct timers_options wanted = {capture->slot, options->sources.timer.events[0], &cpus,
                                    options->target->cgroup};
    struct timers *timers;
    int status = timers_create(capture->engine->kernel, &wanted, &timers, error);
    if (status)
        return status;
    timers_destroy(capture->retired);
    capture->retired = capture->timers;
    capture->timers = timers;
    return 0;
}

/* Does all that can fail. */
static int prepare(struct capture *capture, const struct slot_options *options,
                   struct rs_slot *slot, struct error *error)
{
    struct kernel *kernel = capture->engine->kernel;
    const struct target *target = options->target;
    int status = check_rate(capture->engine, &options->sources.timer.events[0], error);
    if (status)
        return status;
    status =
        target->cgroup >= 0 ? kernel_identify_cgroup(kernel, target->cgroup, &slot->cgroup) : 0;
    if (status)
        return error_system(error, status, "find the cgroup in the kernel");
    array_for_each(pid, &target->named.pids)
        if (target != capture->options.target && (status = kernel_add_target(kernel, 0, *pid)))
            return error_system(error, status, "follow the targets");
    status = options->sources.offcpu.enabled ? kernel_prepare_waits(kernel, capture->slot) : 0;
    if (status == -EBUSY)
        return error_set(
            error, status,
            "too-many: without bpf_loop (the basic tier, for kernels before 6.1), only "
            "one recording can have --off-cpu; stop the other");
    if (status)
        return error_system(error, status, "follow the scheduler");
    return open_timers(capture, options, error);
}

static void add_descendants(struct capture *capture)
{
    struct engine *engine = capture->engine;
    CLEANUP(pid_list_deinit) struct pid_list added = {0};
    int status = descendants_adopt(engine->kernel, capture->slot, engine->procfs, &added,
                                   &capture->unadopted);
    if (status)
        log_warning("cannot look for the targets' descendants: %s", strerror(-status));
    if (added.pids.count == 0)
        return;
    struct cpus cpus;
    target_cpus(&added, engine->procfs, &cpus);
    timers_extend(capture->timers, &cpus);
}

static void replace_targets(struct capture *capture, const struct target *target)
{
    struct engine *engine = capture->engine;
    kernel_remove_targets(engine->kernel, capture->slot);
    task_source_clear_slot(engine->tasks, capture->slot);
    array_for_each(process, &target->living)
        if (!target_process_has_ended(process))
            kernel_add_target(engine->kernel, 1u << capture->slot, process->pid);
    if (target->scope == RS_SCOPE_PROCESSES && !target->no_inherit)
        add_descendants(capture);
}

int capture_change(struct capture *capture, const struct slot_options *options, struct error *error)
{
    struct engine *engine = capture->engine;
    const struct target *target = options->target;
    struct rs_slot slot = {
        .scope = target->scope, .unwind = options->unwind, .no_inherit = target->no_inherit};
    int status = prepare(capture, options, &slot, error);
    if (status == 0) {
        if (target->named.pids.count == 0)
            engine->broad_slots |= 1u << capture->slot;
        else
            engine->broad_slots &= ~(1u << capture->slot);
        kernel_configure_slot(engine->kernel, capture->slot, &slot);
        if (target != capture->options.target)
            replace_targets(capture, target);
        capture->options = *options;
    }
    if (!capture->options.sources.offcpu.enabled)
        kernel_release_waits(engine->kernel, capture->slot);
    return status;
}

int capture_init(struct capture *capture, struct engine *engine, const struct slot_options *options,
                 struct error *error)
{
    *capture = (struct capture){.slot = (unsigned)__builtin_ctz(~engine->taken_slots)};
    if (capture->slot >= RS_SLOTS)
        return error_set(error, -EBUSY, "too-many: there are already %d recordings; stop one",
                         RS_SLOTS);
    capture->engine = engine;
    capture->untracked = kernel_untracked(engine->kernel);
    engine->taken_slots |= 1u << capture->slot;
    return capture_change(capture, options, error);
}

void capture_deinit(struct capture *capture)
{
    struct engine *engine = TAKE(capture->engine);
    if (!engine)
        return;
    timers_destroy(capture->timers);
    timers_destroy(capture->retired);
    kernel_release_waits(engine->kernel, capture->slot);
    kernel_clear_slot(engine->kernel, capture->slot);
    task_source_clear_slot(engine->tasks, capture->slot);
    engine->broad_slots &= ~(1u << capture->slot);
    engine->taken_slots &= ~(1u << capture->slot);
}

void capture_enable(struct capture *capture)
{
    struct engine *engine = capture->engine;
    struct message *message =
        engine_push(engine, engine_hold(engine), MESSAGE_RESTART, capture->slot, 0, 0);
    message->restart.unwind = capture->options.unwind;
    message->restart.async = capture->options.sources.tasks.enabled;
    engine_release(engine);
    task_source_switch(engine->tasks, capture->slot,
                       capture->options.sources.tasks.enabled
                           ? tasks_settings_groups(&capture->options.sources.tasks)
                           : 0);
    engine->counted_slots |= 1u << capture->slot;
    kernel_set_gate(engine->kernel, capture->slot, true);
    timers_enable(capture->timers, true);
    if (capture->options.sources.offcpu.enabled)
        waits_begin(engine, capture->slot);
    capture->enabled = capture->gate_open = capture->has_run = true;
    timers_destroy(TAKE(capture->retired));
}

void capture_disable(struct capture *capture)
{
    if (!capture->enabled)
        return;
    capture->enabled = false;
    timers_enable(capture->timers, false);
    if (capture->options.sources.offcpu.enabled)
        waits_end(capture->engine, capture->slot);
    task_source_switch(capture->engine->tasks, capture->slot, 0);
}

void capture_seal(struct capture *capture)
{
    capture_disable(capture);
    kernel_set_gate(capture->engine->kernel, capture->slot, false);
}

static void admit(struct engine *engine, uint64_t outputs, const char *what, uint64_t count)
{
    struct trace_record record = {.type = TRACE_LOST_EVENTS,
                                  .lost_events = {trace_text(what), count}};
    if (count)
        engine_send_record(engine, outputs, &record);
}

void capture_admit_losses(struct capture *capture, uint64_t outputs)
{
    struct engine *engine = capture->engine;
    uint64_t untracked = kernel_untracked(engine->kernel) - capture->untracked;
    capture->untracked += untracked;
    untracked += capture->unadopted;
    capture->unadopted = 0;
    struct wait_losses waits = kernel_take_wait_losses(engine->kernel, capture->slot);
    if (untracked)
        log_warning("%" PRIu64
                    " child processes were not followed, for want of room; raise --memory",
                    untracked);
    if (waits.unaccounted)
        log_warning(
            "the waits of some threads were not recorded, for want of room; raise --memory");
    admit(engine, outputs, "processes", untracked);
    admit(engine, outputs, "threads", waits.unaccounted);
    admit(engine, outputs, "waits",
          waits.dropped + atomic_exchange(&engine->dropped_waits[capture->slot], 0));
}

void capture_close(struct capture *capture, uint64_t outputs)
{
    struct engine *engine = capture->engine;
    if (!capture->gate_open)
        return;
    capture->gate_open = false;
    capture_seal(capture);
    if (kernel_await_writers(engine->kernel, WRITERS_TIMEOUT_NS))
        log_warning("a CPU was still writing a sample, which is counted as lost");
    kernel_close_waits(engine->kernel, capture->slot);
    engine->counted_slots &= ~(1u << capture->slot);
    capture_admit_losses(capture, outputs);
    engine_hold(engine);
    engine_push_counters(engine, engine_control_source(engine), capture->slot, UINT64_MAX);
    engine_release(engine);
}

void capture_service(struct capture *capture)
{
    timers_follow(capture->timers);
}

static bool has_bit(const struct capture *capture, pid_t pid)
{
    return kernel_target_slots(capture->engine->kernel, pid) >> capture->slot & 1;
}

int capture_list_targets(const struct capture *capture, struct pid_list *list)
{
    const struct target *target = capture->options.target;
    if (target->scope == RS_SCOPE_CGROUP)
        return cgroup_list_processes(target->cgroup, list);
    int status = procfs_list_processes(capture->engine->procfs, list);
    size_t kept = 0;
    array_for_each(pid, &list->pids)
        if (target->scope == RS_SCOPE_ALL || has_bit(capture, *pid))
            list->pids.items[kept++] = *pid;
    list->pids.count = kept;
    return status;
}

bool capture_covers(const struct capture *capture, pid_t pid)
{
    const struct target *target = capture->options.target;
    if (target->scope != RS_SCOPE_CGROUP)
        return target->scope == RS_SCOPE_ALL || has_bit(capture, pid);
    CLEANUP(pid_list_deinit) struct pid_list members = {0};
    cgroup_list_processes(target->cgroup, &members);
    return pid_list_has(&members, pid);
}

uint64_t capture_taken(const struct capture *capture)
{
    uint64_t taken = 0;
    for (unsigned cpu = 0; cpu < capture->engine->sizes.cpu_count; cpu++)
        taken += kernel_counter(capture->engine->kernel, capture->slot, cpu).taken;
    return taken;
}

struct trace_settings capture_settings(const struct capture *capture)
{
    const struct slot_options *options = &capture->options;
    return (struct trace_settings){.event = trace_text(options->sources.timer.events[0].kind->name),
                                   .frequency = options->sources.timer.events[0].frequency,
                                   .period = perf_period(&options->sources.timer.events[0]),
                                   .unwind = trace_text(slot_unwind_name(options->unwind)),
                                   .target = trace_text(options->description),
                                   .off_cpu = options->sources.offcpu.enabled,
                                   .async = options->sources.tasks.enabled};
}
