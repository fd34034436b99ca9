/* Does another job in each whole second of the clock, and logs when each begins. */
#include <stdio.h>
#include <time.h>

#include "workload.h"

static volatile unsigned long sum;

static time_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec;
}

static void log_start(time_t second, const char *job)
{
    char text[16];
    strftime(text, sizeof(text), "%T", localtime(&second));
    printf("%s %ld %s\n", text, (long)second, job);
    fflush(stdout);
}

#define JOB(name)                           \
    FRAME static void name(time_t second)   \
    {                                       \
        log_start(second, #name);           \
        while (now() == second)             \
            for (int i = 0; i < 20000; i++) \
                sum += i;                   \
    }

JOB(warm_up)
JOB(backup)
JOB(reindex)
JOB(vacuum)

int main(void)
{
    getchar();
    warm_up(now());
    backup(now());
    reindex(now());
    vacuum(now());
    log_start(now(), "rest");
    getchar();
    return 0;
}
