/* What the dispatch thread does for plug-ins. See plugin.h. */
#include "engine/dispatch_state.h"

uint64_t dispatch_time(const struct dispatch *dispatch)
{
    return dispatch->routes.time;
}

uint64_t dispatch_lateness(const struct dispatch *dispatch)
{
    return dispatch->routes.late;
}

const struct process *dispatch_find_process(const struct dispatch *dispatch, pid_t pid)
{
    return process_table_find(&dispatch->processes, pid);
}

uint32_t dispatch_broad_slots_with(const struct dispatch *dispatch, const struct process *process)
{
    uint32_t slots = 0;
    for_each_bit(slot, dispatch->engine->broad_slots) {
        const struct slot_state *state = dispatch->routes.slots[slot];
        /* One that entered the PID namespace from outside has no recorded parent. */
        if (state && (state->settings.takes_all || state->outputs & process->recorded_by))
            slots |= 1u << slot;
    }
    return slots;
}

uint64_t dispatch_outputs(const struct dispatch *dispatch, uint32_t slots)
{
    return routes_outputs_of(&dispatch->routes, slots);
}

struct queue *dispatch_queue(const struct dispatch *dispatch, uint64_t output)
{
    return dispatch->routes.queues[output];
}

struct user_stack *dispatch_finish_stack(struct dispatch *dispatch,
                                         const struct rs_stack_event *event, bool is_live)
{
    const struct engine_resources *resources = &dispatch->engine->resources;
    struct user_stack *stack = &dispatch->stack;
    stack->count = 0;
    stack->stop = event->user_words ? RS_STOP_MAPPINGS_LOST : event->stop;
    stack->task = (struct stack_task){0};
    struct process *process = process_table_sampled(&dispatch->processes, event);
    if (!process || !event->user_words)
        return stack;
    bool updates_tables =
        is_live && resources->kernel &&
        dispatch->routes.slots[event->header.slot]->settings.unwind == RS_UNWIND_AUTO;
    struct finish_context context = {resources->modules,
                                     &dispatch->binaries,
                                     updates_tables ? &dispatch->tables : NULL,
                                     dispatch->runtimes,
                                     &dispatch->pages,
                                     process_table_find(&dispatch->processes, process->parent)};
    finish_stack(&context, process, event, stack);
    return stack;
}

struct user_stack *dispatch_finish_sleeper(struct dispatch *dispatch, unsigned slot,
                                           struct sleeper *sleeper)
{
    sleeper->event.header.slot = (uint8_t)slot;
    sleeper->event.header.time = dispatch->routes.time;
    runtimes_take_notes(dispatch->runtimes, sleeper, dispatch->routes.time);
    return dispatch_finish_stack(dispatch, &sleeper->event, false);
}

void dispatch_amend_stack(struct dispatch *dispatch, const struct rs_record *record, uint64_t since,
                          struct user_stack *stack)
{
    for_each_plugin(plugin, dispatch->engine, amend_stack)
        plugin->type->amend_stack(plugin->self, dispatch, record, since, stack);
}

static enum trace_unwinder unwinder_of(const struct rs_stack_event *event, enum rs_unwind mode)
{
    if (event->stop == RS_STOP_NO_STACK)
        return TRACE_UNWINDER_NONE;
    if (event->has_copy)
        return TRACE_UNWINDER_USER;
    return mode == RS_UNWIND_FP ? TRACE_UNWINDER_FRAME_POINTER : TRACE_UNWINDER_KERNEL;
}

void dispatch_sample(struct dispatch *dispatch, const struct rs_stack_event *event,
                     uint64_t sequence, uint64_t weight)
{
    const struct rs_record *header = &event->header;
    const struct routes *routes = &dispatch->routes;
    struct slot_state *slot = routes->slots[header->slot];
    unsigned cpu = dispatch->source;
    /* Only a late sample can find its number used up, and it has been counted as lost. */
    if (sequence <= slot->seen[cpu].taken)
        return;
    routes_note_gap(routes, slot, cpu, sequence - 1);
    slot->seen[cpu].taken = sequence;

    struct user_stack *stack = dispatch_finish_stack(dispatch, event, true);
    dispatch_amend_stack(dispatch, header, header->time, stack);
    atomic_fetch_add_explicit(&slot->by_stop[stack->stop], 1, memory_order_relaxed);
    slot->observer->on_sample(slot->observer->context, header->pid, header->event, weight);
    struct sample_values values = {cpu, header->event, unwinder_of(event, slot->settings.unwind),
                                   sequence, weight};
    for_each_bit(output, slot->outputs)
        queue_put_sample(routes->queues[output], routes->time, event, stack, &values);
}
