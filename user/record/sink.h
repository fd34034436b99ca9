/*
 * The last stage of one outlet: a queue, and a thread that names, encodes, compresses and writes.
 * A slow disk or a stalled pipe fills only this queue; samples are then dropped and counted.
 *
 * One thread puts, in time order, and ends with sink_put_end. Any thread may read the progress.
 */
#pragma once

#include "async/model.h"
#include "record/destination.h"
#include "stacks/interner.h"

struct sink_options {
    struct destination *destination; /* borrowed */
    unsigned cpu_count;
    struct budget *budget;
    struct kallsyms *kallsyms;
    size_t queue_limit;
    size_t intern_limit;
    uint64_t full_size; /* the bell is rung when a trace reaches this size, unless it is 0 */
    int bell;           /* borrowed; also rung for a sync, a failure and the end of a trace */
    bool opens_at_once; /* create writes the header, and returns the error if that fails */
    bool syncs_at_end;
};

/* Over all of its traces. */
struct sink_progress {
    struct trace_totals totals;
    uint64_t known_lost; /* with those that the trace does not have yet */
    uint64_t waits;
    uint64_t lost_events;
    struct task_counts task_events;
    uint64_t bytes;
    uint64_t traces;      /* that have ended */
    uint64_t trace_bytes; /* of the one in hand */
    uint64_t ticket;      /* of the last sync that is done */
    int status;           /* of writing */
    bool done;
};

struct sink_sync {
    uint64_t ticket;
    bool durable;
};

struct sink;

int sink_create(const struct sink_options *options, struct sink **result);
/* Waits for the thread, so call it once the progress says `done`. */
void sink_destroy(struct sink *sink);

struct sink_progress sink_progress(struct sink *sink);
bool sink_has_room(struct sink *sink);

/* `time` is the record's place in the order. */
void sink_put_sample(struct sink *sink, uint64_t time, unsigned cpu, const struct rs_sample *sample,
                     enum trace_unwinder unwinder, const struct user_stack *stack);
/* Only for the progress: the trace learns of them from the gap in the numbers. */
void sink_note_lost(struct sink *sink, uint64_t samples);
/* For an RS_RECORD_WAIT. */
void sink_put_wait(struct sink *sink, uint64_t time, const struct rs_sample *sample,
                   const struct user_stack *stack);

enum sink_priority {
    SINK_DROPPABLE, /* a live event; a drop is counted */
    SINK_ALWAYS,
};

/* `module` is for a mapping, and else NULL. */
void sink_put_record(struct sink *sink, const struct trace_record *record, struct module *module,
                     enum sink_priority priority);
/* How much of the queue news of tasks may fill, so that it never crowds out samples. */
enum sink_share {
    SINK_HALF,
    SINK_MOST,
    SINK_BEYOND, /* as far as the whole budget goes, unless the output has stalled */
};

void sink_put_task(struct sink *sink, uint64_t time, const struct task_news *news,
                   enum sink_share share);
/* A snapshot's own trace. */
void sink_put_snapshot(struct sink *sink, uint64_t time, const void *trace, size_t size);
void sink_put_flush(struct sink *sink, uint64_t time);
void sink_put_sync(struct sink *sink, uint64_t time, struct sink_sync sync);
/* Ends the trace. A start record must follow, which begins the next. */
void sink_put_cut(struct sink *sink, uint64_t time);
void sink_put_end(struct sink *sink, uint64_t time);
/* Hands what has been put to the thread. */
void sink_publish(struct sink *sink);
