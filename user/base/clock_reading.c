#include "base/clock_reading.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "base/array.h"
#include "base/text.h"

#define HOUR 3600L
#define DAY (24 * HOUR)
#define DAY_NS (DAY * NS_PER_SECOND)
#define FIRST_YEAR 1970
/* Moments stay below 2^63, so that JSON can carry them. */
#define LAST_YEAR 2260
#define MAX_TEXT 96
#define MAX_ZONE_NAME 8
#define NO_TIME "it is no time of day, and no date in the order 2026-01-31 or with a month's name"

/* The parts of a reading. A text may have each once, in any order. */
enum part {
    YEAR = 1,
    DATE = 2,
    TIME = 4,
    WEEKDAY = 8,
    HALF_DAY = 16,
    OFFSET = 32,
    ZONE_NAME = 64,
};

struct parser {
    const char *at;
    unsigned seen;
    struct tm parts;
    uint64_t fraction; /* nanoseconds */
    uint64_t unit;
    char zone_name[MAX_ZONE_NAME];
    int days_ago; /* or -1 if the text has no word such as "yesterday" */
};

static struct tm local_parts(time_t seconds)
{
    struct tm parts = {0};
    localtime_r(&seconds, &parts);
    return parts;
}

/* The fields of a moment, on the clock that the reading is of. */
static struct tm parts_in_zone(const struct clock_reading *reading, uint64_t moment)
{
    time_t seconds = (time_t)(moment / NS_PER_SECOND);
    seconds += reading->has_zone ? reading->zone : local_parts(seconds).tm_gmtoff;
    struct tm parts = {0};
    gmtime_r(&seconds, &parts);
    return parts;
}

static void set_date(struct clock_reading *reading, struct tm parts)
{
    reading->year = parts.tm_year + 1900;
    reading->month = parts.tm_mon + 1;
    reading->day = parts.tm_mday;
}

struct clock_reading clock_reading_of(uint64_t moment)
{
    struct clock_reading reading = {.time_of_day = moment % DAY_NS, .unit = 1, .has_zone = true};
    set_date(&reading, parts_in_zone(&reading, moment));
    return reading;
}

/* Returns false if there is no such day. */
static bool find_midnight(const struct clock_reading *reading, time_t *midnight)
{
    struct tm parts = {
        .tm_year = reading->year - 1900, .tm_mon = reading->month - 1, .tm_mday = reading->day};
    *midnight = timegm(&parts);
    return parts.tm_mday == reading->day;
}

size_t clock_reading_moments(const struct clock_reading *reading, uint64_t near,
                             uint64_t moments[2])
{
    struct clock_reading whole = *reading;
    struct tm around = parts_in_zone(reading, near);
    if (reading->period == CLOCK_DAILY)
        set_date(&whole, around);
    else if (reading->period == CLOCK_YEARLY)
        whole.year = around.tm_year + 1900;
    time_t shown;
    if (whole.year > LAST_YEAR || !find_midnight(&whole, &shown))
        return 0;
    shown += (time_t)(reading->time_of_day / NS_PER_SECOND);
    /* The offsets of the day before and of the day after are all that can be in force. */
    size_t count = 0;
    for (time_t side = -DAY; side <= DAY; side += 2 * DAY) {
        long zone = reading->has_zone ? reading->zone : local_parts(shown + side).tm_gmtoff;
        if (shown < zone || (!reading->has_zone && local_parts(shown - zone).tm_gmtoff != zone))
            continue;
        uint64_t moment =
            (uint64_t)(shown - zone) * NS_PER_SECOND + reading->time_of_day % NS_PER_SECOND;
        if (count == 0 || moment != moments[0])
            moments[count++] = moment;
    }
    return count;
}

/* Takes a point or a comma and its digits, if they come next. Returns them as nanoseconds. */
static uint64_t take_fraction(const char **at, uint64_t *unit)
{
    if ((**at != '.' && **at != ',') || !isdigit((unsigned char)(*at)[1]))
        return 0;
    uint64_t fraction = 0;
    for (++*at; isdigit((unsigned char)**at); ++*at) {
        fraction += *unit / 10 * (uint64_t)(**at - '0');
        *unit = MAX(*unit / 10, 1);
    }
    return fraction;
}

