#include "engine/process_table.h"

#include <errno.h>
#include <signal.h>

#include "base/cleanup.h"
#include "os/cgroup_paths.h"
#include "os/clock.h"
#include "os/thread.h"
#include "output/describe.h"
#include "rundown/rundown.h"
#include "suspend/hold.h"

/* A process is still sampled for a while after its exit is reported. */
#define AFTER_EXIT_NS NS_PER_SECOND
#define REFRESH_INTERVAL_NS NS_PER_SECOND
/* After a look for moved code, a process is left alone for this many times as long as that took. */
#define MOVE_CHECK_REST 50
#define LIVENESS_INTERVAL_NS (10 * NS_PER_SECOND)

static void tell(const struct process_table *process_table, uint64_t outputs,
                 struct trace_record record, struct module *module, enum queue_priority priority)
{
    record.time = process_table->time;
    record.late = process_table->late;
    for_each_bit(output, outputs)
        queue_put_record(process_table->queues[output], &record, module, priority);
}

static void tell_mapping(const struct process_table *process_table, uint64_t outputs, pid_t pid,
                         const struct mapping *mapping, enum queue_priority priority)
{
    tell(process_table, outputs, describe_mapping(pid, mapping), mapping->module, priority);
}

static void tell_thread(const struct process_table *process_table, uint64_t outputs, pid_t pid,
                        pid_t tid, const char *name, enum queue_priority priority)
{
    tell(process_table, outputs,
         (struct trace_record){.type = TRACE_THREAD,
                               .thread = {(uint64_t)pid, (uint64_t)tid, trace_text(name)}},
         NULL, priority);
}

static struct trace_record describe(const struct process_table *process_table,
                                    const struct process_facts *facts)
{
    return describe_process(facts, &process_table->engine->containers,
                            process_table->engine->procfs);
}

static void tell_process(const struct process_table *process_table, uint64_t outputs,
                         const struct process *process)
{
    struct process_facts facts = {.pid = process->pid,
                                  .parent = process->parent,
                                  .command = process->command,
                                  .cgroup = process->cgroup};
    if (outputs)
        tell(process_table, outputs, describe(process_table, &facts), NULL, QUEUE_DROPPABLE);
}

static void tell_facts(const struct process_table *process_table, uint64_t outputs,
                       const struct process_facts *facts, enum queue_priority priority)
{
    tell(process_table, outputs, describe(process_table, facts), NULL, priority);
    array_for_each(thread, &facts->threads)
        tell_thread(process_table, outputs, facts->pid, thread->tid, thread->name, priority);
    array_for_each(mapping, &facts->mappings)
        tell_mapping(process_table, outputs, facts->pid, mapping, priority);
}

static struct process *find(const struct process_table *process_table, pid_t pid)
{
    return map_get_pointer(&process_table->processes, (uint64_t)pid);
}

static void discard(struct process_table *process_table, struct process *process)
{
    if (process)
        tables_remove(process_table->tables, process);
    process_destroy(process);
}

/* Replaces any earlier process with this PID. Nothing is known about the new one yet. */
static struct process *add(struct process_table *process_table, pid_t pid)
{
    struct process *earlier = find(process_table, pid);
    struct process *process = process_create(pid);
    if (!process || map_put_pointer(&process_table->processes, (uint64_t)pid, process)) {
        process_destroy(process);
        return NULL;
    }
    discard(process_table, earlier);
    process->uncertain = true;
    return process;
}

static struct process *find_or_add(struct process_table *process_table, pid_t pid)
{
    struct process *process = find(process_table, pid);
    return process ? process : add(process_table, pid);
}

void process_table_deinit(struct process_table *process_table)
{
    map_for_each(entry, &process_table->processes)
        process_destroy(entry->pointer);
    map_deinit(&process_table->processes);
    buffer_deinit(&process_table->own_cgroups);
    containers_deinit(&process_table->engine->containers);
}

/* The outputs that are to be told of the process's children. */
static uint64_t heirs_of(const struct process_table *process_table, const struct process *parent)
{
    uint64_t outputs = parent ? parent->recorded_by : 0;
    for_each_bit(slot, kernel_uninherited_slots(process_table->engine->kernel))
        if (process_table->slot_states[slot])
            outputs &= ~process_table->slot_states[slot]->outputs;
    return outputs;
}

