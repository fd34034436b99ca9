/* As main.c, but it reaches work() through functions that lie far apart in a large program. */
#include "workload.h"

typedef void step(void *const *rest);

/* Generated: each calls the first of `rest` with the others. */
step far_0, far_1, far_2, far_3;

static int milliseconds;

static void arrive(void *const *rest)
{
    (void)rest;
    work(milliseconds);
    __asm__ volatile("");
}

int main(void)
{
    void *const steps[] = {far_1, far_2, far_3, arrive};
    for (char line[32]; fgets(line, sizeof(line), stdin);) {
        milliseconds = atoi(line);
        far_0(steps);
        puts("done");
        fflush(stdout);
    }
    return 0;
}
