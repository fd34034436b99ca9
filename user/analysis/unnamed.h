/*
 * How much of a profile is in code that has no name, by module, and why. A wait counts for its last
 * user frame. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "analysis/profile.h"

enum unnamed_cause {
    UNNAMED_STRIPPED,
    UNNAMED_NO_BUILD_ID, /* and stripped */
    UNNAMED_GENERATED,
    UNNAMED_KERNEL_HIDDEN,
    UNNAMED_OTHER, /* such as the vDSO's inner functions, or an address in no known mapping */
};

struct unnamed_module {
    const struct profile_function *function; /* any of its unnamed ones */
    enum unnamed_cause cause;
    uint64_t value; /* in the profile's measure */
    bool in_container;
};

struct unnamed {
    uint64_t value;
    ARRAY(struct unnamed_module) modules; /* heaviest first */
};

/* It points into the profile. Returns 0 or -ENOMEM. */
int unnamed_init(struct unnamed *unnamed, const struct profile *profile);
void unnamed_deinit(struct unnamed *unnamed);
