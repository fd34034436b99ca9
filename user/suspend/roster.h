/*
 * The threads of a process that a snapshot knows, and the copies of their stacks. A thread is
 * settled while it has a copy that it has not been seen to outdate. Private to suspend.
 *
 * Zeroed, with `reader` set, is empty. One thread at a time.
 */
#pragma once

#include "base/map.h"
#include "runtimes/reader.h"
#include "suspend/instant.h"

struct roster_thread {
    struct rs_thread seen; /* by the last listing that looked at it */
    struct sleeper *copy;  /* NULL while it is unsettled */
    struct mutex_sighting mutex;
    uint64_t listing;   /* the number of the last listing that had it */
    uint64_t copied_in; /* the number of the round that made the copy */
    unsigned moves;     /* copies that it has outdated */
    bool was_running;
    bool held;
};

struct roster {
    struct runtime_reader *reader; /* borrowed */
    struct map threads;            /* by id, as are the two sets */
    struct map unsettled;          /* may have threads that no listing has shown yet */
    struct map mutex_waiters;      /* settled threads that look as if they wait for one */
    size_t bytes;
};

void roster_deinit(struct roster *roster);

struct roster_thread *roster_find(const struct roster *roster, uint32_t tid);
/* A new one is unsettled. Returns NULL without memory. */
struct roster_thread *roster_find_or_add(struct roster *roster, const struct rs_thread *thread);
void roster_remove(struct roster *roster, uint32_t tid);
/* Removes the threads that were not in this listing. */
void roster_keep_listed(struct roster *roster, uint64_t listing);

int roster_unsettle(struct roster *roster, uint32_t tid);
/* Copies the stack. `thread` is in a listing, with its frames. */
int roster_settle(struct roster *roster, const struct rs_thread *thread);

/* Reads who holds each mutex that a settled thread waits for. */
int roster_read_mutexes(struct roster *roster);
/* Whether any of its threads has not exited. */
bool roster_has_living(const struct roster *roster);

/* Moves the threads to the instant, after which the roster is only fit for deinit. */
int roster_collect(struct roster *roster, struct instant *instant);
