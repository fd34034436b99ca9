/* Every thread of a process at one instant, unwound and named. One thread at a time. */
#pragma once

#include "base/text.h"
#include "snapshot/lister.h"
#include "suspend/instant.h"

/* Beyond the capture's own deadline, and renewed whenever more threads are stopped. */
#define SNAPSHOT_LEASE_NS (2 * NS_PER_SECOND)

struct snapshot_thread {
    pid_t tid;
    char *name;                           /* escaped, as are the frames */
    const char *state;                    /* such as "sleeping" */
    char system_call[32];                 /* the one that it waits in, or "" */
    ARRAY(char *) frames;                 /* root first */
    uint64_t mutex;                       /* the address of the one that it waits for, or 0 */
    pid_t holder_tid;                     /* as the target numbers it, if `holder` is NULL */
    const struct snapshot_thread *holder; /* NULL if that has exited, or is in another process */
    unsigned deadlock; /* from 1, the cycle of waits that it is part of; else 0 */
};

struct snapshot {
    pid_t pid;
    char *command;
    uint64_t paused;
    bool exact;
    unsigned deadlocks;
    ARRAY(struct snapshot_thread) threads; /* by id */
    struct buffer trace;                   /* the same stacks as a trace, one sample each */
};

struct snapshot_settings {
    bool no_runtimes;
    size_t memory; /* its own budget, which decides how much of the target's files is kept */
    struct lister *lister; /* may be NULL */
};

/* Deinit is safe after a failure. */
int snapshot_take(struct snapshot *snapshot, pid_t pid, bool no_runtimes, struct error *error);
/* The same through a hold of the caller's. A process that it has suspended stays so. */
int snapshot_take_with(struct snapshot *snapshot, struct hold *hold,
                       const struct snapshot_settings *settings, struct error *error);
void snapshot_deinit(struct snapshot *snapshot);
