/* Usage: PROGRAM main|thread|deep MS. Calls work() from that place; see judged.h. */
#include "judged.h"

#include <pthread.h>

long long work_began;
static int duration;

__attribute__((weak)) void prepare(void)
{
}

FRAMELESS void prepare_and_work(void)
{
    prepare();
    work_began = nanoseconds(CLOCK_MONOTONIC);
    work(duration);
    finish();
}

static FRAME void *thread_main(void *unused)
{
    prepare_and_work();
    return unused;
}

/* Its frame is larger than any copy of a stack, so only the kernel's walk gets past it. */
static FRAME void deep(void)
{
    char locals[100000];
    keep(locals);
    prepare_and_work();
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    duration = atoi(argv[2]);
    if (strcmp(argv[1], "thread") == 0) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, thread_main, NULL) == 0);
        pthread_join(thread, NULL);
    } else if (strcmp(argv[1], "deep") == 0) {
        deep();
    }
    prepare_and_work();
}
