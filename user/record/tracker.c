#include "record/tracker.h"

#include <errno.h>
#include <signal.h>

#include "base/cleanup.h"
#include "os/cgroup_paths.h"
#include "os/clock.h"
#include "os/thread.h"
#include "record/describe.h"
#include "rundown/rundown.h"
#include "suspend/hold.h"

/* A process is still sampled for a while after its exit is reported. */
#define AFTER_EXIT_NS NS_PER_SECOND
#define REFRESH_INTERVAL_NS NS_PER_SECOND
/* After a look for moved code, a process is left alone for this many times as long as that took. */
#define MOVE_CHECK_REST 50
#define LIVENESS_INTERVAL_NS (10 * NS_PER_SECOND)

static void tell(const struct tracker *tracker, uint64_t outlets, struct trace_record record,
                 struct module *module, enum sink_priority priority)
{
    record.time = tracker->time;
    record.late = tracker->late;
    for_each_bit(outlet, outlets)
        sink_put_record(tracker->sinks[outlet], &record, module, priority);
}

static void tell_mapping(const struct tracker *tracker, uint64_t outlets, pid_t pid,
                         const struct mapping *mapping, enum sink_priority priority)
{
    tell(tracker, outlets, describe_mapping(pid, mapping), mapping->module, priority);
}

static void tell_thread(const struct tracker *tracker, uint64_t outlets, pid_t pid, pid_t tid,
                        const char *name, enum sink_priority priority)
{
    tell(tracker, outlets,
         (struct trace_record){.type = TRACE_THREAD,
                               .thread = {(uint64_t)pid, (uint64_t)tid, trace_text(name)}},
         NULL, priority);
}

static struct trace_record describe(const struct tracker *tracker,
                                    const struct process_facts *facts)
{
    return describe_process(facts, &tracker->engine->containers, tracker->engine->procfs);
}

static void tell_process(const struct tracker *tracker, uint64_t outlets,
                         const struct process *process)
{
    struct process_facts facts = {.pid = process->pid,
                                  .parent = process->parent,
                                  .command = process->command,
                                  .cgroup = process->cgroup};
    if (outlets)
        tell(tracker, outlets, describe(tracker, &facts), NULL, SINK_DROPPABLE);
}

static void tell_facts(const struct tracker *tracker, uint64_t outlets,
                       const struct process_facts *facts, enum sink_priority priority)
{
    tell(tracker, outlets, describe(tracker, facts), NULL, priority);
    array_for_each(thread, &facts->threads)
        tell_thread(tracker, outlets, facts->pid, thread->tid, thread->name, priority);
    array_for_each(mapping, &facts->mappings)
        tell_mapping(tracker, outlets, facts->pid, mapping, priority);
}

static struct process *find(const struct tracker *tracker, pid_t pid)
{
    return map_get_pointer(&tracker->processes, (uint64_t)pid);
}

static void discard(struct tracker *tracker, struct process *process)
{
    if (process)
        tables_remove(tracker->tables, process);
    process_destroy(process);
}

/* Replaces any earlier process with this PID. Nothing is known about the new one yet. */
static struct process *add(struct tracker *tracker, pid_t pid)
{
    struct process *earlier = find(tracker, pid);
    struct process *process = process_create(pid);
    if (!process || map_put_pointer(&tracker->processes, (uint64_t)pid, process)) {
        process_destroy(process);
        return NULL;
    }
    discard(tracker, earlier);
    process->uncertain = true;
    return process;
}

static struct process *find_or_add(struct tracker *tracker, pid_t pid)
{
    struct process *process = find(tracker, pid);
    return process ? process : add(tracker, pid);
}

void tracker_deinit(struct tracker *tracker)
{
    map_for_each(entry, &tracker->processes)
        process_destroy(entry->pointer);
    map_deinit(&tracker->processes);
    buffer_deinit(&tracker->own_cgroups);
    containers_deinit(&tracker->engine->containers);
}

/* The outlets that are to be told of the process's children. */
static uint64_t heirs_of(const struct tracker *tracker, const struct process *parent)
{
    uint64_t outlets = parent ? parent->recorded_by : 0;
    for_each_bit(slot, kernel_uninherited_slots(tracker->engine->kernel))
        if (tracker->subscribers[slot])
            outlets &= ~tracker->subscribers[slot]->outlets;
    return outlets;
}

