/* The DWARF expressions that CFI may use (DWARF 5, sections 2.5.1 and 6.4.2). */
#include <dwarf.h>

#include "base/cursor.h"
#include "unwind/frame.h"

#define MAX_DEPTH 32
#define MAX_OPERATIONS 256 /* branches can loop */

struct evaluation {
    struct frame *frame;
    struct cursor in;
    size_t depth;
    uint64_t stack[MAX_DEPTH];
};

static void push(struct evaluation *state, uint64_t value)
{
    if (state->depth == MAX_DEPTH)
        cursor_fail(&state->in);
    else
        state->stack[state->depth++] = value;
}

static uint64_t peek(struct evaluation *state, size_t from_top)
{
    if (from_top < state->depth)
        return state->stack[state->depth - 1 - from_top];
    cursor_fail(&state->in);
    return 0;
}

static uint64_t pop(struct evaluation *state)
{
    uint64_t value = peek(state, 0);
    state->depth -= state->depth > 0;
    return value;
}

static uint64_t binary(struct evaluation *state, uint8_t operation)
{
    uint64_t b = pop(state);
    uint64_t a = pop(state);
    int order = COMPARE((int64_t)a, (int64_t)b);
    /* clang-format off */
    switch (operation) {
    case DW_OP_and:   return a & b;
    case DW_OP_or:    return a | b;
    case DW_OP_xor:   return a ^ b;
    case DW_OP_plus:  return a + b;
    case DW_OP_minus: return a - b;
    case DW_OP_mul:   return a * b;
    case DW_OP_shl:   return b < 64 ? a << b : 0;
    case DW_OP_shr:   return b < 64 ? a >> b : 0;
    case DW_OP_shra:  return (uint64_t)((int64_t)a >> MIN(b, 63));
    case DW_OP_eq:    return order == 0;
    case DW_OP_ne:    return order != 0;
    case DW_OP_lt:    return order < 0;
    case DW_OP_le:    return order <= 0;
    case DW_OP_gt:    return order > 0;
    case DW_OP_ge:    return order >= 0;
    }
    /* clang-format on */
    if (operation == DW_OP_mod && b)
        return a % b;
    if (operation == DW_OP_div && b)
        return b == UINT64_MAX ? 0 - a : (uint64_t)((int64_t)a / (int64_t)b);
    cursor_fail(&state->in);
    return 0;
}

static void push_register(struct evaluation *state, uint64_t number)
{
    uint64_t offset = (uint64_t)cursor_sleb(&state->in);
    if (state->frame->process->is_compat)
        number = compat_register(number);
    if (frame_knows(state->frame, number))
        push(state, state->frame->registers.value[number] + offset);
    else
        cursor_fail(&state->in);
}

static void dereference(struct evaluation *state, size_t size)
{
    uint64_t value = 0;
    if (size == 0 || size > 8 || !frame_read(state->frame, pop(state), size, &value))
        cursor_fail(&state->in);
    push(state, value);
}

/* Moves the top entry down to the given depth. */
static void sink(struct evaluation *state, size_t places)
{
    peek(state, places);
    if (state->in.failed)
        return;
    uint64_t *bottom = &state->stack[state->depth - 1 - places];
    uint64_t top = bottom[places];
    memmove(bottom + 1, bottom, places * sizeof(*bottom));
    *bottom = top;
}

static void branch(struct evaluation *state, const struct cfi_rule *rule, bool taken)
{
    int64_t distance = cursor_fixed_signed(&state->in, 2);
    if (!taken || state->in.failed)
        return;
    uint64_t target = (uint64_t)(state->in.at - rule->expression + distance);
    state->in.at = rule->expression;
    cursor_take(&state->in, target);
}

static void run_named(struct evaluation *state, const struct cfi_rule *rule, uint8_t operation)
{
    struct cursor *in = &state->in;
    size_t word_size = frame_word_size(state->frame);
    uint64_t value;
    /* clang-format off */
    switch (operation) {
    case DW_OP_nop:         break;
    case DW_OP_addr:        push(state, cursor_fixed(in, word_size) + state->frame->code.bias); break;
    case DW_OP_constu:      push(state, cursor_uleb(in)); break;
    case DW_OP_consts:      push(state, (uint64_t)cursor_sleb(in)); break;
    case DW_OP_bregx:       push_register(state, cursor_uleb(in)); break;
    case DW_OP_deref:       dereference(state, word_size); break;
    case DW_OP_deref_size:  dereference(state, cursor_byte(in)); break;
    case DW_OP_dup:         push(state, peek(state, 0)); break;
    case DW_OP_over:        push(state, peek(state, 1)); break;
    case DW_OP_pick:        push(state, peek(state, cursor_byte(in))); break;
    case DW_OP_drop:        pop(state); break;
    case DW_OP_swap:        sink(state, 1); break;
    case DW_OP_rot:         sink(state, 2); break;
    case DW_OP_neg:         push(state, 0 - pop(state)); break;
    case DW_OP_not:         push(state, ~pop(state)); break;
    case DW_OP_skip:        branch(state, rule, true); break;
    case DW_OP_bra:         branch(state, rule, pop(state) != 0); break;
    /* clang-format on */
    case DW_OP_abs:
        value = pop(state);
        push(state, (int64_t)value < 0 ? 0 - value : value);
        break;
    case DW_OP_plus_uconst:
        value = cursor_uleb(in);
        push(state, pop(state) + value);
        break;
    default:
        push(state, binary(state, operation));
    }
}

bool frame_evaluate(struct frame *frame, const struct cfi_rule *rule, const uint64_t *cfa,
                    uint64_t *value)
{
    struct evaluation state = {.frame = frame,
                               .in = cursor_over(rule->expression, rule->expression_size)};
    if (cfa)
        push(&state, *cfa);
    for (int i = 0; i < MAX_OPERATIONS && cursor_left(&state.in); i++) {
        uint8_t operation = cursor_byte(&state.in);
        if (operation >= DW_OP_lit0 && operation <= DW_OP_lit31) {
            push(&state, operation - DW_OP_lit0);
        } else if (operation >= DW_OP_breg0 && operation <= DW_OP_breg31) {
            push_register(&state, operation - DW_OP_breg0);
        } else if (operation >= DW_OP_const1u && operation <= DW_OP_const8s) {
            size_t size = 1u << (operation - DW_OP_const1u) / 2;
            bool is_signed = (operation - DW_OP_const1u) % 2;
            push(&state, is_signed ? (uint64_t)cursor_fixed_signed(&state.in, size)
                                   : cursor_fixed(&state.in, size));
        } else {
            run_named(&state, rule, operation);
        }
    }
    *value = pop(&state) & (frame->process->is_compat ? UINT32_MAX : UINT64_MAX);
    return !state.in.failed && !cursor_left(&state.in);
}
