/*
 * x86-64: leaves a frame that has no unwind data, such as hand-written assembly.
 *
 * Following the frame pointer blindly skips the caller of any function that has not set one up,
 * and so shows a call that never happened. Each way out is therefore checked against the code: a
 * return address must come after a call, and that call must be able to reach this function.
 */
#include "base/cursor.h"
#include "unwind/frame.h"

#define PROLOGUE_SIZE 48
#define MAX_FUNCTION_SIZE 65536 /* for a function known only from a call to it */
#define MAX_SEARCH_WORDS 32
#define MAX_FRAME_SIZE (8u << 20)
#define ENDBR64 "\xf3\x0f\x1e\xfa"
#define MOV_RSP_TO_RBP "\x48\x89\xe5"

enum call {
    NO_CALL,
    CALL_ANYWHERE, /* indirect, through a PLT stub, or in code that we cannot read */
    CALL_DIRECT,
};

struct prologue {
    uint64_t depth;    /* bytes pushed or reserved */
    uint64_t fp_depth; /* the depth just after the frame pointer was pushed, or 0 */
    bool sets_fp;
};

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
    return cursor_match_literal(&in, "\xff\x25") || cursor_match_literal(&in, "\x41\xbb");
}

/* The length of an indirect call, from its ModRM and SIB bytes; 0 if it is something else. */
static size_t indirect_call_size(const uint8_t *bytes)
{
    unsigned mode = bytes[1] >> 6;
    unsigned base = bytes[1] & 7;
    if (bytes[0] != 0xff || (bytes[1] >> 3 & 7) != 2)
        return 0;
    bool has_index = mode != 3 && base == 4;
    bool absolute = mode == 0 && (has_index ? bytes[2] & 7 : base) == 5;
    return 2u + has_index + (mode == 1 ? 1 : 0) + (mode == 2 || absolute ? 4 : 0);
}

static enum call call_before(const struct frame *frame, uint64_t address, uint64_t *target)
{
    struct unwind_code code;
    if (frame->process->locate(frame->process->context, address - 1, &code) != RS_STOP_NONE)
        return NO_CALL;
    if (!code.cfi)
        return CALL_ANYWHERE;
    uint8_t bytes[8] = {0};
    struct cursor in = read_code(frame, address - 7, bytes, 7);
    cursor_take(&in, 2);
    if (cursor_match_literal(&in, "\xe8")) {
        *target = address + (uint64_t)cursor_fixed_signed(&in, 4);
        if (frame->process->locate(frame->process->context, *target, &code) == RS_STOP_NONE)
            return is_plt_stub(frame, *target) ? CALL_ANYWHERE : CALL_DIRECT;
    }
    for (size_t size = 2; size <= 7; size++)
        if (indirect_call_size(bytes + 7 - size) == size)
            return CALL_ANYWHERE;
    return NO_CALL;
}

static enum call call_in_slot(struct frame *frame, uint64_t slot, uint64_t *target)
{
    uint64_t address;
    return frame_read(frame, slot, 8, &address) ? call_before(frame, address, target) : NO_CALL;
}

/* What a function that starts here has done to the stack by the time that it reaches our pc. */
static struct prologue read_prologue(const struct frame *frame, uint64_t start)
{
    uint8_t bytes[PROLOGUE_SIZE];
    uint64_t size = MIN(register_of(frame, RS_REG_PC) - start, sizeof(bytes));
    struct cursor in = read_code(frame, start, bytes, size);
    struct prologue prologue = {0};
    if (frame->interrupted && code_is_literal(frame, register_of(frame, RS_REG_PC), "\xc3"))
        return prologue;

    const uint8_t *push = memchr(in.at, 0x55, cursor_left(&in));
    prologue.sets_fp = push && memmem(push, (size_t)(in.end - push), MOV_RSP_TO_RBP, 3);
    cursor_match_literal(&in, ENDBR64);
    while (cursor_left(&in)) {
        if (cursor_match_literal(&in, "\x48\x83\xec")) {
            prologue.depth += (uint64_t)cursor_fixed_signed(&in, 1);
        } else if (cursor_match_literal(&in, "\x48\x81\xec")) {
            prologue.depth += (uint64_t)cursor_fixed_signed(&in, 4);
        } else {
            bool extended = cursor_match_literal(&in, "\x41");
            uint8_t opcode = cursor_byte(&in);
            if ((opcode & 0xf8) != 0x50)
                break;
            prologue.depth += 8;
            if (opcode == 0x55 && !extended)
                prologue.fp_depth = prologue.depth;
        }
    }
    return prologue;
}

static bool return_through(struct frame *frame, uint64_t slot, uint64_t fp_slot)
{
    uint64_t pc;
    uint64_t fp = register_of(frame, RS_REG_FP);
    if (!frame_read(frame, slot, 8, &pc) || (fp_slot && !frame_read(frame, fp_slot, 8, &fp)))
        return false;
    frame->registers.value[RS_REG_PC] = pc;
    frame->registers.value[RS_REG_SP] = slot + 8;
    frame->registers.value[RS_REG_FP] = fp;
    frame->registers.known |= fp_slot ? RS_REG_BIT(RS_REG_FP) : 0;
    frame->interrupted = false;
    return true;
}

