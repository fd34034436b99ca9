/*
 * Follows processes through notices and rundowns, and describes each to the recordings that want
 * it. It follows every process that starts in our PID namespace, since any may become a target by
 * joining a cgroup. The dispatch thread's.
 */
#pragma once

#include "record/pipeline.h"

struct tracker {
    struct engine *engine;
    struct tables *tables;
    struct subscriber *subscribers[RS_SLOTS];
    struct map processes;     /* by PID */
    uint64_t uncertain_until; /* notices before this may be missing */
    uint64_t checked_at;
    /* Of the record in hand. */
    uint64_t time;
    uint64_t late;
};

void tracker_deinit(struct tracker *tracker);

void tracker_notice(struct tracker *tracker, const struct message *message);
/* From a rundown for one recording. */
void tracker_facts(struct tracker *tracker, unsigned slot, const struct process_facts *facts);
/* The sample's process, read again from /proc if need be; NULL only without memory. */
struct process *tracker_sampled(struct tracker *tracker, const struct rs_sample *sample);

void tracker_detach(struct tracker *tracker, unsigned slot);
/* Forgets processes that ended a while ago. */
void tracker_sweep(struct tracker *tracker);
