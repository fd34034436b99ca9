#include "engine/process_table.h"

#include <errno.h>
#include <signal.h>

#include "base/cleanup.h"
#include "base/shares.h"
#include "model/command_line.h"
#include "os/clock.h"
#include "suspend/hold.h"

/* A process is still sampled for a while after its exit is reported. */
#define AFTER_EXIT_NS NS_PER_SECOND
#define REFRESH_INTERVAL_NS NS_PER_SECOND
#define LIVENESS_INTERVAL_NS (10 * NS_PER_SECOND)
/* A command line of up to this size is always kept. */
#define SHORT_COMMAND 1024

static void tell(const struct process_table *table, uint64_t outputs, struct trace_record record)
{
    routes_put(table->routes, outputs, record, NULL, QUEUE_DROPPABLE);
}

struct process *process_table_find(const struct process_table *table, pid_t pid)
{
    return map_get_pointer(&table->processes, (uint64_t)pid);
}

static void discard(struct process_table *table, struct process *process)
{
    if (process)
        tables_remove(table->tables, process);
    process_destroy(process);
}

/* Replaces any earlier process with this PID. Nothing is known about the new one yet. */
static struct process *add(struct process_table *table, pid_t pid)
{
    struct process *earlier = process_table_find(table, pid);
    struct process *process = process_create(pid);
    if (!process || map_put_pointer(&table->processes, (uint64_t)pid, process)) {
        process_destroy(process);
        return NULL;
    }
    discard(table, earlier);
    process->uncertain = true;
    return process;
}

static struct process *find_or_add(struct process_table *table, pid_t pid)
{
    struct process *process = process_table_find(table, pid);
    return process ? process : add(table, pid);
}

void process_table_init(struct process_table *table, const struct process_table_options *options)
{
    const struct engine_resources *resources = options->resources;
    *table = (struct process_table){
        .routes = options->routes,
        .tables = options->tables,
        .resources = resources,
        .reports = {options->routes,
                    resources->procfs,
                    {.options = options->containers, .workers = resources->workers}},
        .checks = {resources, &table->reports},
        .cgroup_lines.procfs = resources->procfs,
    };
}

void process_table_deinit(struct process_table *table)
{
    map_for_each(entry, &table->processes)
        process_destroy(entry->pointer);
    map_deinit(&table->processes);
    unmappings_deinit(&table->unmappings);
    cgroup_lines_deinit(&table->cgroup_lines);
    containers_deinit(&table->reports.containers);
}

/*
 * Long command lines have a limit between them. One that is let go has been written already, and
 * a later trace can have it from /proc.
 */
static void charge_command(struct process_table *table, struct process *process)
{
    size_t size = process->command ? strlen(process->command) : 0;
    if (size <= SHORT_COMMAND)
        return;
    size_t limit = share_of(table->resources->budget->limit, SHARE_PROGRAM) / 16;
    if (table->command_bytes + size <= limit)
        table->command_bytes += size;
    else
        process_describe(process, NULL, process->cgroup);
}

/* The outputs that are to be told of the process's children. */
static uint64_t heirs_of(const struct process_table *table, const struct process *parent)
{
    uint64_t outputs = parent ? parent->recorded_by : 0;
    for (unsigned slot = 0; slot < RS_SLOTS; slot++) {
        const struct slot_state *state = table->routes->slots[slot];
        if (state && state->settings.no_inherit)
            outputs &= ~state->outputs;
    }
    return outputs;
}

