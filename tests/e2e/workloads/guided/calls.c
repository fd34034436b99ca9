/*
 * One branch that is nearly always taken, an inlined loop, and a call through a pointer that has
 * one usual target. It is also C++, in which its names are mangled. Its argument is millions of
 * rounds.
 */
#include <stdlib.h>

static inline __attribute__((always_inline)) unsigned mix(unsigned value)
{
    for (unsigned round = 0; round < value % 8; round++)
        value = (value ^ value >> 7) * 2654435761u;
    return value;
}

static unsigned usual(unsigned value)
{
    return value / (value % 13 + 1) * 2654435761u + 1;
}

static unsigned rare(unsigned value)
{
    return value / (value % 11 + 1) * 40503 + 7;
}

static unsigned (*volatile steps[])(unsigned) = {usual, rare};
static volatile unsigned never;

__attribute__((noinline)) unsigned work(unsigned rounds)
{
    unsigned value = 1;
    for (unsigned i = 0; i < rounds; i++) {
        if (never)
            never = value / never;
        value = steps[i % 1000 == 0](value + i);
        value = mix(value);
    }
    return value;
}

int main(int argc, char **argv)
{
    never = work((unsigned)atoi(argv[argc - 1]) * 1000000);
    return 0;
}
