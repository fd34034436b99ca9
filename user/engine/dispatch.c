#include "engine/dispatch.h"

#include <errno.h>

#include "base/shares.h"
#include "engine/dispatch_state.h"
#include "os/thread.h"
#include "runtimes/extra_formats.h"

/* Items between hand-overs, so that the outputs have work while a backlog is cleared. */
#define BATCH 4096

static void wake_control(const struct dispatch *dispatch)
{
    wakeup_ring(dispatch->engine->resources.wakeup);
}

static void on_death(struct dispatch *dispatch, const struct rs_death *death)
{
    const struct slot_observer *observer = dispatch->routes.slots[death->header.slot]->observer;
    if (!process_table_note_death(&dispatch->processes, death))
        return;
    if (observer->on_death(observer->context, (pid_t)death->header.pid, (int)death->signal))
        wake_control(dispatch);
}

/*
 * Whether a process that was running already is worth meeting before its first stack. A wait keeps
 * its first stack however long it lasts. For samples alone, a whole machine's files are too many.
 */
static bool meets_running_processes(const struct dispatch *dispatch)
{
    const struct engine *engine = dispatch->engine;
    return dispatch->runtimes && (engine->sizes.thread_entries || !engine->broad_slots);
}

/* A process that is older than the recording, and that no rundown has read, may now be a target. */
static void meet_newcomer(struct dispatch *dispatch, pid_t pid)
{
    const struct engine_resources *resources = &dispatch->engine->resources;
    const struct process *process = process_table_find(&dispatch->processes, pid);
    if (!dispatch->engine->broad_slots || !meets_running_processes(dispatch) || !process ||
        process->refreshed_at || process->image)
        return;
    bool is_unread = process->uncertain;
    array_for_each(mapping, &process->mappings)
        is_unread |= mapping->module->kind == MODULE_UNOPENED;
    if (!is_unread)
        return;
    struct process_reading *reading = process_reading_order(resources->modules, pid);
    if (!reading)
        return;
    struct process_facts *facts = process_reading_await(reading);
    if (facts) {
        process_table_take_facts(&dispatch->processes, 0, facts);
        runtimes_meet(dispatch->runtimes, facts, dispatch->routes.time);
    }
    process_reading_release(reading);
}

static void on_ring_record(struct dispatch *dispatch, const struct rs_record *record)
{
    if (record->type == RS_RECORD_RUNTIME_NOTE) {
        runtimes_take_note(dispatch->runtimes, (const void *)record, record->time);
        return;
    }
    if (record->type == RS_RECORD_STACK_PAGE) {
        stack_pages_put(&dispatch->pages, (const void *)record);
        return;
    }
    if (record->type == RS_RECORD_CGROUP) {
        process_table_change_cgroup(&dispatch->processes, (const void *)record);
        meet_newcomer(dispatch, (pid_t)record->pid);
        return;
    }
    if (record->type == RS_RECORD_ARGUMENTS) {
        process_table_take_arguments(&dispatch->processes, (const void *)record);
        return;
    }
    if (!dispatch->routes.slots[record->slot])
        return;
    if (record->type == RS_RECORD_DEATH)
        on_death(dispatch, (const void *)record);
    /* A record of a type that nobody owns is skipped. */
    for_each_plugin(plugin, dispatch->engine,
                    take_record) if (plugin->type->record_types >> record->type & 1)
        plugin->type->take_record(plugin->self, dispatch, record);
}

static void on_loss(struct dispatch *dispatch, uint64_t until)
{
    process_table_note_loss(&dispatch->processes, until);
    for (unsigned slot = 0; slot < RS_SLOTS; slot++)
        if (dispatch->routes.slots[slot])
            dispatch->routes.slots[slot]->has_lost_notices = true;
    wake_control(dispatch);
}

/* After the process table has had the notice. */
static void tell_runtimes(struct dispatch *dispatch, const struct process *process,
                          const struct sideband_event *event)
{
    uint64_t time = dispatch->routes.time;
    if (event->kind == SIDEBAND_FORK && event->pid == event->tid) {
        runtimes_note_fork(dispatch->runtimes, event->parent, event->pid, time);
    } else if (event->kind == SIDEBAND_EXEC ||
               (event->kind == SIDEBAND_EXIT && process->exited_at)) {
        runtimes_note_end(dispatch->runtimes, event->pid, time);
    } else if (event->kind == SIDEBAND_MAPPING && event->mapping.inode) {
        const struct mapping *mapping = process_find_mapping(process, event->mapping.start);
        if (mapping && mapping->module->kind == MODULE_ELF)
            runtimes_note_mapping(dispatch->runtimes, process, mapping->module, time);
    }
}