/* Seconds would reach 12 digits only in the year 5138, so more are of a smaller unit. */
static const char *parse_epoch(struct clock_reading *reading, const char *text)
{
    size_t digits = strspn(text, "0123456789");
    uint64_t unit = digits < 12 ? NS_PER_SECOND : digits < 15 ? NS_PER_MS : digits < 18 ? 1000 : 1;
    const char *rest = text + digits;
    uint64_t count = strtoull(text, NULL, 10);
    uint64_t last_unit = unit;
    uint64_t fraction = take_fraction(&rest, &last_unit);
    if (!digits || *rest)
        return "@ is followed by the seconds since 1970";
    *reading = clock_reading_of(MIN(count, INT64_MAX / unit) * unit + fraction);
    reading->unit = last_unit;
    return reading->year > LAST_YEAR ? "it is too far in the future" : NULL;
}

static bool take_format(struct parser *parser)
{
    static const struct {
        const char *format;
        unsigned parts;
        unsigned unit; /* seconds */
    } formats[] = {
        {"%Y-%m-%d", YEAR | DATE, 0},
        {"%Y/%m/%d", YEAR | DATE, 0},
        {"%d/%b/%Y", YEAR | DATE, 0},
        {"%d-%b-%Y", YEAR | DATE, 0},
        {"%Y%m%dT%H%M%S", YEAR | DATE | TIME, 1},
        {"%H:%M:%S", TIME, 1},
        {"%H:%M", TIME, 60},
        {"%d %b", DATE, 0},
        {"%b %d", DATE, 0},
        {"%a", WEEKDAY, 0},
        {"%z", OFFSET, 0},
        {"%Y", YEAR, 0},
    };
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        struct tm found = parser->parts;
        const char *end = strptime(parser->at, formats[i].format, &found);
        unsigned parts = formats[i].parts;
        if (!end || isdigit((unsigned char)*end) || parser->seen & parts ||
            (parts == OFFSET && !(parser->seen & TIME)))
            continue;
        if (parts & TIME)
            parser->unit = formats[i].unit * NS_PER_SECOND;
        if (formats[i].unit == 1)
            parser->fraction = take_fraction(&end, &parser->unit);
        /* ISO 8601 has a T between the date and the time, and nginx a colon. */
        if (parts == (YEAR | DATE) && *end && strchr("Tt:_", *end) &&
            isdigit((unsigned char)end[1]))
            end++;
        parser->at = end;
        parser->parts = found;
        parser->seen |= parts;
        return true;
    }
    return false;
}

static bool take_word(struct parser *parser)
{
    char word[sizeof("yesterday")] = "";
    size_t length = 0;
    while (isalpha((unsigned char)parser->at[length]))
        length++;
    if (!length || length >= sizeof(word))
        return false;
    memcpy(word, parser->at, length);
    unsigned parts = ZONE_NAME;
    if (strcasecmp(word, "today") == 0 || strcasecmp(word, "yesterday") == 0) {
        parts = YEAR | DATE;
        parser->days_ago = length > strlen("today");
    } else if (strcasecmp(word, "am") == 0 || strcasecmp(word, "pm") == 0) {
        parts = HALF_DAY;
        if (parser->parts.tm_hour < 1 || parser->parts.tm_hour > 12)
            return false;
        parser->parts.tm_hour = parser->parts.tm_hour % 12 + (tolower(*word) == 'p' ? 12 : 0);
    } else if (parser->seen & TIME && length < MAX_ZONE_NAME) {
        memcpy(parser->zone_name, word, MAX_ZONE_NAME);
    } else {
        return false;
    }
    if (parser->seen & parts)
        return false;
    parser->at += length;
    parser->seen |= parts;
    return true;
}

/* The local zone's abbreviations come first. CST, IST and BST each stand for several others. */
static bool find_zone(const char *name, time_t near, long *zone)
{
    static const struct {
        const char *names;
        int hours;
    } zones[] = {
        {" UTC UT GMT Z WET ", 0},
        {" CET WEST ", 1},
        {" CEST EET SAST ", 2},
        {" EEST MSK ", 3},
        {" HKT SGT AWST ", 8},
        {" JST KST ", 9},
        {" AEST ", 10},
        {" AEDT ", 11},
        {" NZST ", 12},
        {" NZDT ", 13},
        {" EDT ", -4},
        {" EST CDT ", -5},
        {" MDT ", -6},
        {" MST PDT ", -7},
        {" PST ", -8},
    };
    for (time_t quarter = 0; quarter < 4; quarter++) {
        struct tm parts = local_parts(near + quarter * 91 * DAY);
        *zone = parts.tm_gmtoff;
        if (parts.tm_zone && strcasecmp(parts.tm_zone, name) == 0)
            return true;
    }
    char word[MAX_ZONE_NAME + 2];
    snprintf(word, sizeof(word), " %s ", name);
    for (size_t i = 0; i < COUNT_OF(zones); i++) {
        *zone = zones[i].hours * HOUR;
        if (strcasestr(zones[i].names, word))
            return true;
    }
    return false;
}