static void on_fork(struct process_table *table, const struct sideband_event *event)
{
    struct process *process =
        event->pid == event->tid ? add(table, event->pid) : process_table_find(table, event->pid);
    if (!process)
        return;
    if (event->pid == event->tid) {
        const struct process *parent = process_table_find(table, event->parent);
        process->parent = event->parent;
        process->recorded_by = heirs_of(table, parent);
        if (parent && parent != process)
            process_inherit(process, parent);
        charge_command(table, process);
        if (parent && event->parent_tid == event->parent)
            process_name_thread(process, event->pid, parent->name);
    }
    process->uncertain |= map_put(&process->threads, (uint64_t)event->tid, true) != 0;
    struct trace_fork fields = {(uint64_t)event->pid, (uint64_t)event->tid, (uint64_t)event->parent,
                                (uint64_t)event->parent_tid};
    tell(table, process->recorded_by, (struct trace_record){.type = TRACE_FORK, .fork = fields});
}

static void start_image(struct process_table *table, struct process *process)
{
    process_clear_mappings(process);
    tables_remove(table->tables, process);
    process->image = 0;
    process->refreshed_at = 0;
    process_describe(process, NULL, process->cgroup);
    process->has_arguments = false;
    /* An exec of a setuid program is reported as an exit first. */
    process->exited_at = 0;
}

static void tell_exec(const struct process_table *table, uint64_t outputs,
                      const struct process *process)
{
    tell(table, outputs,
         (struct trace_record){.type = TRACE_EXEC,
                               .exec = {(uint64_t)process->pid, trace_text(process->name)}});
}

static void on_exec(struct process_table *table, const struct sideband_event *event)
{
    struct process *process = find_or_add(table, event->pid);
    if (!process)
        return;
    start_image(table, process);
    process->awaits_program = process->awaits_arguments = true;
    process_name_thread(process, event->pid, event->name);
    map_deinit(&process->threads);
    process->uncertain = map_put(&process->threads, (uint64_t)event->pid, true) != 0 ||
                         table->routes->time < table->uncertain_until;
    tell_exec(table, process->recorded_by, process);
}

static void on_thread_exit(struct process_table *table, struct process *process,
                           const struct sideband_event *event)
{
    map_remove(&process->threads, (uint64_t)event->tid);
    if (process->threads.count == 0) {
        process->exited_at = table->routes->time;
        tables_remove(table->tables, process);
        process->table.outdated = true;
    }
    tell(table, process->recorded_by,
         (struct trace_record){.type = TRACE_EXIT,
                               .exit = {(uint64_t)event->pid, (uint64_t)event->tid}});
}

static void on_mapping(struct process_table *table, struct process *process,
                       const struct sideband_event *event, struct module *module)
{
    const struct procfs_mapping *range = &event->mapping;
    struct mapping mapping =
        mapping_make(range, module_cache_settle(table->resources->modules, module));
    /* The kernel maps a program before its interpreter. A lost notice could be the program's. */
    if (process->awaits_program && range->inode) {
        mapping.is_program = !process->uncertain;
        process->awaits_program = false;
    }
    process->uncertain |= process_map(process, &mapping, table->routes->time) == -ENOMEM;
    report_mapping(&table->reports, process->recorded_by, process->pid, &mapping);
    /* It may stand in for a file of the same size that was unmapped elsewhere. */
    if (range->inode)
        process->code_size = 0;
    /* The kernel counts no writable code, so its count falls if that is moved onto a file's. */
    bool may_move = mapping.module->kind == MODULE_ELF ||
                    (mapping.module->kind == MODULE_GENERATED && !event->is_writable);
    process->may_have_moved_code |= may_move;
    if (process->recorded_by && process->copies.tries == 0)
        check_for_copied_text(&table->checks, process, 0);
    if (process->image)
        check_for_moved_code(&table->checks, process);
    /* That look can come before the move. One at the next sample cannot, unless BPF sees the move.
     */
    process->may_have_moved_code |= may_move;
    if (process->table.extent.count)
        tables_update(table->tables, process);
}

static void on_name(const struct process_table *table, struct process *process,
                    const struct sideband_event *event)
{
    process_name_thread(process, event->tid, event->name);
    report_thread(&table->reports, process->recorded_by, event->pid, event->tid, event->name);
}

