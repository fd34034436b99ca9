/* Go. Its names, unwind data and lines are in its files: see format.h. No state. */
#pragma once

#include "runtimes/runtime.h"

extern const struct runtime go_runtime;

/*
 * For a thread that is not running: the stack that it is on, and the one that it came from, which
 * is its goroutine's or its own. One that cannot be found is left as it was.
 */
void go_find_stacks(const struct rs_thread *thread, struct stack_range *current,
                    struct stack_range *other);
