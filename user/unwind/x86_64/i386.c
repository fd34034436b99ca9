/*
 * 32-bit x86 code. A frame keeps its registers under their x86-64 numbers, so rows are renumbered.
 * Without unwind data the frame pointer is followed, but only where the code bears that out.
 */
#include "base/cursor.h"
#include "unwind/x86_64/calls.h"

#define WORD 4ul
#define PROLOGUE_SIZE 32
#define MAX_FUNCTION_SIZE 65536 /* for a function known only from a call to it */
#define MAX_SAVED_WORDS 6
#define MAX_ALIGNMENT 4096
#define PUSH_EBP 0x55
#define POP_EBP 0x5d
#define LEAVE 0xc9
#define MOV_ESP_TO_EBP "\x89\xe5"
#define ALIGN_ESP "\x83\xe4"

/* By the numbers of the System V ABI for i386. */
static const uint8_t registers[] = {RS_REG_AX, RS_REG_CX, RS_REG_DX, RS_REG_BX, RS_REG_SP,
                                    RS_REG_FP, RS_REG_SI, RS_REG_DI, RS_REG_PC};

uint8_t compat_register(uint64_t number)
{
    return number < COUNT_OF(registers) ? registers[number] : RS_REG_COUNT;
}

static struct cfi_rule renumbered(struct cfi_rule rule)
{
    rule.number = compat_register(rule.number);
    return rule;
}

static enum rs_stop step_by_row(struct frame *frame, const struct cfi_row *own)
{
    struct cfi_row row = {.signal_frame = own->signal_frame,
                          .return_register = compat_register(own->return_register),
                          .cfa = renumbered(own->cfa)};
    for (size_t i = 0; i < COUNT_OF(registers); i++)
        row.registers[registers[i]] = renumbered(own->registers[i]);
    return row.return_register == RS_REG_PC ? frame_step_by_row(frame, &row) : RS_STOP_BAD_FRAME;
}

static size_t read_code(const struct frame *frame, uint64_t address, uint8_t *bytes, size_t size)
{
    return frame->process->read_code(frame->process->context, address, bytes, size) ? size : 0;
}

/* `fp_slot` is 0 if the frame pointer is still the caller's. */
static enum rs_stop return_through(struct frame *frame, uint64_t slot, uint64_t fp_slot,
                                   uint64_t sp)
{
    __u64 *value = frame->registers.value;
    uint64_t pc;
    uint64_t fp = value[RS_REG_FP];
    if (!frame_read(frame, slot, WORD, &pc) || (fp_slot && !frame_read(frame, fp_slot, WORD, &fp)))
        return frame->fault;
    if (fp_slot)
        frame->registers.known =
            RS_REG_BIT(RS_REG_PC) | RS_REG_BIT(RS_REG_SP) | RS_REG_BIT(RS_REG_FP);
    value[RS_REG_PC] = pc;
    value[RS_REG_SP] = sp;
    value[RS_REG_FP] = fp;
    frame->interrupted = false;
    return RS_STOP_NONE;
}

/* The bytes above the return address, if the frame is only being made or is gone; else -1. */
static int depth_outside_frame(const struct frame *frame, uint64_t start)
{
    uint64_t pc = frame->registers.value[RS_REG_PC];
    uint8_t code[5];
    if (!frame->interrupted)
        return -1;
    if (pc == start)
        return 0;
    if (read_code(frame, pc - 1, code, 3) && code[0] == PUSH_EBP &&
        memcmp(code + 1, MOV_ESP_TO_EBP, 2) == 0 && (!start || pc - start <= 5))
        return (int)WORD;
    bool returns = read_code(frame, pc, code, 1) && (code[0] == 0xc3 || code[0] == 0xc2);
    bool jumps_away = read_code(frame, pc - 1, code, 2) &&
                      (code[0] == POP_EBP || code[0] == LEAVE) &&
                      (code[1] == 0xe9 || code[1] == 0xeb);
    /* Position-independent code calls `mov (%esp), REGISTER; ret` to learn where it is. */
    bool is_thunk = read_code(frame, pc, code, 4) && code[0] == 0x8b && (code[1] & 0xc7) == 4 &&
                    code[2] == 0x24 && code[3] == 0xc3;
    return returns || jumps_away || is_thunk ? 0 : -1;
}

struct prologue {
    bool sets_fp;
    bool realigns; /* first, so that the caller's stack pointer is not just above the frame */
};

static struct prologue read_prologue(const struct frame *frame, uint64_t start)
{
    uint8_t code[PROLOGUE_SIZE];
    size_t size = MIN(frame->registers.value[RS_REG_PC] - start, sizeof(code));
    const uint8_t *end = code + read_code(frame, start, code, size);
    const uint8_t *push = memchr(code, PUSH_EBP, (size_t)(end - code));
    const uint8_t *move = push ? memmem(push, (size_t)(end - push), MOV_ESP_TO_EBP, 2) : NULL;
    return (struct prologue){move != NULL,
                             move && memmem(code, (size_t)(push - code), ALIGN_ESP, 2)};
}

