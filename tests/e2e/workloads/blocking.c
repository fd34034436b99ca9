/* One thread waits in each of several calls, and prints the call's name if it gets EINTR. */
#include <errno.h>
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "workload.h"

static int quiet_socket(long timeout)
{
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = timeout},
               sizeof(struct timeval));
    return ends[0];
}

static long block_in(const char *call)
{
    long space[32] = {0};
    sigset_t none;
    sigemptyset(&none);
    if (strcmp(call, "epoll_wait") == 0)
        return epoll_wait(epoll_create1(0), (void *)space, 1, -1);
    if (strcmp(call, "semop") == 0)
        return semop(semget(IPC_PRIVATE, 1, 0600), &(struct sembuf){.sem_op = -1}, 1);
    if (strcmp(call, "sigwaitinfo") == 0)
        return sigwaitinfo(&none, NULL);
    if (strcmp(call, "io_getevents") == 0 && syscall(SYS_io_setup, 1, space) == 0)
        return syscall(SYS_io_getevents, space[0], 1, 1, space + 1, NULL);
    if (strcmp(call, "io_uring_enter") == 0)
        return syscall(SYS_io_uring_enter, syscall(SYS_io_uring_setup, 1, space), 0, 1,
                       IORING_ENTER_GETEVENTS, NULL, 0);
    if (strcmp(call, "read") == 0 || strcmp(call, "SO_RCVTIMEO") == 0)
        return read(quiet_socket(call[0] == 'r' ? 0 : 1000), space, 1);
    if (strcmp(call, "futex") == 0)
        return syscall(SYS_futex, space, FUTEX_WAIT, 0, &(struct timespec){.tv_sec = 1000});
    if (strcmp(call, "poll") == 0)
        return poll(NULL, 0, 1000000);
    if (strcmp(call, "select") == 0)
        return select(0, NULL, NULL, NULL, NULL);
    return strcmp(call, "nanosleep") == 0 ? nanosleep(&(struct timespec){.tv_sec = 1000}, NULL) : 0;
}

static void *run(void *call)
{
    if (block_in(call) < 0 && errno == EINTR)
        dprintf(STDOUT_FILENO, "%s\n", (char *)call);
    for (;;)
        pause();
    return NULL;
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        CHECK(pthread_create(&(pthread_t){0}, NULL, run, argv[i]) == 0);
    return getchar() != EOF;
}
