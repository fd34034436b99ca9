/* The stretch of time that the user asked for, before any trace is read. No state. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Zeroed is all of the time. */
struct wanted_range {
    uint64_t from; /* nanoseconds from the start of the trace */
    uint64_t to;   /* 0 for no end */
};

static inline bool wanted_range_is_all(const struct wanted_range *range)
{
    return !range->from && !range->to;
}
