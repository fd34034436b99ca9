#include "recording/slot.h"

#include <errno.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "os/cgroup.h"
#include "recording/descendants.h"

/* Calls a hook of each source that has it, with the source's state as the first argument. */
#define CALL_SOURCES(slot, hook, ...)                        \
    for (size_t index_ = 0; index_ < SOURCE_COUNT; index_++) \
        if (all_sources[index_]->hook)                       \
    all_sources[index_]->hook(engine_plugin((slot)->engine, index_), __VA_ARGS__)

static struct kernel *kernel_of(const struct slot *slot)
{
    return engine_resources(slot->engine)->kernel;
}

static int prepare_target(const struct slot *slot, const struct target *target,
                          struct rs_slot *settings, struct error *error)
{
    if (target->cgroup >= 0) {
        int status = kernel_identify_cgroup(kernel_of(slot), target->cgroup, &settings->cgroup);
        if (status)
            return error_system(error, status, "find the cgroup in the kernel");
    }
    if (target == slot->options.target)
        return 0;
    array_for_each(pid, &target->named.pids) {
        int status = kernel_add_target(kernel_of(slot), 0, *pid);
        if (status)
            return error_system(error, status, "follow the targets");
    }
    return 0;
}

static int prepare_sources(const struct slot *slot, const struct source_request *request,
                           struct error *error)
{
    for (size_t i = 0; i < SOURCE_COUNT; i++) {
        if (!all_sources[i]->prepare)
            continue;
        int status = all_sources[i]->prepare(engine_plugin(slot->engine, i), request, error);
        if (status)
            return status;
    }
    return 0;
}

static void add_descendants(struct slot *slot)
{
    CLEANUP(pid_list_deinit) struct pid_list added = {0};
    int status =
        descendants_adopt(kernel_of(slot), slot->number, engine_resources(slot->engine)->procfs,
                          &added, &slot->unadopted);
    if (status)
        log_warning("cannot look for the targets' descendants: %s", strerror(-status));
    if (added.pids.count == 0)
        return;
    CALL_SOURCES(slot, add_targets, slot->number, &added);
}

static void replace_targets(struct slot *slot, const struct target *target)
{
    kernel_remove_targets(kernel_of(slot), slot->number);
    array_for_each(process, &target->living)
        if (!target_process_has_ended(process))
            kernel_add_target(kernel_of(slot), 1u << slot->number, process->pid);
    if (target->scope == RS_SCOPE_PROCESSES && !target->no_inherit)
        add_descendants(slot);
}

int slot_change(struct slot *slot, const struct slot_options *options, struct error *error)
{
    const struct target *target = options->target;
    struct rs_slot settings = {.scope = target->scope,
                               .unwind = options->unwind,
                               .no_inherit = target->no_inherit,
                               .threads_named_at = target->threads.named_at,
                               .has_user = options->narrowing.has_user,
                               .uid = options->narrowing.uid};
    int status = prepare_target(slot, target, &settings, error);
    if (status)
        return status;
    struct cpus cpus = narrowing_cpus(&options->narrowing);
    struct source_request request = {slot->number,   &options->sources,
                                     &target->named, target->cgroup,
                                     &cpus,          target != slot->options.target};
    status = prepare_sources(slot, &request, error);
    CALL_SOURCES(slot, conclude, &request, status == 0);
    if (status)
        return status;
    kernel_choose_cpus(kernel_of(slot), slot->number, &cpus);
    kernel_name_threads(kernel_of(slot), slot->number, target->threads.ids.pids.items,
                        target->threads.ids.pids.count);
    engine_configure_slot(slot->engine, slot->number, &settings, target->named.pids.count == 0);
    if (request.is_new_target)
        replace_targets(slot, target);
    slot->options = *options;
    return 0;
}

int slot_init(struct slot *slot, struct engine *engine, const struct slot_options *options,
              const struct slot_observer *observer, struct error *error)
{
    *slot = (struct slot){0};
    int number = engine_claim_slot(engine);
    if (number < 0)
        return error_set(error, number, "too-many: there are already %d recordings; stop one",
                         RS_SLOTS);
    *slot = (struct slot){.engine = engine, .number = (unsigned)number};
    slot->untracked = kernel_untracked(kernel_of(slot));
    int status = slot_change(slot, options, error);
    if (status == 0)
        engine_attach_slot(engine, slot->number, observer);
    return status;
}

