/*
 * Leaves out of one file's records what other files have too, so that each process's time counts
 * once. Samples of one event, threads' waits and tasks are each taken, for each process and
 * instant, from one of the traces that were recording them: a whole one before a damaged one, then
 * one with tasks, then for samples the one with the higher rate, and then the one that started
 * first.
 *
 *     A    samples of 10 |------------|          A keeps all.
 *     B    samples of 10        |xxxxx----|      B loses what is marked with x.
 *          samples of 20        |---------|
 *          waits of both        |---------|
 *
 * For that, each file that overlaps another is read once more, for its coverage. That is kept only
 * while a file that is still to come can overlap it.
 *
 * Order of calls: create; for each file in the catalog's order, begin_file, and then for each of
 * its records take and, until it returns false, take_rest; destroy. Errors are -ENOMEM. One thread
 * at a time.
 */
#pragma once

#include "analysis/catalog.h"
#include "analysis/summary.h"

struct overlap;

/* All three are borrowed. The summary gives the range, and is told what is left out. */
int overlap_create(const struct catalog *catalog, struct summary *summary,
                   struct read_limits *limits, struct overlap **result);
void overlap_destroy(struct overlap *overlap);

int overlap_begin_file(struct overlap *overlap, const struct catalog_file *file);

/* Returns 1 if the record is kept, perhaps cut, or 0. Its times are on the catalog's clock. */
int overlap_take(struct overlap *overlap, struct trace_record *record);
/* Gives the next part of a record whose middle was cut out, or returns false. */
bool overlap_take_rest(struct overlap *overlap, struct trace_record *record);
