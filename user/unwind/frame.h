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
    bool below_handler; /* a callee is installing a handler, whose frame is still to come */
    uint32_t *effort;   /* as in unwind_process, but never NULL */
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
 * Steps by a row of the frame's file, unless the instructions show it to be false. Returns
 * RS_STOP_NONE if it moved, as do the other steps.
 */
enum rs_stop frame_step_by_data(struct frame *frame, const struct cfi_row *row);
/* For a row that there is no reason to doubt, until it leads nowhere. */
enum rs_stop frame_step_by_exact_row(struct frame *frame, const struct cfi_row *row);
/* Returns whether the row needs the frame pointer, and that was lost and is now known. */
bool frame_find_lost_fp(struct frame *frame, const struct cfi_row *row);
/* For a function of CFI_INSTALLS_HANDLER. */
enum rs_stop frame_step_from_installer(struct frame *frame, const struct cfi_row *row);
/* For each frame after that, before it is looked up. */
void frame_check_for_handler(struct frame *frame);
/* For code with no unwind data: moves to the caller only if the code bears that out. */
enum rs_stop frame_step_without_data(struct frame *frame);

/* An address inside the running or calling instruction. */
static inline uint64_t frame_address(const struct frame *frame)
{
    return frame->registers.value[RS_REG_PC] - !frame->interrupted;
}

static inline struct flow_code frame_code(const struct frame *frame)
{
    const struct unwind_process *process = frame->process;
    return (struct flow_code){process->context, process->read_code, process->symbol_start};
}

/* Looks for the rule in the instructions. `start` is the function's, or 0. Deinit is needed. */
bool frame_find_flow(const struct frame *frame, uint64_t start, struct flow_result *found);
/* Takes the step, and has the rules learned, if it leads to a return address. */
enum rs_stop frame_step_by_flow(struct frame *frame, const struct flow_result *found);
void frame_teach(const struct frame *frame, struct flow_lesson lesson);
/* Has a compact rule learned for this frame's instruction. */
void frame_learn(const struct frame *frame, uint32_t rule);

enum call {
    NO_CALL,
    CALL_ANYWHERE, /* indirect, through a PLT stub, by a signal, or in generated code */
    CALL_DIRECT,   /* to `target` */
};

/* So may a word that cannot be read or afforded, or that points to code that cannot be read. */
bool frame_may_hold_return_address(struct frame *frame, uint64_t from, uint64_t to);

/* The architecture's part. What comes before a word that may be a return address. */
enum call frame_call_before(const struct frame *frame, uint64_t address, uint64_t *target);
/* Returns RS_STOP_NO_UNWIND_DATA unless the frame is a signal's trampoline. */
enum rs_stop frame_step_from_signal(struct frame *frame);
/* Whether the frame is a new thread that has not yet been told from its parent. */
bool frame_is_new_thread(const struct frame *frame);
/*
 * Follows the frame pointer; unless `is_trusted`, only if that can skip no caller. Sets `is_own`
 * if it will be the frame's own at this address every time. Returns whether it moved.
 */
bool frame_step_by_frame_pointer(struct frame *frame, bool is_trusted, bool *is_own);

#ifdef RS_COMPAT_ELF_MACHINE
/* Its part for 32-bit code: a whole step, and our number (or RS_REG_COUNT) for such a register. */
enum rs_stop frame_step_compat(struct frame *frame, uint64_t address);
uint8_t compat_register(uint64_t number);
#else
#define frame_step_compat(frame, address) RS_STOP_32_BIT
#define compat_register(number) RS_REG_COUNT
#endif
