/* Spends its time in the C library, or below it. SCENE names the function that work() repeats. */
#include <signal.h>

#include "workload.h"

#ifndef SCENE
#define SCENE sorting
#endif

static FRAME int compare(const void *left, const void *right)
{
    for (int turn = 0; turn < 60; turn++)
        __asm__ volatile("");
    return *(const int *)left - *(const int *)right;
}

FRAME void sorting(void)
{
    static int values[2000];
    for (int i = 0; i < 2000; i++)
        values[i] = i * 7919 % 2003;
    qsort(values, 2000, sizeof(*values), compare);
}

FRAME void printing(void)
{
    char text[128];
    for (int i = 0; i < 1000; i++) {
        snprintf(text, sizeof(text), "%8d %-12s %g %#x", i, "name", i / 7.0, i);
        keep(text);
    }
}

FRAME void allocating(void)
{
    void *blocks[1000];
    for (size_t i = 0; i < 1000; i++)
        blocks[i] = malloc(16 + i * 37 % 500);
    keep(blocks);
    for (size_t i = 0; i < 1000; i++)
        free(blocks[i * 7 % 1000]);
}

static FRAME void on_signal(int number)
{
    for (int turn = 0; turn < 100000 * number; turn++)
        __asm__ volatile("");
}

void prepare(void)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
}

FRAME void signalling(void)
{
    kill(getpid(), SIGUSR1);
}

FRAME void work(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        SCENE();
}
