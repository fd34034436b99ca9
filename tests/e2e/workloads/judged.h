/*
 * For programs whose every sample is judged. They print the thread that works and the times between
 * which it does, so that nothing needs to be known of the stacks before and after.
 */
#pragma once

#include <sys/syscall.h>

#include "workload.h"

extern long long work_began;

/* Ends the process, from wherever the work has got to. */
FRAMELESS __attribute__((noreturn)) void finish(void)
{
    long long ended = nanoseconds(CLOCK_MONOTONIC);
    printf("%ld %lld %lld\n", syscall(SYS_gettid), work_began, ended);
    exit(0);
}

/* A workload may define it. It is called before work(), in the same thread. */
void prepare(void);