static void on_fork(struct process_table *process_table, const struct sideband_event *event)
{
    struct process *process =
        event->pid == event->tid ? add(process_table, event->pid) : find(process_table, event->pid);
    if (!process)
        return;
    if (event->pid == event->tid) {
        const struct process *parent = find(process_table, event->parent);
        process->parent = event->parent;
        process->recorded_by = heirs_of(process_table, parent);
        if (parent && parent != process)
            process_inherit(process, parent);
        if (parent && event->parent_tid == event->parent)
            process_name_thread(process, event->pid, parent->name);
    }
    process->uncertain |= map_put(&process->threads, (uint64_t)event->tid, true) != 0;
    struct trace_fork fields = {(uint64_t)event->pid, (uint64_t)event->tid, (uint64_t)event->parent,
                                (uint64_t)event->parent_tid};
    tell(process_table, process->recorded_by,
         (struct trace_record){.type = TRACE_FORK, .fork = fields}, NULL, QUEUE_DROPPABLE);
}

static void start_image(struct process_table *process_table, struct process *process)
{
    process_clear_mappings(process);
    tables_remove(process_table->tables, process);
    process->image = 0;
    process->refreshed_at = 0;
    process_describe(process, NULL, process->cgroup);
    /* An exec of a setuid program is reported as an exit first. */
    process->exited_at = 0;
}

static void on_exec(struct process_table *process_table, const struct sideband_event *event)
{
    struct process *process = find_or_add(process_table, event->pid);
    if (!process)
        return;
    start_image(process_table, process);
    process->awaits_program = true;
    process_name_thread(process, event->pid, event->name);
    map_deinit(&process->threads);
    process->uncertain = map_put(&process->threads, (uint64_t)event->pid, true) != 0 ||
                         process_table->time < process_table->uncertain_until;
    tell(process_table, process->recorded_by,
         (struct trace_record){.type = TRACE_EXEC,
                               .exec = {(uint64_t)event->pid, trace_text(event->name)}},
         NULL, QUEUE_DROPPABLE);
}

