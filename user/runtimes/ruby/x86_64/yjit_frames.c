/*
 * YJIT's frame is three saved registers. It pushes more only round a call, and takes that off again
 * before any conditional or computed jump. So the pushes and pops from an address up to the next
 * such jump give the frame's size there.
 *
 * ZJIT, and YJIT when it writes a perf map, keep a frame pointer instead, and begin in another way.
 */
#include "runtimes/ruby/yjit.h"

#include <string.h>

/* push %r13; push %r12; push %rbx; mov %rdi, %r12 */
#define PROLOGUE "\x41\x55\x41\x54\x53\x49\x89\xfc"
#define PUSH_FRAME_POINTER 0x55
#define FRAME_SIZE 32 /* with the return address */
#define MAX_FRAME_SIZE 256
#define MAX_INSTRUCTIONS 256

bool yjit_starts_with(struct cursor code)
{
    const uint8_t *prologue = memmem(code.at, cursor_left(&code), PROLOGUE, strlen(PROLOGUE));
    return prologue && (prologue == code.at || prologue[-1] != PUSH_FRAME_POINTER);
}

/* The next page may not be mapped yet. */
static bool decode_at(const struct flow_code *code, uint64_t address,
                      struct instruction *instruction)
{
    uint8_t bytes[INSTRUCTION_MAX_SIZE];
    size_t size = sizeof(bytes);
    if (!code->read(code->context, address, bytes, size)) {
        size = MIN(size, YJIT_PAGE - address % YJIT_PAGE);
        if (!code->read(code->context, address, bytes, size))
            return false;
    }
    return instruction_decode(cursor_over(bytes, size), address, instruction);
}

static int64_t bytes_popped(const struct instruction *instruction)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < instruction->move_count; i++) {
        const struct move *move = &instruction->moves[i];
        if (move->kind == MOVE_ADD && move->to == RS_REG_SP && move->from == RS_REG_SP)
            bytes += move->offset;
    }
    return bytes;
}

static bool is_at_rest(const struct instruction *instruction)
{
    return instruction->exit == EXIT_BRANCH || instruction->exit == EXIT_COMPUTED;
}

/* 0 if it is not found. */
static int64_t find_frame_size(const struct flow_code *code, uint64_t address)
{
    int64_t popped = 0;
    struct instruction instruction;
    for (int i = 0; i < MAX_INSTRUCTIONS && decode_at(code, address, &instruction); i++) {
        if (instruction.exit == EXIT_RETURN)
            return popped + (int64_t)sizeof(uint64_t);
        if (is_at_rest(&instruction))
            return popped + FRAME_SIZE;
        if (instruction.exit != EXIT_JUMP && !instruction_goes_on(&instruction))
            return 0;
        popped += bytes_popped(&instruction);
        address =
            instruction.exit == EXIT_JUMP ? instruction.target : instruction_end(&instruction);
    }
    return 0;
}

/* How far the code from the address on is known to have nothing extra on the stack. */
static uint64_t find_end_of_rest(const struct flow_code *code, uint64_t address)
{
    uint64_t end = address;
    struct instruction instruction;
    for (int i = 0; i < MAX_INSTRUCTIONS && decode_at(code, address, &instruction); i++) {
        if (instruction_stack_change(&instruction) || instruction.exit == EXIT_RETURN)
            break;
        address = instruction_end(&instruction);
        if (is_at_rest(&instruction))
            end = address;
    }
    return end;
}

bool yjit_find_row(const struct flow_code *code, uint64_t pc, bool interrupted, struct cfi_row *row)
{
    int64_t size = find_frame_size(code, pc);
    if (size <= 0 || size > MAX_FRAME_SIZE)
        return false;
    /* %rbx, %r12 and %r13 are the first that a rule has, and the deepest in the frame. */
    struct flow_rule rule = {.base = RS_REG_SP, .is_found = true, .offset = (int32_t)size};
    for (int32_t i = 0, depth = FRAME_SIZE; i < 3; i++, depth -= 8)
        rule.places[i] = depth <= size ? -depth : FLOW_PLACE_SAME;
    rule.places[FLOW_KEPT_RETURN] = -8;
    flow_rule_row(&rule, row);
    row->start = pc - !interrupted;
    row->end = size == FRAME_SIZE ? find_end_of_rest(code, pc) : row->start;
    return true;
}
