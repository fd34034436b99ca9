/* The time that a wait or a task's span covers, and parts of such a record. No state. */
#pragma once

#include "base/numbers.h"
#include "trace/records.h"

/* From `start` up to, but without, `end`. */
struct stretch {
    uint64_t start;
    uint64_t end;
};

static inline bool stretch_is_empty(struct stretch stretch)
{
    return stretch.end <= stretch.start;
}

static inline struct stretch stretch_common(struct stretch a, struct stretch b)
{
    uint64_t start = MAX(a.start, b.start);
    return (struct stretch){start, MAX(start, MIN(a.end, b.end))};
}

static inline bool stretch_is_of(enum trace_type type)
{
    return type == TRACE_WAIT || type == TRACE_TASK_SPAN;
}

/* The record is a wait or a task's span. */
struct stretch stretch_of(const struct trace_record *record);

/*
 * Leaves a wait or a task's span with only `part`, which lies within it. Of all parts of a wait,
 * only that in which the block ends keeps the count.
 */
void stretch_cut(struct trace_record *record, struct stretch part);
