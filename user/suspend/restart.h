/*
 * Hides a brief stop from a thread that was just entering a wait. The kernel makes most system
 * calls again after a stop, but fails a few with EINTR, because it does not keep what is left of
 * their time limit. For a wait that has only begun, that is all of it. Private to suspend.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "abi/threads.h"

/* Whether the thread is in a call that a stop fails with EINTR, and that can be made again. */
bool restart_is_needed(const struct rs_thread *thread);

/*
 * The architecture's part, for the tracer of a thread in such a call, once it has stopped. If the
 * call has failed with EINTR, the thread will make it again, unless a signal's handler is to run.
 */
void restart_call(pid_t tid, uint64_t first_argument);
