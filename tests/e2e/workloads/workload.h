/* Shared by the workloads. They burn thread CPU time, so a busy machine yields as many samples. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Keeps a function's frame and its exact name: no inlining, cloning or merging. */
#if __has_attribute(noipa)
#define FRAME __attribute__((noipa))
#else
#define FRAME __attribute__((noinline))
#endif
#define FRAMELESS static inline __attribute__((always_inline))

#define CHECK(condition)        \
    do {                        \
        if (!(condition)) {     \
            perror(#condition); \
            exit(1);            \
        }                       \
    } while (0)

FRAMELESS long long nanoseconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

FRAMELESS long long cpu_deadline(int ms)
{
    return nanoseconds(CLOCK_THREAD_CPUTIME_ID) + ms * 1000000LL;
}

FRAMELESS int before(long long deadline)
{
    return nanoseconds(CLOCK_THREAD_CPUTIME_ID) < deadline;
}

FRAMELESS void burn(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        for (int turn = 0; turn < 200000; turn++)
            __asm__ volatile("");
}

/* Keeps a local on the stack, at its full size. */
FRAMELESS void keep(void *local)
{
    __asm__ volatile("" : : "r"(local) : "memory");
}

void work(int ms);
