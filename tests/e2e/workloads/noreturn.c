/* Built in source order and unpadded, work()'s return address is the first byte of bystander(). */
#include "workload.h"

static FRAME _Noreturn void crunch(int ms)
{
    burn(ms);
    _exit(0);
}

FRAME void work(int ms)
{
    crunch(ms);
}

FRAME int bystander(int value)
{
    return value * 3;
}
