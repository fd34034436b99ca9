/*
 * Time, in nanoseconds. Monotonic times are the kernel's own, as BPF and perf events give them,
 * even inside a time namespace. Any thread, after clock_init.
 */
#pragma once

#include <stdint.h>
#include <time.h>

#include "base/text.h"

struct clock_pair {
    uint64_t monotonic;
    uint64_t utc;
    uint64_t uncertainty;
};

/* Learns the time namespace's offset. `procfs` is from procfs_open. */
void clock_init(int procfs);
/* How far the clock of a process's children is ahead of the kernel's. `process` is as in /proc. */
uint64_t clock_offset_of(int procfs, const char *process);

uint64_t clock_now(void);
/* The best of several readings of both clocks. */
struct clock_pair clock_read_pair(void);
void clock_sleep(uint64_t nanoseconds);

static inline uint64_t clock_nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

static inline struct timespec clock_timespec(uint64_t nanoseconds)
{
    return (struct timespec){(time_t)(nanoseconds / NS_PER_SECOND),
                             (long)(nanoseconds % NS_PER_SECOND)};
}
