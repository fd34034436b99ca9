/* arm64: what an instruction of HotSpot's does to the pc and the stack. Part of pushes.h. */
#pragma once

#include "abi/runtimes/jvm/state.h"

#define JVM_LONGEST_INSTRUCTION 4
#define JVM_RETURN_SIZE 0  /* of what a call pushes */
#define JVM_REG_SAVED_SP 0 /* no instruction here is JVM_POPS_SP */

WALKER_INLINE __s64 jvm_signed_field(__u32 code, int first, int bits)
{
    return (__s32)(code << (32 - first - bits)) >> (32 - bits);
}

/* What an instruction whose first operand is the stack pointer adds to that. */
WALKER_INLINE __s64 jvm_popped_by(__u32 code)
{
    if ((code & 0xbf80001f) == 0x9100001f) { /* add and sub */
        __s64 size = (__s64)(code >> 10 & 0xfff) << (code >> 22 & 1) * 12;
        return code >> 30 & 1 ? -size : size;
    }
    if ((code & 0x3a800000) == 0x28800000) { /* ldp and stp, indexed */
        __u32 width = code >> 26 & 1 ? code >> 30 : code >> 31;
        return jvm_signed_field(code, 15, 7) * (4 << width);
    }
    if ((code & 0x3b200400) == 0x38000400) /* ldr and str, indexed */
        return jvm_signed_field(code, 12, 9);
    if ((code & 0xbfbf0000) == 0x0c9f0000) /* ld1 and st1 of one to four registers, indexed */
        return (__s64)(0x0000020213030404 >> (code >> 12 & 15) * 4 & 15) << (3 + (code >> 30));
    return 0;
}

WALKER_INLINE bool jvm_sets_sp(__u32 code)
{
    return (code & 0xbf80001f) == 0x9100001f || /* add and sub of a constant */
           (code & 0xbfe0001f) == 0x8b20001f || /* add and sub of a register */
           (code & 0xff80001f) == 0x9200001f || /* and */
           (code & 0xbfa003e0) == 0x0c8003e0;   /* ld1 and st1, indexed */
}

WALKER_INLINE void jvm_decode_at(const struct walker *walker, __u64 offset,
                                 struct jvm_instruction *instruction)
{
    __u32 code = (__u32)walker_field(walker, offset);
    bool uses_sp = (code >> 5 & 31) == 31;
    instruction->size = 4;
    if (code >> 26 == 5) {
        instruction->flow = JVM_JUMPS;
        instruction->distance = jvm_signed_field(code, 0, 26) * 4 - 4;
    } else if (code >> 24 == 0x54 || (code & 0x7e000000) == 0x34000000) { /* b.cond, cbz */
        instruction->flow = JVM_BRANCHES;
        instruction->distance = jvm_signed_field(code, 5, 19) * 4 - 4;
    } else if ((code & 0x7e000000) == 0x36000000) { /* tbz */
        instruction->flow = JVM_BRANCHES;
        instruction->distance = jvm_signed_field(code, 5, 14) * 4 - 4;
    } else if ((code & 0xffbf0000) == 0xd61f0000) { /* br, ret */
        instruction->flow = code >> 22 & 1 ? JVM_RETURNS : JVM_JUMPS_AWAY;
    } else {
        instruction->popped = uses_sp ? jvm_popped_by(code) : 0;
        if ((code & 0xfe407fff) == 0xa8407bfd) { /* ldp fp, lr */
            instruction->flow = JVM_LOADS_LINK;
            instruction->distance = 16 + (code >> 24 & 1) * jvm_signed_field(code, 15, 7) * 8;
        } else if (code >> 24 == 0xd4 || code >> 16 == 0 ||
                   (!instruction->popped && jvm_sets_sp(code)))
            instruction->flow = JVM_IS_LOST;
        else if (uses_sp)
            instruction->flow = JVM_SPILLS;
    }
}
