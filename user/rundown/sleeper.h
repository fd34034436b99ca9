/* Copies the stack of a thread where it sleeps, without disturbing it. No state. It reads the
 * target's memory on the caller's thread, so it belongs on a worker. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "abi/threads.h"
#include "os/process_handle.h"

struct sleeper {
    struct rs_thread thread;
    bool in_interrupted_call;
    size_t size; /* of the event, and of any RS_RECORD_RUNTIME_NOTEs that follow it */
                 /* As BPF would send it, with kernel frames, a copy and no values. */
    struct rs_stack_event event;
};

/*
 * `thread` is in a listing, with what follows it there. Copies at most `limit` bytes. The caller
 * frees the result, which is NULL only without memory.
 */
struct sleeper *sleeper_copy(const struct rs_thread *thread, size_t limit);

/* Whether a later listing proves that the thread has not run since, so that the copy is right. */
bool sleeper_is_undisturbed(const struct sleeper *sleeper, const struct rs_thread *later);

/*
 * The architecture's part: whether a stop took the thread out of a system call. If so, the thread
 * then has that call's number.
 */
bool sleeper_find_interrupted_call(struct rs_thread *thread);
