/* What can be added up over a trace. No state. */
#pragma once

#include <stdint.h>

enum measure {
    MEASURE_CPU,     /* the samples' weights */
    MEASURE_OFF_CPU, /* nanoseconds blocked, or waiting for a CPU */
    MEASURE_WALL,    /* those, and each thread's exact running time shared out over its samples */
    MEASURE_COUNT,
};

/* "cpu", "off-cpu" or "wall". */
static inline const char *measure_name(enum measure measure)
{
    return measure == MEASURE_CPU ? "cpu" : measure == MEASURE_OFF_CPU ? "off-cpu" : "wall";
}

/* `part` in `whole` of an amount, rounded down. */
static inline uint64_t measure_share(uint64_t amount, uint64_t part, uint64_t whole)
{
    return whole ? (uint64_t)((unsigned __int128)amount * part / whole) : 0;
}
