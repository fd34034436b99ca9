/* A profile's weight by who spent it, or by the line where it was spent. One thread at a time. */
#pragma once

#include "analysis/profile.h"

enum breakdown_key {
    BREAKDOWN_THREAD,
    BREAKDOWN_PROCESS,
    BREAKDOWN_PROGRAM,   /* its members are processes */
    BREAKDOWN_CONTAINER, /* by cgroup, for what is in no container */
    BREAKDOWN_POD,
    BREAKDOWN_LABEL,     /* the profile's filter must split by them */
    BREAKDOWN_LINE,      /* and function; the profile must be `by_line` */
    BREAKDOWN_WAIT_SITE, /* the profile must be `with_wait_sites`; its members are threads */
};

struct breakdown_row {
    const struct profile_entry
        *example; /* the first with this key; the heaviest, if it has members */
    struct profile_amount amount;
    uint64_t members;
};

struct breakdown {
    ARRAY(struct breakdown_row) rows; /* heaviest first; none has a value of 0 */
};

int breakdown_init(struct breakdown *breakdown, const struct profile *profile,
                   enum breakdown_key key);
/* By BREAKDOWN_PROGRAM, where the members include processes that were too brief to be sampled. */
int breakdown_init_all_programs(struct breakdown *breakdown, const struct profile *profile);
void breakdown_deinit(struct breakdown *breakdown);

/* The place of an entry. If it has no line, the function is its leaf. */
struct profile_line breakdown_line(const struct profile *profile,
                                   const struct profile_entry *entry);

/* The profile's wake-ups, with those of the same two threads joined. The longest is first. */
struct wakeups {
    ARRAY(struct profile_wakeup) rows;
};

int wakeups_init(struct wakeups *wakeups, const struct profile *profile);
void wakeups_deinit(struct wakeups *wakeups);
