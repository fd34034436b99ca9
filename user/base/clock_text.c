#include "base/clock_text.h"

#include <stdlib.h>
#include <time.h>

#include "base/text.h"

#define SECONDS_PER_DAY 86400
#define SHORT_RANGE_NS (60 * NS_PER_SECOND)

static struct tm local_parts(time_t seconds)
{
    struct tm parts = {0};
    localtime_r(&seconds, &parts);
    return parts;
}

/* Whether the local clock shows this reading at another moment too. */
static bool is_repeated(time_t seconds)
{
    long own = local_parts(seconds).tm_gmtoff;
    for (int side = -1; side <= 1; side += 2) {
        long other = local_parts(seconds + (time_t)side * SECONDS_PER_DAY).tm_gmtoff;
        if (other != own && local_parts(seconds + own - other).tm_gmtoff == other)
            return true;
    }
    return false;
}

static void put_date(struct buffer *out, const struct tm *parts, char separator)
{
    buffer_printf(out, "%04d-%02d-%02d%c", parts->tm_year + 1900, parts->tm_mon + 1, parts->tm_mday,
                  separator);
}

static void put_time_of_day(struct buffer *out, const struct tm *parts, uint64_t utc_ns,
                            int decimals)
{
    buffer_printf(out, "%02d:%02d:%02d", parts->tm_hour, parts->tm_min, parts->tm_sec);
    unsigned long long fraction = utc_ns % NS_PER_SECOND;
    for (int i = decimals; i < 9; i++)
        fraction /= 10;
    if (decimals > 0)
        buffer_printf(out, ".%0*llu", decimals, fraction);
}

enum extras {
    WITH_DATE = 1,
    WITH_ZONE = 2,
};

static void put_local(struct buffer *out, uint64_t utc_ns, int decimals, unsigned extras)
{
    time_t seconds = (time_t)(utc_ns / NS_PER_SECOND);
    struct tm parts = local_parts(seconds);
    if (extras & WITH_DATE)
        put_date(out, &parts, ' ');
    put_time_of_day(out, &parts, utc_ns, decimals);
    long minutes = labs(parts.tm_gmtoff) / 60;
    if (is_repeated(seconds))
        buffer_printf(out, "%c%02ld:%02ld", parts.tm_gmtoff < 0 ? '-' : '+', minutes / 60,
                      minutes % 60);
    else if (extras & WITH_ZONE)
        buffer_printf(out, " %s", parts.tm_zone);
}

void clock_text_put(struct buffer *out, uint64_t utc_ns, int decimals)
{
    put_local(out, utc_ns, decimals, WITH_DATE);
}

void clock_text_put_with_zone(struct buffer *out, uint64_t utc_ns, int decimals)
{
    put_local(out, utc_ns, decimals, WITH_DATE | WITH_ZONE);
}

void clock_text_put_utc(struct buffer *out, uint64_t utc_ns, int decimals)
{
    struct tm parts = {0};
    gmtime_r(&(time_t){(time_t)(utc_ns / NS_PER_SECOND)}, &parts);
    put_date(out, &parts, 'T');
    put_time_of_day(out, &parts, utc_ns, decimals);
    buffer_put_text(out, "Z");
}

void clock_text_put_range(struct buffer *out, uint64_t from_ns, uint64_t to_ns)
{
    struct tm from = local_parts((time_t)(from_ns / NS_PER_SECOND));
    struct tm to = local_parts((time_t)(to_ns / NS_PER_SECOND));
    bool is_whole = from_ns % NS_PER_SECOND < NS_PER_MS && to_ns % NS_PER_SECOND < NS_PER_MS;
    int decimals = to_ns - from_ns < SHORT_RANGE_NS && !is_whole ? 3 : 0;
    bool is_same_day = from.tm_year == to.tm_year && from.tm_yday == to.tm_yday;
    put_local(out, from_ns, decimals, WITH_DATE);
    buffer_put_text(out, " to ");
    put_local(out, to_ns, decimals, is_same_day ? WITH_ZONE : WITH_DATE | WITH_ZONE);
}
