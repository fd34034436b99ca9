/*
 * Follows processes through notices and rundowns, and describes each to the outlets that want
 * it. It follows every process that starts in our PID namespace, since any may become a target by
 * joining a cgroup. The dispatch thread's.
 */
#pragma once

#include "record/pipeline.h"

struct tracker {
    struct engine *engine;
    struct tables *tables;
    struct subscriber *subscribers[RS_SLOTS];
    struct sink *sinks[MAX_OUTLETS];
    uint64_t outlets;          /* those that have a sink */
    struct buffer own_cgroups; /* the text of our /proc/PID/cgroup, once it is needed */
    struct map processes;      /* by PID */
    uint64_t uncertain_until;  /* notices before this may be missing */
    uint64_t checked_at;
    /* Of the record in hand. */
    uint64_t time;
    uint64_t late;
};

void tracker_deinit(struct tracker *tracker);

void tracker_notice(struct tracker *tracker, const struct message *message);
/* From a rundown. */
void tracker_facts(struct tracker *tracker, uint64_t outlets, const struct process_facts *facts);
/* The sample's process, read again from /proc if need be; NULL only without memory. */
struct process *tracker_sampled(struct tracker *tracker, const struct rs_sample *sample);

/* Takes an RS_RECORD_CGROUP. */
void tracker_change_cgroup(struct tracker *tracker, const struct rs_sample *change);
/* Takes an RS_RECORD_DEATH, and returns whether it is news. */
bool tracker_death(struct tracker *tracker, const struct rs_sample *death);

/* These outlets get nothing more about a process until it is sampled again, or in a rundown. */
void tracker_forget(struct tracker *tracker, uint64_t outlets);
/* Forgets processes that ended a while ago. */
void tracker_sweep(struct tracker *tracker);
