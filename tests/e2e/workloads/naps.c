/* Sleeps, for 10 ms at a time. */
#include "workload.h"

FRAME void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
}

FRAME void work(int ms)
{
    for (; ms > 0; ms -= 10)
        nap();
}
