/* Calls ROUTINE of odd_frames.S, and has the functions that those routines call. */
#include "judged.h"

void ROUTINE(long turns);

static long long deadline;

FRAME void callback(long turns)
{
    while (turns--)
        __asm__ volatile("");
}

FRAME int is_due(void)
{
    return !before(deadline);
}

FRAME __attribute__((noreturn)) void give_up(void)
{
    finish();
}

FRAME void finish_if_due(void)
{
    if (!before(deadline))
        finish();
}

FRAME void work(int ms)
{
    for (deadline = cpu_deadline(ms); before(deadline);)
        ROUTINE(500000);
}
