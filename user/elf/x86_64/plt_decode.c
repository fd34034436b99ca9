/* The few instructions from which GNU ld, gold, lld and mold build x86-64 stubs. */
#include <errno.h>

#include "base/cursor.h"
#include "elf/plt.h"

enum effect {
    UNKNOWN,
    NOTHING,
    PADDING,
    PUSH_INDEX,    /* for the lazy resolver */
    PUSH_LINK_MAP, /* only the header has it */
    JUMP,
    JUMP_THROUGH_SLOT,
};

static const struct {
    const char *opcode;
    uint8_t opcode_size;
    uint8_t operand_size;
    enum effect effect;
} instructions[] = {
    {"\xff\x25", 2, 4, JUMP_THROUGH_SLOT},
    {"\xf2\xff\x25", 3, 4, JUMP_THROUGH_SLOT},
    {"\x68", 1, 4, PUSH_INDEX},
    {"\xe9", 1, 4, JUMP},
    {"\xf2\xe9", 2, 4, JUMP},
    {"\xf3\x0f\x1e\xfa", 4, 0, NOTHING}, /* endbr64 */
    {"\x41\xbb", 2, 4, NOTHING},         /* mov $index, %r11d */
    {"\x41\x53", 2, 0, PUSH_INDEX},      /* push %r11 */
    {"\xff\x35", 2, 4, PUSH_LINK_MAP},
    {"\x90", 1, 0, PADDING},
    {"\xcc", 1, 0, PADDING},
    {"\x66", 1, 0, PADDING},
    {"\x0f\x1f\x00", 3, 0, PADDING},
    {"\x0f\x1f\x40", 3, 1, PADDING},
    {"\x0f\x1f\x44", 3, 2, PADDING},
};

static enum effect next_instruction(struct cursor *in, int64_t *operand)
{
    for (size_t i = 0; i < COUNT_OF(instructions); i++) {
        if (!cursor_match(in, instructions[i].opcode, instructions[i].opcode_size))
            continue;
        *operand = instructions[i].operand_size
                       ? cursor_fixed_signed(in, instructions[i].operand_size)
                       : 0;
        return in->failed ? UNKNOWN : instructions[i].effect;
    }
    return UNKNOWN;
}

int plt_decode_stub(struct plt *plt, const struct elf_data *section, struct cursor *in)
{
    uint64_t start = section->address + (uint64_t)(in->at - section->bytes);
    struct plt_piece piece = {.start = start, .stub = start, .depth = 8};
    for (;;) {
        int64_t operand = 0;
        enum effect effect = next_instruction(in, &operand);
        piece.end = section->address + (uint64_t)(in->at - section->bytes);
        if (effect == UNKNOWN || effect == PADDING)
            return effect == PADDING;
        if (effect == NOTHING)
            continue;
        if (effect == JUMP_THROUGH_SLOT && piece.depth == 8)
            piece.slot = piece.end + (uint64_t)operand;
        /* A lazy stub goes on after its jump: that is where its slot points at first. */
        if (effect == JUMP_THROUGH_SLOT && cursor_left(in) && *in->at == 0x68)
            continue;
        /* The header is entered with the index already pushed, unless it does that itself. */
        if (effect == PUSH_LINK_MAP)
            piece.depth = 16;
        if (array_push(&plt->pieces, piece))
            return -ENOMEM;
        if (effect == JUMP || effect == JUMP_THROUGH_SLOT)
            return 1;
        piece.start = piece.end;
        piece.depth += 8;
    }
}

uint64_t plt_jump_target(const uint8_t *code, size_t size, uint64_t address)
{
    struct cursor in = cursor_over(code, size);
    int64_t distance = 0;
    enum effect effect = NOTHING;
    while (effect == NOTHING)
        effect = next_instruction(&in, &distance);
    return effect == JUMP ? address + (uint64_t)(in.at - code) + (uint64_t)distance : 0;
}
