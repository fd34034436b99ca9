/* The native peer of the runtimes' workloads, with their arguments and their lines: deep MS N. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static volatile unsigned long total;

static __attribute__((noinline)) void crunch(void)
{
    for (unsigned long turn = 0; turn < 1000000; turn++)
        total += turn;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static __attribute__((noinline)) void descend(long depth)
{
    if (depth > 0)
        descend(depth - 1);
    else
        crunch();
    total++;
}

static void say(const char *word)
{
    puts(word);
    fflush(stdout);
    getchar();
}

int main(int count, char **arguments)
{
    if (count != 4)
        return 2;
    say("ready");
    clock_t end = clock() + strtol(arguments[2], NULL, 10) * (CLOCKS_PER_SEC / 1000);
    while (clock() < end)
        descend(strtol(arguments[3], NULL, 10));
    say("done");
    return 0;
}
