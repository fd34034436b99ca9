/*
 * The tables of `report` and `top`. Each function fills an empty table. Errors are -ENOMEM. No
 * state.
 */
#pragma once

#include "analysis/breakdown.h"
#include "analysis/grouping.h"
#include "analysis/ranking.h"
#include "analysis/steps.h"
#include "analysis/tree.h"
#include "cli/ui/report_cells.h"
#include "cli/ui/report_heading.h"

/* In report_tables.c: those of functions. */
/* Sorts the ranking. The table has its first rows, up to one that is 0 by that order. */
void report_ranking(const struct report *report, struct ranking *ranking, enum ranking_key key,
                    enum ranking_order order, struct table *table);
/* The table has the tree's rows. */
void report_tree(const struct report *report, const struct tree *tree, struct table *table);
int report_grouping(const struct report *report, const struct grouping_keys *keys, bool with_total,
                    struct table *table);

/* In report_breakdowns.c: those of who spent the time, and where. */
void report_breakdown(const struct report *report, const struct breakdown *breakdown,
                      enum breakdown_key key, struct table *table);
/* The profile must be `with_wakeups`. */
int report_wakeups(const struct report *report, struct table *table);

/* In report_steps.c. */
void report_steps(const struct report *report, const struct steps *steps, struct table *table);
