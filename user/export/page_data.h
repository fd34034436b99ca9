/*
 * What the page's script reads, in page/data.js and page/compare.js. Numbers are ulebs. A profile:
 *
 *     size, then JSON       the facts, names and counts: `About` in data.js
 *     each node from 1      how far back its parent is; function
 *     each entry            thread; node; count of cells
 *         each cell         buckets since the last; samples; its value in each of `measures`
 *
 * A comparison:
 *
 *     each side             size, then JSON: `About`, with no tables, and one measure
 *     size, then JSON       `Comparison` in compare.js
 *     each node from 0      how far back its parent is; function; its change_amount, in doubles
 *
 * No state.
 */
#pragma once

#include "analysis/changes.h"
#include "export/gzip.h"

/*
 * `target` is what may be shown of the recording's. `to` is where the filter ends, from the start
 * of the trace, or 0. Failure shows in gzip_finish.
 */
void page_data_put(struct gzip *gzip, const struct profile *profile, const char *target,
                   uint64_t to);
/* Call this for before and for after, and then page_data_put_changes. */
void page_data_put_side(struct gzip *gzip, const struct profile *profile, const char *target);
void page_data_put_changes(struct gzip *gzip, const struct changes *changes);
