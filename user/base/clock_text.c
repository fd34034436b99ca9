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

/* Returns whether it gave the zone. */
static bool put_time(struct buffer *out, uint64_t utc_ns, int decimals, bool with_date)
{
    time_t seconds = (time_t)(utc_ns / NS_PER_SECOND);
    struct tm parts = local_parts(seconds);
    if (with_date)
        buffer_printf(out, "%04d-%02d-%02d ", parts.tm_year + 1900, parts.tm_mon + 1,
                      parts.tm_mday);
    buffer_printf(out, "%02d:%02d:%02d", parts.tm_hour, parts.tm_min, parts.tm_sec);
    if (decimals > 0) {
        unsigned long long fraction = utc_ns % NS_PER_SECOND;
        for (int i = decimals; i < 9; i++)
            fraction /= 10;
        buffer_printf(out, ".%0*llu", decimals, fraction);
    }
    if (!is_repeated(seconds))
        return false;
    long minutes = labs(parts.tm_gmtoff) / 60;
    buffer_printf(out, "%c%02ld:%02ld", parts.tm_gmtoff < 0 ? '-' : '+', minutes / 60,
                  minutes % 60);
    return true;
}

void clock_text_put(struct buffer *out, uint64_t utc_ns, int decimals)
{
    put_time(out, utc_ns, decimals, true);
}

void clock_text_put_range(struct buffer *out, uint64_t from_ns, uint64_t to_ns)
{
    struct tm from = local_parts((time_t)(from_ns / NS_PER_SECOND));
    struct tm to = local_parts((time_t)(to_ns / NS_PER_SECOND));
    bool is_whole = from_ns % NS_PER_SECOND < NS_PER_MS && to_ns % NS_PER_SECOND < NS_PER_MS;
    int decimals = to_ns - from_ns < SHORT_RANGE_NS && !is_whole ? 3 : 0;
    put_time(out, from_ns, decimals, true);
    buffer_put_text(out, " to ");
    if (!put_time(out, to_ns, decimals, from.tm_year != to.tm_year || from.tm_yday != to.tm_yday))
        buffer_printf(out, " %s", to.tm_zone);
}
