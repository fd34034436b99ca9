/* Takes brief sleeps, and prints how often the kernel says that it blocked: dozer SLEEPS */
#include <sys/resource.h>

#include "workload.h"

static long times_blocked(void)
{
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_nvcsw;
}

static FRAME void doze(void)
{
    CHECK(usleep(300) == 0);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    long sleeps = atol(argv[1]);
    /* So that no page of code is first read from disk within the count. */
    usleep(1);
    times_blocked();
    long before = times_blocked();
    while (sleeps-- > 0)
        doze();
    printf("%ld\n", times_blocked() - before);
    return 0;
}
