/* Takes ever new paths through a few functions, so that its trace compresses badly. */
#include "workload.h"

static void step(int depth);

static FRAME void left(int depth)
{
    step(depth);
}

static FRAME void right(int depth)
{
    step(depth);
}

static FRAME void crunch(void)
{
    for (int turn = 0; turn < 50000; turn++)
        __asm__ volatile("");
}

FRAMELESS void step(int depth)
{
    if (depth == 0)
        crunch();
    else
        (random() & 1 ? left : right)(depth - 1);
}

FRAME void work(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        step(40);
}
