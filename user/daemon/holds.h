/*
 * The processes that the daemon suspends, or takes snapshots of. Each has a thread of its own while
 * it is held or has orders, because those can take seconds and a hold belongs to one thread.
 * The control thread's.
 */
#pragma once

#include <stdatomic.h>

#include "control/protocol.h"
#include "snapshot/snapshot.h"

enum order_kind {
    ORDER_SUSPEND,
    ORDER_RESUME,
    ORDER_SNAPSHOT,
};

struct order {
    enum order_kind kind;
    uint64_t lease;
    atomic_uint references;
    struct order *next;
    /* The rest may be read once this is set. */
    atomic_bool done;
    pid_t pid;
    int status;
    struct error error;
    struct hold_report report;
    struct snapshot snapshot;
};

/* Zeroed, apart from the borrowed descriptors, is empty. */
struct holds {
    int procfs;
    int wakeup; /* rung when an order is done, or a hold ends */
    bool no_runtimes;
    ARRAY(struct hold_worker *) hold_workers;
};

/* The caller releases the order, whether or not it is done. */
int holds_order(struct holds *holds, pid_t pid, enum order_kind kind, uint64_t lease,
                struct order **result, struct error *error);
void order_release(struct order *order);

/* Takes back the threads that have ended. Returns whether none is left. */
bool holds_collect(struct holds *holds);
/* A process that is held, or about to be; or 0. */
pid_t holds_find_held(const struct holds *holds);
void holds_resume_all(struct holds *holds);

json_t *holds_status(const struct holds *holds);
