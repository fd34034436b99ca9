#include "base/cleanup.h"
#include "unwind/uprobes.h"

/* More than the most frames of a stack are likely to take. */
#define MAX_RUN_SIZE ((size_t)512 << 10)

static bool apply_rule(struct frame *frame, const struct cfi_rule *rule, const uint64_t *cfa,
                       uint64_t *value)
{
    frame->fault = RS_STOP_BAD_FRAME;
    switch (rule->kind) {
    case CFI_AT_OFFSET:
        return cfa &&
               frame_read(frame, *cfa + (uint64_t)rule->offset, frame_word_size(frame), value);
    case CFI_IS_OFFSET:
        *value = cfa ? *cfa + (uint64_t)rule->offset : 0;
        return cfa != NULL;
    case CFI_IS_REGISTER:
        if (!frame_knows(frame, rule->number))
            return false;
        *value = frame->registers.value[rule->number] + (uint64_t)rule->offset;
        return true;
    case CFI_IS_STORED:
        if (!frame_knows(frame, rule->number) ||
            !frame_read(frame, frame->registers.value[rule->number] + (uint64_t)rule->offset, 8,
                        value))
            return false;
        *value += (uint64_t)rule->addend;
        return true;
    case CFI_AT_EXPRESSION:
        return frame_evaluate(frame, rule, cfa, value) &&
               frame_read(frame, *value, frame_word_size(frame), value);
    case CFI_IS_EXPRESSION:
        return frame_evaluate(frame, rule, cfa, value);
    default:
        return false;
    }
}

/*
 * Where a frame record may be anywhere in its frame, a step by frame pointer gives only a lower
 * bound of the stack pointer. The row then says how far that is from this frame's own record.
 */
static bool recover_sp(struct frame *frame, const struct cfi_row *row)
{
    const struct cfi_rule *fp = &row->registers[RS_REG_FP];
    const struct cfi_rule *pc = &row->registers[row->return_register];
    __u64 *value = frame->registers.value;
    uint64_t sp = value[RS_REG_FP] - (uint64_t)fp->offset - (uint64_t)row->cfa.offset;
    if (!frame_knows(frame, RS_REG_FP) || fp->kind != CFI_AT_OFFSET || pc->kind != CFI_AT_OFFSET ||
        (uint64_t)pc->offset - (uint64_t)fp->offset != 8 || sp - value[RS_REG_SP] > FRAME_MAX_SIZE)
        return false;
    value[RS_REG_SP] = sp;
    frame->registers.known |= RS_REG_BIT(RS_REG_SP);
    return true;
}

enum rs_stop frame_step_by_row(struct frame *frame, const struct cfi_row *row)
{
    const struct cfi_rule *return_rule = &row->registers[row->return_register];
    if (return_rule->kind == CFI_UNDEFINED)
        return RS_STOP_WHOLE;
    struct cfi_rule in_place = {.kind = CFI_IS_REGISTER, .number = row->return_register};
    if (return_rule->kind == CFI_SAME && row->return_register != RS_REG_PC)
        return_rule = &in_place;
    if (!frame_knows(frame, RS_REG_SP) && row->cfa.kind == CFI_IS_REGISTER &&
        row->cfa.number == RS_REG_SP && !recover_sp(frame, row))
        return RS_STOP_NO_UNWIND_DATA;
    uint64_t cfa;
    uint64_t pc;
    if (!apply_rule(frame, &row->cfa, NULL, &cfa) || !apply_rule(frame, return_rule, &cfa, &pc))
        return frame->fault;
    /* Coroutine libraries, among others, mark the root of a stack in this way. */
    if (pc == 0)
        return row->signal_frame ? RS_STOP_NOT_CODE : RS_STOP_WHOLE;

    struct rs_registers caller = frame->registers;
    caller.value[RS_REG_SP] = cfa;
    caller.known |= RS_REG_BIT(RS_REG_SP);
    for (unsigned number = 0; number < RS_REG_COUNT; number++) {
        uint64_t value = 0;
        if (row->registers[number].kind == CFI_SAME || number == RS_REG_PC)
            continue;
        bool known = apply_rule(frame, &row->registers[number], &cfa, &value);
        caller.value[number] = value;
        caller.known =
            known ? caller.known | RS_REG_BIT(number) : caller.known & ~RS_REG_BIT(number);
    }
    caller.value[RS_REG_PC] = pc & rs_code_mask();
#ifdef RS_AARCH64
    /* A return probe's trampoline, which was still in the link register. */
    uint64_t probed = caller.value[RS_REG_PC] == frame->copy->probes.page
                          ? uprobes_find_return(frame, cfa, 0)
                          : 0;
    if (probed)
        caller.value[RS_REG_PC] = probed & rs_code_mask();
    /* The call has overwritten it, so the caller's own return address is elsewhere. */
    if (!row->signal_frame)
        caller.known &= ~RS_REG_BIT(RS_REG_LR);
#endif
    frame->registers = caller;
    frame->interrupted = row->signal_frame;
    frame->named_by_pc = row->signal_frame;
    return RS_STOP_NONE;
}