void process_table_notice(struct process_table *table, const struct sideband_event *event,
                          struct module *module)
{
    struct process *process = process_table_find(table, event->pid);
    if (event->kind == SIDEBAND_FORK)
        on_fork(table, event);
    else if (event->kind == SIDEBAND_EXEC)
        on_exec(table, event);
    else if (process && event->kind == SIDEBAND_EXIT)
        on_thread_exit(table, process, event);
    else if (process && event->kind == SIDEBAND_MAPPING)
        on_mapping(table, process, event, module);
    else if (process && event->kind == SIDEBAND_NAME)
        on_name(table, process, event);
}

/* The loss names no process, so none can be trusted until it has been read again. */
void process_table_note_loss(struct process_table *table, uint64_t until)
{
    table->uncertain_until = MAX(table->uncertain_until, until);
    map_for_each(entry, &table->processes) {
        struct process *process = entry->pointer;
        process->uncertain |= process->refreshed_at < until && !process->exited_at;
    }
    tell(table, table->routes->outputs,
         (struct trace_record){.type = TRACE_LOST_EVENTS,
                               .lost_events.what = trace_text("notices")});
}

struct process *process_table_take_facts(struct process_table *table, uint64_t outputs,
                                         struct process_facts *facts)
{
    struct process *process = find_or_add(table, facts->pid);
    if (process) {
        check_command(process, facts);
        process_apply_facts(process, facts, table->routes->time);
        process->recorded_by |= outputs;
        charge_command(table, process);
    }
    report_facts(&table->reports, outputs, facts, QUEUE_ALWAYS);
    return process;
}

/* An output with a full queue is told of the process with a later sample. */
static void introduce(struct process_table *table, struct process *process, uint64_t outputs)
{
    outputs = routes_with_room(table->routes, outputs);
    if (!outputs)
        return;
    process->recorded_by |= outputs;
    /* Read from a pipe, a filter by container cannot go back for samples before the cgroup. */
    bool is_news = false;
    if (!process->cgroup)
        is_news = check_cgroup(&table->checks, process);
    report_process(&table->reports, is_news ? process->recorded_by : outputs, process);
    /* A process goes by the name of its main thread, which may sleep through the whole trace. */
    if (*process->name)
        report_thread(&table->reports, outputs, process->pid, process->pid, process->name);
    array_for_each(mapping, &process->mappings)
        report_mapping(&table->reports, outputs, process->pid, mapping);
}

void process_table_take_arguments(struct process_table *table, const struct rs_arguments *record)
{
    struct process *process = find_or_add(table, (pid_t)record->header.pid);
    if (!process)
        return;
    /* The side band has lost this exec. Without it, these would pass for the last program's. */
    if (!process->awaits_arguments) {
        start_image(table, process);
        process->uncertain = true;
        process_name_thread(process, process->pid, record->name);
        tell_exec(table, process->recorded_by, process);
    }
    process->awaits_arguments = false;
    process->has_arguments = true;
    free(process->command);
    process->command = command_line_from_record(record);
    report_process(&table->reports, process->recorded_by, process);
    uint64_t strangers = routes_outputs_of(table->routes, record->slots) & ~process->recorded_by;
    tell_exec(table, strangers, process);
    introduce(table, process, strangers);
    charge_command(table, process);
}

static bool needs_reading(const struct process_table *table, const struct process *process,
                          uint64_t leaf)
{
    if (process->uncertain && process->refreshed_at < table->uncertain_until)
        return true;
    return (process->uncertain || !process_find_mapping(process, leaf)) &&
           table->routes->time > process->refreshed_at + REFRESH_INTERVAL_NS;
}