static const char *set_zone(struct clock_reading *reading, const struct parser *parser,
                            uint64_t now)
{
    reading->has_zone = parser->seen & (OFFSET | ZONE_NAME);
    if (parser->seen & OFFSET) {
        reading->zone = parser->parts.tm_gmtoff;
        bool is_real = labs(reading->zone) <= 14 * HOUR && reading->zone % (HOUR / 4) == 0;
        return is_real ? NULL : "no time zone has that offset";
    }
    struct tm date = parser->parts;
    bool is_dated = parser->seen & YEAR && parser->days_ago < 0;
    time_t near = is_dated ? timegm(&date) : (time_t)(now / NS_PER_SECOND);
    if (parser->seen & ZONE_NAME && !find_zone(parser->zone_name, near, &reading->zone))
        return "its zone is unknown, or the name of several; write an offset such as +01:00";
    return NULL;
}

static const char *finish(struct clock_reading *reading, const struct parser *parser, uint64_t now)
{
    if (!(parser->seen & DATE) && (!(parser->seen & TIME) || parser->seen & (YEAR | WEEKDAY)))
        return NO_TIME;
    const struct tm *parts = &parser->parts;
    uint64_t seconds = (uint64_t)(parts->tm_hour * HOUR + parts->tm_min * 60L + parts->tm_sec);
    *reading = (struct clock_reading){.period = parser->seen & YEAR   ? CLOCK_ONCE
                                                : parser->seen & DATE ? CLOCK_YEARLY
                                                                      : CLOCK_DAILY,
                                      .time_of_day = seconds * NS_PER_SECOND + parser->fraction,
                                      .unit = parser->unit};
    set_date(reading, *parts);
    const char *fault = set_zone(reading, parser, now);
    if (fault)
        return fault;
    if (parser->days_ago >= 0) {
        struct tm day = parts_in_zone(reading, now);
        day.tm_mday -= parser->days_ago;
        timegm(&day);
        set_date(reading, day);
    }
    if (reading->year < FIRST_YEAR || reading->year > LAST_YEAR)
        return NO_TIME;
    time_t midnight;
    if (!find_midnight(reading, &midnight))
        return "that month has no such day";
    uint64_t moments[2];
    if (reading->period == CLOCK_ONCE && !clock_reading_moments(reading, now, moments))
        return "the local clock never showed that, as when daylight saving begins";
    return NULL;
}

static const char *parse_parts(struct clock_reading *reading, const char *text, uint64_t now)
{
    /* A leap year stands in for a missing one, so that any day of any month is in it. */
    struct parser parser = {
        .at = text, .parts = {.tm_year = 100, .tm_mday = 1}, .unit = DAY_NS, .days_ago = -1};
    while (*(parser.at += strspn(parser.at, " \t,[]()\"'")))
        if (!take_format(&parser) && !take_word(&parser))
            return NO_TIME;
    return finish(reading, &parser, now);
}

const char *clock_reading_parse(struct clock_reading *reading, const char *text, uint64_t now)
{
    char copy[MAX_TEXT];
    if (snprintf(copy, sizeof(copy), "%s", text) >= (int)sizeof(copy))
        return NO_TIME;
    char *words = text_trim(copy);
    if (*words == '@')
        return parse_epoch(reading, words + 1);
    char *last = strrchr(words, ' ');
    struct text_amount age = {0};
    if (last && strcasecmp(last, " ago") == 0) {
        *last = '\0';
        age = text_read_duration(words);
    } else if (strcasecmp(words, "now") != 0) {
        return parse_parts(reading, words, now);
    }
    *reading = clock_reading_of(now - MIN(age.value, now));
    return age.fault;
}
