/*
 * The stretch of time that the user asked for, before any trace is read, and where that lies in
 * the traces. No state.
 */
#pragma once

#include <errno.h>

#include "analysis/clock_map.h"
#include "base/clock_reading.h"
#include "base/error.h"

#define RANGE_IS_OUTSIDE (-ERANGE) /* the traces have none of it */
#define RANGE_IS_UNCLEAR (-EDOM)   /* it is ambiguous, or cannot be placed */

enum range_edge {
    RANGE_FROM,
    RANGE_TO,
};

enum wanted_kind {
    WANTED_OFFSET, /* which the range has */
    WANTED_BEFORE_END,
    WANTED_AFTER_FROM, /* only for the end */
    WANTED_CLOCK,
};

struct wanted_time {
    enum wanted_kind kind;
    const char *text;  /* as it was typed, for messages; borrowed, and NULL if none was */
    uint64_t distance; /* before the end, or after the range's start */
    struct clock_reading reading;
};

/* Zeroed is all of the time. */
struct wanted_range {
    uint64_t from;               /* nanoseconds from the start of the trace */
    uint64_t to;                 /* 0 for no end */
    struct wanted_time times[2]; /* by edge; one of another kind stands in for that offset */
};

/* Nanoseconds from the start of the first trace. */
struct summary_range {
    uint64_t from;
    uint64_t to; /* 0 for no end */
};

/* Whether it has only offsets, which need no knowledge of the traces. */
static inline bool wanted_range_is_plain(const struct wanted_range *range)
{
    return range->times[RANGE_FROM].kind == WANTED_OFFSET &&
           range->times[RANGE_TO].kind == WANTED_OFFSET;
}

/* True also for `--from 0`, which is all of the time. */
static inline bool wanted_range_was_typed(const struct wanted_range *range)
{
    return range->times[RANGE_FROM].text || range->times[RANGE_TO].text;
}

static inline bool wanted_range_is_all(const struct wanted_range *range)
{
    return !range->from && !range->to && wanted_range_is_plain(range);
}

/* Returns NULL, or why the text is refused, as a clause for a message. The text is borrowed. */
const char *wanted_range_set(struct wanted_range *range, enum range_edge edge, const char *text);
/* From and to these nanoseconds of UTC; 0 leaves an edge open. */
struct wanted_range wanted_range_between(uint64_t from, uint64_t to);
/* Whether the two have the same time at this edge, however it was spelled. */
bool wanted_range_has_same(const struct wanted_range *a, const struct wanted_range *b,
                           enum range_edge edge);
/* Whether it is known, without the traces, to end no later than it starts. */
bool wanted_range_is_backwards(const struct wanted_range *range);

/*
 * Finds the range in a map that is not empty; offsets count from the start of its first span. Fails
 * with RANGE_IS_OUTSIDE or RANGE_IS_UNCLEAR, and says what is covered; or with -ENOMEM.
 */
int wanted_range_resolve(const struct wanted_range *range, const struct clock_map *map,
                         struct summary_range *result, struct error *error);
