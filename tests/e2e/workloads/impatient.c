/*
 * Two threads pass a byte back and forth for ever. One waits in epoll_wait, and the other reads a
 * socket that has a time limit. A third keeps waking, ahead of a snapshot even on one CPU. Each
 * ends the process if its wait is interrupted.
 */
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "workload.h"

static int ends[2];

static void *echo(void *unused)
{
    int poller = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, ends[1], &event) == 0);
    for (char byte;;) {
        CHECK(epoll_wait(poller, &event, 1, 100000) == 1);
        CHECK(read(ends[1], &byte, 1) == 1 && write(ends[1], &byte, 1) == 1);
    }
    return unused;
}

static void *tick(void *unused)
{
    /* Without the right to this, the other two still serve where there are two CPUs. */
    pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){.sched_priority = 2});
    int poller = epoll_create1(0);
    for (struct epoll_event event;;)
        CHECK(epoll_wait(poller, &event, 1, 1) == 0);
    return unused;
}

int main(void)
{
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    struct timeval limit = {.tv_sec = 100};
    CHECK(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)) == 0);
    CHECK(pthread_create(&(pthread_t){0}, NULL, echo, NULL) == 0);
    CHECK(pthread_create(&(pthread_t){0}, NULL, tick, NULL) == 0);
    puts("ready");
    fflush(stdout);
    for (char byte = 0;;)
        CHECK(write(ends[0], &byte, 1) == 1 && read(ends[0], &byte, 1) == 1);
}