/*
 * Such a frame has only a copy of its return address. The caller's stack pointer is among its saved
 * registers: the one that points just above the original. Returns 0 if none does.
 */
static uint64_t find_unaligned_sp(struct frame *frame, uint64_t fp, uint64_t return_address)
{
    for (uint64_t i = 1; i <= MAX_SAVED_WORDS; i++) {
        uint64_t sp;
        uint64_t original;
        if (frame_read(frame, fp - i * WORD, WORD, &sp) && sp - (fp + 3 * WORD) < MAX_ALIGNMENT &&
            frame_read(frame, sp - WORD, WORD, &original) && original == return_address)
            return sp;
    }
    return 0;
}

/* The kernel makes a handler return to code that no call comes before. */
static enum call return_in_slot(struct frame *frame, uint64_t slot, uint64_t *target)
{
    enum call call = call_in_slot(frame, slot, target);
    uint64_t address;
    struct unwind_code code;
    struct cfi_row row;
    bool by_signal =
        call == NO_CALL && frame_read(frame, slot, WORD, &address) &&
        frame->process->locate(frame->process->context, address, &code) == RS_STOP_NONE &&
        code.cfi && cfi_find_row(code.cfi, address - code.bias, &row) && row.signal_frame;
    return by_signal ? CALL_ANYWHERE : call;
}

static enum rs_stop step_by_frame_pointer(struct frame *frame, uint64_t start)
{
    uint64_t pc = frame->registers.value[RS_REG_PC];
    uint64_t sp = frame->registers.value[RS_REG_SP];
    uint64_t fp = frame->registers.value[RS_REG_FP];
    uint64_t target = 0;
    if (!frame_knows(frame, RS_REG_FP) || fp - sp > FRAME_MAX_SIZE || fp % WORD)
        return RS_STOP_NO_UNWIND_DATA;
    uint64_t word;
    if (!frame_read(frame, fp + WORD, WORD, &word))
        return frame->fault;
    enum call call = return_in_slot(frame, fp + WORD, &target);
    if (call == NO_CALL)
        return RS_STOP_NO_UNWIND_DATA;
    /* Generated code cannot be read, so there the frame pointer has to be trusted. */
    if (!frame->code.cfi)
        return return_through(frame, fp + WORD, fp, fp + 2 * WORD);

    uint64_t owner =
        start || call != CALL_DIRECT || pc - target >= MAX_FUNCTION_SIZE ? start : target;
    struct prologue prologue = owner ? read_prologue(frame, owner) : (struct prologue){0};
    /* Unless the call was to this very function, no nearer word may be our return address. */
    uint64_t doubtful = fp;
    if (start && (call == CALL_ANYWHERE || target == start))
        doubtful = frame->interrupted && call == CALL_ANYWHERE ? MIN(fp, sp + WORD) : sp;
    if (!prologue.sets_fp || frame_may_hold_return_address(frame, sp, doubtful))
        return RS_STOP_NO_UNWIND_DATA;
    uint64_t caller_sp = prologue.realigns ? find_unaligned_sp(frame, fp, word) : fp + 2 * WORD;
    return caller_sp ? return_through(frame, fp + WORD, fp, caller_sp) : RS_STOP_NO_UNWIND_DATA;
}

enum rs_stop frame_step_compat(struct frame *frame, uint64_t address)
{
    struct cfi_row row;
    const struct cfi *cfi = frame->code.cfi;
    if (cfi && cfi->is_compat && cfi_find_row(cfi, address - frame->code.bias, &row))
        return step_by_row(frame, &row);
    /* In newer kernels, the data of the signal trampoline leaves out the byte before it. */
    if (cfi && cfi->is_compat &&
        cfi_find_row(cfi, frame->registers.value[RS_REG_PC] - frame->code.bias, &row) &&
        row.signal_frame)
        return step_by_row(frame, &row);
    uint64_t sp = frame->registers.value[RS_REG_SP];
    if (RS_AT_STACK_TOP(sp, frame->copy->stack_top))
        return RS_STOP_WHOLE;
    uint64_t start = frame->process->symbol_start(frame->process->context, address, NULL);
    int depth = depth_outside_frame(frame, start);
    if (depth < 0)
        return step_by_frame_pointer(frame, start);
    uint64_t slot = sp + (uint64_t)depth;
    uint64_t target;
    return return_in_slot(frame, slot, &target) == NO_CALL
               ? RS_STOP_NO_UNWIND_DATA
               : return_through(frame, slot, 0, slot + WORD);
}
