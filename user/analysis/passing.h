/*
 * The functions that only pass time on, and so crowd a table by total time. Of a chain of calls
 * with nearly equal totals, these stay:
 *
 *     serve            the trunk, which every stack has, does not
 *       route
 *         checkout     the first after a branch; or where a library calls the program's own code
 *           total
 *             price    the last, where the time is spent or the program's own code branches
 *
 * No state.
 */
#pragma once

#include "analysis/ranking.h"

/* Takes them out of a ranking by RANK_FUNCTIONS. Returns how many had any time, or -ENOMEM. */
ssize_t passing_drop(struct ranking *ranking, const struct profile *profile);
