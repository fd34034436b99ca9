/*
 * Runs its argument, with itself as the argument: relay OTHER
 * Linked statically with -DPADDED, it has dead code wherever the other build has its execve.
 */
#include "workload.h"

#ifdef PADDED
FRAME void never_called(void)
{
    __asm__ volatile(".skip 1 << 20, 0x90");
}
#endif

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    return execl(argv[1], argv[1], argv[0], NULL);
}
