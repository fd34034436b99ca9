/*
 * A profile as the page's script reads it, in page/data.js. Numbers are ulebs.
 *
 *     size, then JSON       the facts, names and counts: `About` in data.js
 *     each node from 1      how far back its parent is; function
 *     each entry            thread; node; count of cells
 *         each cell         buckets since the last; samples; CPU; and with waits, off-CPU and wall
 *
 * Without a timeline, each entry has one cell. No state.
 */
#pragma once

#include "analysis/profile.h"
#include "export/gzip.h"

/*
 * `target` is what may be shown of the recording's. `to` is where the filter ends, from the start
 * of the trace, or 0. Failure shows in gzip_finish.
 */
void page_data_put(struct gzip *gzip, const struct profile *profile, const char *target,
                   uint64_t to);
