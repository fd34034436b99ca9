/* Repeats every millisecond of the clock: one fifth in minor(), four fifths in major(). */
#include "workload.h"

#define PERIOD 1000000
#define SPLIT (PERIOD / 5)

static FRAME void minor(void)
{
    while (nanoseconds(CLOCK_MONOTONIC) % PERIOD < SPLIT)
        continue;
}

static FRAME void major(void)
{
    while (nanoseconds(CLOCK_MONOTONIC) % PERIOD >= SPLIT)
        continue;
}

FRAME void work(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);) {
        minor();
        major();
    }
}
