/*
 * merge_records SOURCES: prints the records a second that one thread pushes and takes in order.
 * Each source has its own period and jitter, and publishes in rounds, as the drain thread does.
 */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "merge/merge.h"
#include "os/clock.h"

#define RECORDS 40000000
#define PERIOD_NS 1000000
#define ROUND_NS (100 * NS_PER_MS)
#define RECORD_SIZE 32
#define MAX_SOURCES 4096

static uint64_t next_period(uint64_t *state)
{
    *state = *state * 6364136223846793005ull + 1442695040888963407ull;
    return PERIOD_NS - (1 << 16) + (*state >> 47);
}

int main(int argc, char **argv)
{
    size_t sources = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    struct budget budget = {.limit = 1 << 30};
    struct merge *merge;
    if (sources == 0 || sources > MAX_SOURCES ||
        merge_create(&(struct merge_options){sources, &budget, 1 << 18, 1 << 26}, &merge))
        return 2;
    mallopt(M_TRIM_THRESHOLD, 2 << 20); /* as the engine does */
    static uint64_t times[MAX_SOURCES];
    uint64_t state = 1;
    uint64_t taken = 0;
    uint64_t start = clock_now();
    for (uint64_t now = ROUND_NS; taken < RECORDS; now += ROUND_NS) {
        for (size_t i = 0; i < sources; i++) {
            struct merge_source *source = merge_source(merge, i);
            for (; times[i] <= now; times[i] += next_period(&state)) {
                void *space = merge_push(source, times[i], RECORD_SIZE);
                if (!space)
                    return 1;
                memcpy(memset(space, 0, RECORD_SIZE), &times[i], sizeof(times[i]));
            }
            merge_publish(source, now);
        }
        merge_collect(merge, false);
        for (struct merge_record record; merge_next(merge, &record); taken++)
            if (record.late || *(const uint64_t *)record.data != record.time)
                return 1;
    }
    printf("%.0f\n", (double)taken * NS_PER_SECOND / (double)(clock_now() - start));
    merge_destroy(merge);
    return 0;
}
