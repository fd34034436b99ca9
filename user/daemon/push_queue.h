/*
 * Traces that wait to be pushed, oldest first. They wait as traces, which are compact, and can be
 * converted again if a server wants less. Zeroed, but for the limit, is empty. Not thread-safe.
 */
#pragma once

#include <sys/queue.h>

#include "analysis/measure.h"
#include "base/buffer.h"

#define PUSH_QUEUE_MAX_COUNT 360

struct push_item {
    STAILQ_ENTRY(push_item) link;
    struct buffer trace;
    /* What to send next. Nanoseconds from its start; a span of 0 is all of it. */
    uint64_t from;
    uint64_t span;
    enum measure measure;
    bool tried;
};

struct push_queue {
    size_t limit; /* in bytes */
    size_t bytes;
    size_t count;
    STAILQ_HEAD(, push_item) items;
};

/*
 * Reads the next whole trace, and not a byte more. Returns 0 and NULL at the end of the input.
 * After -EFBIG, for a trace of more than `limit` bytes, the next one can still be read.
 */
int push_item_read(int fd, size_t limit, struct push_item **result);
void push_item_destroy(struct push_item *item);

/* Takes over the item. Returns how many of the oldest were dropped to make room. */
size_t push_queue_put(struct push_queue *queue, struct push_item *item, bool as_oldest);
/* The oldest, or NULL. */
struct push_item *push_queue_take(struct push_queue *queue);