void slot_deinit(struct slot *slot)
{
    if (!slot->engine)
        return;
    CALL_SOURCES(slot, release, slot->number);
    engine_free_slot(TAKE(slot->engine), slot->number);
}

void slot_enable(struct slot *slot)
{
    engine_restart_slot(slot->engine, slot->number);
    engine_set_gate(slot->engine, slot->number, true);
    for (size_t i = SOURCE_COUNT; i-- > 0;)
        if (all_sources[i]->enable)
            all_sources[i]->enable(engine_plugin(slot->engine, i), slot->number);
    slot->is_enabled = slot->is_gate_open = true;
}

void slot_disable(struct slot *slot)
{
    if (!slot->is_enabled)
        return;
    slot->is_enabled = false;
    CALL_SOURCES(slot, disable, slot->number);
}

void slot_seal(struct slot *slot)
{
    slot_disable(slot);
    engine_set_gate(slot->engine, slot->number, false);
}

struct loss_route {
    struct engine *engine;
    uint64_t outputs;
};

static void send_loss(void *context, const char *what, uint64_t count)
{
    const struct loss_route *route = context;
    struct trace_record record = {.type = TRACE_LOST_EVENTS,
                                  .lost_events = {trace_text(what), count}};
    if (count)
        engine_send_record(route->engine, route->outputs, &record);
}

void slot_report_losses(struct slot *slot, uint64_t outputs)
{
    struct loss_route route = {slot->engine, outputs};
    uint64_t untracked = kernel_untracked(kernel_of(slot)) - slot->untracked;
    slot->untracked += untracked;
    untracked += slot->unadopted;
    slot->unadopted = 0;
    if (untracked)
        log_warning("%" PRIu64
                    " child processes were not followed, for want of room; raise --memory",
                    untracked);
    send_loss(&route, "processes", untracked);
    send_loss(&route, "arguments",
              engine_take_dropped(slot->engine, slot->number, RS_RECORD_ARGUMENTS));
    struct loss_report report = {send_loss, &route};
    CALL_SOURCES(slot, take_losses, slot->number, &report);
}

void slot_close(struct slot *slot, uint64_t outputs)
{
    if (!slot->is_gate_open)
        return;
    slot->is_gate_open = false;
    slot_seal(slot);
    engine_settle_slot(slot->engine, slot->number);
    CALL_SOURCES(slot, close, slot->number);
    slot_report_losses(slot, outputs);
    engine_hold(slot->engine);
    engine_push_counters(slot->engine, slot->number, UINT64_MAX);
    engine_release(slot->engine);
}

void slot_service(struct slot *slot)
{
    CALL_SOURCES(slot, service, slot->number);
}

void slot_read_edge(const struct slot *slot)
{
    if (!slot->is_enabled)
        return;
    CALL_SOURCES(slot, read_edge, slot->number);
}

void slot_push_edge(const struct slot *slot, uint64_t time)
{
    if (!slot->is_enabled)
        return;
    CALL_SOURCES(slot, push_edge, slot->number, time);
}

static bool has_bit(const struct slot *slot, pid_t pid)
{
    return kernel_target_slots(kernel_of(slot), pid) >> slot->number & 1;
}

/* For a cgroup, it leaves out whether the process is in it. */
static bool may_cover(const struct slot *slot, pid_t pid)
{
    return (slot->options.target->named.pids.count == 0 || has_bit(slot, pid)) &&
           narrowing_keeps_process(&slot->options.narrowing, engine_resources(slot->engine)->procfs,
                                   pid);
}

int slot_list_targets(const struct slot *slot, struct pid_list *list)
{
    const struct target *target = slot->options.target;
    int status = target->scope == RS_SCOPE_CGROUP
                     ? cgroup_list_processes(target->cgroup, list)
                     : procfs_list_processes(engine_resources(slot->engine)->procfs, list);
    size_t kept = 0;
    array_for_each(pid, &list->pids)
        if (may_cover(slot, *pid))
            list->pids.items[kept++] = *pid;
    list->pids.count = kept;
    return status;
}

bool slot_covers(const struct slot *slot, pid_t pid)
{
    const struct target *target = slot->options.target;
    if (!may_cover(slot, pid))
        return false;
    if (target->scope != RS_SCOPE_CGROUP)
        return true;
    CLEANUP(pid_list_deinit) struct pid_list members = {0};
    cgroup_list_processes(target->cgroup, &members);
    return pid_list_has(&members, pid);
}
