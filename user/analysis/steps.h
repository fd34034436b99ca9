/*
 * A profile's processes as a tree of who started whom, such as the steps of a build. Times are
 * nanoseconds, cut to the range. One thread at a time.
 */
#pragma once

#include "analysis/profile.h"

struct steps_options {
    size_t limit;   /* about so many: those that took longest themselves, and their ancestors */
    uint32_t depth; /* leaves out those this far or further below a root; 0 for no limit */
    bool only_with_value; /* a filter picks parts of processes, so the rest are of no interest */
};

/* One process; or, with `more`, the siblings that are not shown and all their descendants. */
struct step_row {
    uint32_t process; /* its first entry */
    uint32_t more;    /* how many processes */
    uint32_t depth;
    bool is_first;
    bool is_last;
    bool is_cut;    /* it lived before or after the range too */
    uint64_t start; /* from that of the trace */
    uint64_t wall;
    uint64_t own;   /* of the profile's measure */
    uint64_t total; /* with its descendants */
};

struct steps {
    ARRAY(struct step_row) rows; /* each is followed by its children, longest first */
};

int steps_init(struct steps *steps, const struct profile *profile,
               const struct steps_options *options);
void steps_deinit(struct steps *steps);

/* Whether a process is a target that the filter keeps, and lived within the range. */
bool steps_has_process(const struct profile *profile, const struct stream_process *process);
