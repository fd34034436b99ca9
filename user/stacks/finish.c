#include "stacks/finish.h"

#include "runtimes/loops.h"
#include "stacks/finishing.h"
#include "stacks/interpreted.h"

/*
 * Appends frames for as long as they can be trusted. The first `walked` were left by way of the
 * kernel's table. Returns RS_STOP_NONE if all could be.
 */
static enum rs_stop place_frames(struct finishing *state, const uint64_t *frames, size_t count,
                                 size_t walked, struct user_stack *stack)
{
    struct address_range covered = {0};
    for (size_t i = 0; i < count; i++) {
        enum rs_stop stop = finishing_find_mapping(state, frames[i]);
        if (stop != RS_STOP_NONE) {
            /* The sampled address is a fact; a return address that leads nowhere is not. */
            if (stack->count == 0)
                stack->frames[stack->count++] = (struct code_address){NULL, frames[i]};
            return stop;
        }
        struct mapping *mapping = state->last;
        bool generated = mapping->module->kind == MODULE_GENERATED;
        struct code_address frame = {mapping->module, frames[i] - mapping->bias};
        /* The table must not have such code, so that the kernel's walk stops there. */
        if (generated && frame_resolver_is_stepped(&state->resolver, frames[i])) {
            stack->frames[stack->count++] = frame;
            if (state->event->runtime_stop == RS_STOP_NONE && state->runs.size == 0)
                return RS_STOP_NOT_CAPTURED;
            continue;
        }
        /* Before the table hears of the mapping, since its rule depends on the stepping. */
        bool is_dead_end = false;
        if (generated) {
            frame = frame_resolver_generated(&state->resolver, mapping, frames[i]);
            is_dead_end = frame_resolver_stepping(&state->resolver) == STEP_IMPOSSIBLE;
        }
        stack->frames[stack->count++] = frame;
        if (state->context->tables && !tables_cover(mapping, frames[i], &covered))
            tables_note_frame(state->context->tables, state->process, mapping, frames[i],
                              state->event->header.time);
        if (i < walked && mapping->since > state->event->table_time)
            return RS_STOP_CODE_REPLACED;
        if (is_dead_end)
            return RS_STOP_NO_UNWIND_DATA;
    }
    return RS_STOP_NONE;
}

/* Whether the kernel left the leaf by a row that its instructions belie. */
static bool leaf_misled(struct finishing *state)
{
    if (!state->event->leaf_is_doubted)
        return false;
    struct unwind_process process = finishing_callbacks(state);
    process.unlearned = *stack_event_user_words(state->event);
    bool holds = unwind_data_holds(&process, process.unlearned);
    finishing_settle(state);
    return !holds;
}

/* As place_frames, for the frames that the kernel found. */
static enum rs_stop place_walked(struct finishing *state, size_t count, size_t walked,
                                 struct user_stack *stack)
{
    bool is_cut = count > 0 && leaf_misled(state);
    enum rs_stop stop = place_frames(state, stack_event_user_words(state->event),
                                     is_cut ? 1 : count, walked, stack);
    return is_cut && stop == RS_STOP_NONE ? RS_STOP_NO_UNWIND_DATA : stop;
}

/* The address of a frame for which the kernel wants a learned rule, or 0. */
static uint64_t unlearned_frame(const struct rs_stack_event *event)
{
    const uint64_t *walked = stack_event_user_words(event);
    size_t count = stack_event_native_count(event);
    if (event->leaf_is_doubted)
        return walked[0];
    bool lacks_rule = event->stop == RS_STOP_NO_UNWIND_DATA || event->stop == RS_STOP_COMPLEX_RULE;
    return lacks_rule && count ? walked[count - 1] : 0;
}

static bool starts_stepped_run(void *context, uint64_t pc)
{
    struct finishing *state = context;
    return frame_resolver_is_stepped(&state->resolver, pc);
}

static enum rs_stop step_run(void *context, struct unwind_run *run)
{
    struct finishing *state = context;
    return frame_resolver_step_run(&state->resolver, run, &state->runs);
}

