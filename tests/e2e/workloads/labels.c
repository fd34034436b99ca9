/* Calls the function of labels.S that KERNEL names. */
#include "workload.h"

void KERNEL(void);

int main(void)
{
    for (long long deadline = cpu_deadline(300); before(deadline);)
        KERNEL();
    return 0;
}
