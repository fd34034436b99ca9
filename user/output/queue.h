/*
 * The last stage of one output: a queue, and a thread that names, encodes, compresses and writes.
 * A slow disk or a stalled pipe fills only this queue; samples are then dropped and counted.
 *
 * One thread puts, in time order, and ends with queue_put_end. Any thread may read the progress.
 */
#pragma once

#include "output/encoder.h"

struct queue;

int queue_create(const struct queue_options *options, struct queue **result);
/* Waits for the thread, so call it once the progress says `done`. */
void queue_destroy(struct queue *queue);

struct queue_progress queue_progress(struct queue *queue);
bool queue_has_room(struct queue *queue);

/* How much room an item needs to be let in. One that is not is counted in the trace. */
enum queue_priority {
    QUEUE_HALF,      /* half of the queue must be free, so that it never crowds out samples */
    QUEUE_MOST,      /* a quarter must be free */
    QUEUE_DROPPABLE, /* it must fit */
    QUEUE_BEYOND,    /* the whole budget must have room, and the storage must not have stalled */
    QUEUE_UNLESS_STALLED,
    QUEUE_ALWAYS,
};

/* `time` is always the item's place in the order. `module` is for a mapping, and else NULL. */
void queue_put_record(struct queue *queue, const struct trace_record *record, struct module *module,
                      enum queue_priority priority);
void queue_put_sample(struct queue *queue, uint64_t time, const struct rs_stack_event *event,
                      const struct user_stack *stack, const struct sample_values *values);
/* Only for the progress: the trace learns of lost samples from the gap in their numbers. */
void queue_note_lost(struct queue *queue, uint64_t samples);

/* An item that a source defines, as its `write` function gets it. */
struct entry {
    uint64_t time;
    const void *values;
    const struct thread_stack *stack; /* NULL if it has none */
    void *state; /* this output's own for the type, zeroed at first; NULL if `state_size` is 0 */
};

/* Its functions run on the queue's thread. All but `write` may be NULL. */
struct entry_type {
    const char *name;   /* of what a `lost_events` record counts when one is dropped */
    size_t values_size; /* a multiple of 8 */
    /* Also called between traces, so that the state can follow what an earlier one has had. */
    void (*write)(struct encoder *encoder, const struct entry *entry);
    void (*release_values)(const void *values);
    size_t state_size;
    void (*deinit_state)(void *state);
};

/*
 * Returns the entry's values, for the caller to fill in at once, or NULL if it was dropped. It
 * takes `extra` more bytes of the queue's room, for memory that the values keep alive.
 */
void *queue_put_entry(struct queue *queue, uint64_t time, const struct entry_type *type,
                      size_t extra, enum queue_priority priority);
/* Puts an entry with a copy of the event's thread and stack. */
void *queue_put_stack(struct queue *queue, uint64_t time, const struct entry_type *type,
                      const struct rs_stack_event *event, const struct user_stack *stack,
                      enum queue_priority priority);

/* A snapshot's own trace. */
void queue_put_snapshot(struct queue *queue, uint64_t time, const void *trace, size_t size);
void queue_put_flush(struct queue *queue, uint64_t time);
void queue_put_sync(struct queue *queue, uint64_t time, struct queue_sync sync);
/* Ends the trace. A start record must follow, which begins the next. */
void queue_put_cut(struct queue *queue, uint64_t time);
void queue_put_end(struct queue *queue, uint64_t time);
/* Hands what has been put to the thread. */
void queue_publish(struct queue *queue);
