/* x86-64: DWARF register numbers and stack facts, from the System V ABI. */
#pragma once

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

/* Where a Go `g` has the end of its stack. C code that Go generates relies on this too. */
#define RS_GO_STACK_END_OFFSET 8

/* A system call's result, and its first three arguments. */
#define RS_REG_RESULT RS_REG_AX
#define RS_REG_ARGUMENT_1 RS_REG_DI
#define RS_REG_ARGUMENT_2 RS_REG_SI
#define RS_REG_ARGUMENT_3 RS_REG_DX
