/*
 * x86-64's part of undoing a probe. These are the kernel's trampolines, with their offsets:
 *
 *     For returns          For returns, since Linux 6.11      For probed no-ops, since 6.18
 *     0  int3               0  push %rax                       0  push %rcx
 *                           1  push %rcx                       1  push %r11
 *                           2  push %r11                       3  push %rax
 *                           4  mov $335, %rax                  4  mov $336, %rax
 *                          11  syscall                        11  syscall
 *                          13  pop %r11                       13  pop %rax
 *                          15  pop %rcx                       14  pop %r11
 *                          16  ret                            16  pop %rcx
 *                                                             17  ret, or ret $128
 */
#include "unwind/uprobes.h"

#include <string.h>

#define AFTER_INT3 1
#define AFTER_SYSCALL 13
#define INT3 0xcc
#define REX_B 0x41
#define PUSH 0x50
#define POP 0x58
#define PUSHF 0x9c
#define POPF 0x9d
#define LEAVE 0xc9
#define NOP5 "\x0f\x1f\x44\x00\x00"
#define NOP5_SIZE 5
#define NOP10_END "\x0f\x1f\x84\x00\x00\x00\x00\x00" /* after two prefixes */
#define NOP10_SIZE 10
#define CALL_SIZE 5
#define SHORT_JUMP "\xeb"
#define SHORT_DISTANCE_SIZE 1
#define JUMP "\xe9"
#define DISTANCE_SIZE 4

struct place {
    uint8_t offset;
    uint8_t pushed; /* bytes */
};

static const struct place return_places[] = {{0, 0},   {1, 8},   {2, 16},  {4, 24},
                                             {11, 24}, {13, 24}, {15, 16}, {16, 8}};
static const struct place called_places[] = {{0, 0},   {1, 8},   {3, 16}, {4, 24}, {11, 24},
                                             {13, 24}, {14, 16}, {16, 8}, {17, 0}};

static const struct place *find_place(const struct place *places, size_t count, uint64_t offset)
{
    for (size_t i = 0; i < count; i++)
        if (places[i].offset == offset)
            return &places[i];
    return NULL;
}

static bool move_to(struct frame *frame, uint64_t pc, uint64_t sp)
{
    frame->registers.value[RS_REG_PC] = pc;
    frame->registers.value[RS_REG_SP] = sp;
    return true;
}

static bool read_code(const struct frame *frame, uint64_t address, void *bytes, size_t size)
{
    return frame->process->read_code(frame->process->context, address, bytes, size);
}

static bool file_has_before(const struct frame *frame, uint64_t end, const char *bytes, size_t size)
{
    char original[NOP10_SIZE];
    return read_code(frame, end - size, original, size) && memcmp(original, bytes, size) == 0;
}

#define file_has_nop(frame, end, literal) file_has_before(frame, end, literal, sizeof(literal) - 1)

static bool leave_return_trampoline(struct frame *frame)
{
    const __u64 *value = frame->registers.value;
    uint64_t offset = value[RS_REG_PC] - frame->copy->probes.page;
    const struct place *place = find_place(return_places, COUNT_OF(return_places), offset);
    if (!place)
        return false;
    uint64_t sp = value[RS_REG_SP] + place->pushed;
    uint64_t slot = sp - frame_word_size(frame);
    uint64_t address = offset <= AFTER_SYSCALL ? uprobes_find_return(frame, slot, 0) : 0;
    /* In the kernel, nothing may be pushed: by a breakpoint, or while the handlers run. */
    uint64_t unpushed = offset == AFTER_INT3 || offset == AFTER_SYSCALL
                            ? uprobes_find_return(frame, slot - place->pushed, 0)
                            : 0;
    if (unpushed)
        return !address && move_to(frame, unpushed, value[RS_REG_SP]);
    if (address)
        return move_to(frame, address, sp);
    /* The system call ends by putting the return address in place of the saved %rax. */
    uint64_t target;
    return offset >= AFTER_SYSCALL && frame_read(frame, slot, 8, &address) &&
           address != value[RS_REG_AX] && frame_call_before(frame, address, &target) != NO_CALL &&
           move_to(frame, address, sp);
}

static bool leave_called_trampoline(struct frame *frame)
{
    const __u64 *value = frame->registers.value;
    const struct place *place =
        find_place(called_places, COUNT_OF(called_places), value[RS_REG_PC] % RS_PROBE_PAGE_SIZE);
    if (!place)
        return false;
    uint64_t slot = value[RS_REG_SP] + place->pushed;
    uint64_t address;
    if (!frame_read(frame, slot, 8, &address))
        return false;
    if (file_has_nop(frame, address, NOP5))
        return move_to(frame, address - NOP5_SIZE, slot + 8);
    return file_has_nop(frame, address, NOP10_END) &&
           move_to(frame, address - NOP10_SIZE, slot + 8 + RS_RED_ZONE);
}

