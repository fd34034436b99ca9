/*
 * A clock time as a person typed it or a log printed it, which may lack its year, its date or its
 * zone. Moments are nanoseconds since 1970 began in UTC. No state.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How often a reading comes round. */
enum clock_period {
    CLOCK_ONCE,
    CLOCK_YEARLY, /* it has no year */
    CLOCK_DAILY,  /* it has no date */
};

struct clock_reading {
    enum clock_period period;
    int year;
    int month; /* from 1 */
    int day;
    uint64_t time_of_day; /* nanoseconds */
    uint64_t unit;        /* of its last field: a minute for 02:31, and a second for 02:31:10 */
    bool has_zone;        /* otherwise it is local */
    long zone;            /* seconds east of UTC */
};

/*
 * Reads "02:31", "2026-01-31T02:31:10.5+01:00", "Sat Jan 31 02:31:10 CET 2026", "@1769826670",
 * "yesterday 23:58", "5 min ago" and the like. `now` is for the last two, and for what the local
 * zone's abbreviations mean. Returns NULL, or why the text is refused, as a clause for a message.
 */
const char *clock_reading_parse(struct clock_reading *reading, const char *text, uint64_t now);
struct clock_reading clock_reading_of(uint64_t moment);

/*
 * Finds when the clock showed this reading: on the day of `near` if it has no date, and in that
 * year if it has no year. Returns how many moments there are, the earlier first. Daylight saving
 * repeats some readings and skips others.
 */
size_t clock_reading_moments(const struct clock_reading *reading, uint64_t near,
                             uint64_t moments[2]);
