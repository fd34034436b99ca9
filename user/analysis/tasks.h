/*
 * A stream's async tasks, added up by kind. Memory follows the tasks that are live, and takes 8
 * bytes for each that ends. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "analysis/stream.h"

struct task_kind {
    size_t name; /* an offset into `text` */
    uint64_t count;
    uint64_t failed;
    uint64_t cancelled;
    uint64_t cpu; /* the weight of the shown event's samples in them */
    uint64_t waiting;
    ARRAY(uint64_t) durations; /* of those that were seen from start to end; sorted once finished */
};

/* What the tasks of one kind spent at one node of their profile. */
struct task_part {
    size_t kind; /* its name */
    uint32_t node;
    uint64_t cpu;
    uint64_t waiting;
};

struct task_kinds {
    ARRAY(struct task_kind) kinds; /* once finished: by CPU, and then by waiting */
    ARRAY(struct task_part) parts;
    struct buffer text;
    bool failed;

    /* The rest is private. */
    struct map names;
    struct map by_name;
    struct map by_id; /* of a string, in this `generation` of the trace's definitions */
    uint64_t generation;
    struct map live;
    struct map part_index;
};

void task_kinds_deinit(struct task_kinds *kinds);
/* `node` is that of the event's stack. */
void task_kinds_add(struct task_kinds *kinds, const struct stream *stream,
                    const struct stream_event *event, uint32_t node);
void task_kinds_finish(struct task_kinds *kinds);

/* The least duration that this percentage do not exceed. The kind must have one. */
uint64_t task_kind_percentile(const struct task_kind *kind, unsigned percent);
