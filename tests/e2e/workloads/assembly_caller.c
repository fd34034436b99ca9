/* Calls ROUTINE of no_cfi.S. */
#include "workload.h"

void ROUTINE(long turns);

FRAME void work(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        ROUTINE(500000);
}
