/*
 * The processes that the daemon suspends, or takes snapshots of. Each has a thread of its own while
 * it is held or has tasks, because those can take seconds and a hold belongs to one thread.
 * The control thread's.
 */
#pragma once

#include <stdatomic.h>

#include "control/protocol.h"
#include "snapshot/snapshot.h"

enum hold_action {
    HOLD_TASK_SUSPEND,
    HOLD_TASK_RESUME,
    HOLD_TASK_SNAPSHOT,
    HOLD_TASK_SNAPSHOT_WITH_TASKS, /* the parked tasks of the process */
};

struct hold_task {
    enum hold_action action;
    uint64_t lease;
    atomic_uint references;
    struct hold_task *next;
    /* The worker sets `done` last. Only then may the members below it be read. */
    atomic_bool done;
    pid_t pid;
    int status;
    struct error error;
    struct hold_report report;
    struct snapshot snapshot;
};

/* The owner zeroes the workers, and fills in the rest. */
struct holds {
    int procfs;                         /* borrowed, as is the wake-up descriptor */
    int wakeup;                         /* rung when a task is done, or a hold ends */
    struct snapshot_settings snapshots; /* its lister may be taken away while there is no worker */
    ARRAY(struct hold_worker *) workers;
};

/* The caller releases the task, whether or not it is done. */
int holds_submit(struct holds *holds, pid_t pid, enum hold_action action, uint64_t lease,
                 struct hold_task **result, struct error *error);
void hold_task_release(struct hold_task *task);

/* Joins the workers that have ended. Returns whether none is left. */
bool holds_collect(struct holds *holds);
/* A process that is held, or about to be; or 0. */
pid_t holds_find_held(const struct holds *holds);
void holds_resume_all(struct holds *holds);

json_t *holds_status(const struct holds *holds);
