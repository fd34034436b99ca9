/* Shows the unwinder a process's code as of one stack, and passes on what it learns there. */
#include "base/text.h"
#include "os/clock.h"
#include "runtimes/code_pages.h"
#include "stacks/finishing.h"
#include "stacks/learned.h"
#include "stacks/lessons.h"
#include "unwind/rows.h"

/*
 * Decoding is paid for in time, by the process and by all of them together, so that no code can
 * hold up the recorder. An instruction takes about 50 ns. A short function is always affordable.
 */
#define PROCESS_PRICE_NS 250
#define COMMON_PRICE_NS 150
#define CREDIT_NS (4 * NS_PER_SECOND)
#define LEAST_EFFORT 3072
#define PATCHED_PARTS 4
#define MAX_TAUGHT_ROW (4 * KIB)
/* What is remembered of it takes a little of the room for binaries. */
#define MEMORY_PARTS 128
#define MAX_MEMORY MIB

static enum rs_stop locate(void *context, uint64_t address, struct unwind_code *code)
{
    struct finishing *state = context;
    enum rs_stop stop = finishing_find_mapping(state, address);
    if (stop != RS_STOP_NONE)
        return stop;
    *code =
        (struct unwind_code){.cfi = binary_cfi(state->last->module, address - state->last->bias),
                             .bias = state->last->bias};
    return code->cfi || state->last->module->kind == MODULE_GENERATED ? RS_STOP_NONE
                                                                      : RS_STOP_FILE_GONE;
}

/* The event's copy, if that has code of the mapping in hand. */
static const struct rs_copy *copy_with_code(const struct finishing *state)
{
    const struct rs_copy *copy = state->event->has_copy ? stack_event_copy(state->event) : NULL;
    return copy && copy->code_start >= state->last->start && copy->code_start < state->last->end
               ? copy
               : NULL;
}

static bool read_live_code(struct finishing *state, uint64_t address, void *bytes, size_t size)
{
    const struct mapping *own = state->last;
    if (size > own->end - address)
        return false;
    if (frame_resolver_read_code(&state->resolver, own, &state->effort, address, bytes, size))
        return true;
    /* A pre-forked worker may have ended by now, and its master still has the memory. */
    struct process *parent = own->shared_inode ? state->context->parent : NULL;
    const struct mapping *same = parent ? process_find_mapping(parent, address) : NULL;
    if (!same || parent->uncertain || same->shared_inode != own->shared_inode ||
        same->start - same->offset != own->start - own->offset || size > same->end - address)
        return false;
    struct rs_stack_event stand_in;
    struct frame_resolver resolver = frame_resolver_of_other(&state->resolver, parent, &stand_in);
    return frame_resolver_read_code(&resolver, same, &state->effort, address, bytes, size);
}

/* Code that was only added to, or had its calls patched, still counts as the same. */
static bool is_code_as_copied(struct finishing *state, const struct rs_copy *copy)
{
    if (state->copied_code != CODE_UNCHECKED)
        return state->copied_code == CODE_SAME;
    uint8_t now[RS_COPY_CODE];
    size_t used = 0;
    size_t changed = 0;
    bool is_read = read_live_code(state, copy->code_start, now, sizeof(now));
    for (size_t i = 0; is_read && i < sizeof(now); i++) {
        used += copy->code[i] != 0;
        changed += copy->code[i] != 0 && copy->code[i] != now[i];
    }
    state->copied_code = changed * PATCHED_PARTS <= used ? CODE_SAME : CODE_CHANGED;
    return state->copied_code == CODE_SAME;
}

/* What BPF copied is the code that ran. The rest is read later, and may have changed. */
static bool read_generated(struct finishing *state, uint64_t address, uint8_t *bytes, size_t size)
{
    const struct rs_copy *copy = copy_with_code(state);
    if (!copy)
        return read_live_code(state, address, bytes, size);
    uint64_t first = MAX(address, copy->code_start);
    uint64_t end = MIN(address + size, copy->code_start + RS_COPY_CODE);
    bool is_inside = first == address && end == address + size;
    if (!is_inside &&
        !(is_code_as_copied(state, copy) && read_live_code(state, address, bytes, size)))
        return false;
    if (first < end)
        memcpy(bytes + (first - address), copy->code + (first - copy->code_start), end - first);
    return true;
}

static bool read_code(void *context, uint64_t address, void *bytes, size_t size)
{
    struct finishing *state = context;
    if (finishing_find_mapping(state, address) != RS_STOP_NONE)
        return false;
    if (state->last->module->kind == MODULE_GENERATED)
        return read_generated(state, address, bytes, size);
    const struct module *module = state->last->module;
    unsigned loads = binary_code_loads(module);
    bool is_read = binary_read_code(module, address - state->last->bias, bytes, size);
    if (binary_code_loads(module) != loads)
        flow_spend(&state->effort, CODE_FETCH_EFFORT);
    return is_read;
}

static uint64_t symbol_start(void *context, uint64_t address, struct buffer *name)
{
    struct finishing *state = context;
    if (finishing_find_mapping(state, address) != RS_STOP_NONE)
        return 0;
    bool named;
    uint64_t start =
        binary_find_function(state->last->module, address - state->last->bias, &named, name);
    return named ? start + state->last->bias : 0;
}

static bool keeps_frame_pointer(void *context)
{
    struct finishing *state = context;
    return frame_resolver_stepping(&state->resolver) == STEP_BY_FRAME_POINTER;
}

