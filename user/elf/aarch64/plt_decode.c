/* The few instructions from which GNU ld, gold, lld and mold build arm64 stubs. */
#include <errno.h>

#include "base/cursor.h"
#include "elf/aarch64/instructions.h"
#include "elf/plt.h"

#define PUSH_X16_AND_LR 0xa9bf7bf0u
#define BR_X17 0xd61f0220u

static bool is_padding(uint32_t word)
{
    return word == A64_NOP || (word & 0xffe0001f) == 0xd4200000; /* brk */
}

int plt_decode_stub(struct plt *plt, const struct elf_data *section, struct cursor *in)
{
    uint64_t start = section->address + (uint64_t)(in->at - section->bytes);
    struct plt_piece piece = {.start = start, .end = start, .stub = start};
    uint64_t page = 0;
    for (;;) {
        uint64_t address = piece.end;
        uint32_t word = (uint32_t)cursor_fixed(in, 4);
        piece.end += 4;
        if (address == start && is_padding(word))
            return 1;
        if (a64_is_adrp_x16(word)) {
            int64_t pages = a64_signed(word, 5, 19) * 4 + a64_bits(word, 29, 2);
            page = (address & -4096ull) + (uint64_t)(pages * 4096);
        } else if ((word & 0xffc003ff) == 0xf9400211) { /* ldr x17, [x16, #offset] */
            piece.slot = piece.depth ? 0 : page + a64_bits(word, 10, 12) * 8ull;
        } else if (word == BR_X17 || word == PUSH_X16_AND_LR) {
            if (array_push(&plt->pieces, piece))
                return -ENOMEM;
            if (word == BR_X17)
                return 1;
            piece.start = piece.end;
            piece.depth = 16;
        } else if (!a64_is_hint(word) && (word & 0xffc003ff) != 0x91000210) { /* add x16, x16 */
            return 0;
        }
    }
}

uint64_t plt_jump_target(const uint8_t *code, size_t size, uint64_t address)
{
    struct cursor in = cursor_over(code, size);
    uint32_t word;
    while (a64_is_hint(word = (uint32_t)cursor_fixed(&in, 4)))
        address += 4;
    return a64_is_b(word) ? a64_target(word, address) : 0;
}
