/*
 * A rundown for one output: lists the targets, has workers read them, and sends each reading
 * through the merge like any live event. It goes in short steps. If a process is stuck, or the
 * output has had no room for three seconds, the trace says that it is incomplete. Zeroed is idle.
 * The control thread's.
 */
#pragma once

#include "recording/slot.h"

enum rundown_reason {
    RUNDOWN_START,
    RUNDOWN_LOSS,
    RUNDOWN_REQUEST,
    RUNDOWN_SETTINGS,
    RUNDOWN_STOP,
};

struct rundown_reading {
    pid_t pid;
    uint64_t ordered_at;
    struct process_reading *reading;
};

struct rundown_job {
    const struct slot *slot; /* NULL while it is idle */
    uint64_t output;
    struct queue *queue;
    enum rundown_reason reason;
    struct pid_list list;
    size_t next;                            /* in the list */
    ARRAY(struct rundown_reading) readings; /* those under way, the oldest first */
    bool is_unstarted;                      /* the list is a command that has not been released */
    bool has_listed_again;
    bool is_complete;
    size_t forbidden;
    uint64_t blocked_since; /* when the output was found to have no room; 0 if it has */
    uint64_t waited;        /* for room, in all */
    bool is_resting;        /* its last step asked for a pause */
    bool awaits_start;      /* all is sent but its end, which marks where sampling starts */
    bool has_successor;
    enum rundown_reason next_reason;
};

/* If one is under way, the new one follows it. */
void rundown_job_begin(struct rundown_job *job, const struct slot *slot, uint64_t output,
                       struct queue *queue, enum rundown_reason reason);
/*
 * Returns when it wants its next step: UINT64_MAX once it is idle, or `awaits_start`. The caller
 * ends one that awaits the start, just before it first enables the slot.
 */
uint64_t rundown_job_step(struct rundown_job *job);
void rundown_job_end(struct rundown_job *job);
