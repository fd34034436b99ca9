/*
 * The threads that only idle: each hardly runs, and waits at one place for something other than a
 * lock or a disk. One that works outside the range may be stuck in it, and does not count. No
 * state.
 */
#pragma once

#include "analysis/profile.h"

/*
 * Sets the flag of each of the profile's threads that idles. The profile must be `with_wait_sites`.
 * Returns how many threads those are, or -ENOMEM; 0, and no flag, if no other thread is left.
 */
ssize_t idle_find(const struct profile *profile, bool *by_thread);
