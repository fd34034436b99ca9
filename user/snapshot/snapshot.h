/*
 * Every thread of a process at one instant, unwound and named, and perhaps its parked tasks. One
 * thread at a time.
 */
#pragma once

#include "base/text.h"
#include "snapshot/lister.h"
#include "suspend/instant.h"

/* Beyond the capture's own deadline, and renewed whenever more threads are stopped. */
#define SNAPSHOT_LEASE_NS (2 * NS_PER_SECOND)

/* Texts are offsets for snapshot_text, and are escaped. Equal texts have one offset; "" has 0. */
struct snapshot_frame {
    uint32_t label;
    uint32_t file;
    uint32_t line; /* 0 if it is unknown */
};

struct snapshot_stack {
    ARRAY(struct snapshot_frame) frames; /* root first */
};

struct snapshot_thread {
    pid_t tid;
    char *name;                           /* escaped */
    const char *state;                    /* such as "sleeping" */
    char system_call[32];                 /* the one that it waits in, or "" */
    uint32_t stack;                       /* an index in `stacks` */
    uint64_t mutex;                       /* the address of the one that it waits for, or 0 */
    pid_t holder_tid;                     /* as the target numbers it, if `holder` is NULL */
    const struct snapshot_thread *holder; /* NULL if that has exited, or is in another process */
    unsigned deadlock; /* from 1, the cycle of waits that it is part of; else 0 */
};

struct snapshot_task {
    uint64_t id;
    uint32_t name;
    uint32_t labels; /* `key=value` lines, each escaped by itself */
};

/* The tasks of one kind that wait for one reason at one place. */
struct snapshot_task_group {
    uint32_t kind;
    uint32_t state;
    uint32_t stack;
    ARRAY(struct snapshot_task) tasks; /* by id */
};

struct snapshot {
    pid_t pid;
    char *command;
    uint64_t paused;
    bool exact;
    unsigned deadlocks;
    ARRAY(struct snapshot_thread) threads; /* by id */
    ARRAY(struct snapshot_stack) stacks;   /* no two are equal */
    struct buffer texts;
    struct buffer trace; /* the same stacks as a trace, with one sample for each thread */

    bool lists_tasks;
    size_t task_count;
    ARRAY(struct snapshot_task_group) task_groups; /* the smallest first */
    struct error tasks_cut;                        /* why tasks may be missing; empty if none is */
    size_t memory;                                 /* that a report of the tasks may take */
};

struct snapshot_settings {
    bool no_runtimes;
    bool lists_tasks;
    size_t memory; /* its own budget, which decides how much of the target's files is kept */
    struct lister *lister; /* may be NULL */
};

/* Deinit is safe after a failure. */
int snapshot_take(struct snapshot *snapshot, pid_t pid, const struct snapshot_settings *settings,
                  struct error *error);
/* The same through a hold of the caller's. A process that it has suspended stays so. */
int snapshot_take_with(struct snapshot *snapshot, struct hold *hold,
                       const struct snapshot_settings *settings, struct error *error);
void snapshot_deinit(struct snapshot *snapshot);

static inline const char *snapshot_text(const struct snapshot *snapshot, uint32_t offset)
{
    return (const char *)snapshot->texts.data + offset;
}
