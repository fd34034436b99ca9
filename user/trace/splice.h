/*
 * Makes one whole trace of several that follow each other, or of one that was never closed, and
 * can leave out what comes before a time, and from another on. What the earlier part says of
 * processes is kept. Time between two of the traces becomes a pause.
 *
 * Order of calls: create; add, for each trace; finish; destroy. One thread at a time.
 */
#pragma once

#include "trace/reader.h"
#include "trace/writer.h"

struct splice_options {
    trace_output *output;
    void *context;
    uint64_t from;
    const char *file_name; /* for the start record; NULL to keep that of the first trace */
    uint64_t to;           /* 0 for no end */
    size_t memory;         /* that a trace's definitions may take; 0 for any */
};

struct splice;

int splice_create(const struct splice_options *options, struct splice **result);
void splice_destroy(struct splice *splice);

/*
 * Takes as much of the trace as is needed. A gap that damage has left is kept as a record. Fails
 * with -E2BIG for want of `memory`.
 */
int splice_add(struct splice *splice, struct trace_reader *reader);
/* Returns -ENODATA if there was no start record. */
int splice_finish(struct splice *splice, const char *stop_reason);
