/* Preloaded, it puts one process's wall clock an hour ahead once the file "stepped" is there. */
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifndef FOLDER
#define FOLDER "."
#endif

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int clock_gettime(clockid_t clock, struct timespec *time)
{
    int status = (int)syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && access(FOLDER "/stepped", F_OK) == 0)
        time->tv_sec += 3600;
    return status;
}
