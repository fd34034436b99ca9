#include "runtimes/go/code.h"

#define MOV 0x8b
#define LEA 0x8d
#define MOV_IMMEDIATE 0xc7
#define IN_FS 0x64
#define SIB_OF_ABSOLUTE 0x25
/* Bytes of ModRM, without the bits of the register. */
#define REGISTER_BITS 0x38
#define BY_SIB 0x04
#define BY_RIP 0x05

/* Takes the prefix of a 64-bit instruction, and returns its opcode; else 0. */
static uint8_t take_wide_opcode(struct cursor *in)
{
    return (cursor_byte(in) & 0xf8) == 0x48 ? cursor_byte(in) : 0;
}

static uint64_t take_relative(struct cursor *in, const struct elf_data *code)
{
    int64_t distance = cursor_fixed_signed(in, 4);
    return code->address + (code->size - cursor_left(in)) + (uint64_t)distance;
}

/* It tries every byte, and so need not know the length of any instruction. */
void go_code_add_operands(const struct elf_data *code, struct go_operands *operands)
{
    for (size_t at = 0; at < code->size; at++) {
        struct cursor in = elf_data_from(code, at);
        uint8_t opcode = take_wide_opcode(&in);
        if ((opcode != MOV && opcode != LEA) || (cursor_byte(&in) & ~REGISTER_BITS) != BY_RIP)
            continue;
        uint64_t address = take_relative(&in, code);
        if (!in.failed)
            go_operands_add(operands, address);
    }
}

/* The function starts with `mov %fs:OFFSET, reg`, or by putting the offset in a register. */
bool go_code_find_thread_local(const struct elf_data *code, struct rs_go *layout)
{
    struct cursor in = elf_data_from(code, 0);
    bool is_direct = code->size && code->bytes[0] == IN_FS;
    cursor_take(&in, is_direct);
    uint8_t opcode = take_wide_opcode(&in);
    uint8_t form = cursor_byte(&in) & ~REGISTER_BITS;
    if (is_direct && (opcode != MOV || form != BY_SIB || cursor_byte(&in) != SIB_OF_ABSOLUTE))
        return false;
    if (is_direct || opcode == MOV_IMMEDIATE)
        layout->thread_local = cursor_fixed_signed(&in, 4);
    else if (opcode == MOV && form == BY_RIP)
        layout->thread_local_slot = take_relative(&in, code);
    else
        return false;
    return is_direct ? !in.failed : cursor_byte(&in) == IN_FS;
}
