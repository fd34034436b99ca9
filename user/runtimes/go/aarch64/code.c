#include "runtimes/go/code.h"

#include "elf/aarch64/instructions.h"

#define MRS_X0_TPIDR 0xd53bd040u
#define LDR_X28_X0_X27 0xf87b681cu

/* The address that an ADRP and the ADD or LDR after it make up, or 0. */
static uint64_t address_of_pair(uint32_t first, uint32_t second, uint64_t at)
{
    if ((first & 0x9f000000) != 0x90000000 || a64_bits(first, 0, 5) != a64_bits(second, 5, 5))
        return 0;
    int64_t pages = a64_signed(first, 5, 19) * 4 + a64_bits(first, 29, 2);
    uint64_t page = (at & ~0xfffull) + (uint64_t)pages * 4096;
    if ((second & 0xffc00000) == 0x91000000)
        return page + a64_bits(second, 10, 12);
    return (second & 0xffc00000) == 0xf9400000 ? page + a64_bits(second, 10, 12) * 8ull : 0;
}

static uint32_t word_at(const struct elf_data *code, uint64_t offset)
{
    struct cursor in = elf_data_from(code, offset);
    return (uint32_t)cursor_fixed(&in, 4);
}

static uint64_t operand_at(const struct elf_data *code, uint64_t offset)
{
    return address_of_pair(word_at(code, offset), word_at(code, offset + 4),
                           code->address + offset);
}

void go_code_add_operands(const struct elf_data *code, struct go_operands *operands)
{
    for (uint64_t at = 0; at < code->size; at += 4)
        if (operand_at(code, at))
            go_operands_add(operands, operand_at(code, at));
}

/* Between reading the thread pointer and the `g`, it loads the offset or builds it in halves. */
bool go_code_find_thread_local(const struct elf_data *code, struct rs_go *layout)
{
    uint64_t at = 0;
    while (at < code->size && word_at(code, at) != MRS_X0_TPIDR)
        at += 4;
    at += 4;
    layout->thread_local_slot = operand_at(code, at);
    if (layout->thread_local_slot)
        return true;
    for (uint32_t word; (word = word_at(code, at)) != LDR_X28_X0_X27; at += 4) {
        bool is_movz_or_movk = (word & 0xdfc0001f) == 0xd280001b;
        if (is_movz_or_movk)
            layout->thread_local |= (int64_t)a64_bits(word, 5, 16) << 16 * a64_bits(word, 21, 1);
        else if (word != A64_NOP)
            return false;
    }
    return true;
}
