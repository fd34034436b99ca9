/*
 * One look at a process through /proc, made by a worker, since the process can make it wait.
 *
 * A counted reference. Any thread, but only one may take the findings. Releasing a lookup that has
 * not run is safe, and closes nothing but proven shared memory.
 */
#pragma once

#include "async/namespaces.h"
#include "os/workers.h"

/* How long the order of all events may be held back for a lookup. */
#define ASYNC_LOOKUP_GRACE_NS 1000000000ull

/* Where a process has mapped libringside's marker. */
struct async_marker {
    pid_t pid;
    pid_t tid; /* the thread to try first */
    uint64_t start;
    uint64_t end;
    uint64_t inode;
};

struct async_findings {
    int status; /* unless it is 0, there is nothing to own */
    int fd;     /* the shared memory; -1 from async_lookup_threads */
    struct namespaces namespaces;
    bool has_steady_cycles;
};

struct async_lookup;

/* Opens the shared memory, and reads the process's clock and thread ids. */
int async_lookup_marker(struct workers *workers, int procfs, const struct async_marker *marker,
                        struct async_lookup **result);
/* Makes a refreshed copy of `known`. */
int async_lookup_threads(struct workers *workers, const struct namespaces *known,
                         struct async_lookup **result);

struct async_lookup *async_lookup_hold(struct async_lookup *lookup);
/* Accepts NULL. */
void async_lookup_release(struct async_lookup *lookup);

/* Never waits. Returns 0 if it has run, -ETIMEDOUT while it is overdue, else -EINPROGRESS. */
int async_lookup_status(struct async_lookup *lookup);
/* Waits until it has run or is overdue. */
void async_lookup_await(struct async_lookup *lookup);
/* For a lookup that has run. Gives the caller what was found, and releases the lookup. */
struct async_findings async_lookup_finish(struct async_lookup *lookup);
