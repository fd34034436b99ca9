/*
 * Turns readings of the CPU's cycle counter into the kernel's monotonic time, by where they lie
 * between two readings of both. The counter costs a program a third of what the clock does, and is
 * the same in every time namespace. One thread at a time.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct cycles_pair {
    uint64_t cycles;
    uint64_t time;
};

/* Zeroed, it needs two updates. */
struct cycles {
    struct cycles_pair older;
    struct cycles_pair newer;
    struct cycles_pair latest;
    double nanoseconds; /* in a cycle */
};

/* Whether the kernel keeps time by the counter, and so has found it the same on all CPUs. */
bool cycles_are_steady(void);

/* Call it often: the result is exact only for readings from about the last two calls. */
void cycles_update(struct cycles *cycles);

/* UINT64_MAX for a reading that no time can have. */
static inline uint64_t cycles_time(const struct cycles *cycles, uint64_t reading)
{
    double since = (double)(int64_t)(reading - cycles->latest.cycles) * cycles->nanoseconds;
    if (since > 1e18 || -since >= (double)cycles->latest.time)
        return UINT64_MAX;
    return cycles->latest.time + (uint64_t)(int64_t)since;
}
