/*
 * How much of each thread's time a trace already has. Wait records carry running totals, so the
 * difference is right however many records were dropped, and nothing is written twice.
 * Zeroed is empty. One thread at a time.
 */
#pragma once

#include "abi/sources/offcpu.h"
#include "base/map.h"

/* Far more threads than exit while one listing is read. */
#define WAIT_TOTALS_EXITS 1024

struct wait_totals_exit {
    uint64_t life;
    uint64_t time;
};

struct wait_totals {
    struct map threads; /* by rs_wait.life */
    /* The latest, since a listing is sent after the exits that happened while it was read. */
    struct wait_totals_exit exits[WAIT_TOTALS_EXITS];
    size_t exit_count;
};

void wait_totals_deinit(struct wait_totals *totals);

/*
 * Sets `news` to what the wait's totals add, and counts that as written. Returns -ESTALE if the
 * thread's exit has already covered it.
 */
int wait_totals_advance(struct wait_totals *totals, const struct rs_wait *wait,
                        struct rs_thread_times *news);
