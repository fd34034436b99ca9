/*
 * Writes a trace, front to back, so that a pipe will do.
 *
 * Order of calls: create; then put, flush and reset in any order; close; destroy. The first failure
 * is kept: after it nothing more is written, and every call that returns a status returns it.
 * One thread at a time. The descriptor stays the caller's.
 */
#pragma once

#include "trace/records.h"

struct trace_writer;

/* Takes all of the bytes, or returns an error. */
typedef int trace_output(void *context, const void *data, size_t size);

int trace_writer_create(trace_output *output, void *context, struct trace_writer **result);
void trace_writer_destroy(struct trace_writer *writer);

/* Times must not decrease. */
void trace_writer_put(struct trace_writer *writer, const struct trace_record *record);

/* For a caller that can no longer keep its definitions whole. */
void trace_writer_fail(struct trace_writer *writer, int code);

/* Uncompressed bytes that wait for the next flush. */
size_t trace_writer_pending(const struct trace_writer *writer);
uint64_t trace_writer_size(const struct trace_writer *writer);
/* The memory that it takes. */
size_t trace_writer_bytes(const struct trace_writer *writer);

/* Ends the chunk. `sequences` has each CPU's last sample number, written or lost. */
int trace_writer_flush(struct trace_writer *writer, const uint64_t *sequences, size_t count);

/* Call after a flush: the next chunk is marked as starting its definitions again. */
void trace_writer_reset(struct trace_writer *writer);

/* Call after a flush: writes the footer. */
int trace_writer_close(struct trace_writer *writer, const struct trace_totals *totals);