static void on_fork(struct tracker *tracker, const struct sideband_event *event)
{
    struct process *process =
        event->pid == event->tid ? add(tracker, event->pid) : find(tracker, event->pid);
    if (!process)
        return;
    if (event->pid == event->tid) {
        const struct process *parent = find(tracker, event->parent);
        process->parent = event->parent;
        process->recorded_by = heirs_of(tracker, parent);
        if (parent && parent != process)
            process_inherit(process, parent);
        if (parent && event->parent_tid == event->parent)
            process_name_thread(process, event->pid, parent->name);
    }
    process->uncertain |= map_put(&process->threads, (uint64_t)event->tid, true) != 0;
    struct trace_fork fields = {(uint64_t)event->pid, (uint64_t)event->tid, (uint64_t)event->parent,
                                (uint64_t)event->parent_tid};
    tell(tracker, process->recorded_by, (struct trace_record){.type = TRACE_FORK, .fork = fields},
         NULL, SINK_DROPPABLE);
}

static void start_image(struct tracker *tracker, struct process *process)
{
    process_clear_mappings(process);
    tables_remove(tracker->tables, process);
    process->image = 0;
    process->refreshed_at = 0;
    process_describe(process, NULL, process->cgroup);
    /* An exec of a setuid program is reported as an exit first. */
    process->exited_at = 0;
}

static void on_exec(struct tracker *tracker, const struct sideband_event *event)
{
    struct process *process = find_or_add(tracker, event->pid);
    if (!process)
        return;
    start_image(tracker, process);
    process->awaits_program = true;
    process_name_thread(process, event->pid, event->name);
    map_deinit(&process->threads);
    process->uncertain = map_put(&process->threads, (uint64_t)event->pid, true) != 0 ||
                         tracker->time < tracker->uncertain_until;
    tell(tracker, process->recorded_by,
         (struct trace_record){.type = TRACE_EXEC,
                               .exec = {(uint64_t)event->pid, trace_text(event->name)}},
         NULL, SINK_DROPPABLE);
}

static void on_thread_exit(struct tracker *tracker, struct process *process,
                           const struct sideband_event *event)
{
    map_remove(&process->threads, (uint64_t)event->tid);
    if (process->threads.count == 0) {
        process->exited_at = tracker->time;
        tables_remove(tracker->tables, process);
        process->table.outdated = true;
    }
    tell(tracker, process->recorded_by,
         (struct trace_record){.type = TRACE_EXIT,
                               .exit = {(uint64_t)event->pid, (uint64_t)event->tid}},
         NULL, SINK_DROPPABLE);
}

/* /proc is a little ahead of the merge, so the process may have made another exec by now. */
static bool runs_same_program(const struct process *process, const struct process_facts *facts)
{
    const struct mapping *first = facts->mappings.count ? &facts->mappings.items[0] : NULL;
    const struct mapping *known = first ? process_find_mapping(process, first->start) : NULL;
    return known && known->module->inode == first->module->inode &&
           known->module->device == first->module->device;
}

/* From /proc. NULL if the process cannot be read. */
static struct process_facts *read_facts(const struct tracker *tracker,
                                        const struct process *process)
{
    struct process_facts *facts = NULL;
    rundown_read_process(tracker->engine->procfs, tracker->engine->modules, process->pid, &facts);
    /* /proc may already show a change of cgroup that the merge has not reached. */
    if (facts && process->cgroup) {
        free(facts->cgroup);
        facts->cgroup = strdup(process->cgroup);
    }
    if (facts && !process->uncertain && !runs_same_program(process, facts))
        array_for_each(mapping, &facts->mappings)
            mapping->is_program = false;
    return facts;
}

static void follow_changes(const struct tracker *tracker, struct process *process)
{
    struct process_facts *facts = read_facts(tracker, process);
    if (!facts)
        return;
    if (process_follow_moves(process, facts, tracker->time))
        tell_facts(tracker, process->recorded_by, facts, SINK_DROPPABLE);
    if (runs_same_program(process, facts) &&
        process_describe(process, facts->command, facts->cgroup))
        tell_process(tracker, process->recorded_by, process);
    process_facts_destroy(facts);
}

/* Code is moved soon after it is mapped, or onto other code, which is then seen to be unmapped. */
static void check_for_moves(struct tracker *tracker, struct process *process)
{
    if (!process->may_have_moved_code)
        return;
    uint64_t start = clock_now();
    if (start <= process->move_check_due)
        return;
    process->may_have_moved_code = false;
    follow_changes(tracker, process);
    uint64_t end = clock_now();
    process->move_check_due = end + (end - start) * MOVE_CHECK_REST;
}

