#include "stacks/finish.h"

#include "stacks/interpreted.h"
#include "unwind/unwinder.h"

struct finishing {
    const struct finish_context *context;
    struct process *process;
    const struct rs_stack_event *event;
    struct mapping *last; /* most frames are in the same mapping as the one before */
    struct frame_resolver resolver;
    const struct user_stack *stack; /* the frames so far */
};

/* The file was left closed because nobody recorded the process then, or it could not be had. */
static struct module *open_again(const struct finishing *state, struct mapping *mapping,
                                 const struct procfs_mapping *range)
{
    struct module_cache *cache = state->context->modules;
    if (mapping->module->opening)
        return module_hold(module_cache_settle(cache, mapping->module));
    mapping->retried = true;
    return module_cache_get(cache, &(struct module_request){(pid_t)state->event->header.tid,
                                                            mapping->since, range, true});
}

static void retry_opening(const struct finishing *state, struct mapping *mapping)
{
    struct module *unopened = mapping->module;
    struct procfs_mapping range = {mapping->start,   mapping->end,    mapping->offset,
                                   unopened->device, unopened->inode, unopened->path};
    struct module *module = open_again(state, mapping, &range);
    if (!module)
        return;
    if (module != unopened) {
        mapping->bias = module_bias(module, &range);
        mapping->module = module;
        state->process->searched_for_runtimes = false;
    }
    module_release(unopened);
}

static bool may_retry(const struct finishing *state, const struct mapping *mapping)
{
    /* An opening that is overdue may still come. */
    if (mapping->module->kind != MODULE_UNOPENED || (!mapping->module->opening && mapping->retried))
        return false;
    /* A retry may free the module, so it must not come once a frame has borrowed that. */
    for (size_t i = 0; i < state->stack->count; i++)
        if (state->stack->frames[i].module == mapping->module)
            return false;
    return true;
}

static enum rs_stop change_mapping(struct finishing *state, uint64_t address)
{
    if (state->process->uncertain)
        return RS_STOP_MAPPINGS_LOST;
    struct mapping *mapping = process_find_mapping(state->process, address);
    if (!mapping)
        return RS_STOP_NOT_CODE;
    if (mapping->known_from > state->event->header.time)
        return RS_STOP_MAPPINGS_LOST;
    if (may_retry(state, mapping))
        retry_opening(state, mapping);
    binary_attach(state->context->binaries, mapping->module, state->event->header.time);
    state->last = mapping;
    return RS_STOP_NONE;
}

/* Sets state->last, or says why the address cannot be placed. */
static inline enum rs_stop find_mapping(struct finishing *state, uint64_t address)
{
    const struct mapping *last = state->last;
    return last && address >= last->start && address < last->end ? RS_STOP_NONE
                                                                 : change_mapping(state, address);
}

static enum rs_stop locate(void *context, uint64_t address, struct unwind_code *code)
{
    struct finishing *state = context;
    enum rs_stop stop = find_mapping(state, address);
    if (stop != RS_STOP_NONE)
        return stop;
    *code =
        (struct unwind_code){.cfi = binary_cfi(state->last->module, address - state->last->bias),
                             .bias = state->last->bias};
    return code->cfi || state->last->module->kind == MODULE_GENERATED ? RS_STOP_NONE
                                                                      : RS_STOP_FILE_GONE;
}

static bool read_code(void *context, uint64_t address, void *bytes, size_t size)
{
    struct finishing *state = context;
    return find_mapping(state, address) == RS_STOP_NONE &&
           binary_read_code(state->last->module, address - state->last->bias, bytes, size);
}

static uint64_t symbol_start(void *context, uint64_t address)
{
    struct finishing *state = context;
    if (find_mapping(state, address) != RS_STOP_NONE)
        return 0;
    bool named;
    uint64_t start =
        binary_find_function(state->last->module, address - state->last->bias, &named, NULL);
    return named ? start + state->last->bias : 0;
}

static enum rs_stop generated_row(void *context, uint64_t pc, bool interrupted, struct cfi_row *row)
{
    struct finishing *state = context;
    if (frame_resolver_stepping(&state->resolver) == STEP_BY_FRAME_POINTER)
        return RS_STOP_NO_TABLE;
    if (find_mapping(state, pc - !interrupted) != RS_STOP_NONE)
        return RS_STOP_NO_UNWIND_DATA;
    bool has_row = frame_resolver_step(&state->resolver, state->last, pc, interrupted, row);
    return has_row ? RS_STOP_NONE : RS_STOP_NO_UNWIND_DATA;
}

/*
 * Appends frames for as long as they can be trusted. The first `walked` were left by way of the
 * kernel's table. Returns RS_STOP_NONE if all could be.
 */
static enum rs_stop place_frames(struct finishing *state, const uint64_t *frames, size_t count,
                                 size_t walked, struct user_stack *stack)
{
    struct address_range covered = {0};
    for (size_t i = 0; i < count; i++) {
        enum rs_stop stop = find_mapping(state, frames[i]);
        if (stop != RS_STOP_NONE) {
            /* The sampled address is a fact; a return address that leads nowhere is not. */
            if (stack->count == 0)
                stack->frames[stack->count++] = (struct code_address){NULL, frames[i]};
            return stop;
        }
        struct mapping *mapping = state->last;
        bool generated = mapping->module->kind == MODULE_GENERATED;
        struct code_address frame = {mapping->module, frames[i] - mapping->bias};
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

static enum rs_stop finish_copy(struct finishing *state, struct user_stack *stack,
                                uint64_t *stack_pointers)
{
    const uint64_t *walked = stack_event_user_words(state->event);
    const struct rs_copy *copy = stack_event_copy(state->event);
    size_t first = copy->first_frame;
    enum rs_stop stop = place_frames(state, walked, first, first, stack);
    if (stop != RS_STOP_NONE)
        return stop;
    uint64_t frames[RS_MAX_USER_FRAMES];
    size_t count = first;
    struct unwind_process process = {
        state,        locate,        read_code,
        symbol_start, generated_row, .is_compat = state->event->stop == RS_STOP_32_BIT};
    process.stack_pointers = stack_pointers;
    struct paged_copy paged;
    if (copy->readable == RS_COPY_PAGED) {
        paged = paged_copy_make(copy, state->context->pages);
        copy = &paged.copy;
    }
    enum rs_stop end = unwind_copy(&process, copy, frames, &count);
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
    struct finishing state = {
        context, process, event, NULL, frame_resolver_begin(context->runtimes, process, event),
        stack};
    uint64_t stack_pointers[RS_MAX_USER_FRAMES];
    struct unwound_frames unwound = {SIZE_MAX, stack_pointers};
    stack->count = 0;
    if (context->tables)
        process->table.time = event->header.time;
    if (event->has_copy) {
        stack->stop = finish_copy(&state, stack, stack_pointers);
        unwound.first = stack_event_copy(event)->first_frame;
    } else {
        size_t natives = stack_event_native_count(event);
        enum rs_stop stop = place_frames(&state, stack_event_user_words(event), natives,
                                         left_by_table(event, natives), stack);
        stack->stop = stop != RS_STOP_NONE ? stop : event->stop;
    }
    interpreted_merge(event, &state.resolver, unwound, stack);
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
