/*
 * Two threads pass a byte through pipes: ping_pong ROUND_TRIPS [NAP_EVERY [DEPTH [escorted]]]
 * One takes a rare nap of 20 ms, and a third sleeps throughout. It prints the times, in ns.
 */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/prctl.h>

#include "workload.h"

static int out[2], back[2], end[2];
static long rounds, nap_every, depth;
static long long playing, napping;
static int escorted;
static sem_t nap_begins;
static atomic_int asleep;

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

/* Without the right to it, the escort only makes a stranger's turn less likely. */
static void take_priority(int priority)
{
    pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){priority});
}

/* Holds ping's CPU as each nap ends, so that the timer interrupts a thread of this process. */
static FRAME void *escort(void *unused)
{
    prctl(PR_SET_NAME, "escort");
    take_priority(1);
    for (long i = 0; i < rounds / nap_every; i++) {
        CHECK(sem_wait(&nap_begins) == 0);
        usleep(12000);
        while (asleep) {
        }
    }
    return unused;
}

static void start_escort(void)
{
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    CHECK(sched_setaffinity(0, sizeof(here), &here) == 0 && sem_init(&nap_begins, 0, 0) == 0);
    take_priority(2);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, escort, NULL) == 0 && pthread_detach(thread) == 0);
}

static FRAME void *ping(void *unused)
{
    if (depth-- > 0)
        return ping(unused);
    if (escorted)
        start_escort();
    prctl(PR_SET_NAME, "ping");
    long long start = nanoseconds(CLOCK_MONOTONIC);
    for (long i = 1; i <= rounds; i++) {
        hit(out[1]);
        receive(back[0]);
        if (!nap_every || i % nap_every)
            continue;
        asleep = 1;
        CHECK(!escorted || sem_post(&nap_begins) == 0);
        nap();
        asleep = 0;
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
    escorted = argc > 4;
    void *(*roles[])(void *) = {watch, pong, ping};
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        CHECK(pthread_create(&threads[i], NULL, roles[i], NULL) == 0);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    printf("{\"playing\": %lld, \"napping\": %lld}\n", playing, napping);
    return 0;
}