static bool settle_before_call(struct frame *frame)
{
    const __u64 *value = frame->registers.value;
    uint64_t end = value[RS_REG_PC] + CALL_SIZE;
    /* Otherwise the instructions are the program's own. */
    if (file_has_nop(frame, end, NOP10_END))
        move_to(frame, end - NOP10_SIZE, value[RS_REG_SP] + RS_RED_ZONE);
    return true;
}

/* The register that the file's instruction pushes, or RS_REG_COUNT. */
static unsigned pushed_register(const struct frame *frame, uint64_t address)
{
    static const uint8_t numbers[] = {RS_REG_AX, RS_REG_CX, RS_REG_DX, RS_REG_BX,
                                      RS_REG_SP, RS_REG_FP, RS_REG_SI, RS_REG_DI};
    uint8_t code[2];
    if (!read_code(frame, address, code, sizeof(code)))
        return RS_REG_COUNT;
    if (code[0] == REX_B && (code[1] & ~7) == PUSH && !frame->process->is_compat)
        return RS_REG_R8 + (code[1] & 7);
    return (code[0] & ~7) == PUSH ? numbers[code[0] & 7] : RS_REG_COUNT;
}

/* Whether the stack's top word is the return address, before this instruction runs. */
static bool has_no_frame_at(const struct frame *frame, uint64_t address)
{
    const struct unwind_process *process = frame->process;
    struct unwind_code code;
    struct cfi_row row;
    if (process->locate(process->context, address, &code) == RS_STOP_NONE && code.cfi &&
        cfi_find_row(code.cfi, address - code.bias, &row))
        return row.cfa.kind == CFI_IS_REGISTER && row.cfa.offset == (int64_t)frame_word_size(frame);
    return process->symbol_start(process->context, address, NULL) == address;
}

/*
 * Goes back to before the probed instruction. The kernel pushes a register in the program's stead,
 * so a pc at or just after a push does not tell whether that has been done.
 */
static bool return_to_breakpoint(struct frame *frame, uint64_t address)
{
    const __u64 *value = frame->registers.value;
    unsigned pushed = pushed_register(frame, address);
    if (pushed == RS_REG_COUNT)
        return move_to(frame, address, value[RS_REG_SP]);
    uint64_t top;
    if (!frame_read(frame, value[RS_REG_SP], frame_word_size(frame), &top))
        return false;
    if (top != value[pushed])
        return move_to(frame, address, value[RS_REG_SP]);
    /* Further into a function, an earlier push may have had the same value. */
    return has_no_frame_at(frame, address) &&
           move_to(frame, address, value[RS_REG_SP] + frame_word_size(frame));
}

static bool settle_after_breakpoint(struct frame *frame)
{
    uint64_t address = frame->registers.value[RS_REG_PC] - 1;
    uint8_t original;
    /* If the file has that byte too, it is padding or the end of another instruction. */
    if (!read_code(frame, address, &original, 1) || original == INT3)
        return true;
    /* These have one byte and move the stack pointer, and nothing tells whether they have run. */
    if ((original & ~7) == POP || original == PUSHF || original == POPF || original == LEAVE)
        return false;
    return return_to_breakpoint(frame, address);
}

/* The kernel does a direct jump itself, and first moves the pc past it, to unrelated code. */
static bool follows_jump(const struct frame *frame)
{
    uint64_t pc = frame->registers.value[RS_REG_PC];
    return file_has_before(frame, pc - SHORT_DISTANCE_SIZE, SHORT_JUMP, 1) ||
           file_has_before(frame, pc - DISTANCE_SIZE, JUMP, 1);
}

bool uprobes_settle_moment(struct frame *frame, enum rs_probe_moment moment)
{
    switch (moment) {
    case RS_PROBE_IN_PAGE:
        return leave_return_trampoline(frame);
    case RS_PROBE_AT_BREAKPOINT:
        return return_to_breakpoint(frame, frame->registers.value[RS_REG_PC]);
    case RS_PROBE_AFTER_BREAKPOINT:
        return settle_after_breakpoint(frame);
    case RS_PROBE_BEFORE_CALL:
        return settle_before_call(frame);
    case RS_PROBE_IN_CALLED_PAGE:
        return leave_called_trampoline(frame);
    case RS_PROBE_JUMPING:
        return !follows_jump(frame);
    default:
        return false;
    }
}
