/*
 * The last stage of one recording: a queue, and a thread that names, encodes, compresses and
 * writes. A slow disk or a stalled pipe fills only this queue; samples are then dropped and
 * counted.
 *
 * One thread puts, in time order, and ends with sink_put_end. Any thread may read the progress.
 */
#pragma once

#include "stacks/interner.h"

struct sink_options {
    int fd; /* borrowed */
    unsigned cpu_count;
    struct budget *budget;
    struct kallsyms *kallsyms;
    size_t queue_limit;
    size_t intern_limit;
};

struct sink_progress {
    struct trace_totals totals;
    uint64_t waits;
    uint64_t lost_events;
    uint64_t bytes;
    int status; /* of writing */
    bool done;
};

struct sink;

/* Writes the trace's header, and returns the error if that fails. */
int sink_create(const struct sink_options *options, struct sink **result);
/* Waits for the thread. If no end was put, it leaves the trace without a footer. */
void sink_destroy(struct sink *sink);

/* Readable once writing has failed or is done. */
int sink_fd(const struct sink *sink);
struct sink_progress sink_progress(struct sink *sink);
bool sink_has_room(struct sink *sink);

/* `time` is the record's place in the order. Returns false if there was no room. */
bool sink_put_sample(struct sink *sink, uint64_t time, unsigned cpu, const struct rs_sample *sample,
                     enum trace_unwinder unwinder, const struct user_stack *stack);

/* The same for an RS_RECORD_WAIT. */
bool sink_put_wait(struct sink *sink, uint64_t time, const struct rs_sample *sample,
                   const struct user_stack *stack);

enum sink_priority {
    SINK_DROPPABLE, /* a live event; a drop is counted */
    SINK_ALWAYS,
};

/* `module` is for a mapping, and else NULL. */
void sink_put_record(struct sink *sink, const struct trace_record *record, struct module *module,
                     enum sink_priority priority);
void sink_put_flush(struct sink *sink, uint64_t time);
void sink_put_end(struct sink *sink, uint64_t time);
/* Hands what has been put to the thread. */
void sink_publish(struct sink *sink);
