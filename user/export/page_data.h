/*
 * What the page's script reads, in page/data.js and page/compare.js. Numbers are ulebs, and times
 * are nanoseconds from the start of the first bucket. A profile:
 *
 *     size, then JSON       the facts, names and counts: `About` in data.js
 *     each node from 1      how far back its parent is; function
 *     each line path from 1 how far back its parent is; site
 *     each entry            thread; node; line path; count of cells; cells; count of spans; spans
 *         each cell         buckets since the last; samples; its value in each of `measures`
 *         each span         start; length; its value in each of `measures`
 *     each run              thread; node; start; length; `seen`; `dropped`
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
#include "analysis/runs.h"
#include "export/gzip.h"
#include "export/page_sources.h"

/* A finished profile, and what goes with it. All is borrowed. */
struct page_subject {
    const struct profile *profile;
    const struct stream *stream; /* that it was read from */
    const char *target;          /* what may be shown of the recording's */

    /* A side of a comparison has none of the rest. */
    bool with_arguments; /* of each process */
    const struct runs *runs;
    const struct stack_lines *lines;
    const struct source_text_options *source; /* NULL for no source text */
};

/* Failure shows in gzip_finish. */
void page_data_put(struct gzip *gzip, const struct page_subject *subject);
/* Call this for before and for after, and then page_data_put_changes. */
void page_data_put_side(struct gzip *gzip, const struct page_subject *subject);
void page_data_put_changes(struct gzip *gzip, const struct changes *changes);
