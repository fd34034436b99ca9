/*
 * The last stage of one output: a queue, and a thread that names, encodes, compresses and writes.
 * A slow disk or a stalled pipe fills only this queue; samples are then dropped and counted.
 *
 * One thread puts, in time order, and ends with queue_put_end. Any thread may read the progress.
 */
#pragma once

#include "async/model.h"
#include "output/storage.h"
#include "stacks/interner.h"

struct queue_options {
    struct storage *storage; /* borrowed */
    unsigned cpu_count;
    struct budget *budget;
    struct kallsyms *kallsyms;
    size_t queue_limit;
    size_t intern_limit;
    uint64_t full_size; /* the wake-up is rung when a trace reaches this size, unless it is 0 */
    int wakeup;         /* borrowed; also rung for a sync, a failure and the end of a trace */
    bool opens_at_once; /* create writes the header, and returns the error if that fails */
    bool syncs_at_end;
};

/* Over all of its traces. */
struct queue_progress {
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

struct queue_sync {
    uint64_t ticket;
    bool durable;
};

struct queue;

int queue_create(const struct queue_options *options, struct queue **result);
/* Waits for the thread, so call it once the progress says `done`. */
void queue_destroy(struct queue *queue);

struct queue_progress queue_progress(struct queue *queue);
bool queue_has_room(struct queue *queue);

/* `time` is the record's place in the order. */
void queue_put_sample(struct queue *queue, uint64_t time, unsigned cpu,
                      const struct rs_sample *sample, enum trace_unwinder unwinder,
                      const struct user_stack *stack);
/* Only for the progress: the trace learns of them from the gap in the numbers. */
void queue_note_lost(struct queue *queue, uint64_t samples);
/* For an RS_RECORD_WAIT. */
void queue_put_wait(struct queue *queue, uint64_t time, const struct rs_sample *sample,
                    const struct user_stack *stack);

enum queue_priority {
    QUEUE_DROPPABLE, /* a live event; a drop is counted */
    QUEUE_ALWAYS,
};

/* `module` is for a mapping, and else NULL. */
void queue_put_record(struct queue *queue, const struct trace_record *record, struct module *module,
                      enum queue_priority priority);
/* How much of the queue news of tasks may fill, so that it never crowds out samples. */
enum queue_share {
    QUEUE_HALF,
    QUEUE_MOST,
    QUEUE_BEYOND, /* as far as the whole budget goes, unless the output has stalled */
};

void queue_put_task(struct queue *queue, uint64_t time, const struct task_news *news,
                    enum queue_share share);
/* A snapshot's own trace. */
void queue_put_snapshot(struct queue *queue, uint64_t time, const void *trace, size_t size);
void queue_put_flush(struct queue *queue, uint64_t time);
void queue_put_sync(struct queue *queue, uint64_t time, struct queue_sync sync);
/* Ends the trace. A start record must follow, which begins the next. */
void queue_put_cut(struct queue *queue, uint64_t time);
void queue_put_end(struct queue *queue, uint64_t time);
/* Hands what has been put to the thread. */
void queue_publish(struct queue *queue);
