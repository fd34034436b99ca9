// Throws and catches without pause, through a frame that has something to destroy.
extern "C" {
#include "workload.h"

FRAME void clean_up(int *local)
{
    keep(local);
}

FRAME void thrower(int value)
{
    if (value >= 0)
        throw value;
}

FRAME void passer(int value)
{
    char locals[72];
    keep(locals);
    thrower(value);
    keep(locals);
}

FRAME void cleaner(int value)
{
    __attribute__((cleanup(clean_up))) int guarded = value;
    passer(guarded);
}

FRAME int catcher(int value)
{
    try {
        cleaner(value);
    } catch (int thrown) {
        return thrown;
    }
    return -1;
}

FRAME void work(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        for (int turn = 0; turn < 200; turn++)
            CHECK(catcher(turn) == turn);
}
}