static enum rs_stop step(struct frame *frame, uint64_t address)
{
    if (frame->process->is_compat)
        return frame_step_compat(frame, address);
    struct cfi_row row;
    if (frame->code.cfi && frame->code.cfi->is_compat)
        return RS_STOP_32_BIT;
    if (frame->code.cfi && cfi_find_row(frame->code.cfi, address - frame->code.bias, &row))
        return frame_step_by_data(frame, &row);
    const struct unwind_process *process = frame->process;
    if (!frame->code.cfi && process->generated_row) {
        enum rs_stop stop = process->generated_row(
            process->context, frame->registers.value[RS_REG_PC], frame->interrupted, &row);
        if (stop != RS_STOP_NO_TABLE)
            return stop == RS_STOP_NONE ? frame_step_by_row(frame, &row) : stop;
    }
    if (RS_AT_STACK_TOP(frame->registers.value[RS_REG_SP], frame->copy->stack_top))
        return RS_STOP_WHOLE;
    return frame_step_without_data(frame);
}

static bool starts_run(const struct frame *frame)
{
    const struct unwind_process *process = frame->process;
    return !frame->code.cfi && process->starts_run &&
           process->starts_run(process->context, frame->registers.value[RS_REG_PC]);
}

static enum rs_stop step_run(struct frame *frame, size_t number)
{
    CLEANUP(buffer_deinit) struct buffer stack = {0};
    uint64_t sp = frame->registers.value[RS_REG_SP];
    uint64_t word;
    while (stack.size < MAX_RUN_SIZE && !stack.failed &&
           frame_read(frame, sp + stack.size, sizeof(word), &word))
        buffer_put(&stack, &word, sizeof(word));
    struct unwind_run run = {number, frame->registers, frame->interrupted, stack.data, stack.size};
    enum rs_stop stop = frame->process->step_run(frame->process->context, &run);
    frame->registers = run.registers;
    frame->interrupted = false;
    return stop;
}

struct trail {
    size_t count;
    uint64_t highest_sp;
    struct {
        uint64_t pc;
        uint64_t sp;
    } steps[RS_MAX_USER_FRAMES];
};

/* Returns false for a frame that was passed before. Only a switch of stacks needs the search. */
static bool trail_add(struct trail *trail, uint64_t pc, uint64_t sp)
{
    for (size_t i = 0; sp <= trail->highest_sp && i < trail->count; i++)
        if (trail->steps[i].sp == sp && trail->steps[i].pc == pc)
            return false;
    trail->highest_sp = MAX(trail->highest_sp, sp);
    trail->steps[trail->count].pc = pc;
    trail->steps[trail->count++].sp = sp;
    return true;
}

enum rs_stop unwind_copy(const struct unwind_process *process, const struct rs_copy *copy,
                         uint64_t *frames, size_t *count)
{
    uint32_t effort = UNWIND_MAX_EFFORT;
    struct frame frame = {.process = process,
                          .effort = process->effort ? process->effort : &effort,
                          .copy = copy,
                          .registers = copy->registers,
                          .interrupted = copy->interrupted};
    for (size_t i = 0; process->is_compat && i < RS_REG_COUNT; i++)
        frame.registers.value[i] &= UINT32_MAX;
    bool is_settled = uprobes_settle_leaf(&frame) &&
                      !rs_in_probe_page(&copy->probes, frame.registers.value[RS_REG_PC]);
    if (*count < RS_MAX_USER_FRAMES && !is_settled) {
        if (process->stack_pointers)
            process->stack_pointers[*count] = frame.registers.value[RS_REG_SP];
        frames[(*count)++] = frame_address(&frame);
        return RS_STOP_BAD_FRAME;
    }
    struct trail trail; /* not zeroed as a whole: it is large */
    trail.count = trail.highest_sp = 0;
    enum rs_stop stop = RS_STOP_NONE;
    while (stop == RS_STOP_NONE) {
        if (*count >= RS_MAX_USER_FRAMES)
            return RS_STOP_TOO_DEEP;
        uint64_t pc = frame.registers.value[RS_REG_PC];
        if (rs_in_probe_page(&copy->probes, pc) ||
            !trail_add(&trail, pc, frame.registers.value[RS_REG_SP]))
            return RS_STOP_BAD_FRAME;
        if (frame.below_handler)
            frame_check_for_handler(&frame);
        uint64_t address = frame_address(&frame);
        frame.named_by_pc = false;
        if (process->stack_pointers)
            process->stack_pointers[*count] = frame.registers.value[RS_REG_SP];
        stop = process->locate(process->context, address, &frame.code);
        if (stop == RS_STOP_NONE)
            stop = starts_run(&frame) ? step_run(&frame, *count) : step(&frame, address);
        frames[(*count)++] = frame.named_by_pc ? pc : address;
    }
    return stop;
}
