/*
 * Reads a trace, front to back, so that a pipe will do. It trusts nothing in the file. After damage
 * it gives a gap record, and goes on at the next whole chunk. The trace may be compressed. One
 * thread at a time.
 */
#pragma once

#include "base/error.h"
#include "trace/definitions.h"
#include "trace/header.h"
#include "trace/measures.h"
#include "trace/read_limits.h"

/* From the best to the worst, after the first. */
enum trace_ending {
    TRACE_READING,
    TRACE_CLOSED,    /* the footer was there */
    TRACE_CUT_SHORT, /* the recorder died, ran out of space or is still writing */
    TRACE_DAMAGED,   /* anywhere */
};

struct trace_progress {
    enum trace_ending ending;
    uint32_t version;
    uint64_t chunks;
    uint64_t bytes;       /* up to the end of the last good chunk */
    uint64_t damaged_at;  /* the first such byte */
    uint64_t gaps;        /* places where it went on after damage */
    uint64_t passed_over; /* bytes in those */
};

/* What a closed trace's footer says. */
struct trace_outline {
    struct trace_totals totals;
    uint64_t last_time;
    uint64_t size; /* of the trace, in bytes */
};

struct trace_reader;

/* `path` may be "-" for standard input. The limits are borrowed, and may be NULL. */
int trace_reader_open(const char *path, struct read_limits *limits, struct trace_reader **result,
                      struct error *error);
/* As trace_reader_open, but a pipe is first copied to a file, so that the reader can rewind. */
int trace_reader_open_for_rewind(const char *path, struct read_limits *limits,
                                 struct trace_reader **result, struct error *error);
/* Reads an open file or pipe, which it takes over, with no limits. `name` is for messages. */
int trace_reader_adopt(int descriptor, const char *name, struct trace_reader **result,
                       struct error *error);
/* One with no trace yet, for trace_reader_switch. Fails with -ENOMEM. */
int trace_reader_create(struct read_limits *limits, struct trace_reader **result);
/* Leaves its trace for another. The definitions stay where they are, as a new generation. */
int trace_reader_switch(struct trace_reader *reader, const char *path, struct error *error);
/* Starts its trace again, which must not come through a pipe. `name` is for messages. */
int trace_reader_rewind(struct trace_reader *reader, const char *name, struct error *error);
void trace_reader_close(struct trace_reader *reader);

/* Returns 1 and a record that is valid until the next call, or 0 at the end, or an error. */
int trace_reader_next(struct trace_reader *reader, struct trace_record *record,
                      struct error *error);

/* Whether the next call would have to wait for a writer at the other end of a pipe. */
bool trace_reader_would_wait(const struct trace_reader *reader);

/*
 * Reads the footer, and arranges to go on, after the current chunk, from the last reset before
 * `time`. Returns false, and changes nothing, if there is no footer or the file cannot seek, as a
 * compressed one cannot.
 */
bool trace_reader_skip_to(struct trace_reader *reader, uint64_t time,
                          struct trace_outline *outline);

/*
 * As trace_reader_skip_to, but goes on from the last chunk before `time`, reset or not. So from
 * then on definitions are not followed, and the ids in records mean nothing.
 */
void trace_reader_skim_from(struct trace_reader *reader, uint64_t time);
/* Lets it leave out the rest of this trace's samples that are before `from`, or from `to` on. */
void trace_reader_pass_samples(struct trace_reader *reader, uint64_t from, uint64_t to);

/* Of the file of the last trace_reader_switch, whether or not that failed. */
enum trace_content trace_reader_content(const struct trace_reader *reader);
const struct trace_definitions *trace_reader_definitions(const struct trace_reader *reader);
/* As of the record that was read last. */
const struct trace_measures *trace_reader_measures(const struct trace_reader *reader);
const struct trace_progress *trace_reader_progress(const struct trace_reader *reader);
