/* Spends its time two inlined calls below `work`, on many lines. */
#include "workload.h"

FRAMELESS unsigned mix(unsigned value)
{
    for (int round = 0; round < 1000; round++) {
        value ^= value >> 7;
        value *= 2654435761u;
    }
    return value;
}

FRAMELESS unsigned digest(unsigned value)
{
    for (int block = 0; block < 100; block++)
        value = mix(value + block);
    return value;
}

FRAME void work(int ms)
{
    unsigned value = ms;
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        value = digest(value);
    keep(&value);
}
