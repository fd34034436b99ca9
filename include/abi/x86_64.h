/* x86-64: DWARF register numbers and stack facts, from the System V ABI. */
#pragma once

#include <linux/types.h>

enum {
    RS_REG_AX,
    RS_REG_DX,
    RS_REG_CX,
    RS_REG_BX,
    RS_REG_SI,
    RS_REG_DI,
    RS_REG_FP,
    RS_REG_SP,
    RS_REG_R8,
    RS_REG_PC = 16,
    RS_REG_COUNT,
};

/* Bytes below the stack pointer that still belong to the running function. */
#define RS_RED_ZONE 128

/* Where the kernel's signal frame keeps registers, from the trampoline's stack pointer. */
#define RS_SIGNAL_STACK_OFFSET 16 /* the signal stack, as a stack_t */
#define RS_SIGNAL_R8_OFFSET 40
#define RS_SIGNAL_FP_OFFSET 120
#define RS_SIGNAL_SP_OFFSET 160
#define RS_SIGNAL_PC_OFFSET 168

/* Where the descriptor of RS_RULE_SAVED_DEPTH has its stack's end. Go's `g` is such a one. */
#define RS_DESCRIPTOR_END_OFFSET 8
#define RS_INSTRUCTION_UNIT 1

/* How far pthread_self() may be below the thread pointer. */
#define RS_THREAD_SELF_REACH 0

/* A system call's first three arguments. */
#define RS_REG_ARGUMENT_1 RS_REG_DI
#define RS_REG_ARGUMENT_2 RS_REG_SI
#define RS_REG_ARGUMENT_3 RS_REG_DX

#define RS_ELF_MACHINE EM_X86_64
#define RS_COMPAT_ELF_MACHINE EM_386 /* the 32-bit code that we unwind too */
#define RS_RELOCATION_RELATIVE R_X86_64_RELATIVE
#define RS_RELOCATION_IRELATIVE R_X86_64_IRELATIVE
#define RS_CYCLES_CLOCK "tsc"

/*
 * A rule is 32 bits: the kind (4), how many words below the CFA the caller's frame pointer is
 * saved (8; 0 if it is unchanged), and the offset in words (19; bytes for RS_RULE_PLT). The last
 * bit is RS_RULE_DOUBTED.
 */
#define RS_RULE_MAX_FP_SLOT 0xffu
#define RS_RULE_MAX_OFFSET 0x7ffffu
#define RS_RULE(kind, fp_slot, offset) \
    ((__u32)(kind) | (__u32)(fp_slot) << 4 | (__u32)(offset) << 12)
#define RS_RULE_FP_SLOT(rule) ((rule) >> 4 & RS_RULE_MAX_FP_SLOT)
#define RS_RULE_OFFSET(rule) ((rule) >> 12 & RS_RULE_MAX_OFFSET)
#define RS_RULE_AT_ENTRY RS_RULE(RS_RULE_SP, 0, 1)

/* The offset of RS_RULE_REGISTER holds the register (4) and the words (15). */
#define RS_REGISTER_OFFSET(number, words) ((words) << 4 | (number))
/* That of RS_RULE_STORED: whether from fp (1), the words to add (5), and the slot (13, biased). */
#define RS_STORED_MAX_ADDEND 31u
#define RS_STORED_BIAS 256u
#define RS_STORED_OFFSET(from_fp, addend, slot) \
    (((slot) + RS_STORED_BIAS) << 6 | (addend) << 1 | (from_fp))

/* The bits of a return address that are the address. */
static inline __u64 rs_code_mask(void)
{
    return ~0ull;
}