/* `start` is our function's, or 0 if no symbol says. */
static bool could_be_start(const struct frame *frame, uint64_t target, uint64_t start)
{
    uint64_t pc = register_of(frame, RS_REG_PC);
    if (start)
        return target == start;
    return pc - target < MAX_FUNCTION_SIZE &&
           !cfi_function_starts_between(frame->code.cfi, target - frame->code.bias,
                                        pc - frame->code.bias - !frame->interrupted);
}

static bool leave_frameless(struct frame *frame, const struct prologue *prologue)
{
    uint64_t slot = register_of(frame, RS_REG_SP) + prologue->depth;
    return return_through(frame, slot, prologue->fp_depth ? slot - prologue->fp_depth : 0);
}

static bool step_by_known_prologue(struct frame *frame, uint64_t start)
{
    struct prologue prologue = read_prologue(frame, start);
    uint64_t target = 0;
    enum call call =
        prologue.sets_fp
            ? NO_CALL
            : call_in_slot(frame, register_of(frame, RS_REG_SP) + prologue.depth, &target);
    return (call == CALL_ANYWHERE || (call == CALL_DIRECT && target == start)) &&
           leave_frameless(frame, &prologue);
}

/* With no symbol: looks for a call to nearby code whose prologue accounts for the words passed. */
static bool step_by_search(struct frame *frame)
{
    for (uint64_t depth = 0; depth < 8ull * MAX_SEARCH_WORDS; depth += 8) {
        uint64_t target = 0;
        if (call_in_slot(frame, register_of(frame, RS_REG_SP) + depth, &target) != CALL_DIRECT ||
            !could_be_start(frame, target, 0))
            continue;
        struct prologue prologue = read_prologue(frame, target);
        if (!prologue.sets_fp && prologue.depth == depth)
            return leave_frameless(frame, &prologue);
    }
    return false;
}

static bool holds_return_address(struct frame *frame, uint64_t from, uint64_t to)
{
    uint64_t target;
    for (uint64_t slot = from; slot < to; slot += 8)
        if (call_in_slot(frame, slot, &target) != NO_CALL)
            return true;
    return false;
}

static bool step_by_frame_pointer(struct frame *frame, uint64_t start)
{
    uint64_t sp = register_of(frame, RS_REG_SP);
    uint64_t fp = register_of(frame, RS_REG_FP);
    uint64_t target = 0;
    if (!frame_knows(frame, RS_REG_FP) || fp - sp > MAX_FRAME_SIZE || fp % 8)
        return false;
    enum call call = call_in_slot(frame, fp + 8, &target);
    if (call == NO_CALL)
        return false;
    /* Generated code cannot be read, so there the frame pointer has to be trusted. */
    if (frame->code.cfi) {
        bool ours = start ? read_prologue(frame, start).sets_fp &&
                                (call == CALL_ANYWHERE || target == start)
                          : call == CALL_DIRECT && could_be_start(frame, target, 0) &&
                                read_prologue(frame, target).sets_fp &&
                                !holds_return_address(frame, sp, MIN(sp + 8, fp));
        if (!ours && holds_return_address(frame, sp, fp))
            return false;
    }
    return return_through(frame, fp + 8, fp);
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

/* makecontext and its like plant the first byte of a function as a stack's last return address. */
static bool is_planted_root(const struct frame *frame)
{
    uint64_t pc = register_of(frame, RS_REG_PC);
    uint64_t own = pc - frame->code.bias;
    uint64_t target;
    return !frame->interrupted && cfi_function_starts_between(frame->code.cfi, own - 1, own) &&
           call_before(frame, pc, &target) == NO_CALL;
}

/* C libraries end clone's unwind data before its system call, since the child has no caller. */
static bool is_new_thread(const struct frame *frame)
{
    return frame->interrupted && frame_knows(frame, RS_REG_AX) &&
           register_of(frame, RS_REG_AX) == 0 &&
           code_is_literal(frame, register_of(frame, RS_REG_PC) - 2, "\x0f\x05\x48\x85\xc0");
}

enum rs_stop frame_step_without_data(struct frame *frame)
{
    uint64_t pc = register_of(frame, RS_REG_PC);
    if (!frame->code.cfi)
        return step_by_frame_pointer(frame, 0) ? RS_STOP_NONE : RS_STOP_BAD_FRAME;
    if (code_is_literal(frame, pc, "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05")) /* rt_sigreturn */
        return step_through_signal_frame(frame);
    if (is_planted_root(frame)) {
        frame->named_by_pc = true;
        return RS_STOP_WHOLE;
    }

    uint64_t start =
        frame->process->symbol_start(frame->process->context, pc - !frame->interrupted);
    if (!start && frame->interrupted &&
        (code_is_literal(frame, pc, ENDBR64) || code_is_literal(frame, pc, "\xc3")))
        start = pc;
    if (start ? step_by_known_prologue(frame, start) : step_by_search(frame))
        return RS_STOP_NONE;
    if (is_new_thread(frame))
        return RS_STOP_WHOLE;
    return step_by_frame_pointer(frame, start) ? RS_STOP_NONE : RS_STOP_NO_UNWIND_DATA;
}
