/*
 * User stacks that were sent when their waits began, a few for each thread, for the wait records
 * that refer to them. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "abi/threads.h"
#include "stacks/finish.h"

struct parked {
    struct map stacks; /* by thread and way */
};

void parked_put(struct parked *parked, uint32_t tid, unsigned way, uint64_t time,
                const struct user_stack *stack);
/* Gives an empty, incomplete stack if it is not there. The places last until the next change. */
void parked_get(const struct parked *parked, uint32_t tid, const struct rs_wait *wait,
                struct user_stack *stack);
void parked_drop_thread(struct parked *parked, uint32_t tid);
void parked_clear(struct parked *parked);
