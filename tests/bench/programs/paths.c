/* Spends its time at the ends of 4,096 different paths, each about 35 frames deep. */
#include <stdint.h>

#include "../../e2e/workloads/workload.h"

#define PATHS 4096
#define DEPTH 30

typedef void step_function(uint64_t path, int depth);
static step_function *const steps[16];

static FRAME void crunch(void)
{
    volatile int turns[40];
    for (turns[0] = 0; turns[0] < 20000; turns[0]++)
        continue;
}

/* Frames of several sizes. */
#define STEP(number)                                                   \
    static FRAME void step_##number(uint64_t path, int depth)          \
    {                                                                  \
        char local[16 + 8 * (number)];                                 \
        keep(local);                                                   \
        path = path * 6364136223846793005ull + 1442695040888963407ull; \
        if (depth == 0)                                                \
            crunch();                                                  \
        else                                                           \
            steps[path >> 60](path, depth - 1);                        \
    }
#define NAME(number) step_##number,
#define EACH(X) \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)

EACH(STEP)
static step_function *const steps[16] = {EACH(NAME)};

FRAME void work(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        for (int i = 0; i < 20; i++)
            steps[0]((uint64_t)random() % PATHS, DEPTH - 1);
}