static void on_notice(struct dispatch *dispatch, const struct message *message)
{
    const struct sideband_event *event = &message->notice.event;
    struct module *module = message->notice.module;
    if (event->kind == SIDEBAND_LOST) {
        on_loss(dispatch, message->notice.lost_until);
        return;
    }
    process_table_notice(&dispatch->processes, event, module);
    const struct process *process = process_table_find(&dispatch->processes, event->pid);
    if (process)
        tell_runtimes(dispatch, process, event);
    for_each_plugin(plugin, dispatch->engine, on_notice) if (process)
        plugin->type->on_notice(plugin->self, dispatch, process, event, module);

    module_release(module);
}

static void take_facts(struct dispatch *dispatch, const struct message *message,
                       struct process_facts *facts)
{
    const struct process *process =
        process_table_take_facts(&dispatch->processes, message->outputs, facts);

    if (meets_running_processes(dispatch))
        runtimes_meet(dispatch->runtimes, facts, dispatch->routes.time);
    for_each_plugin(plugin, dispatch->engine, on_rundown) if (process)
        plugin->type->on_rundown(plugin->self, dispatch, message->slot, process);
}

static void on_process(struct dispatch *dispatch, const struct message *message)
{
    struct process_facts *facts = message->process.facts;
    if (message->process.reading)
        facts = process_reading_await(message->process.reading);
    if (facts)
        take_facts(dispatch, message, facts);
    process_reading_release(message->process.reading);
    process_facts_destroy(message->process.facts);
}

static void on_unmapped(void *context, pid_t pid, const struct module *module)
{
    const struct dispatch *dispatch = context;
    runtimes_note_unmapped(dispatch->runtimes, pid, module);
    /* The process may have mapped a runtime's file again at another address. */
    struct process *process = process_table_find(&dispatch->processes, pid);
    if (process)
        process->searched_for_runtimes = false;
    for_each_plugin(plugin, dispatch->engine, on_unmapped)
        plugin->type->on_unmapped(plugin->self, pid, module);
}

static void on_flush(struct dispatch *dispatch)
{
    const struct routes *routes = &dispatch->routes;
    for_each_bit(output, routes->outputs)
        queue_put_flush(routes->queues[output], routes->time);
    for (unsigned slot = 0; slot < RS_SLOTS; slot++) {
        const struct slot_observer *observer =
            routes->slots[slot] ? routes->slots[slot]->observer : NULL;
        if (!observer)
            continue;
        if (observer->on_tick(observer->context, routes->time))
            wake_control(dispatch);
    }
    for_each_plugin(plugin, dispatch->engine, sweep) plugin->type->sweep(plugin->self, dispatch);
    process_table_sweep(&dispatch->processes, on_unmapped, dispatch);
    runtimes_sweep(dispatch->runtimes, routes->time);
    module_cache_sweep(dispatch->engine->resources.modules);
    tables_sweep(&dispatch->tables, &dispatch->binaries);
    stack_pages_age(&dispatch->pages);
}

static void reset_plugins(struct dispatch *dispatch, unsigned slot)
{
    for_each_plugin(plugin, dispatch->engine, on_slot_reset)
        plugin->type->on_slot_reset(plugin->self, dispatch, slot);
}

static void on_slot_message(struct dispatch *dispatch, const struct message *message)
{
    struct routes *routes = &dispatch->routes;
    struct slot_state *slot = &dispatch->engine->slots[message->slot];
    switch (message->type) {
    case MESSAGE_ATTACH:
        slot->observer = message->observer;
        memset(slot->seen, 0, routes->cpu_count * sizeof(*slot->seen));
        routes->slots[message->slot] = slot;
        break;
    case MESSAGE_CONFIGURE:
        slot->settings = message->settings;
        break;
    case MESSAGE_RESTART:
        reset_plugins(dispatch, message->slot);
        slot->observer->on_restart(slot->observer->context, routes->time);
        break;
    case MESSAGE_DETACH:
        routes->slots[message->slot] = NULL;
        reset_plugins(dispatch, message->slot);
        slot->is_detached = true;
        wake_control(dispatch);
        break;
    }
}

