/* Puts an interpreter's frames among the native ones. No state. */
#pragma once

#include "stacks/finish.h"

/* The words that BPF or a runtime_reader added after a sample's native frames. */
struct interpreted {
    const uint64_t *words;
    size_t count;
    enum rs_stop stop;
    size_t native_count;
};

struct interpreted interpreted_of(const struct rs_sample *sample);

/*
 * `stack` has the native frames. Those from `first_unwound` on were unwound here, and have their
 * stack pointers in `stack_pointers`; the others are as the kernel numbered them.
 */
void interpreted_merge(const struct interpreted *interpreted, struct visit *visit,
                       const uint64_t *stack_pointers, size_t first_unwound,
                       struct user_stack *stack);
