#include "analysis/range.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "os/clock.h"

#define EPOCH_DIGITS 10

/* Whether a text that is no time at all was meant as a clock time, and not as an offset. */
static bool looks_like_clock(const char *text)
{
    return isalpha((unsigned char)*text) || (*text && strpbrk(text + 1, "-/:")) || *text == '@';
}

const char *wanted_range_set(struct wanted_range *range, enum range_edge edge, const char *text)
{
    struct wanted_time *time = &range->times[edge];
    uint64_t *offset = edge == RANGE_FROM ? &range->from : &range->to;
    *time = (struct wanted_time){.text = text};
    *offset = 0;
    const char *start = text + strspn(text, " \t");
    struct text_amount amount = text_read_duration(start + (*start == '-' || *start == '+'));
    if (*start == '-') {
        time->kind = WANTED_BEFORE_END;
        time->distance = amount.value;
        return amount.fault;
    }
    if (*start == '+' && edge == RANGE_TO) {
        time->kind = WANTED_AFTER_FROM;
        time->distance = amount.value;
        return amount.fault ?: amount.value ? NULL : "it is no time at all";
    }
    /* No trace is thirty years long. */
    size_t digits = strspn(start, "0123456789");
    if (digits >= EPOCH_DIGITS && !amount.has_unit && strchr(". \t\r\n", start[digits])) {
        char epoch[64];
        snprintf(epoch, sizeof(epoch), "@%s", start);
        time->kind = WANTED_CLOCK;
        return clock_reading_parse(&time->reading, epoch, 0);
    }
    if (!amount.fault) {
        *offset = amount.value;
        return NULL;
    }
    time->kind = WANTED_CLOCK;
    const char *fault = clock_reading_parse(&time->reading, start, clock_read_pair().utc);
    return !fault || looks_like_clock(start) ? fault : amount.fault;
}

struct wanted_range wanted_range_between(uint64_t from, uint64_t to)
{
    struct wanted_range range = {0};
    if (from)
        range.times[RANGE_FROM] =
            (struct wanted_time){WANTED_CLOCK, .reading = clock_reading_of(from)};
    if (to)
        range.times[RANGE_TO] = (struct wanted_time){WANTED_CLOCK, .reading = clock_reading_of(to)};
    return range;
}

/* Two times of one kind and period are in the order of their values. */
static uint64_t value_of(const struct wanted_range *range, enum range_edge edge, bool is_late)
{
    const struct wanted_time *time = &range->times[edge];
    if (time->kind == WANTED_OFFSET)
        return edge == RANGE_FROM ? range->from : range->to;
    if (time->kind == WANTED_BEFORE_END)
        return UINT64_MAX - time->distance;
    if (time->kind == WANTED_AFTER_FROM)
        return time->distance;
    const uint64_t in_a_leap_year = 1709251200 * NS_PER_SECOND;
    uint64_t moments[2] = {0};
    size_t count = clock_reading_moments(&time->reading, in_a_leap_year, moments);
    return moments[is_late && count == 2];
}

static bool are_alike(const struct wanted_time *a, const struct wanted_time *b)
{
    return a->kind == b->kind && a->reading.period == b->reading.period;
}

bool wanted_range_has_same(const struct wanted_range *a, const struct wanted_range *b,
                           enum range_edge edge)
{
    return are_alike(&a->times[edge], &b->times[edge]) &&
           value_of(a, edge, false) == value_of(b, edge, false);
}

bool wanted_range_is_backwards(const struct wanted_range *range)
{
    const struct wanted_time *to = &range->times[RANGE_TO];
    if (to->kind == WANTED_OFFSET && !range->to)
        return to->text;
    if (!are_alike(&range->times[RANGE_FROM], to))
        return false;
    uint64_t start = value_of(range, RANGE_FROM, false);
    uint64_t end = value_of(range, RANGE_TO, true);
    /* A range of readings that come round may cross midnight, or the new year. */
    return to->reading.period == CLOCK_ONCE ? end <= start : end == start;
}