static void on_message(struct dispatch *dispatch, const struct message *message)
{
    switch (message->type) {
    case MESSAGE_NOTICE:
        on_notice(dispatch, message);
        break;
    case MESSAGE_FLUSH:
        on_flush(dispatch);
        break;
    case MESSAGE_BARRIER:
        *message->has_passed = true;
        break;
    case MESSAGE_ATTACH:
    case MESSAGE_CONFIGURE:
    case MESSAGE_RESTART:
    case MESSAGE_DETACH:
        on_slot_message(dispatch, message);
        break;
    case MESSAGE_COUNTERS:
        routes_take_counters(&dispatch->routes, message);
        break;
    case MESSAGE_PROCESS:
        on_process(dispatch, message);
        break;
    case MESSAGE_FORGET:
    case MESSAGE_CUT:
    case MESSAGE_CLOSE:
        process_table_forget(&dispatch->processes, message->outputs);
        routes_take_output_message(&dispatch->routes, message);
        break;
    default:
        routes_take_output_message(&dispatch->routes, message);
    }
}

static void take_item(struct dispatch *dispatch, uint8_t type, const void *item)
{
    if (type < MESSAGE_NOTICE) {
        on_ring_record(dispatch, item);
    } else if (type < MESSAGE_OF_FIRST_PLUGIN) {
        on_message(dispatch, item);
    } else {
        const struct loaded_plugin *plugin =
            &dispatch->engine->plugins[type - MESSAGE_OF_FIRST_PLUGIN];
        plugin->type->take_message(plugin->self, dispatch, item);
    }
}

static void publish_all(const struct routes *routes)
{
    for_each_bit(output, routes->outputs)
        queue_publish(routes->queues[output]);
}

bool dispatch_take_ready(struct dispatch *dispatch)
{
    struct merge_record item;
    for (size_t count = 1; merge_next(dispatch->engine->merge, &item); count++) {
        uint8_t type = *(const uint8_t *)item.data;
        if (type == MESSAGE_QUIT)
            return false;
        dispatch->routes.time = item.time;
        dispatch->routes.late = item.late;
        dispatch->source = item.source;
        take_item(dispatch, type, item.data);
        progress_step(&dispatch->engine->dispatch_progress);
        if (count % BATCH == 0)
            publish_all(&dispatch->routes);
    }
    publish_all(&dispatch->routes);
    return true;
}

static int init(struct dispatch *dispatch)
{
    struct engine *engine = dispatch->engine;
    const struct engine_resources *resources = &engine->resources;
    dispatch->routes.cpu_count = resources->cpu_count;
    dispatch->pages.budget = &engine->budget;
    dispatch->binaries =
        (struct binary_cache){.budget = &engine->budget,
                              .limit = share_cap(engine->budget.limit, SHARE_BINARIES),
                              .formats = runtime_extra_formats};
    process_table_init(&dispatch->processes,
                       &(struct process_table_options){resources, &dispatch->routes,
                                                       &dispatch->tables, engine->containers});
    for (unsigned slot = 0; slot < RS_SLOTS; slot++) {
        engine->slots[slot].seen = calloc(resources->cpu_count, sizeof(struct trace_counters));
        if (!engine->slots[slot].seen)
            return -ENOMEM;
    }
    int status = tables_init(&dispatch->tables, resources->kernel, &engine->sizes);
    if (status || resources->no_runtimes)
        return status;
    struct runtimes_options runtimes = {resources->procfs, &engine->budget,
                                        share_allowance(&engine->budget, SHARE_RUNTIMES, 0),
                                        resources->kernel, resources->workers};
    return runtimes_create(&runtimes, &dispatch->runtimes);
}

int dispatch_create(struct engine *engine, struct dispatch **result)
{
    struct dispatch *dispatch = calloc(1, sizeof(*dispatch));
    if (!dispatch)
        return -ENOMEM;
    dispatch->engine = engine;
    int status = init(dispatch);
    if (status) {
        dispatch_destroy(dispatch);
        return status;
    }
    *result = dispatch;
    return 0;
}

void dispatch_destroy(struct dispatch *dispatch)
{
    if (!dispatch)
        return;
    runtimes_destroy(dispatch->runtimes);
    process_table_deinit(&dispatch->processes);
    tables_deinit(&dispatch->tables);
    stack_pages_deinit(&dispatch->pages);
    binary_cache_deinit(&dispatch->binaries);
    for (unsigned slot = 0; slot < RS_SLOTS; slot++)
        free(dispatch->engine->slots[slot].seen);
    free(dispatch);
}
