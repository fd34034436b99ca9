/*
 * Code that stands for an interpreter's loop: its JIT's, where that works in the loop's frame, and
 * parts of the loop that the compiler has moved away. No state. The dispatch thread's.
 */
#pragma once

#include "runtimes/resolver.h"

/* How the process's generated code goes back to its interpreter; NULL if that is by a return. */
const struct flow_dispatch *loops_find_dispatch(const struct frame_resolver *resolver);
/* Hands a stack's native frames to each runtime's `gather_loop`. */
void loops_gather(const struct frame_resolver *resolver, struct code_address *frames, size_t count);
