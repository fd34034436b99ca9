/*
 * The tasks of one process that are on no thread, such as parked goroutines, as its runtimes list
 * them for a snapshot. A task's stack is words and notes, as a sleeping thread's is, and is named
 * later by the runtime's `take_note` and `name_frame`. Equal stacks and equal notes are kept once.
 *
 * The process runs on meanwhile. A runtime therefore checks again what it has read of a task, and
 * gives RS_STOP_NOT_CAPTURED and no frames for one that keeps changing. For each task it does:
 *
 *     struct thread_reading *reading = parked_begin(list);
 *     ...add frames to reading->words, leaf first, and set reading->stop...
 *     if (!parked_add(list, task))
 *         return;
 *
 * It reads the target's memory on the caller's thread, so it belongs where waiting is allowed. One
 * thread at a time.
 */
#pragma once

#include "runtimes/runtime.h"

#define PARKED_MAX_TEXT 256 /* longer names and states are cut */

struct parked_task {
    const char *kind;  /* what users call one, such as "goroutine"; a literal */
    uint64_t id;       /* as the runtime numbers it, or its address */
    const char *name;  /* the program's own bytes; NULL or "" if it has none */
    const char *state; /* why it waits, in the runtime's words, such as "chan receive" */
};

/* A task as the list keeps it. The numbers are offsets in the list's `store`. */
struct parked_entry {
    const char *kind;
    uint64_t id;
    uint32_t name;
    uint32_t state;
    uint32_t stack; /* of an rs_stack_event, whose header has no time */
};

struct parked_list {
    /* A thread that lived at the snapshot. Read memory by its `tid`. It has no registers. */
    struct rs_thread thread;
    ARRAY(struct parked_entry) entries;
    struct buffer store;
    struct buffer notes; /* whole rs_runtime_note records */
    bool has_lister;     /* some runtime of the process can list tasks */
    struct error cut;    /* why tasks may be missing; empty if none is */

    /* Private. */
    size_t limit;
    uint64_t deadline;
    struct map known; /* offsets in `store` plus one, by the hashes of what is there */
    struct map noted; /* the hashes of the notes */
    struct thread_reading reading;
};

/* It takes no more tasks once it holds `limit` bytes, or after `deadline`. */
void parked_init(struct parked_list *list, const struct rs_thread *thread, size_t limit,
                 uint64_t deadline);
void parked_deinit(struct parked_list *list);
/* Has each runtime of the process add its tasks. Those with equal stacks then come together. */
void parked_ask_runtimes(struct parked_list *list, const struct process_facts *facts);

/*
 * Empties the reading that the next parked_add takes, and returns it. It suits host_walker_begin.
 * Native frames, if there are any, come first. Anchors are left out of the stack.
 */
struct thread_reading *parked_begin(struct parked_list *list);
/* Copies the task and the reading. Returns false if the list is cut, and the runtime is to stop. */
bool parked_add(struct parked_list *list, struct parked_task task);
/* For a long search to ask now and then. Returns false, and cuts the list, after the deadline. */
bool parked_has_time(struct parked_list *list);
/* Says why tasks may be missing, in words that follow "the list of tasks is cut short: ". */
void parked_cut(struct parked_list *list, const char *reason);

static inline const char *parked_text(const struct parked_list *list, uint32_t offset)
{
    return (const char *)list->store.data + offset;
}

static inline struct rs_stack_event *parked_stack(const struct parked_list *list, uint32_t offset)
{
    return (void *)(list->store.data + offset);
}
