/*
 * Makes the clock map of traces before their records are read. Of a closed file it reads only the
 * first and the last minute's clock records, unless those disagree. One thread at a time.
 */
#pragma once

#include "analysis/catalog.h"
#include "analysis/clock_map.h"

/*
 * Adds the trace that the reader has just opened, which must be able to rewind. The reader is left
 * anywhere. Errors are -ENOMEM, here and below; of a damaged trace, what can be read is added.
 */
int clock_survey_trace(struct clock_map *map, struct trace_reader *reader);
/* Adds each file, on the first file's clock. Uses the reader for those that it must open. */
int clock_survey_catalog(struct clock_map *map, const struct catalog *catalog,
                         struct trace_reader *reader);
