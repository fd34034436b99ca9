/* A profile's weight by who spent it, or by the line where it was spent. One thread at a time. */
#pragma once

#include "analysis/profile.h"

enum breakdown_key {
    BREAKDOWN_THREAD,
    BREAKDOWN_PROCESS,
    BREAKDOWN_CONTAINER, /* by cgroup, for what is in no container */
    BREAKDOWN_POD,
    BREAKDOWN_LABEL, /* the profile's filter must split by them */
    BREAKDOWN_LINE,  /* and function; the profile must be `by_line` */
};

struct breakdown_row {
    const struct profile_entry *example; /* the first with this key */
    struct profile_amount amount;
};

struct breakdown {
    ARRAY(struct breakdown_row) rows; /* heaviest first; none has a value of 0 */
};

int breakdown_init(struct breakdown *breakdown, const struct profile *profile,
                   enum breakdown_key key);
void breakdown_deinit(struct breakdown *breakdown);
