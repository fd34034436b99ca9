/*
 * One frame of a user-space unwind, and the ways to leave it. Private to unwind. It borrows the
 * process and the copy. One thread at a time.
 */
#pragma once

#include "unwind/unwinder.h"

/* No function has a frame pointer this far from its stack pointer. */
#define FRAME_MAX_SIZE (8u << 20)

struct frame {
    const struct unwind_process *process;
    const struct rs_copy *copy;
    struct unwind_code code;
    struct rs_registers registers;
    bool interrupted;   /* pc is an instruction about to run, not a return address */
    bool named_by_pc;   /* a step found that no call comes before this return address */
    enum rs_stop fault; /* why the last read failed */
};

static inline bool frame_knows(const struct frame *frame, uint64_t number)
{
    return number < RS_REG_COUNT && frame->registers.known & RS_REG_BIT(number);
}

static inline size_t frame_word_size(const struct frame *frame)
{
    return frame->process->is_compat ? 4 : 8;
}

bool frame_read(struct frame *frame, uint64_t address, size_t size, uint64_t *value);

/* `cfa` is put on the stack first, unless it is NULL. */
bool frame_evaluate(struct frame *frame, const struct cfi_rule *rule, const uint64_t *cfa,
                    uint64_t *value);

/* Returns RS_STOP_NONE if it moved to the caller. */
enum rs_stop frame_step_by_row(struct frame *frame, const struct cfi_row *row);

/*
 * The architecture's part, for code with no unwind data: moves to the caller only if the code
 * around the return address bears that out. Returns RS_STOP_NONE if it moved.
 */
enum rs_stop frame_step_without_data(struct frame *frame);

#ifdef RS_AARCH64
/* On entry the return address is in a register, which no move of the stack pointer hides. */
#define frame_belies_row(frame, row) false
#else
/*
 * Whether the row is that of a function's entry, though the code has since made a frame. Assembly
 * may have unwind data that only marks where a function begins and ends.
 */
bool frame_belies_row(const struct frame *frame, const struct cfi_row *row);
#endif

#ifdef RS_COMPAT_ELF_MACHINE
/* Its part for 32-bit code: a whole step, and our number (or RS_REG_COUNT) for such a register. */
enum rs_stop frame_step_compat(struct frame *frame, uint64_t address);
uint8_t compat_register(uint64_t number);
#else
#define frame_step_compat(frame, address) RS_STOP_32_BIT
#define compat_register(number) RS_REG_COUNT
#endif
