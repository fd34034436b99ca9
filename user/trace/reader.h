/*
 * Reads a trace, front to back, so that a pipe will do. It trusts nothing in the file, and ends at
 * the first chunk that is cut short or damaged. One thread at a time.
 */
#pragma once

#include "base/error.h"
#include "trace/definitions.h"

enum trace_ending {
    TRACE_READING,
    TRACE_CLOSED,    /* the footer was there */
    TRACE_CUT_SHORT, /* the recorder died, ran out of space or is still writing */
    TRACE_DAMAGED,
};

struct trace_progress {
    enum trace_ending ending;
    uint32_t version;
    uint64_t chunks;
    uint64_t bytes; /* up to the end of the last good chunk */
};

struct trace_reader;

/* `path` may be "-" for standard input. */
int trace_reader_open(const char *path, struct trace_reader **result, struct error *error);
void trace_reader_close(struct trace_reader *reader);

/* Returns 1 and a record that is valid until the next call, or 0 at the end, or an error. */
int trace_reader_next(struct trace_reader *reader, struct trace_record *record,
                      struct error *error);

const struct trace_definitions *trace_reader_definitions(const struct trace_reader *reader);
const struct trace_progress *trace_reader_progress(const struct trace_reader *reader);
