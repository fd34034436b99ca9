/* The state of one finish_stack, and its view of the process's code. Private to stacks. */
#pragma once

#include "stacks/finish.h"
#include "unwind/unwinder.h"

struct finishing {
    const struct finish_context *context;
    struct process *process;
    const struct rs_stack_event *event;
    struct mapping *last; /* most frames are in the same mapping as the one before */
    struct frame_resolver resolver;
    const struct user_stack *stack; /* the frames so far */
    struct buffer runs;             /* the groups that steppers have found in the copy */
    uint32_t effort;                /* as in unwind_process */
    uint32_t effort_given;
    enum {
        CODE_UNCHECKED,
        CODE_SAME,
        CODE_CHANGED
    } copied_code; /* since the event's copy of it */
};

enum rs_stop finishing_change_mapping(struct finishing *state, uint64_t address);

/* Sets state->last, or says why the address cannot be placed. */
static inline enum rs_stop finishing_find_mapping(struct finishing *state, uint64_t address)
{
    const struct mapping *last = state->last;
    return last && address >= last->start && address < last->end
               ? RS_STOP_NONE
               : finishing_change_mapping(state, address);
}

/* For the unwinder. Call finishing_settle afterwards. */
struct unwind_process finishing_callbacks(struct finishing *state);
/* Charges the process for the instructions that the unwinder has decoded. */
void finishing_settle(struct finishing *state);
