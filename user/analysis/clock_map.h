/*
 * The times that traces cover, and what the wall clock read during them. The traces' own clock is
 * monotonic, so the two part whenever the wall clock is stepped or the machine is suspended. Zeroed
 * is empty. One thread at a time.
 */
#pragma once

#include <stdbool.h>

#include "base/array.h"
#include "base/buffer.h"

/* Time with no gap between files, and no step of the wall clock. Both ends belong to it. */
struct clock_span {
    uint64_t start;
    uint64_t end;
    uint64_t utc_offset; /* UTC less the traces' time, modulo 2^64; 0 if unknown */
};

struct clock_map {
    ARRAY(struct clock_span) spans; /* in the order of the files, so several hosts' can overlap */
};

void clock_map_deinit(struct clock_map *map);

/* Whether two readings of the clocks differ by more than their noise. */
bool clock_map_is_step(uint64_t utc_offset, uint64_t other);

/* Joins the span to the last one if it goes on from there. Errors are -ENOMEM, here and below. */
int clock_map_add(struct clock_map *map, struct clock_span span);
/*
 * Takes a clock record of the file whose latest span is `open`. After a step, that span is added
 * to the map and `open` is the next.
 */
int clock_map_follow(struct clock_map *map, struct clock_span *open, uint64_t time,
                     uint64_t utc_offset);

bool clock_map_has_clock(const struct clock_map *map);
/* The latest time; 0 for an empty map. */
uint64_t clock_map_end(const struct clock_map *map);
/* By the clock of the span that has this time, or else of the last before it; 0 if unknown. */
uint64_t clock_map_utc(const struct clock_map *map, uint64_t time);
/* Appends the clock times that are covered, in brief if there are many spans. */
void clock_map_describe(const struct clock_map *map, struct buffer *out);

static inline uint64_t clock_span_first_utc(const struct clock_span *span)
{
    return span->start + span->utc_offset;
}

static inline uint64_t clock_span_last_utc(const struct clock_span *span)
{
    return span->end + span->utc_offset;
}