static enum rs_stop finish_copy(struct finishing *state, struct user_stack *stack,
                                uint64_t *stack_pointers)
{
    const struct rs_copy *copy = stack_event_copy(state->event);
    size_t first = copy->first_frame;
    enum rs_stop stop = place_walked(state, first, first, stack);
    if (stop != RS_STOP_NONE)
        return stop;
    uint64_t frames[RS_MAX_USER_FRAMES];
    size_t count = first;
    struct unwind_process process = finishing_callbacks(state);
    process.starts_run = starts_stepped_run;
    process.step_run = step_run;
    process.stack_pointers = stack_pointers;
    process.unlearned = unlearned_frame(state->event);
    process.dispatch = loops_find_dispatch(&state->resolver);
    struct paged_copy paged;
    if (copy->readable == RS_COPY_PAGED) {
        paged = paged_copy_make(copy, state->context->pages);
        copy = &paged.copy;
    }
    enum rs_stop end = unwind_copy(&process, copy, frames, &count);
    finishing_settle(state);
    stop = place_frames(state, frames + first, count - first, 0, stack);
    return stop != RS_STOP_NONE ? stop : end;
}

/*
 * How many native frames of an event with no copy the kernel left by way of its table. In a storm
 * the last may be one that the table lacks; either way the stack is marked, and ends with it.
 */
static size_t left_by_table(const struct rs_stack_event *event, size_t natives)
{
    if (!event->table_time)
        return 0;
    return natives && event->stop == RS_STOP_STORM ? natives - 1 : natives;
}

void finish_stack(const struct finish_context *context, struct process *process,
                  const struct rs_stack_event *event, struct user_stack *stack)
{
    struct finishing state = {.context = context,
                              .process = process,
                              .event = event,
                              .resolver = frame_resolver_begin(context->runtimes, process, event),
                              .stack = stack};
    uint64_t stack_pointers[RS_MAX_USER_FRAMES];
    struct unwound_frames unwound = {SIZE_MAX, stack_pointers, &state.runs};
    stack->count = 0;
    if (context->tables)
        process->table.time = event->header.time;
    if (event->has_copy) {
        stack->stop = finish_copy(&state, stack, stack_pointers);
        unwound.first = stack_event_copy(event)->first_frame;
    } else {
        size_t natives = stack_event_native_count(event);
        enum rs_stop stop = place_walked(&state, natives, left_by_table(event, natives), stack);
        stack->stop = stop != RS_STOP_NONE ? stop : event->stop;
    }
    loops_gather(&state.resolver, stack->frames, stack->count);
    interpreted_merge(event, &state.resolver, unwound, stack);
    runtimes_warn_of_unreadable(context->runtimes, process, stack->frames, stack->count);
    buffer_deinit(&state.runs);
    /* BPF may have taken the stack before it was told of the interpreter. */
    if (stack->stop == RS_STOP_WHOLE &&
        frame_resolver_lacks_frames(&state.resolver, stack->frames, stack->count))
        stack->stop = RS_STOP_NOT_CAPTURED;
    if (context->tables)
        tables_update(context->tables, process);
}

/* A run of addresses in one module holds one reference. */
static bool starts_run(const struct code_address *addresses, size_t i)
{
    return addresses[i].module && (i == 0 || addresses[i].module != addresses[i - 1].module);
}

void code_addresses_hold(const struct code_address *addresses, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (starts_run(addresses, i))
            module_hold(addresses[i].module);
}

void code_addresses_release(const struct code_address *addresses, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (starts_run(addresses, i))
            module_release(addresses[i].module);
}

const char *stop_reason(enum rs_stop stop)
{
    switch (stop) {
    case RS_STOP_WHOLE:
    case RS_STOP_NO_STACK:
        return NULL;
    case RS_STOP_NO_UNWIND_DATA:
        return "no unwind data";
    case RS_STOP_UNREADABLE:
        return "stack unreadable";
    case RS_STOP_TOO_DEEP:
        return "too deep";
    case RS_STOP_32_BIT:
        return "32-bit code";
    case RS_STOP_COPY_ENDED:
        return "beyond stack copy";
    case RS_STOP_NOT_CODE:
        return "unknown code";
    case RS_STOP_FILE_GONE:
        return "file unreadable";
    case RS_STOP_CODE_REPLACED:
        return "code replaced";
    case RS_STOP_MAPPINGS_LOST:
        return "mappings unknown";
    case RS_STOP_STORM:
        return "too many switches";
    case RS_STOP_NOT_CAPTURED:
        return "not captured";
    default:
        return "bad frame";
    }
}
