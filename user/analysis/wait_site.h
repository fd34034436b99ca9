/*
 * Where a stack waits, as its programmer would say it: a function of the program's own, and the
 * call into a library that blocks. No state.
 */
#pragma once

#include "analysis/profile.h"

/* Indexes in a list of functions. */
struct wait_site {
    size_t function;
    size_t call;                          /* equal to `function` if the stack shows no library */
    size_t callers[PROFILE_SITE_CALLERS]; /* the nearest of the function's own kind */
    size_t caller_count;
};

/* `functions` are the profile's, from the leaf, and at least one. */
struct wait_site wait_site_find(const struct profile *profile, const uint32_t *functions,
                                size_t count);

/* For the function's `is_library`. Call once its other fields are set. */
bool wait_site_is_library(const struct profile *profile, const struct profile_function *function);

/*
 * From glibc 2.41, `read`, `poll` and most other calls that block share the same inner functions,
 * which have names only where the C library's debug file is found.
 */
bool wait_site_tells_nothing(const char *name);

/* Whether it is a frame of user space that can be charged with a wait. */
bool wait_site_can_bear(const struct profile *profile, const struct profile_function *function);
