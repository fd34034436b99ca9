/*
 * Reads the memory that one process shares through libringside, and switches its events on and off.
 *
 * The process may write anything there at any time. So only the header is mapped, each of its words
 * is checked after it is loaded, and events are decoded from a copy. Whatever goes wrong with a
 * thread's ring has one remedy: tell the model of a gap, drop what the ring holds, and raise the
 * revision, at which the thread starts afresh.
 *
 * Nothing here waits for the process: workers read /proc and give memory back. One thread at a
 * time.
 */
#pragma once

#include "async/event.h"
#include "async/lookup.h"

struct async_round {
    /*
     * Takes over the event's references, or returns false. It must not refuse one that is `vital`.
     */
    bool (*put)(void *context, uint64_t time, const struct task_event *event, bool vital);
    void *context;
    uint64_t now;  /* read before the round: what was published by then is not left for the next */
    size_t quota;  /* events, with labels counted by their size. The rest are lost */
    bool accounts; /* gives each thread's counts now, not when they are next due */
    bool is_last;  /* no round follows, so a ring is read even if its thread is not yet known */
    uint64_t watermark; /* no unread event is as old as this */
};

struct async_buffers;

/* The memory for the names and stacks of all processes. `bytes` and `members` start at 0. */
struct async_pool {
    size_t limit;
    size_t bytes;
    size_t members;
};

struct async_buffers_options {
    int fd;                       /* taken over, as are the namespaces, even after a failure */
    struct namespaces namespaces; /* with the process's id */
    struct workers *workers;      /* borrowed */
    unsigned groups;              /* enum rs_async_control */
    bool just_made;               /* what the program has already written is news */
    size_t names_limit;
    struct async_pool *pool; /* borrowed; its members are used by one thread at a time */
};

/* Returns -EBUSY if another recorder has it, or -EPROTO if it is not what the library makes. */
int async_buffers_create(const struct async_buffers_options *options,
                         struct async_buffers **result);
/* Switches the events off. */
void async_buffers_destroy(struct async_buffers *buffers);

/* The clock stays as it was. Each thread follows at its next hook. */
void async_buffers_switch(struct async_buffers *buffers, unsigned groups);

/* Reads every ring, and reclaims those of idle and dead threads. Returns the events found. */
size_t async_buffers_read(struct async_buffers *buffers, const struct async_round *round);
/* The earliest watermark of a round in which a ring began to wait for its thread, or UINT64_MAX. */
uint64_t async_buffers_watermark(const struct async_buffers *buffers);
size_t async_buffers_bytes(const struct async_buffers *buffers);
