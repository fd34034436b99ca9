/* x86-64: what an instruction of HotSpot's does to the pc and the stack. Part of pushes.h. */
#pragma once

#include "abi/runtimes/jvm/state.h"
#include "abi/x86_64_forms.h"

#define JVM_LONGEST_INSTRUCTION 15
#define JVM_RETURN_SIZE 8 /* of what a call pushes */
#define JVM_REG_SAVED_SP RS_REG_CX
#define JVM_SAVES_SP 0xcc /* the operands of `mov rcx, rsp` */

#define JVM_MAX_PREFIXES 3
#define JVM_REX_W 8
#define JVM_REX_R 4
#define JVM_ENCODED_SP 4
#define JVM_ESCAPED 0x100 /* added to an opcode that follows 0x0f */
#define JVM_OTHER_OPCODE 0x200

/* An instruction that has been read up to its operands. */
struct jvm_opcode {
    __u64 end; /* an offset in the last load */
    __u64 number;
    __u64 rex;
    bool is_short;
    char form;
};

/* The form of an opcode in the map of 0x0f (1), 0x0f38 (2) or 0x0f3a (3). */
WALKER_INLINE char jvm_escaped_form(__u64 map, __u64 opcode)
{
    if (map == 1)
        return escaped_forms[walker_at_most((__u8)opcode, 255)];
    return map == 3 ? 'B' : 'm';
}

WALKER_INLINE void jvm_read_opcode(const struct walker *walker, struct jvm_opcode *opcode)
{
    __u64 code = walker_field(walker, opcode->end);
    for (int i = 0; i < JVM_MAX_PREFIXES; i++, code >>= 8, opcode->end++) {
        __u8 byte = (__u8)code;
        if ((byte & 0xfc) != 0x64 && (byte & 0xfe) != 0xf2 && byte != 0xf0 && (byte & 0xe7) != 0x26)
            break;
        opcode->is_short |= byte == 0x66;
    }
    if ((code & 0xf0) == 0x40) {
        opcode->rex = (__u8)code;
        opcode->end++;
    }
    code = walker_field(walker, opcode->end);
    __u8 lead = (__u8)code;
    __u64 size = 1;
    __u64 map = 0;
    opcode->number = JVM_OTHER_OPCODE;
    if (lead == 0xc5 || lead == 0xc4 || lead == 0x62) { /* VEX and EVEX */
        size = lead == 0x62 ? 5 : 0xc8u - lead;
        map = lead == 0xc5 ? 1 : code >> 8 & 7;
    } else if ((code & 0xfdff) == 0x380f) {
        size = 3;
        map = 2 + (code >> 9 & 1);
    } else if (lead == 0x0f) {
        size = 2;
        map = 1;
        opcode->number = JVM_ESCAPED + (__u8)(code >> 8);
    } else {
        opcode->number = lead;
    }
    opcode->end += size;
    if (size == 1)
        opcode->form = plain_forms[walker_at_most(lead, 255)];
    else
        opcode->form = jvm_escaped_form(map, code >> (size - 1) * 8);
}

/* Of a ModRM byte, with the SIB byte and the displacement that it calls for. */
WALKER_INLINE __u64 jvm_operand_size(__u64 code)
{
    __u64 mode = code >> 6 & 3;
    __u64 has_sib = mode != 3 && (code & 7) == 4;
    if (mode == 0 && (code >> has_sib * 8 & 7) == 5)
        return 5 + has_sib;
    return 1 + has_sib + (0x0410 >> mode * 4 & 15);
}

WALKER_INLINE __u64 jvm_constant_size(const struct jvm_opcode *opcode, __u64 operation)
{
    __u64 usual = opcode->is_short && !(opcode->rex & JVM_REX_W) ? 2 : 4;
    switch (opcode->form | 0x20) {
    case 'b':
        return 1;
    case 'w':
        return 2;
    case 'd':
        return 4;
    case 'a':
        return 8;
    case 'z':
        return usual;
    case 'v':
        return opcode->rex & JVM_REX_W ? 8 : usual;
    case 't':
        return operation > 1 ? 0 : opcode->number & 1 ? usual : 1;
    default:
        return 0;
    }
}

/* `operands` starts with the ModRM byte, if there is one. */
WALKER_INLINE void jvm_find_effect(const struct jvm_opcode *opcode, __u64 operands, __s64 constant,
                                   struct jvm_instruction *instruction)
{
    __u64 number = opcode->number;
    __u64 operation = operands >> 3 & 7;
    bool writes_sp = operation == JVM_ENCODED_SP && !(opcode->rex & JVM_REX_R);
    if ((number & ~7ull) == 0x50 || (number & ~2ull) == 0x68 || number == 0x9c ||
        (number == 0xff && operation == 6)) {
        instruction->popped = -8;
    } else if (number == 0x58 + JVM_ENCODED_SP && !opcode->rex) {
        instruction->flow = JVM_POPS_SP;
    } else if ((number & ~7ull) == 0x58 || number == 0x9d || number == 0x8f) {
        instruction->popped = 8;
    } else if ((number & ~2ull) == 0x81 && opcode->rex == 0x48 && (operands & 0xc7) == 0xc4) {
        instruction->popped = operation == 0 ? constant : operation == 5 ? -constant : 0;
        /* Where an `and` moves it, the way back is through a register, and the path is lost then.
         */
    } else if ((number & ~15ull) == 0x70 || (number & ~15ull) == JVM_ESCAPED + 0x80) {
        instruction->flow = JVM_BRANCHES;
    } else if ((number & ~2ull) == 0xe9) {
        instruction->flow = JVM_JUMPS;
    } else if (number == 0xc3 || (number == 0xff && operation == 4)) {
        instruction->flow = number == 0xc3 ? JVM_RETURNS : JVM_JUMPS_AWAY;
    } else if (number == 0x8d && writes_sp && (operands & 0xff07) == 0x2404) { /* lea */
        __u64 mode = operands >> 6 & 3;
        instruction->popped = mode == 1 ? (__s8)(operands >> 16) : (__s32)(operands >> 16);
    } else if (opcode->form == 'x' ||
               (number == 0x8b && opcode->rex == 0x48 && (__u8)operands == JVM_SAVES_SP) ||
               (number & ~1ull) == 0xc8 || number == 0xc2 || number == 0xcc || number == 0xf4 ||
               number == JVM_ESCAPED + 0x0b ||
               (writes_sp && (number == 0x8b || number == 0x8d || (number & ~0x28ull) == 3))) {
        instruction->flow = JVM_IS_LOST;
    }
    instruction->distance = constant;
}

WALKER_INLINE void jvm_decode_at(const struct walker *walker, __u64 offset,
                                 struct jvm_instruction *instruction)
{
    struct jvm_opcode opcode = {.end = offset};
    jvm_read_opcode(walker, &opcode);
    __u64 operands = walker_field(walker, opcode.end);
    if (opcode.form == 'm' || opcode.form == 't' || opcode.form == 'B' || opcode.form == 'Z') {
        opcode.end += jvm_operand_size(operands);
        if ((operands & 0xff07) == 0x2404 && (operands & 0xc0) != 0xc0)
            instruction->flow = JVM_SPILLS;
    }
    __u64 size = jvm_constant_size(&opcode, operands >> 3 & 7);
    __u64 constant = walker_field(walker, opcode.end);
    instruction->size = (__u32)(opcode.end + size - offset);
    jvm_find_effect(&opcode, operands, size == 1 ? (__s8)constant : (__s32)constant, instruction);
}
