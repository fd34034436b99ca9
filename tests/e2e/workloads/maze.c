/* For each millisecond that is asked for, a thread of a pool sleeps in a new, deep stack. */
#include <pthread.h>

#include "workload.h"

#define THREADS 8
#define DEPTH 150

static void step(int depth, unsigned long long way);

static FRAME void left(int depth, unsigned long long way)
{
    step(depth, way);
}

static FRAME void right(int depth, unsigned long long way)
{
    step(depth, way);
}

static FRAME void crunch(void)
{
    for (int turn = 0; turn < 50000; turn++)
        __asm__ volatile("");
    usleep(2500);
}

/* The 32 turns nearest to the leaf spell out the number. The callers above them are all alike. */
FRAMELESS void step(int depth, unsigned long long way)
{
    if (depth == 0)
        crunch();
    else
        (depth <= 32 && way >> (depth - 1) & 1 ? right : left)(depth - 1, way);
}

static _Atomic int ways_left;
static _Atomic int threads_named;

static FRAME void *wander(void *unused)
{
    char name[16];
    snprintf(name, sizeof(name), "pool-1-maze-%d", threads_named++ & 255);
    pthread_setname_np(pthread_self(), name);
    for (int way; (way = ways_left--) > 0;)
        step(DEPTH, (unsigned)way * 2654435761u);
    return unused;
}

FRAME void work(int ms)
{
    pthread_t threads[THREADS];
    ways_left = ms;
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, wander, NULL) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}
