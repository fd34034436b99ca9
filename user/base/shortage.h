/*
 * What happens when the system refuses memory. Containers report each refusal here, besides
 * returning it, so that a caller far above can tell that something may be missing from its result.
 * Like the allocator, this is one for the whole process. Any thread.
 */
#pragma once

#include <stdbool.h>

/*
 * `give_up` ends the program: at the first refusal if `at_once`, and else only when a wait for
 * memory runs out. Call before there are other threads.
 */
void shortage_set_policy(void (*give_up)(void), bool at_once);

/* Whether an error is for want of memory or descriptors, and so says nothing of its subject. */
bool shortage_explains(int code);

/* Returns -ENOMEM. */
int shortage_note(void);
/* How many refusals this thread has noted. */
unsigned shortage_count(void);

/* A pause between tries for memory that cannot be done without. `turns` starts at 0. */
void shortage_wait(unsigned *turns);
