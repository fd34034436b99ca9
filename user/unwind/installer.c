/*
 * Leaves the frame of libgcc's _Unwind_RaiseException or one of its kin (unwind.inc, unwind-dw2.c).
 *
 * To reach a handler, such a function overwrites the registers that it has saved, and its return
 * address, with those of the handler's frame, and then returns. From that call on, its unwind data
 * leads to the handler's function on the thrower's stack pointer. The true return address is still
 * in the function's own _Unwind_Context, where it comes just after the CFA.
 */
#include "unwind/frame.h"
#include "unwind/rows.h"

#define MAX_FRAME 16384

static bool find_context(struct frame *frame, uint64_t cfa, uint64_t *pc)
{
    uint64_t sp = frame->registers.value[RS_REG_SP];
    for (uint64_t slot = sp; cfa - sp <= MAX_FRAME && slot + 16 <= cfa; slot += 8) {
        uint64_t word;
        uint64_t target;
        if (frame_read(frame, slot, 8, &word) && word == cfa &&
            frame_read(frame, slot + 8, 8, pc) &&
            frame_call_before(frame, *pc & rs_code_mask(), &target) != NO_CALL)
            return true;
    }
    return false;
}

enum rs_stop frame_step_from_installer(struct frame *frame, const struct cfi_row *row)
{
    struct flow_code code = frame_code(frame);
    if (!flow_nears_new_stack(&code, frame->registers.value[RS_REG_PC], frame->effort)) {
        if (frame_address(frame) == frame->process->unlearned &&
            rows_compact(row) != RS_RULE_COMPLEX)
            frame_learn(frame, rows_compact(row));
        return frame_step_by_exact_row(frame, row);
    }
    uint64_t pc;
    if (row->cfa.kind != CFI_IS_REGISTER || !frame_knows(frame, row->cfa.number))
        return RS_STOP_BAD_FRAME;
    uint64_t cfa = frame->registers.value[row->cfa.number] + (uint64_t)row->cfa.offset;
    if (!find_context(frame, cfa, &pc))
        return RS_STOP_BAD_FRAME;
    frame->registers.value[RS_REG_PC] = pc & rs_code_mask();
    frame->registers.value[RS_REG_SP] = cfa;
    frame->registers.known = RS_REG_BIT(RS_REG_PC) | RS_REG_BIT(RS_REG_SP);
    frame->interrupted = false;
    frame->below_handler = true;
    return RS_STOP_NONE;
}

/* On x86 the handler's address is put, at the very end, where its frame's return address was. */
void frame_check_for_handler(struct frame *frame)
{
    uint64_t target;
    if (frame->interrupted ||
        frame_call_before(frame, frame->registers.value[RS_REG_PC], &target) != NO_CALL)
        return;
    frame->interrupted = true;
    frame->below_handler = false;
}
