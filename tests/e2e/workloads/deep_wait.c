/* A library whose `work` burns, and then sleeps beneath many frames of its own. */
#include "workload.h"

static FRAME void descend(int depth)
{
    if (depth)
        descend(depth - 1);
    else
        usleep(20000);
}

static FRAME void crunch(int ms)
{
    burn(ms);
}

FRAME void work(int ms)
{
    crunch(ms);
    descend(200);
}
