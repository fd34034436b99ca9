/* arm64: DWARF register numbers and stack facts, from Arm's procedure call standard. */
#pragma once

#include <linux/types.h>

enum {
    RS_REG_X0,
    RS_REG_X8 = 8,
    RS_REG_X19 = 19, /* the first that a call preserves */
    RS_REG_X28 = 28,
    RS_REG_FP,
    RS_REG_LR,
    RS_REG_SP,
    RS_REG_PC,
    RS_REG_COUNT,
};

/* C has none, but Go saves the frame pointer just below the stack pointer. */
#define RS_RED_ZONE 16

/* Where the kernel's signal frame keeps registers, from the trampoline's stack pointer. */
#define RS_SIGNAL_STACK_OFFSET 144 /* the signal stack, as a stack_t */
#define RS_SIGNAL_X0_OFFSET 312    /* the others follow, in the order above */
#define RS_SIGNAL_FP_OFFSET 544
#define RS_SIGNAL_LR_OFFSET 552
#define RS_SIGNAL_SP_OFFSET 560
#define RS_SIGNAL_PC_OFFSET 568

/* Where the descriptor of RS_RULE_SAVED_DEPTH has its stack's end. Go's `g` is such a one. */
#define RS_DESCRIPTOR_END_OFFSET 8
#define RS_INSTRUCTION_UNIT 4

/* pthread_self() is at most this far below the thread pointer; how far depends on the C library. */
#define RS_THREAD_SELF_REACH 4096

/* A system call's first three arguments. */
#define RS_REG_ARGUMENT_1 RS_REG_X0
#define RS_REG_ARGUMENT_2 (RS_REG_X0 + 1)
#define RS_REG_ARGUMENT_3 (RS_REG_X0 + 2)

#define RS_ELF_MACHINE EM_AARCH64
#define RS_RELOCATION_RELATIVE R_AARCH64_RELATIVE
#define RS_RELOCATION_IRELATIVE R_AARCH64_IRELATIVE
#define RS_CYCLES_CLOCK "arch_sys_counter"

/*
 * A rule is 32 bits: the kind (4), where the return address is saved (7), where the caller's frame
 * pointer is (2), and the offset in words (18); the last bit is RS_RULE_DOUBTED. GCC saves both at
 * the bottom of a frame and Clang at the top, so the return address is some words above the CFA's
 * register, or below the CFA.
 */
#define RS_LR_UNSAVED 0u
#define RS_LR_MAX_WORDS 0x3fu
#define RS_LR_ABOVE_BASE 0x40u

enum rs_fp_place {
    RS_FP_UNSAVED,
    RS_FP_ONE_BELOW_LR, /* the two are a frame record */
    RS_FP_TWO_BELOW_LR,
    RS_FP_ONE_ABOVE_LR,
};

#define RS_RULE_MAX_OFFSET 0x3ffffu
#define RS_RULE(kind, lr_place, fp_place, offset) \
    ((__u32)(kind) | (__u32)(lr_place) << 4 | (__u32)(fp_place) << 11 | (__u32)(offset) << 13)
#define RS_RULE_LR_PLACE(rule) ((rule) >> 4 & 0x7fu)
#define RS_RULE_FP_PLACE(rule) ((rule) >> 11 & 3u)
#define RS_RULE_OFFSET(rule) ((rule) >> 13 & RS_RULE_MAX_OFFSET)
#define RS_RULE_AT_ENTRY RS_RULE(RS_RULE_SP, RS_LR_UNSAVED, RS_FP_UNSAVED, 0)

/* How many bytes the frame pointer is saved above the return address. */
#define RS_FP_DISTANCE(place) ((place) == RS_FP_ONE_ABOVE_LR ? 8ll : -8ll * (place))

/*
 * The bits of a return address that are not its signature (pointer authentication). They depend on
 * the kernel's size of addresses, so the CPU is asked; one that cannot sign changes nothing.
 */
static inline __u64 rs_code_mask(void)
{
#if defined(__aarch64__) && !defined(__bpf__)
    register __u64 mask __asm__("x30") = (1ull << 55) - 1;
    __asm__("hint #7" : "+r"(mask)); /* xpaclri */
    return mask;
#else
    return (1ull << 48) - 1;
#endif
}
