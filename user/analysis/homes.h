/*
 * Where the processes of a trace run, and which of those homes a filter wants. A container's first
 * samples can come before the record that has its name or its pod, so the files are read once for
 * those alone. One thread at a time.
 */
#pragma once

#include "analysis/filter.h"
#include "base/map.h"

/* Each is empty if the record does not say. They point into the record. */
void homes_of_record(const struct trace_process *record, struct trace_bytes texts[HOME_COUNT]);

/*
 * Adds the containers that the filter keeps by any record in the series, which has not been read
 * yet. A pipe adds none. Fails only with -ENOMEM: the series itself tells of faults in the files.
 */
int homes_find_wanted(const struct series *series, struct trace_paths paths,
                      const struct profile_filter *filter, struct map *wanted);

bool homes_is_wanted(const struct map *wanted, const char *container);
