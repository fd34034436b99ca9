/*
 * The limits that keep a small forged trace from costing gigabytes or minutes. Each grows with the
 * bytes that have been read, and docs/trace-format.md has the figures. Nothing is estimated: the
 * reader counts records and unpacked bytes, and the command measures its output, memory and time.
 *
 * A function that passes a limit fails as if memory had run out, and the owner of the limits then
 * asks read_limits_explain for the real reason. Zeroed is new, and NULL means no limits. One thread
 * at a time; a signal handler of that thread may read the volatile members.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum read_limit {
    READ_LIMIT_RECORDS,
    READ_LIMIT_UNPACKED, /* bytes decompressed, or checksummed in vain */
    READ_LIMIT_OUTPUT,   /* bytes */
    READ_LIMIT_MEMORY,   /* bytes resident */
    READ_LIMIT_TIME,     /* nanoseconds of CPU time */
    READ_LIMIT_COUNT,
};

struct read_limits {
    volatile uint64_t input; /* bytes of the files, as they are stored */
    volatile uint64_t used[READ_LIMIT_COUNT];
    volatile bool in_debug_info; /* whose memory and time do not follow the trace's size */
    bool is_passed;
    enum read_limit passed;
};

/* The figure for the input so far. Async-signal-safe. */
uint64_t read_limits_get(const struct read_limits *limits, enum read_limit limit);

static inline void read_limits_add_input(struct read_limits *limits, uint64_t bytes)
{
    if (limits)
        limits->input += bytes;
}

/* Counts an amount. Returns false if that passes the limit, and from then on. */
bool read_limits_count(struct read_limits *limits, enum read_limit limit, uint64_t amount);

/* Call with true before reading debug info, and with false afterwards. */
static inline void read_limits_note_debug_info(struct read_limits *limits, bool is_inside)
{
    if (limits)
        limits->in_debug_info = is_inside;
}

/* A sentence that says that this limit was passed, and how to lift it. Async-signal-safe. */
const char *read_limits_refusal(enum read_limit limit);
/* Replaces the error's text if a limit was passed. */
void read_limits_explain(const struct read_limits *limits, struct error *error);
