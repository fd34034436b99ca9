/* Functions so short that most of their instructions make the frame or take it down. */
#include "workload.h"

static volatile long sink;

FRAME long innermost(long value)
{
    long locals[6];
    keep(locals);
    return value + sink;
}

/* Values that live across its calls make it save registers. */
FRAME long saver(long a, long b, long c, long d)
{
    long first = innermost(a);
    return first * b + innermost(first) * c + (a ^ d);
}

/* The frame is too large for one instruction to make. */
FRAME long spacious(long value)
{
    char locals[5000];
    keep(locals);
    return saver(value, 2, 3, 4) + 1;
}

/* One of its paths needs no frame, so the prologue is not at the start. */
FRAME long hesitant(long value)
{
    if (value & 1)
        return value;
    return spacious(value) + 1;
}

FRAME void work(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        for (long turn = 0; turn < 20000; turn++)
            sink = hesitant(turn);
}