static void on_thread_exit(struct process_table *process_table, struct process *process,
                           const struct sideband_event *event)
{
    map_remove(&process->threads, (uint64_t)event->tid);
    if (process->threads.count == 0) {
        process->exited_at = process_table->time;
        tables_remove(process_table->tables, process);
        process->table.outdated = true;
    }
    tell(process_table, process->recorded_by,
         (struct trace_record){.type = TRACE_EXIT,
                               .exit = {(uint64_t)event->pid, (uint64_t)event->tid}},
         NULL, QUEUE_DROPPABLE);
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
static struct process_facts *read_facts(const struct process_table *process_table,
                                        const struct process *process)
{
    struct process_facts *facts = NULL;
    rundown_read_process(process_table->engine->procfs, process_table->engine->modules,
                         process->pid, &facts);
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

static void follow_changes(const struct process_table *process_table, struct process *process)
{
    struct process_facts *facts = read_facts(process_table, process);
    if (!facts)
        return;
    if (process_follow_moves(process, facts, process_table->time))
        tell_facts(process_table, process->recorded_by, facts, QUEUE_DROPPABLE);
    if (runs_same_program(process, facts) &&
        process_describe(process, facts->command, facts->cgroup))
        tell_process(process_table, process->recorded_by, process);
    process_facts_destroy(facts);
}

/* Code is moved soon after it is mapped, or onto other code, which is then seen to be unmapped. */
static void check_for_moves(struct process_table *process_table, struct process *process)
{
    if (!process->may_have_moved_code)
        return;
    uint64_t start = clock_now();
    if (start <= process->move_check_due)
        return;
    process->may_have_moved_code = false;
    follow_changes(process_table, process);
    uint64_t end = clock_now();
    process->move_check_due = end + (end - start) * MOVE_CHECK_REST;
}

static void on_mapping(struct process_table *process_table, struct process *process,
                       const struct message *message)
{
    struct module *module =
        module_cache_settle(process_table->engine->modules, message->notice.module);
    struct mapping mapping = mapping_make(&message->notice.event.mapping, module);
    /* The kernel maps a program before its interpreter. A lost notice could be the program's. */
    if (process->awaits_program && message->notice.event.mapping.inode) {
        mapping.is_program = !process->uncertain;
        process->awaits_program = false;
    }
    process->uncertain |= process_map(process, &mapping, process_table->time) == -ENOMEM;
    tell_mapping(process_table, process->recorded_by, process->pid, &mapping, QUEUE_DROPPABLE);
    process->may_have_moved_code |= mapping.module->kind == MODULE_ELF;
    if (process->image)
        check_for_moves(process_table, process);
    if (process->table.extent.count)
        tables_update(process_table->tables, process);
}

static void on_name(const struct process_table *process_table, struct process *process,
                    const struct sideband_event *event)
{
    process_name_thread(process, event->tid, event->name);
    tell_thread(process_table, process->recorded_by, event->pid, event->tid, event->name,
                QUEUE_DROPPABLE);
}

/* The loss names no process, so none can be trusted until it has been read again. */
static void on_loss(struct process_table *process_table, uint64_t until)
{
    process_table->uncertain_until = MAX(process_table->uncertain_until, until);
    map_for_each(entry, &process_table->processes) {
        struct process *process = entry->pointer;
        process->uncertain |= process->refreshed_at < until && !process->exited_at;
    }
    tell(
        process_table, process_table->outputs,
        (struct trace_record){.type = TRACE_LOST_EVENTS, .lost_events.what = trace_text("notices")},
        NULL, QUEUE_DROPPABLE);
    for (unsigned slot = 0; slot < RS_SLOTS; slot++)
        if (process_table->slot_states[slot])
            process_table->slot_states[slot]->wants_rundown = true;
    wakeup_ring(process_table->engine->wakeup);
}

void process_table_notice(struct process_table *process_table, const struct message *message)
{
    const struct sideband_event *event = &message->notice.event;
    struct process *process = find(process_table, event->pid);
    if (event->kind == SIDEBAND_LOST)
        on_loss(process_table, message->notice.lost_until);
    else if (event->kind == SIDEBAND_FORK)
        on_fork(process_table, event);
    else if (event->kind == SIDEBAND_EXEC)
        on_exec(process_table, event);
    else if (process && event->kind == SIDEBAND_EXIT)
        on_thread_exit(process_table, process, event);
    else if (process && event->kind == SIDEBAND_MAPPING)
        on_mapping(process_table, process, message);
    else if (process && event->kind == SIDEBAND_NAME)
        on_name(process_table, process, event);
}

void process_table_facts(struct process_table *process_table, uint64_t outputs,
                         const struct process_facts *facts)
{
    struct process *process = find_or_add(process_table, facts->pid);
    if (process) {
        process_apply_facts(process, facts, process_table->time);
        process->recorded_by |= outputs;
    }
    tell_facts(process_table, outputs, facts, QUEUE_ALWAYS);
}

/* Done here, not by asking for a rundown, so that the sample in hand can still be finished. */
static void refresh(struct process_table *process_table, struct process *process)
{
    process->refreshed_at = clock_now();
    struct process_facts *facts = read_facts(process_table, process);
    if (!facts)
        return;
    process_apply_facts(process, facts, process_table->time);
    tell_facts(process_table, process->recorded_by, facts, QUEUE_DROPPABLE);
    process_facts_destroy(facts);
}

/* An output with a full queue is told of a process with a later sample. */
static uint64_t those_with_room(const struct process_table *process_table, uint64_t outputs)
{
    for_each_bit(output, outputs)
        if (!queue_has_room(process_table->queues[output]))
            outputs &= ~(1ull << output);
    return outputs;
}

/* For a process whose parent was never seen. Returns whether its cgroup is now known. */
static bool learn_cgroup(const struct process_table *process_table, struct process *process)
{
    struct process_facts *facts = read_facts(process_table, process);
    bool learned = facts && process_describe(process, process->command, facts->cgroup);
    process_facts_destroy(facts);
    return learned;
}

static void introduce(const struct process_table *process_table, struct process *process,
                      uint64_t outputs)
{
    outputs = those_with_room(process_table, outputs);
    process->recorded_by |= outputs;
    /* A filter by container does not go back for samples that came before the cgroup. */
    bool is_news = outputs && !process->cgroup && learn_cgroup(process_table, process);
    tell_process(process_table, is_news ? process->recorded_by : outputs, process);
    /* A process goes by the name of its main thread, which may sleep through the whole trace. */
    if (*process->name)
        tell_thread(process_table, outputs, process->pid, process->pid, process->name,
                    QUEUE_DROPPABLE);
    array_for_each(mapping, &process->mappings)
        tell_mapping(process_table, outputs, process->pid, mapping, QUEUE_DROPPABLE);
}

struct process *process_table_sampled(struct process_table *process_table,
                                      const struct rs_sample *sample)
{
    struct process *process = find_or_add(process_table, (pid_t)sample->pid);
    if (!process)
        return NULL;
    uint64_t strangers = process_table->slot_states[sample->slot]->outputs & ~process->recorded_by;
    if (strangers)
        introduce(process_table, process, strangers);
    if (sample->user_frames == 0)
        return process;

    if (process->image && process->image != sample->image) {
        start_image(process_table, process);
        process->uncertain = true;
    }
    process->image = sample->image;
    process_note_unmapping(process, sample->unmapped_at);
    check_for_moves(process_table, process);
    bool puzzled =
        process->uncertain || !process_find_mapping(process, sample_user_frames(sample)[0]);
    bool before_loss = process->uncertain && process->refreshed_at < process_table->uncertain_until;
    if (puzzled &&
        (before_loss || process_table->time > process->refreshed_at + REFRESH_INTERVAL_NS))
        refresh(process_table, process);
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
static void put_hierarchy(struct process_table *process_table, unsigned id, struct buffer *out)
{
    if (id && !cgroup_line_find(buffer_text(&process_table->own_cgroups), id))
        procfs_load(process_table->engine->procfs, getpid(), "cgroup", &process_table->own_cgroups);
    const char *line = cgroup_line_find(buffer_text(&process_table->own_cgroups), id);
    if (line)
        buffer_put(out, line, (size_t)(cgroup_line_path(line) - line));
    else
        buffer_printf(out, "%u::", id);
}

void process_table_change_cgroup(struct process_table *process_table,
                                 const struct rs_sample *change)
{
    struct process *process = find_or_add(process_table, (pid_t)change->pid);
    const struct rs_cgroup_path *path = (const void *)(change + 1);
    CLEANUP(buffer_deinit) struct buffer line = {0};
    put_hierarchy(process_table, path->hierarchy, &line);
    put_cgroup_path(&line, path);
    if (!process || !process_describe(process, process->command, buffer_text(&line)))
        return;
    process->recorded_by = those_with_room(process_table, process->recorded_by);
    tell_process(process_table, process->recorded_by, process);
}

bool process_table_death(struct process_table *process_table, const struct rs_sample *death)
{
    struct process *process = find(process_table, (pid_t)death->pid);
    /* SIGKILL is how each of our own holders ends. */
    if (process && process->parent == getpid() &&
        strncmp(death->name, HOLDER_NAME, sizeof(death->name)) == 0)
        return false;
    /* Threads that exit together can each find that they are the last. */
    if (process && process->death_told >> death->slot & 1)
        return false;
    if (process)
        process->death_told |= 1u << death->slot;
    tell(process_table, process_table->slot_states[death->slot]->outputs,
         (struct trace_record){.type = TRACE_KILLED, .killed = {death->pid, death->weight}}, NULL,
         QUEUE_DROPPABLE);
    return true;
}

void process_table_forget(struct process_table *process_table, uint64_t outputs)
{
    map_for_each(entry, &process_table->processes)
        ((struct process *)entry->pointer)->recorded_by &= ~outputs;
}

static bool discard_if_ended(struct map_entry *entry, void *context)
{
    struct process_table *process_table = context;
    struct process *process = entry->pointer;
    if (!process->exited_at || process_table->time < process->exited_at + AFTER_EXIT_NS)
        return false;
    discard(process_table, process);
    return true;
}

void process_table_sweep(struct process_table *process_table)
{
    map_remove_if(&process_table->processes, discard_if_ended, process_table);
    if (process_table->time - process_table->checked_at < LIVENESS_INTERVAL_NS)
        return;
    /* An exit may have been among lost notices. Signal 0 only asks whether the process exists. */
    process_table->checked_at = process_table->time;
    map_for_each(entry, &process_table->processes) {
        struct process *process = entry->pointer;
        if (!process->exited_at && kill(process->pid, 0) && errno == ESRCH)
            process->exited_at = clock_now();
    }
}
