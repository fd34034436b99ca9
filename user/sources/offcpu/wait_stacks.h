/*
 * User stacks that were sent when their waits began, a few for each thread, for the wait records
 * that refer to them. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "abi/threads.h"
#include "stacks/finish.h"

struct wait_stacks {
    struct map stacks; /* by thread and way */
};

void wait_stacks_put(struct wait_stacks *wait_stacks, uint32_t tid, unsigned way, uint64_t time,
                     const struct user_stack *stack);
/* Gives an empty, incomplete stack if it is not there. The places last until the next change. */
void wait_stacks_get(const struct wait_stacks *wait_stacks, uint32_t tid,
                     const struct rs_wait *wait, struct user_stack *stack);
void wait_stacks_drop_thread(struct wait_stacks *wait_stacks, uint32_t tid);
void wait_stacks_clear(struct wait_stacks *wait_stacks);