static void on_mapping(struct tracker *tracker, struct process *process,
                       const struct message *message)
{
    struct module *module = module_cache_settle(tracker->engine->modules, message->notice.module);
    struct mapping mapping = mapping_make(&message->notice.event.mapping, module);
    /* The kernel maps a program before its interpreter. A lost notice could be the program's. */
    if (process->awaits_program && message->notice.event.mapping.inode) {
        mapping.is_program = !process->uncertain;
        process->awaits_program = false;
    }
    process->uncertain |= process_map(process, &mapping, tracker->time) == -ENOMEM;
    tell_mapping(tracker, process->recorded_by, process->pid, &mapping, SINK_DROPPABLE);
    process->may_have_moved_code |= mapping.module->kind == MODULE_ELF;
    if (process->image)
        check_for_moves(tracker, process);
    if (process->table.extent.count)
        tables_update(tracker->tables, process);
}

static void on_name(const struct tracker *tracker, struct process *process,
                    const struct sideband_event *event)
{
    process_name_thread(process, event->tid, event->name);
    tell_thread(tracker, process->recorded_by, event->pid, event->tid, event->name, SINK_DROPPABLE);
}

/* The loss names no process, so none can be trusted until it has been read again. */
static void on_loss(struct tracker *tracker, uint64_t until)
{
    tracker->uncertain_until = MAX(tracker->uncertain_until, until);
    map_for_each(entry, &tracker->processes) {
        struct process *process = entry->pointer;
        process->uncertain |= process->refreshed_at < until && !process->exited_at;
    }
    tell(
        tracker, tracker->outlets,
        (struct trace_record){.type = TRACE_LOST_EVENTS, .lost_events.what = trace_text("notices")},
        NULL, SINK_DROPPABLE);
    for (unsigned slot = 0; slot < RS_SLOTS; slot++)
        if (tracker->subscribers[slot])
            tracker->subscribers[slot]->wants_rundown = true;
    bell_ring(tracker->engine->bell);
}

void tracker_notice(struct tracker *tracker, const struct message *message)
{
    const struct sideband_event *event = &message->notice.event;
    struct process *process = find(tracker, event->pid);
    if (event->kind == SIDEBAND_LOST)
        on_loss(tracker, message->notice.lost_until);
    else if (event->kind == SIDEBAND_FORK)
        on_fork(tracker, event);
    else if (event->kind == SIDEBAND_EXEC)
        on_exec(tracker, event);
    else if (process && event->kind == SIDEBAND_EXIT)
        on_thread_exit(tracker, process, event);
    else if (process && event->kind == SIDEBAND_MAPPING)
        on_mapping(tracker, process, message);
    else if (process && event->kind == SIDEBAND_NAME)
        on_name(tracker, process, event);
}

void tracker_facts(struct tracker *tracker, uint64_t outlets, const struct process_facts *facts)
{
    struct process *process = find_or_add(tracker, facts->pid);
    if (process) {
        process_apply_facts(process, facts, tracker->time);
        process->recorded_by |= outlets;
    }
    tell_facts(tracker, outlets, facts, SINK_ALWAYS);
}

/* Done here, not by asking for a rundown, so that the sample in hand can still be finished. */
static void refresh(struct tracker *tracker, struct process *process)
{
    process->refreshed_at = clock_now();
    struct process_facts *facts = read_facts(tracker, process);
    if (!facts)
        return;
    process_apply_facts(process, facts, tracker->time);
    tell_facts(tracker, process->recorded_by, facts, SINK_DROPPABLE);
    process_facts_destroy(facts);
}

/* An outlet with a full queue is told of a process with a later sample. */
static uint64_t those_with_room(const struct tracker *tracker, uint64_t outlets)
{
    for_each_bit(outlet, outlets)
        if (!sink_has_room(tracker->sinks[outlet]))
            outlets &= ~(1ull << outlet);
    return outlets;
}

/* For a process whose parent was never seen. Returns whether its cgroup is now known. */
static bool learn_cgroup(const struct tracker *tracker, struct process *process)
{
    struct process_facts *facts = read_facts(tracker, process);
    bool learned = facts && process_describe(process, process->command, facts->cgroup);
    process_facts_destroy(facts);
    return learned;
}

static void introduce(const struct tracker *tracker, struct process *process, uint64_t outlets)
{
    outlets = those_with_room(tracker, outlets);
    process->recorded_by |= outlets;
    /* A filter by container does not go back for samples that came before the cgroup. */
    bool is_news = outlets && !process->cgroup && learn_cgroup(tracker, process);
    tell_process(tracker, is_news ? process->recorded_by : outlets, process);
    /* A process goes by the name of its main thread, which may sleep through the whole trace. */
    if (*process->name)
        tell_thread(tracker, outlets, process->pid, process->pid, process->name, SINK_DROPPABLE);
    array_for_each(mapping, &process->mappings)
        tell_mapping(tracker, outlets, process->pid, mapping, SINK_DROPPABLE);
}

