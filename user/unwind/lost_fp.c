/*
 * Finds a frame pointer again that a callee has lost, as libgcc does when it installs a handler.
 * The frame ends at a return address that follows a call of this very function, and is as far up as
 * its prologue says. Any other may be left from an earlier call, or be that of an outer one.
 */
#include "unwind/frame.h"

#define MAX_FRAME 65536
#define MAX_FUNCTION 65536
#define BLOCK 1024
#define JUMP_SIZE 5

/* Whether code of x86 has a jump to the part, which is then its unlikely code. */
static bool jumps_to(const struct frame *frame, struct address_range code,
                     struct address_range part)
{
    const struct unwind_process *process = frame->process;
    for (uint64_t start = code.start; start + JUMP_SIZE <= code.end; start += BLOCK) {
        uint8_t bytes[BLOCK + JUMP_SIZE];
        size_t size = MIN(sizeof(bytes), code.end - start);
        flow_spend(frame->effort, BLOCK / 32);
        if (!process->read_code(process->context, start, bytes, size))
            return false;
        for (size_t i = 0; i + JUMP_SIZE <= size; i++) {
            struct cursor in = cursor_over(bytes + i + 1, JUMP_SIZE - 1);
            uint64_t end = start + i + JUMP_SIZE;
            if (bytes[i] == 0xe9 &&
                address_range_has(part, end + (uint64_t)cursor_fixed_signed(&in, JUMP_SIZE - 1)))
                return true;
        }
    }
    return false;
}

static bool opens_frame(const struct frame *frame, struct address_range function, uint64_t size)
{
    struct flow_code code = frame_code(frame);
    return flow_opening_size(&code, function, frame->effort) == size;
}

/* Whether a call of `target` leads to the code at `own`, with a frame of this size. */
static bool leads_to_frame(const struct frame *frame, uint64_t target, struct address_range own,
                           uint64_t size)
{
    struct unwind_code code;
    if (target == own.start)
        return opens_frame(frame, own, size);
    if (!FLOW_CALL_PUSHES ||
        frame->process->locate(frame->process->context, target, &code) != RS_STOP_NONE || !code.cfi)
        return false;
    const struct cfi_function *function = cfi_find_function(code.cfi, target - code.bias);
    if (!function || function->size > MAX_FUNCTION)
        return false;
    /* Either it makes the frame and jumps to its unlikely code, or it ends in a tail call. */
    struct address_range called = {target, target + function->size};
    return (opens_frame(frame, called, size) || opens_frame(frame, own, size)) &&
           jumps_to(frame, called, own);
}

bool frame_find_lost_fp(struct frame *frame, const struct cfi_row *row)
{
    const struct cfi_rule *back = &row->registers[row->return_register];
    const struct cfi_function *function =
        cfi_find_function(frame->code.cfi, frame_address(frame) - frame->code.bias);
    if (frame_knows(frame, RS_REG_FP) || row->cfa.kind != CFI_IS_REGISTER ||
        row->cfa.number != RS_REG_FP || back->kind != CFI_AT_OFFSET || !function)
        return false;
    uint64_t start = function->start + frame->code.bias;
    struct address_range own = {start, start + function->size};
    uint64_t sp = frame->registers.value[RS_REG_SP];
    for (uint64_t fp = sp; fp - sp < MAX_FRAME && *frame->effort; fp += FLOW_ALIGNMENT) {
        uint64_t pc;
        uint64_t target;
        uint64_t cfa = fp + (uint64_t)row->cfa.offset;
        flow_spend(frame->effort, 1);
        if (!frame_read(frame, cfa + (uint64_t)back->offset, 8, &pc))
            return false;
        if (frame_call_before(frame, pc & rs_code_mask(), &target) != CALL_DIRECT ||
            !leads_to_frame(frame, target, own, cfa - sp))
            continue;
        frame->registers.value[RS_REG_FP] = fp;
        frame->registers.known |= RS_REG_BIT(RS_REG_FP);
        return true;
    }
    return false;
}
