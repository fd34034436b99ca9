/*
 * Linked into another workload, this adds WAKERS threads that each wake about once a second. One
 * whose wait is interrupted takes another name.
 */
#include <errno.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

#include "workload.h"

#ifndef WAKERS
#define WAKERS 2000
#endif

static int poller;
static pthread_barrier_t named;

static FRAME void *waker(void *unused)
{
    prctl(PR_SET_NAME, "waker");
    pthread_barrier_wait(&named);
    unsigned seed = (unsigned)gettid();
    struct epoll_event event;
    for (int ms = rand_r(&seed) % 1000;; ms = 500 + rand_r(&seed) % 1000)
        if (epoll_wait(poller, &event, 1, ms) < 0 && errno == EINTR)
            prctl(PR_SET_NAME, "interrupted");
    return unused;
}

__attribute__((constructor)) static void start_wakers(void)
{
    poller = epoll_create1(0);
    pthread_barrier_init(&named, NULL, WAKERS + 1);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 128 << 10);
    pthread_t thread;
    for (int i = 0; i < WAKERS; i++)
        CHECK(pthread_create(&thread, &attributes, waker, NULL) == 0);
    pthread_barrier_wait(&named);
}
