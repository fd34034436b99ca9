/*
 * x86-64: leaves a frame that has no unwind data, such as hand-written assembly.
 *
 * Following the frame pointer blindly skips the caller of any function that has not set one up,
 * and so shows a call that never happened. Each way out is therefore checked against the code: a
 * return address must come after a call, and that call must be able to reach this function.
 */
#include "base/cursor.h"
#include "unwind/x86_64/calls.h"

#define PROLOGUE_SIZE 48
#define MAX_FUNCTION_SIZE 65536 /* for a function known only from a call to it */
#define MAX_SEARCH_WORDS 32
#define MAX_SAVED_WORDS 8    /* that a function pushes on entry, and pops before it returns */
#define MAX_STRAIGHT_RUN 256 /* bytes from the making of a frame to a call */
#define ENDBR64 "\xf3\x0f\x1e\xfa"
#define SIGRETURN "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05"
#define MOV_RSP_TO_RBP "\x48\x89\xe5"
#define SUB_BYTE_FROM_RSP "\x48\x83\xec"
#define SUB_WORD_FROM_RSP "\x48\x81\xec"
#define ALIGN_RSP "\x48\x83\xe4"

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
    if (frame->process->is_compat && cursor_match_literal(&in, "\xff\xa3"))
        return true;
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
    return code_is_literal(frame, address, SIGRETURN) ? CALL_ANYWHERE : NO_CALL;
}

enum call call_in_slot(struct frame *frame, uint64_t slot, uint64_t *target)
{
    uint64_t address;
    return frame_read(frame, slot, frame_word_size(frame), &address)
               ? call_before(frame, address, target)
               : NO_CALL;
}

bool may_hold_return_address(struct frame *frame, uint64_t from, uint64_t to)
{
    for (uint64_t slot = from; slot < to; slot += frame_word_size(frame)) {
        uint64_t word;
        uint64_t target;
        struct unwind_code code;
        if (!frame_read(frame, slot, frame_word_size(frame), &word))
            return true;
        enum rs_stop stop = frame->process->locate(frame->process->context, word - 1, &code);
        if (stop == RS_STOP_NONE ? call_before(frame, word, &target) != NO_CALL
                                 : stop != RS_STOP_NOT_CODE)
            return true;
    }
    return false;
}

