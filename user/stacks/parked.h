/* The user stacks of waits that have begun and not ended. Zeroed is empty. One thread at a time. */
#pragma once

#include "stacks/finish.h"

struct parked {
    struct map by_tid;
};

/* Replaces any stack of that thread. `time` says which of its waits it is for. */
void parked_put(struct parked *parked, uint32_t tid, uint64_t time, const struct user_stack *stack);
/* Gives an empty, incomplete stack if there is none. The places last until the thread's is dropped.
 */
void parked_get(const struct parked *parked, uint32_t tid, uint64_t time, struct user_stack *stack);
void parked_drop(struct parked *parked, uint32_t tid);
void parked_clear(struct parked *parked);