/* The loop of a runtime that generates code with frame pointers is such code, made beforehand. */
static bool is_like_generated(void *context, uint64_t address)
{
    struct finishing *state = context;
    if (finishing_find_mapping(state, address) != RS_STOP_NONE)
        return false;
    struct code_address frame = {state->last->module, address - state->last->bias};
    return frame_resolver_is_framed_loop(&state->resolver, frame);
}

static void learn(void *context, uint64_t address, const struct flow_lesson *lesson)
{
    struct finishing *state = context;
    if (finishing_find_mapping(state, address) != RS_STOP_NONE)
        return;
    const struct mapping *mapping = state->last;
    struct flow_code generated = {.context = state, .read = read_code};
    struct learned_code code = {.range = {mapping->start, mapping->end},
                                .image = state->event->image};
    if (mapping->module->binary)
        code.to_place = tables_to_place(mapping);
    else
        code.generated = &generated;
    learned_teach(state->context->tables->kernel, &code, address, lesson);
}

/* Whether BPF's walk ended at this address, for want of a rule that it could learn. */
static bool is_unlearned(const struct finishing *state, uint64_t address)
{
    const struct rs_stack_event *event = state->event;
    if (event->stop != RS_STOP_NO_UNWIND_DATA || !state->context->tables)
        return false;
    size_t count = stack_event_native_count(event);
    return count && stack_event_user_words(event)[count - 1] == address;
}

/* Of a runtime with no lessons, BPF learns the row: for its range, or else for the one address. */
static void teach_step(struct finishing *state, uint64_t pc, bool interrupted,
                       const struct cfi_row *row)
{
    uint64_t address = pc - !interrupted;
    if (frame_resolver_teaches(&state->resolver)) {
        struct code_lesson lesson;
        if (frame_resolver_teach(&state->resolver, state->last, pc, interrupted, &lesson))
            lesson_give(state->context->tables->kernel, state->event->image, address, &lesson);
        return;
    }
    struct flow_span span = {.start = address, .size = 1, .rule = rows_compact(row)};
    if (row->end > row->start && row->end - row->start <= MAX_TAUGHT_ROW) {
        span.start = row->start;
        span.size = (uint32_t)(row->end - row->start);
    }
    learn(state, address, &(struct flow_lesson){.spans = &span, .count = 1});
}

static bool row_before_frame(struct finishing *state, uint64_t pc, struct cfi_row *row)
{
    struct flow_code code = {.context = state, .read = read_code};
    if (!frame_resolver_awaits_frame(&state->resolver, &code, pc))
        return false;
    struct flow_rule entry = {.base = RS_REG_SP, .offset = FLOW_CALL_PUSHES, .is_found = true};
    entry.places[FLOW_KEPT_RETURN] = -FLOW_CALL_PUSHES;
    flow_rule_row(&entry, row);
    row->start = row->end = 0;
    return true;
}

static enum rs_stop generated_row(void *context, uint64_t pc, bool interrupted, struct cfi_row *row)
{
    struct finishing *state = context;
    enum runtime_stepping stepping = frame_resolver_stepping(&state->resolver);
    if (finishing_find_mapping(state, pc - !interrupted) == RS_STOP_NONE &&
        (frame_resolver_step(&state->resolver, state->last, pc, interrupted, row) ||
         (interrupted && row_before_frame(state, pc, row)))) {
        if (is_unlearned(state, pc - !interrupted))
            teach_step(state, pc, interrupted, row);
        return RS_STOP_NONE;
    }
    bool has_other_way = stepping == STEP_BY_INSTRUCTIONS || stepping == STEP_BY_FRAME_POINTER;
    return has_other_way ? RS_STOP_NO_TABLE : RS_STOP_NO_UNWIND_DATA;
}

static uint32_t effort_left(uint64_t paid_until, uint64_t now, uint64_t price)
{
    uint64_t debt = MIN(paid_until > now ? paid_until - now : 0, CREDIT_NS);
    return (uint32_t)MIN((CREDIT_NS - debt) / price, (uint64_t)UNWIND_MAX_EFFORT);
}

struct unwind_process finishing_callbacks(struct finishing *state)
{
    struct binary_cache *binaries = state->context->binaries;
    uint64_t now = binaries->flow.now = state->event->header.time;
    binaries->flow.size = MIN(binaries->limit / MEMORY_PARTS, MAX_MEMORY);
    uint32_t left = MIN(effort_left(state->process->effort_paid_until, now, PROCESS_PRICE_NS),
                        effort_left(binaries->effort_paid_until, now, COMMON_PRICE_NS));
    state->effort = state->effort_given = MAX(left, (uint32_t)LEAST_EFFORT);
    return (struct unwind_process){.context = state,
                                   .locate = locate,
                                   .read_code = read_code,
                                   .symbol_start = symbol_start,
                                   .generated_row = generated_row,
                                   .keeps_frame_pointer = keeps_frame_pointer,
                                   .is_like_generated = is_like_generated,
                                   .learn = state->context->tables ? learn : NULL,
                                   .memory = &binaries->flow,
                                   .image = state->event->image,
                                   .effort = &state->effort,
                                   .is_compat = state->event->stop == RS_STOP_32_BIT};
}

static void pay(uint64_t *paid_until, uint64_t now, uint64_t cost)
{
    *paid_until = MIN(MAX(*paid_until, now) + cost, now + CREDIT_NS);
}

void finishing_settle(struct finishing *state)
{
    uint64_t now = state->event->header.time;
    uint64_t spent = state->effort_given - state->effort;
    pay(&state->process->effort_paid_until, now, spent * PROCESS_PRICE_NS);
    pay(&state->context->binaries->effort_paid_until, now, spent * COMMON_PRICE_NS);
}
