/* x86-64's part of leaving a frame that has no unwind data. */
#include "base/cursor.h"
#include "unwind/x86_64/calls.h"

#define ENDBR64 "\xf3\x0f\x1e\xfa"
#define SIGRETURN "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05"
#define SHORT_SIGRETURN "\xb8\x0f\x00\x00\x00\x0f\x05"
#define SYSCALL_SIZE 2

static uint64_t register_of(const struct frame *frame, unsigned number)
{
    return frame->registers.value[number];
}

static struct cursor read_code(const struct frame *frame, uint64_t address, uint8_t *bytes,
                               size_t size)
{
    return cursor_over(
        bytes, frame->process->read_code(frame->process->context, address, bytes, size) ? size : 0);
}

static bool code_is(const struct frame *frame, uint64_t address, const char *expected, size_t size)
{
    uint8_t bytes[16];
    struct cursor in = read_code(frame, address, bytes, size);
    return cursor_match(&in, expected, size);
}

#define code_is_literal(frame, address, literal) \
    code_is(frame, address, literal, sizeof(literal) - 1)

static bool is_plt_stub(const struct frame *frame, uint64_t address)
{
    uint8_t bytes[8];
    struct cursor in = read_code(frame, address, bytes, sizeof(bytes));
    cursor_match_literal(&in, ENDBR64);
    cursor_match_literal(&in, "\xf2");
    if (frame->process->is_compat && cursor_match_literal(&in, "\xff\xa3"))
        return true;
    return cursor_match_literal(&in, "\xff\x25") || cursor_match_literal(&in, "\x41\xbb");
}

static bool starts_sigreturn(const struct frame *frame, uint64_t address)
{
    return code_is_literal(frame, address, SIGRETURN) ||
           code_is_literal(frame, address, SHORT_SIGRETURN);
}

static bool ends_sigreturn(const struct frame *frame, uint64_t address)
{
    return code_is_literal(frame, address - (sizeof(SIGRETURN) - 1), SIGRETURN) ||
           code_is_literal(frame, address - (sizeof(SHORT_SIGRETURN) - 1), SHORT_SIGRETURN);
}

enum call frame_call_before(const struct frame *frame, uint64_t address, uint64_t *target)
{
    struct unwind_code code;
    if (frame->process->locate(frame->process->context, address - 1, &code) != RS_STOP_NONE)
        return NO_CALL;
    if (!code.cfi)
        return CALL_ANYWHERE;
    struct flow_code instructions = frame_code(frame);
    struct instruction call;
    if (!flow_call_before(&instructions, address, &call))
        return starts_sigreturn(frame, address) ? CALL_ANYWHERE : NO_CALL;
    *target = call.target;
    return call.target && !is_plt_stub(frame, call.target) ? CALL_DIRECT : CALL_ANYWHERE;
}

enum call call_in_slot(struct frame *frame, uint64_t slot, uint64_t *target)
{
    uint64_t address;
    return frame_read(frame, slot, frame_word_size(frame), &address)
               ? frame_call_before(frame, address, target)
               : NO_CALL;
}

bool frame_step_by_frame_pointer(struct frame *frame, bool is_trusted, bool *is_own)
{
    uint64_t sp = register_of(frame, RS_REG_SP);
    uint64_t fp = register_of(frame, RS_REG_FP);
    uint64_t target;
    if (!frame_knows(frame, RS_REG_FP) || fp - sp > FRAME_MAX_SIZE || fp % 8 ||
        call_in_slot(frame, fp + 8, &target) == NO_CALL ||
        (!is_trusted && frame_may_hold_return_address(frame, sp, fp)))
        return false;
    __u64 *value = frame->registers.value;
    uint64_t pc;
    uint64_t saved_fp;
    if (!frame_read(frame, fp + 8, 8, &pc) || !frame_read(frame, fp, 8, &saved_fp))
        return false;
    value[RS_REG_PC] = pc;
    value[RS_REG_SP] = fp + 16;
    value[RS_REG_FP] = saved_fp;
    /* The function may have saved the caller's other registers in its frame, and changed them. */
    frame->registers.known = RS_REG_BIT(RS_REG_PC) | RS_REG_BIT(RS_REG_SP) | RS_REG_BIT(RS_REG_FP);
    frame->interrupted = false;
    *is_own = true;
    return true;
}

static enum rs_stop step_through_signal_frame(struct frame *frame)
{
    static const uint8_t saved[] = {8,         9,         10,        11,        12,
                                    13,        14,        15,        RS_REG_DI, RS_REG_SI,
                                    RS_REG_FP, RS_REG_BX, RS_REG_DX, RS_REG_AX, RS_REG_CX,
                                    RS_REG_SP, RS_REG_PC};
    uint64_t first = register_of(frame, RS_REG_SP) + RS_SIGNAL_R8_OFFSET;
    frame->named_by_pc = true;
    for (size_t i = 0; i < COUNT_OF(saved); i++) {
        uint64_t value;
        if (!frame_read(frame, first + 8 * i, 8, &value))
            return frame->fault;
        frame->registers.value[saved[i]] = value;
    }
    frame->registers.known = RS_REGS_ALL;
    frame->interrupted = true;
    return RS_STOP_NONE;
}

enum rs_stop frame_step_from_signal(struct frame *frame)
{
    uint64_t pc = register_of(frame, RS_REG_PC);
    /* Inside the system call itself, the pc is just past the trampoline. */
    if (!starts_sigreturn(frame, pc) &&
        !(frame->interrupted &&
          (ends_sigreturn(frame, pc) || ends_sigreturn(frame, pc + SYSCALL_SIZE))))
        return RS_STOP_NO_UNWIND_DATA;
    /* The byte before the trampoline, and the one after it, may be another function's. */
    if (!frame->interrupted && frame_address(frame) == frame->process->unlearned &&
        code_is_literal(frame, pc - 1, "\x90"))
        frame_learn(frame, RS_RULE_SIGNAL);
    return step_through_signal_frame(frame);
}

/* C libraries end clone's unwind data before its system call, since the child has no caller. */
bool frame_is_new_thread(const struct frame *frame)
{
    uint64_t pc = register_of(frame, RS_REG_PC);
    if (!frame->interrupted || !frame_knows(frame, RS_REG_AX) || register_of(frame, RS_REG_AX))
        return false;
    struct flow_code code = frame_code(frame);
    return code_is_literal(frame, pc - SYSCALL_SIZE, "\x0f\x05\x48\x85\xc0") ||
           (code_is_literal(frame, pc - SYSCALL_SIZE, "\x0f\x05\x85\xc0\x75") &&
            flow_ends_new_thread(&code, pc + 4));
}