struct process *tracker_sampled(struct tracker *tracker, const struct rs_sample *sample)
{
    struct process *process = find_or_add(tracker, (pid_t)sample->pid);
    if (!process)
        return NULL;
    uint64_t strangers = tracker->subscribers[sample->slot]->outlets & ~process->recorded_by;
    if (strangers)
        introduce(tracker, process, strangers);
    if (sample->user_frames == 0)
        return process;

    if (process->image && process->image != sample->image) {
        start_image(tracker, process);
        process->uncertain = true;
    }
    process->image = sample->image;
    process_note_unmapping(process, sample->unmapped_at);
    check_for_moves(tracker, process);
    bool puzzled =
        process->uncertain || !process_find_mapping(process, sample_user_frames(sample)[0]);
    bool before_loss = process->uncertain && process->refreshed_at < tracker->uncertain_until;
    if (puzzled && (before_loss || tracker->time > process->refreshed_at + REFRESH_INTERVAL_NS))
        refresh(tracker, process);
    return process;
}

static void put_cgroup_path(struct buffer *out, const struct rs_cgroup_path *path)
{
    for (uint32_t i = 0; i < path->ups; i++)
        buffer_put_text(out, "/..");
    for (const char *end = path->names + path->size; end > path->names;) {
        const char *before = memrchr(path->names, '\0', (size_t)(end - 1 - path->names));
        end = before ? before + 1 : path->names;
        buffer_printf(out, "/%s", end);
    }
    if (!path->ups && !path->size)
        buffer_put_text(out, "/");
}

/* BPF knows a hierarchy by its id. Our own lines in /proc say which controllers that has. */
static void put_hierarchy(struct tracker *tracker, unsigned id, struct buffer *out)
{
    if (id && !cgroup_line_find(buffer_text(&tracker->own_cgroups), id))
        procfs_load(tracker->engine->procfs, getpid(), "cgroup", &tracker->own_cgroups);
    const char *line = cgroup_line_find(buffer_text(&tracker->own_cgroups), id);
    if (line)
        buffer_put(out, line, (size_t)(cgroup_line_path(line) - line));
    else
        buffer_printf(out, "%u::", id);
}

void tracker_change_cgroup(struct tracker *tracker, const struct rs_sample *change)
{
    struct process *process = find_or_add(tracker, (pid_t)change->pid);
    const struct rs_cgroup_path *path = (const void *)(change + 1);
    CLEANUP(buffer_deinit) struct buffer line = {0};
    put_hierarchy(tracker, path->hierarchy, &line);
    put_cgroup_path(&line, path);
    if (!process || !process_describe(process, process->command, buffer_text(&line)))
        return;
    process->recorded_by = those_with_room(tracker, process->recorded_by);
    tell_process(tracker, process->recorded_by, process);
}

bool tracker_death(struct tracker *tracker, const struct rs_sample *death)
{
    struct process *process = find(tracker, (pid_t)death->pid);
    /* SIGKILL is how each of our own holders ends. */
    if (process && process->parent == getpid() &&
        strncmp(death->name, HOLDER_NAME, sizeof(death->name)) == 0)
        return false;
    /* Threads that exit together can each find that they are the last. */
    if (process && process->death_told >> death->slot & 1)
        return false;
    if (process)
        process->death_told |= 1u << death->slot;
    tell(tracker, tracker->subscribers[death->slot]->outlets,
         (struct trace_record){.type = TRACE_KILLED, .killed = {death->pid, death->weight}}, NULL,
         SINK_DROPPABLE);
    return true;
}

void tracker_forget(struct tracker *tracker, uint64_t outlets)
{
    map_for_each(entry, &tracker->processes)
        ((struct process *)entry->pointer)->recorded_by &= ~outlets;
}

static bool discard_if_ended(struct map_entry *entry, void *context)
{
    struct tracker *tracker = context;
    struct process *process = entry->pointer;
    if (!process->exited_at || tracker->time < process->exited_at + AFTER_EXIT_NS)
        return false;
    discard(tracker, process);
    return true;
}

void tracker_sweep(struct tracker *tracker)
{
    map_remove_if(&tracker->processes, discard_if_ended, tracker);
    if (tracker->time - tracker->checked_at < LIVENESS_INTERVAL_NS)
        return;
    /* An exit may have been among lost notices. Signal 0 only asks whether the process exists. */
    tracker->checked_at = tracker->time;
    map_for_each(entry, &tracker->processes) {
        struct process *process = entry->pointer;
        if (!process->exited_at && kill(process->pid, 0) && errno == ESRCH)
            process->exited_at = clock_now();
    }
}
