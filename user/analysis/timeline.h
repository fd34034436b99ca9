/*
 * A profile's entries over time, in buckets of one width. The width doubles whenever there would be
 * too many buckets or cells, so memory has a bound however long the trace is. One thread at a time.
 */
#pragma once

#include "analysis/measure.h"
#include "analysis/stream.h"

/* What one entry of the profile got in one bucket. */
struct timeline_cell {
    uint32_t entry;
    uint32_t bucket;
    struct sums sums;
};

/* Time that is spread evenly over several buckets. An entry's cells and spans add up to it. */
struct timeline_span {
    uint32_t entry;
    struct stream_span when;
    uint64_t waited;
    uint64_t running;
};

/* The samples, of any thread, that were lost in one bucket. */
struct timeline_loss {
    uint32_t bucket;
    uint64_t samples;
};

/* Set `max_buckets`, `fine_cells` and `max_cells`, and zero the rest. A span counts as a cell. */
struct timeline {
    uint32_t max_buckets; /* 0 keeps no timeline */
    size_t fine_cells;    /* while there are fewer cells, `max_buckets` is not in force */
    size_t max_cells;     /* 0 for any number; exceeded only when few buckets are left */

    uint64_t origin; /* the time in the trace at which bucket 0 starts */
    uint64_t width;  /* nanoseconds */
    uint32_t buckets;
    ARRAY(struct timeline_cell) cells; /* by entry and then by bucket, once finished */
    ARRAY(struct timeline_span) spans; /* by entry and then by start, once finished */
    ARRAY(struct timeline_loss) losses;
    bool failed;
    ARRAY(uint32_t) latest; /* by entry: the cell that it last added to, plus one */
    size_t out_of_order;    /* cells that may have the entry and the bucket of another */
};

void timeline_deinit(struct timeline *timeline);

/* Makes the buckets reach this time. */
void timeline_reach(struct timeline *timeline, uint64_t time);
void timeline_add_sample(struct timeline *timeline, uint32_t entry, uint64_t time, uint64_t weight,
                         uint64_t wall_weight);
void timeline_add_lost(struct timeline *timeline, uint64_t time, uint64_t count);
/* Spreads the `waited` and `running` of `time` evenly over a span that is not empty. */
void timeline_add_span(struct timeline *timeline, uint32_t entry, struct stream_span span,
                       struct sums time);
/* Sorts the cells and the spans. Nothing can be added afterwards. */
void timeline_finish(struct timeline *timeline);

/* How many cells, spans and losses it holds. */
static inline size_t timeline_size(const struct timeline *timeline)
{
    return timeline->cells.count + timeline->spans.count + timeline->losses.count;
}