struct process *process_table_sampled(struct process_table *table,
                                      const struct rs_stack_event *event)
{
    struct process *process = find_or_add(table, (pid_t)event->header.pid);
    if (!process)
        return NULL;
    uint64_t strangers = table->routes->slots[event->header.slot]->outputs & ~process->recorded_by;
    if (strangers)
        introduce(table, process, strangers);
    if (event->user_words == 0)
        return process;

    if (process->image && process->image != event->image) {
        start_image(table, process);
        process->uncertain = true;
    }
    process->image = event->image;
    process_note_unmapping(process, event->unmapped_at);
    check_for_moved_code(&table->checks, process);
    uint64_t leaf = stack_event_user_words(event)[0];
    if (needs_reading(table, process, leaf))
        check_whole_process(&table->checks, process);
    process_note_version(process, event->mappings_version);
    check_for_copied_text(&table->checks, process, leaf);
    return process;
}

void process_table_change_cgroup(struct process_table *table, const struct rs_cgroup_change *change)
{
    struct process *process = find_or_add(table, (pid_t)change->header.pid);
    if (!process)
        return;
    CLEANUP(buffer_deinit) struct buffer line = {0};
    cgroup_lines_put(&table->cgroup_lines, &change->path, &line);
    if (!process_describe(process, process->command, buffer_text(&line)))
        return;
    process->recorded_by = routes_with_room(table->routes, process->recorded_by);
    report_process(&table->reports, process->recorded_by, process);
}

bool process_table_note_death(struct process_table *table, const struct rs_death *death)
{
    uint32_t slot_bit = 1u << death->header.slot;
    struct process *process = process_table_find(table, (pid_t)death->header.pid);
    /* SIGKILL is how each of our own holders ends. */
    if (process && process->parent == getpid() &&
        strncmp(death->name, HOLDER_NAME, sizeof(death->name)) == 0)
        return false;
    /* Threads that exit together can each find that they are the last. */
    if (process && process->death_told & slot_bit)
        return false;
    if (process)
        process->death_told |= slot_bit;
    tell(table, routes_outputs_of(table->routes, slot_bit),
         (struct trace_record){.type = TRACE_KILLED, .killed = {death->header.pid, death->signal}});
    return true;
}

void process_table_forget(struct process_table *table, uint64_t outputs)
{
    map_for_each(entry, &table->processes)
        ((struct process *)entry->pointer)->recorded_by &= ~outputs;
}

static bool discard_if_ended(struct map_entry *entry, void *context)
{
    struct process_table *table = context;
    struct process *process = entry->pointer;
    if (!process->exited_at || table->routes->time < process->exited_at + AFTER_EXIT_NS)
        return false;
    discard(table, process);
    return true;
}

/* An exit may have been among lost notices. Signal 0 only asks whether the process exists. */
static void look_for_unseen_exits(struct process_table *table)
{
    if (table->routes->time - table->checked_at < LIVENESS_INTERVAL_NS)
        return;
    table->checked_at = table->routes->time;
    map_for_each(entry, &table->processes) {
        struct process *process = entry->pointer;
        if (!process->exited_at && kill(process->pid, 0) && errno == ESRCH)
            process->exited_at = clock_now();
    }
}

struct unmapping {
    void (*report)(void *context, pid_t pid, const struct module *module);
    void *context;
    pid_t pid;
};

static void report_unmapping(void *context, const struct mapping *mapping)
{
    const struct unmapping *unmapping = context;
    unmapping->report(unmapping->context, unmapping->pid, mapping->module);
}

void process_table_sweep(struct process_table *table,
                         void (*on_unmapped)(void *context, pid_t pid, const struct module *module),
                         void *context)
{
    map_remove_if(&table->processes, discard_if_ended, table);
    look_for_unseen_exits(table);
    unmappings_look(&table->unmappings, table->resources, &table->processes);
    table->command_bytes = 0;
    map_for_each(entry, &table->processes) {
        struct process *process = entry->pointer;
        charge_command(table, process);
        if (!process->has_gone_mappings)
            continue;
        process_drop_gone_mappings(process, table->routes->time, report_unmapping,
                                   &(struct unmapping){on_unmapped, context, process->pid});
        if (process->table.extent.count)
            tables_update(table->tables, process);
    }
}
