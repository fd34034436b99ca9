/* Counts what became of the profiles, and logs each kind of drop now and then. Any thread. */
#pragma once

#include "push/push.h"

struct push_totals {
    pthread_mutex_t lock; /* of the rest */
    struct push_counts counts;
    uint64_t next_drop_log[PUSH_DROP_COUNT];
};

#define PUSH_TALLY_INIT {.lock = PTHREAD_MUTEX_INITIALIZER}

/* Adds the members that only ever rise, but for the drops. A `sent` also sets `last_success`. */
void push_totals_add(struct push_totals *totals, struct push_counts more);
void push_totals_drop(struct push_totals *totals, enum push_drop reason, size_t count,
                      const char *why);

/* Nothing is said of the queue. */
struct push_counts push_totals_read(struct push_totals *totals);
/* "3 sent, 1 retried, 0 dropped" */
struct error push_totals_describe(struct push_totals *totals);

/* Whether it is time for a line that is logged at most once a minute. Start `next_log` at 0. */
bool push_log_is_due(uint64_t *next_log);
