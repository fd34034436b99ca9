/* Puts the frames that runtimes added to a stack event among the native ones. No state. */
#pragma once

#include "stacks/finish.h"

/* The native frames that user space has unwound from a copy. */
struct unwound_frames {
    size_t first;                   /* SIZE_MAX if there are none */
    const uint64_t *stack_pointers; /* of each of them, by its number in the stack */
    const struct buffer *runs;      /* the groups of those that stand for a run; may be NULL */
};

/* `stack` has the native frames, and their stop. */
void interpreted_merge(const struct rs_stack_event *event, struct frame_resolver *resolver,
                       struct unwound_frames unwound, struct user_stack *stack);
