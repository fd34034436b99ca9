/* Two functions have the same code, and the one that is called has the longer name. */
#include "workload.h"

#ifndef LINKAGE
#define LINKAGE
#endif

LINKAGE __attribute__((noinline)) void idle(int ms)
{
    burn(ms);
}

LINKAGE __attribute__((noinline)) void toil_hard(int ms)
{
    burn(ms);
}

FRAME void unique(int ms)
{
    burn(ms + 1);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    int ms = atoi(argv[1]);
    if (ms < 0)
        idle(-ms);
    toil_hard(ms);
    unique(ms / 2);
    return 0;
}
