#include "trace/read_limits.h"

#include "base/text.h"

/* The fuzz target starts with less, so that it reaches the limits quickly. */
#ifndef READ_LIMITS_UNIT
#define READ_LIMITS_UNIT MIB
#endif

#define REFUSAL(what) "the trace " what " for its size; if you trust it, add --no-limits"
/* Writing takes time too, and has a limit of its own. */
#define NS_FOR_A_BYTE_WRITTEN 40

/*
 * Deep recursion sets the figures for a byte. Its samples take about three bytes each, and one can
 * stand for 1,024 frames to print or to keep.
 */
static const struct {
    uint64_t at_first;
    uint64_t for_a_byte;
    const char *refusal;
} figures[READ_LIMIT_COUNT] = {
    [READ_LIMIT_RECORDS] = {2 * READ_LIMITS_UNIT, 4, REFUSAL("has too many records")},
    [READ_LIMIT_UNPACKED] = {256 * READ_LIMITS_UNIT, 4 * KIB, REFUSAL("unpacks to too much")},
    [READ_LIMIT_OUTPUT] = {256 * READ_LIMITS_UNIT, READ_LIMITS_UNIT / 4,
                           REFUSAL("gives too much output")},
    [READ_LIMIT_MEMORY] = {512 * MIB, 16 * KIB, REFUSAL("needs too much memory")},
    [READ_LIMIT_TIME] = {3 * NS_PER_SECOND, NS_PER_MS / 5, REFUSAL("takes too long to read")},
};

uint64_t read_limits_get(const struct read_limits *limits, enum read_limit limit)
{
    uint64_t figure = figures[limit].at_first + figures[limit].for_a_byte * limits->input;
    if (limit == READ_LIMIT_TIME)
        figure += NS_FOR_A_BYTE_WRITTEN * limits->used[READ_LIMIT_OUTPUT];
    return figure;
}

bool read_limits_count(struct read_limits *limits, enum read_limit limit, uint64_t amount)
{
    if (!limits)
        return true;
    if (limits->is_passed)
        return false;
    limits->used[limit] += amount;
    if (limits->used[limit] <= read_limits_get(limits, limit))
        return true;
    limits->passed = limit;
    limits->is_passed = true;
    return false;
}

const char *read_limits_refusal(enum read_limit limit)
{
    return figures[limit].refusal;
}

void read_limits_explain(const struct read_limits *limits, struct error *error)
{
    if (limits && limits->is_passed)
        error_format(error, "%s", read_limits_refusal(limits->passed));
}
