/*
 * Traces that wait to be pushed, oldest first, each with a list of the profiles that are still to
 * be made of it. They wait as traces, which are compact, and can be cut up again if a store wants
 * less. Set `limit`, and zero the rest. Not thread-safe.
 */
#pragma once

#include "analysis/measure.h"
#include "base/array.h"
#include "base/buffer.h"

#define PUSH_QUEUE_MAX_COUNT 360

/* A stretch of a trace that fits in memory, in nanoseconds from its start. */
struct push_slice {
    uint64_t from;
    uint64_t to; /* 0 for no end */
};

/* One profile: some of one group's samples, which are in the same order whenever they are read. */
struct push_part {
    struct push_slice slice;
    size_t first;
    size_t count; /* 0 for all of the trace from `slice.from` on, which has not been read yet */
    uint32_t group;
    uint64_t service; /* a hash of its name */
    size_t measure;   /* an index in the slice's profile */
    uint32_t number;  /* differs between the parts of one group and measure */

    bool was_tried;
    bool failed;        /* at its last try; so it comes after those that have not */
    unsigned throttles; /* tries in a row that met a rate limit */
    unsigned strikes;   /* failures after which the store took other profiles */
    uint64_t sent_then; /* how many the store had taken at its last failure */
};

struct push_item {
    struct buffer trace;
    uint64_t serial;               /* of its arrival, from 1 */
    ARRAY(struct push_part) parts; /* in the order to try them */
    uint64_t span;                 /* of a slice; 0 for as long as the trace */
    uint32_t numbers;              /* given to its parts so far */
    uint64_t tried_at;             /* when a round of its parts last failed */
};

struct push_queue {
    size_t limit; /* in bytes */
    size_t bytes;
    size_t count;
    uint64_t serials;
    struct push_item *items[PUSH_QUEUE_MAX_COUNT + 1];
};

/*
 * Reads the next whole trace, and not a byte more. Returns 0 and NULL at the end of the input.
 * After -EFBIG, for a trace of more than `limit` bytes, the next one can still be read.
 */
int push_item_read(int fd, size_t limit, struct push_item **result);
void push_item_destroy(struct push_item *item);

/* The item must have a part. */
struct push_part push_item_take_part(struct push_item *item);
/* It comes last if it has failed, and otherwise first. Fails with -ENOMEM. */
int push_item_put_part(struct push_item *item, struct push_part part);

/*
 * Takes over a new item, or one that was taken, and drops the oldest to make room. Returns how many
 * parts those had.
 */
size_t push_queue_put(struct push_queue *queue, struct push_item *item);
/*
 * The oldest item with a part that has not failed. If there is none, and `with_failed`: the one
 * that has waited longest for another try. Else NULL.
 */
struct push_item *push_queue_take(struct push_queue *queue, bool with_failed);
size_t push_queue_count_parts(const struct push_queue *queue);
