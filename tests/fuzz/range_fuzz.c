/* The texts of --from and --to, and then any clock map, as forged clock records could make it. */
#include <time.h>

#include "analysis/range.h"
#include "fuzz.h"

void fuzz_one(struct cursor in)
{
    static bool has_zone;
    if (!has_zone) {
        setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", true);
        tzset();
        has_zone = true;
    }
    struct wanted_range range = {0};
    for (enum range_edge edge = RANGE_FROM; edge <= RANGE_TO; edge++) {
        const char *text = fuzz_text(&in);
        if (*text && wanted_range_set(&range, edge, text))
            return;
    }
    CLEANUP(clock_map_deinit) struct clock_map map = {0};
    while (cursor_left(&in)) {
        struct clock_span span;
        span.start = cursor_fixed(&in, 8);
        span.end = span.start + cursor_fixed(&in, 8);
        span.utc_offset = cursor_fixed(&in, 8);
        require(clock_map_add(&map, span) == 0);
    }
    if (!map.spans.count || wanted_range_is_backwards(&range))
        return;
    struct summary_range found;
    struct error error;
    int status = wanted_range_resolve(&range, &map, &found, &error);
    require(status == RANGE_IS_OUTSIDE || status == RANGE_IS_UNCLEAR ||
            (status == 0 && (!found.to || found.from < found.to)));
}
