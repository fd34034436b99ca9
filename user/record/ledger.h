/*
 * How much of each thread's time a trace already has. Wait records carry running totals, so the
 * difference is right however many records were dropped, and nothing is written twice.
 * Zeroed is empty. One thread at a time.
 */
#pragma once

#include "abi/threads.h"
#include "base/map.h"

struct ledger {
    struct map threads; /* by rs_wait.life */
};

void ledger_deinit(struct ledger *ledger);

/* Sets `news` to what the wait's totals add, and counts that as written. */
int ledger_advance(struct ledger *ledger, const struct rs_wait *wait, struct rs_thread_times *news);
