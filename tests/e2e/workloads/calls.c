/* Spends its time calling CALL, a cheap expression, so that samples fall on the way there. */
#include "workload.h"

#ifndef CALL
#define CALL getppid()
#endif

FRAME void work(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        for (int turn = 0; turn < 2000; turn++) {
            long long result = CALL;
            keep(&result);
        }
}
