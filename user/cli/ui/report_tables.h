/*
 * The tables of `report` and `top`. Each function fills an empty table. Errors are -ENOMEM. No
 * state.
 */
#pragma once

#include "analysis/breakdown.h"
#include "analysis/ranking.h"
#include "analysis/tree.h"
#include "cli/ui/table.h"

struct report {
    const struct profile *profile;
    size_t limit; /* of rows, but not for trees */
    const struct terminal *terminal;
};

/* What was sampled; never NULL. */
const char *report_event_name(const struct profile *profile);
/* Appends how many samples of the event passed the filter, and out of how many. */
void report_put_samples(const struct profile *profile, struct buffer *out);
/* Appends the clause that ends a heading: how many samples were lost, or are incomplete. */
void report_put_losses(const struct profile *profile, struct buffer *out);

/* On a narrow terminal, the functions' names need the room more. */
bool report_shows_modules(const struct terminal *terminal);

/* Sorts the ranking. The table has its first rows, up to one that is 0 by that order. */
void report_ranking(const struct report *report, struct ranking *ranking, enum ranking_key key,
                    enum ranking_order order, struct table *table);
/* The table has the tree's rows. */
void report_tree(const struct report *report, const struct tree *tree, struct table *table);
int report_breakdown(const struct report *report, enum breakdown_key key, struct table *table);
/* The profile must be `with_wakeups`. */
int report_wakeups(const struct report *report, struct table *table);
