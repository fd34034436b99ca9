#include "os/thread.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

/* Nine times an ordinary thread's weight. */
#define FAVOURED_NICENESS (-10)

int thread_start(struct thread *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int status = -pthread_create(&thread->handle, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    thread->running = status == 0;
    if (thread->running)
        pthread_setname_np(thread->handle, name);
    return status;
}

void thread_join(struct thread *thread)
{
    if (thread->running)
        pthread_join(thread->handle, NULL);
    thread->running = false;
}

void thread_favour_self(void)
{
    /* On Linux, all of these mean the calling thread alone. */
    if (sched_getscheduler(0) == SCHED_OTHER && getpriority(PRIO_PROCESS, 0) == 0 &&
        sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &(struct sched_param){0}) == 0)
        setpriority(PRIO_PROCESS, 0, FAVOURED_NICENESS);
}

int wakeup_create(void)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return fd < 0 ? -errno : fd;
}

void wakeup_ring(int wakeup)
{
    eventfd_write(wakeup, 1);
}

bool wakeup_clear(int wakeup)
{
    eventfd_t ignored;
    return eventfd_read(wakeup, &ignored) == 0;
}