/* What a function that starts here has done to the stack by the time that it reaches our pc. */
static struct prologue read_prologue(const struct frame *frame, uint64_t start)
{
    uint8_t bytes[PROLOGUE_SIZE];
    uint64_t size = MIN(register_of(frame, RS_REG_PC) - start, sizeof(bytes));
    struct cursor in = read_code(frame, start, bytes, size);
    struct prologue prologue = {0};
    const uint8_t *push = memchr(in.at, 0x55, cursor_left(&in));
    prologue.sets_fp = push && memmem(push, (size_t)(in.end - push), MOV_RSP_TO_RBP, 3);
    cursor_match_literal(&in, ENDBR64);
    while (cursor_left(&in)) {
        if (cursor_match_literal(&in, SUB_BYTE_FROM_RSP)) {
            prologue.depth += (uint64_t)cursor_fixed_signed(&in, 1);
        } else if (cursor_match_literal(&in, SUB_WORD_FROM_RSP)) {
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

bool frame_belies_row(const struct frame *frame, const struct cfi_row *row)
{
    static const char *const lowerings[] = {SUB_BYTE_FROM_RSP, SUB_WORD_FROM_RSP, ALIGN_RSP};
    if (row->cfa.kind != CFI_IS_REGISTER || row->cfa.number != RS_REG_SP || row->cfa.offset != 8 ||
        row->registers[row->return_register].kind != CFI_AT_OFFSET)
        return false;
    uint64_t start = row->start + frame->code.bias;
    uint8_t bytes[PROLOGUE_SIZE];
    struct cursor in =
        read_code(frame, start, bytes, MIN(register_of(frame, RS_REG_PC) - start, sizeof(bytes)));
    for (size_t i = 0; i < COUNT_OF(lowerings); i++)
        if (memmem(in.at, cursor_left(&in), lowerings[i], strlen(lowerings[i])))
            return true;
    return read_prologue(frame, start).depth != 0;
}

/* Whether only pops are left before a return. They then tell exactly what is on the stack. */
static bool read_epilogue(const struct frame *frame, struct prologue *remaining)
{
    uint64_t at = register_of(frame, RS_REG_PC);
    uint64_t fp_popped_at = UINT64_MAX;
    for (uint64_t depth = 0; frame->interrupted && depth <= 8 * MAX_SAVED_WORDS; depth += 8) {
        bool extended = code_is_literal(frame, at, "\x41");
        uint8_t byte;
        struct cursor in = read_code(frame, at + extended, &byte, 1);
        uint8_t opcode = cursor_byte(&in);
        if (opcode == 0xc3) {
            *remaining =
                (struct prologue){depth, depth > fp_popped_at ? depth - fp_popped_at : 0, false};
            return true;
        }
        if ((opcode & 0xf8) != 0x58 || (opcode == 0x5c && !extended))
            break;
        if (opcode == 0x5d && !extended)
            fp_popped_at = depth;
        at += 1u + extended;
    }
    return false;
}

static bool return_through(struct frame *frame, uint64_t slot, uint64_t fp_slot)
{
    uint64_t pc;
    uint64_t fp = register_of(frame, RS_REG_FP);
    if (!frame_read(frame, slot, 8, &pc) || (fp_slot && !frame_read(frame, fp_slot, 8, &fp)))
        return false;
    /* A function that has a frame may have saved the caller's registers there, and changed them. */
    if (slot != register_of(frame, RS_REG_SP))
        frame->registers.known &=
            RS_REG_BIT(RS_REG_PC) | RS_REG_BIT(RS_REG_SP) | RS_REG_BIT(RS_REG_FP);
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

/*
 * An indirect call says nothing of its target. If an epilogue has undone part of the frame, the
 * call that we found may be the caller's own; ours is then among the next few words.
 */
static bool may_have_begun_to_leave(struct frame *frame, uint64_t depth)
{
    uint64_t sp = register_of(frame, RS_REG_SP);
    return frame->interrupted &&
           may_hold_return_address(frame, sp, sp + MIN(depth, 8ull * MAX_SAVED_WORDS));
}

static bool step_by_known_prologue(struct frame *frame, uint64_t start)
{
    struct prologue prologue = read_prologue(frame, start);
    if (prologue.sets_fp)
        return false;
    uint64_t target = 0;
    enum call call = call_in_slot(frame, register_of(frame, RS_REG_SP) + prologue.depth, &target);
    /* Then the slot is the return address, even if the call was to a function that jumped here. */
    bool just_entered = frame->interrupted && register_of(frame, RS_REG_PC) == start &&
                        register_of(frame, RS_REG_SP) % 16 == 8;
    bool ours = call == CALL_ANYWHERE ? !may_have_begun_to_leave(frame, prologue.depth)
                                      : call == CALL_DIRECT && (target == start || just_entered);
    return ours && leave_frameless(frame, &prologue);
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

/* The length of the call that returns to `address`, or 0. */
static size_t size_of_call(const struct frame *frame, uint64_t address)
{
    uint8_t bytes[8] = {0};
    read_code(frame, address - 7, bytes, 7);
    for (size_t size = 2; size <= 7; size++)
        if (indirect_call_size(bytes + 7 - size) == size || (size == 5 && bytes[2] == 0xe8))
            return size;
    return 0;
}

/*
 * Whether the code runs straight from making a frame to the call that we return from. The frame
 * pointer is then ours, even with no symbol and with stale return addresses in the frame, as in the
 * stub through which a stripped V8 calls C++. Code cannot be decoded backwards, so every byte that
 * might begin a call, an unconditional jump, a return, a trap or the undoing of a frame ends the
 * search.
 */
static bool calls_straight_from_frame(const struct frame *frame)
{
    static const char breaks[] = "\xe8\xe9\xeb\xff\xc2\xc3\xcc\xf4\x0b\x5d\xc9";
    uint64_t pc = register_of(frame, RS_REG_PC);
    size_t call = frame->interrupted ? 0 : size_of_call(frame, pc);
    for (size_t back = call; call && back < MAX_STRAIGHT_RUN; back++) {
        uint8_t bytes[4];
        struct cursor in = read_code(frame, pc - back - sizeof(bytes), bytes, sizeof(bytes));
        if (!cursor_left(&in) || memchr(breaks, bytes[3], sizeof(breaks) - 1))
            return false;
        if (cursor_match_literal(&in, "\x55" MOV_RSP_TO_RBP))
            return true;
    }
    return false;
}

static bool step_by_frame_pointer(struct frame *frame, uint64_t start)
{
    uint64_t sp = register_of(frame, RS_REG_SP);
    uint64_t fp = register_of(frame, RS_REG_FP);
    uint64_t target = 0;
    if (!frame_knows(frame, RS_REG_FP) || fp - sp > FRAME_MAX_SIZE || fp % 8)
        return false;
    enum call call = call_in_slot(frame, fp + 8, &target);
    if (call == NO_CALL)
        return false;
    /* Generated code cannot be read, so there the frame pointer has to be trusted. */
    if (frame->code.cfi) {
        bool ours =
            start ? read_prologue(frame, start).sets_fp &&
                        (call == CALL_ANYWHERE ? !may_have_begun_to_leave(frame, MIN(8, fp - sp))
                                               : target == start)
                  : call == CALL_DIRECT && could_be_start(frame, target, 0) &&
                        read_prologue(frame, target).sets_fp &&
                        !may_hold_return_address(frame, sp, MIN(sp + 8, fp));
        if (!ours && may_hold_return_address(frame, sp, fp) && !calls_straight_from_frame(frame))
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
    /* Inside the system call itself, the pc is just past the trampoline. */
    if (code_is_literal(frame, pc, SIGRETURN) ||
        (frame->interrupted && code_is_literal(frame, pc - (sizeof(SIGRETURN) - 1), SIGRETURN)))
        return step_through_signal_frame(frame);
    if (is_planted_root(frame)) {
        frame->named_by_pc = true;
        return RS_STOP_WHOLE;
    }

    struct prologue remaining;
    if (read_epilogue(frame, &remaining)) {
        uint64_t target;
        uint64_t slot = register_of(frame, RS_REG_SP) + remaining.depth;
        bool left =
            call_in_slot(frame, slot, &target) != NO_CALL && leave_frameless(frame, &remaining);
        return left ? RS_STOP_NONE : RS_STOP_NO_UNWIND_DATA;
    }

    uint64_t start =
        frame->process->symbol_start(frame->process->context, pc - !frame->interrupted);
    if (!start && frame->interrupted && code_is_literal(frame, pc, ENDBR64))
        start = pc;
    if (start ? step_by_known_prologue(frame, start) : step_by_search(frame))
        return RS_STOP_NONE;
    if (is_new_thread(frame))
        return RS_STOP_WHOLE;
    return step_by_frame_pointer(frame, start) ? RS_STOP_NONE : RS_STOP_NO_UNWIND_DATA;
}
