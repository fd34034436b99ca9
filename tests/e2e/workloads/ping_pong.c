/*
 * Two threads pass a byte through pipes: ping_pong ROUND_TRIPS [NAP_EVERY [DEPTH]]
 * One takes a rare nap of 20 ms, and a third sleeps throughout. It prints the times, in ns.
 */
#include <pthread.h>
#include <sys/prctl.h>

#include "workload.h"

static int out[2], back[2], end[2];
static long rounds, nap_every, depth;
static long long playing, napping;

static FRAME void receive(int fd)
{
    char ball;
    CHECK(read(fd, &ball, 1) == 1);
}

static FRAME void hit(int fd)
{
    CHECK(write(fd, "", 1) == 1);
}

static FRAME void nap(void)
{
    long long start = nanoseconds(CLOCK_MONOTONIC);
    usleep(20000);
    napping += nanoseconds(CLOCK_MONOTONIC) - start;
}

static FRAME void *ping(void *unused)
{
    if (depth-- > 0)
        return ping(unused);
    prctl(PR_SET_NAME, "ping");
    long long start = nanoseconds(CLOCK_MONOTONIC);
    for (long i = 1; i <= rounds; i++) {
        hit(out[1]);
        receive(back[0]);
        if (nap_every && i % nap_every == 0)
            nap();
    }
    playing = nanoseconds(CLOCK_MONOTONIC) - start;
    hit(end[1]);
    return unused;
}

static FRAME void *pong(void *unused)
{
    prctl(PR_SET_NAME, "pong");
    for (long i = 0; i < rounds; i++) {
        receive(out[0]);
        hit(back[1]);
    }
    return unused;
}

static FRAME void *watch(void *unused)
{
    prctl(PR_SET_NAME, "watch");
    receive(end[0]);
    return unused;
}

int main(int argc, char **argv)
{
    CHECK(argc > 1 && pipe(out) == 0 && pipe(back) == 0 && pipe(end) == 0);
    rounds = atol(argv[1]);
    nap_every = argc > 2 ? atol(argv[2]) : 0;
    depth = argc > 3 ? atol(argv[3]) : 0;
    void *(*roles[])(void *) = {watch, pong, ping};
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        CHECK(pthread_create(&threads[i], NULL, roles[i], NULL) == 0);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    printf("{\"playing\": %lld, \"napping\": %lld}\n", playing, napping);
    return 0;
}
