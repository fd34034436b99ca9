/*
 * A profile's weight by several keys at once, of the thread and of the frame, as `perf report
 * --sort` has it. One thread at a time.
 */
#pragma once

#include "analysis/profile.h"

enum grouping_key {
    GROUPING_THREAD_NAME,
    GROUPING_PID,
    GROUPING_TID,
    GROUPING_MODULE,
    GROUPING_FUNCTION,
    GROUPING_KEY_COUNT,
};

struct grouping_keys {
    enum grouping_key
        keys[GROUPING_KEY_COUNT]; /* in the order of their columns; none is repeated */
    size_t count;
};

struct grouping_row {
    uint32_t thread; /* this and `function` are of the first with these keys */
    uint32_t function;
    struct profile_amount self;
    uint64_t total;
    const struct profile_entry *counted_for; /* the last that was added to the total */
};

struct grouping {
    ARRAY(struct grouping_row) rows; /* by self, and then by total */
};

int grouping_init(struct grouping *grouping, const struct profile *profile,
                  const struct grouping_keys *keys);
void grouping_deinit(struct grouping *grouping);
