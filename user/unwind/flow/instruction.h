/*
 * What one instruction does to the flow of control and to the general registers, in a form that is
 * the same for every architecture. Registers have their DWARF numbers. No state.
 */
#pragma once

#include <stdbool.h>

#include "abi/registers.h"
#include "base/cursor.h"

#ifdef RS_AARCH64
#define INSTRUCTION_MAX_SIZE 4
#define FLOW_RETURN_REGISTER RS_REG_LR
/* The registers that a call preserves, and then the return address. */
#define FLOW_KEPT {19, 20, 21, 22, 23, 24, 25, 26, 27, 28, RS_REG_FP, RS_REG_LR}
#define FLOW_KEPT_COUNT 12
#define FLOW_CALL_CLOBBERS (((1u << RS_REG_X19) - 1) | 1u << RS_REG_LR)
#define FLOW_RESULT_CLOBBERS (3u | 1u << RS_REG_LR)
#define FLOW_ARGUMENTS 0xffu
#define FLOW_CALL_PUSHES 0
#define FLOW_MOVE_SIZE 4 /* of an instruction that sets the stack pointer from a register */
#define FLOW_SYSCALL "\x01\x00\x00\xd4"
#define FLOW_SYSCALL_REGISTER RS_REG_X8
#define FLOW_SYS_EXIT 93
#define FLOW_SYS_EXIT_GROUP 94
#define FLOW_SYS_SIGRETURN 139
#else
#define INSTRUCTION_MAX_SIZE 15
#define FLOW_RETURN_REGISTER RS_REG_PC
#define FLOW_KEPT {RS_REG_BX, 12, 13, 14, 15, RS_REG_FP, RS_REG_PC}
#define FLOW_KEPT_COUNT 7
#define FLOW_CALL_CLOBBERS 0x0f37u
#define FLOW_RESULT_CLOBBERS (1u << RS_REG_AX)
#define FLOW_ARGUMENTS (1u << RS_REG_DI | 1u << RS_REG_SI)
#define FLOW_CALL_PUSHES 8
#define FLOW_MOVE_SIZE 3
#define FLOW_SYSCALL "\x0f\x05"
#define FLOW_SYSCALL_REGISTER RS_REG_AX
#define FLOW_SYS_EXIT 60
#define FLOW_SYS_EXIT_GROUP 231
#define FLOW_SYS_SIGRETURN 15
#endif

#define FLOW_KEPT_FP (FLOW_KEPT_COUNT - 2)
#define FLOW_KEPT_RETURN (FLOW_KEPT_COUNT - 1)
/* Both ABIs have the stack pointer at a multiple of this before a call. */
#define FLOW_ALIGNMENT 16
/* Holds a word on its way from memory to memory. */
#define FLOW_TEMPORARY RS_REG_PC
#define NO_REGISTER 0xff

enum instruction_exit {
    EXIT_NEXT,
    EXIT_JUMP,   /* to `target` */
    EXIT_BRANCH, /* to `target`, or on */
    EXIT_CALL,   /* of `target`, which is 0 if it is computed */
    EXIT_RETURN,
    EXIT_STUB,     /* a jump through a word at a fixed address, as in a PLT */
    EXIT_COMPUTED, /* a jump to the register `via`, or through memory */
    EXIT_DISPATCH, /* one that is known to be a flow_dispatch; never the decoder's result */
    EXIT_SWITCH,   /* a jump through a table */
    EXIT_SYSCALL,
    EXIT_TRAP,
};

/* All are of whole words. */
enum move_kind {
    MOVE_ADD,      /* to = from + offset */
    MOVE_LOAD,     /* to = *(from + offset) */
    MOVE_STORE,    /* *(to + offset) = from, which may be NO_REGISTER */
    MOVE_CONSTANT, /* to = offset */
    MOVE_SUM,      /* to = from + offset * other */
};

struct move {
    uint8_t kind;
    uint8_t to;
    uint8_t from;
    uint8_t other;
    int32_t offset;
};

struct instruction {
    uint64_t address;
    uint64_t target;
    uint32_t clobbers; /* bit set of registers that it changes in other ways, after its moves */
    uint8_t size;
    uint8_t exit;
    uint8_t via;
    uint8_t base; /* of an EXIT_COMPUTED with no `via`: the register that its address counts from */
    bool is_padding;
    uint8_t move_count;
    struct move moves[3]; /* in order */
};

/*
 * The architecture's part. `in` may go on past the instruction. Returns false for bytes that are no
 * instruction, or one that we do not know.
 */
bool instruction_decode(struct cursor in, uint64_t address, struct instruction *instruction);

static inline uint64_t instruction_end(const struct instruction *instruction)
{
    return instruction->address + instruction->size;
}

/* Whether it can lead to the instruction after it. */
static inline bool instruction_goes_on(const struct instruction *instruction)
{
    return instruction->exit == EXIT_NEXT || instruction->exit == EXIT_BRANCH ||
           instruction->exit == EXIT_CALL || instruction->exit == EXIT_SYSCALL;
}

/* Less than 0 if it lowers the stack pointer, more than 0 if it raises or restores it. */
static inline int instruction_stack_change(const struct instruction *instruction)
{
    if (instruction->clobbers >> RS_REG_SP & 1)
        return -1;
    for (const struct move *move = instruction->moves;
         move < instruction->moves + instruction->move_count; move++)
        if (move->kind != MOVE_STORE && move->to == RS_REG_SP)
            return move->kind == MOVE_LOAD || move->from != RS_REG_SP || move->offset > 0 ? 1 : -1;
    return 0;
}

/* From a register other than itself and the frame pointer. */
static inline bool instruction_computes_sp(const struct instruction *instruction)
{
    const struct move *move = instruction->moves;
    return instruction->move_count == 1 && move->to == RS_REG_SP &&
           (move->kind == MOVE_SUM ||
            (move->kind == MOVE_ADD && move->from != RS_REG_SP && move->from != RS_REG_FP));
}

static inline void instruction_move(struct instruction *instruction, enum move_kind kind,
                                    unsigned to, unsigned from, int64_t offset)
{
    instruction->moves[instruction->move_count++] =
        (struct move){kind, (uint8_t)to, (uint8_t)from, NO_REGISTER, (int32_t)offset};
}
