/*
 * Follows processes through notices and rundowns, and describes each to the outputs that want
 * it. It follows every process that starts in our PID namespace, since any may become a target by
 * joining a cgroup. The dispatch thread's.
 */
#pragma once

#include "engine/pipeline.h"

struct process_table {
    struct engine *engine;
    struct tables *tables;
    struct slot_state *slot_states[RS_SLOTS];
    struct queue *queues[MAX_OUTLETS];
    uint64_t outputs;          /* those that have a queue */
    struct buffer own_cgroups; /* the text of our /proc/PID/cgroup, once it is needed */
    struct map processes;      /* by PID */
    uint64_t uncertain_until;  /* notices before this may be missing */
    uint64_t checked_at;
    /* Of the record in hand. */
    uint64_t time;
    uint64_t late;
};

void process_table_deinit(struct process_table *process_table);

void process_table_notice(struct process_table *process_table, const struct message *message);
/* From a rundown. */
void process_table_facts(struct process_table *process_table, uint64_t outputs,
                         const struct process_facts *facts);
/* The sample's process, read again from /proc if need be; NULL only without memory. */
struct process *process_table_sampled(struct process_table *process_table,
                                      const struct rs_sample *sample);

/* Takes an RS_RECORD_CGROUP. */
void process_table_change_cgroup(struct process_table *process_table,
                                 const struct rs_sample *change);
/* Takes an RS_RECORD_DEATH, and returns whether it is news. */
bool process_table_death(struct process_table *process_table, const struct rs_sample *death);

/* These outputs get nothing more about a process until it is sampled again, or in a rundown. */
void process_table_forget(struct process_table *process_table, uint64_t outputs);
/* Forgets processes that ended a while ago. */
void process_table_sweep(struct process_table *process_table);
