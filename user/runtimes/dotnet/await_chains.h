/*
 * Turns .NET's task events, in time order, into those of the task model.
 *
 * .NET has a task for each call of an async method that had to wait, and says which of them each
 * awaits. A call that is awaited as soon as it returns is a frame of its caller's logical stack;
 * any other starts a stack of its own, and is what the model knows as a task. Callers make theirs
 * after their callees, so that is decided only by the thread's next events.
 *
 * Zeroed, but for the first four, is empty. One thread at a time.
 */
#pragma once

#include "async/event.h"

enum await_step_type {
    AWAIT_CALLED, /* name */
    AWAIT_WAITS,  /* `id` for `awaited` */
    AWAIT_ENTERED,
    AWAIT_LEFT, /* whatever the thread last entered */
    AWAIT_RETURNED,
    AWAIT_LOST, /* events are missing */
};

struct await_step {
    uint64_t time;
    uint32_t tid;
    uint32_t id;
    union {
        uint32_t awaited;
        uint32_t outcome;
    };
    uint8_t type;
    struct task_frame *name; /* borrowed */
};

struct await_chains {
    /* Takes over the event's references. Its pid is not set. */
    void (*tell)(void *context, uint64_t time, const struct task_event *event);
    void *context;
    struct task_frames *frames;
    size_t most_calls;

    struct map calls;
    struct map threads;
    uint64_t generation;
};

void await_chains_deinit(struct await_chains *chains);
size_t await_chains_bytes(const struct await_chains *chains);

void await_chains_apply(struct await_chains *chains, const struct await_step *step);
/* Calls from before this time that nothing has awaited are tasks. */
void await_chains_decide(struct await_chains *chains, uint64_t before);
