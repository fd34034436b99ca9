/*
 * Spends its time at the ends of 4,096 different paths (or PATHS), each about 35 frames deep. It
 * watches the cycle counter there, and prints the nanoseconds that interrupts took from it.
 */
#include <stdint.h>

#include "../../e2e/workloads/workload.h"

#ifndef PATHS
#define PATHS 4096
#endif
#define DEPTH 30
#define TURNS 600
/* Shorter gaps are its own steps between two paths; longer ones are other programs' turns. */
#define MIN_GAP_NS 1500
#define MAX_GAP_NS 500000

typedef void step_function(uint64_t path, int depth);
static step_function *const steps[16];

static uint64_t last;
static uint64_t min_gap;
static uint64_t max_gap;
static uint64_t stolen;

FRAMELESS uint64_t cycles(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    uint64_t value;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(value));
    return value;
#endif
}

static FRAME void crunch(void)
{
    char local[160];
    keep(local);
    for (int turn = 0; turn < TURNS; turn++) {
        uint64_t now = cycles();
        stolen += now - last > min_gap && now - last < max_gap ? now - last : 0;
        last = now;
    }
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

static double cycles_a_nanosecond(void)
{
    long long start = nanoseconds(CLOCK_MONOTONIC);
    uint64_t first = cycles();
    usleep(10000);
    return (double)(cycles() - first) / (double)(nanoseconds(CLOCK_MONOTONIC) - start);
}

FRAME void work(int ms)
{
    double rate = cycles_a_nanosecond();
    min_gap = (uint64_t)(MIN_GAP_NS * rate);
    max_gap = (uint64_t)(MAX_GAP_NS * rate);
    stolen = 0;
    for (long long deadline = cpu_deadline(ms); before(deadline);) {
        last = cycles();
        for (int i = 0; i < 200; i++)
            steps[0]((uint64_t)random() % PATHS, DEPTH - 1);
    }
    printf("%.0f ", (double)stolen / rate);
}
