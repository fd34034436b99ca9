/*
 * Finds a wanted range in the traces. Each edge that is a clock time stands for some moments, such
 * as 02:31 on each day that the traces touch. Of all pairs of a start and an end, exactly one must
 * have anything of the traces between them.
 */
#include <errno.h>

#include "analysis/range.h"
#include "base/cleanup.h"
#include "base/clock_text.h"
#include "base/text.h"

#define DAY_NS (86400 * NS_PER_SECOND)
#define YEAR_NS (365 * DAY_NS)
/* Less than a day, since daylight saving shortens one. */
#define STRIDE_NS (DAY_NS / 2)
/* Eleven years of traces. It bounds the work that a forged clock can cause. */
#define MAX_STRIDES 8192

struct moments {
    ARRAY(uint64_t) list;
};

/* From `start` up to, but without, `end`. */
struct interval {
    uint64_t start;
    uint64_t end;
};

struct search {
    const struct wanted_range *range;
    const struct clock_map *map;
    struct error *error;
    struct interval hull; /* in UTC, of all spans */
    uint64_t period;      /* the shorter of those of the edges; UINT64_MAX if neither comes round */
    struct moments moments[2];
    size_t found;            /* pairs that give different parts of the traces */
    struct interval wall[2]; /* the first two of those, in UTC */
    struct interval own;     /* the first of those, on the traces' clock */
    bool is_backwards;       /* a pair was turned down for that */
};

static void search_deinit(struct search *search)
{
    array_free(&search->moments[RANGE_FROM].list);
    array_free(&search->moments[RANGE_TO].list);
}

/* Ends the message that `text` has the start of. */
static int refuse(const struct search *search, int code, struct buffer *text, const char *remedy)
{
    if (clock_map_has_clock(search->map)) {
        buffer_put_text(text, "; the traces cover ");
        clock_map_describe(search->map, text);
    } else {
        uint64_t length = clock_map_end(search->map) - search->map->spans.items[0].start;
        buffer_printf(text, "; the traces cover %.3f s", (double)length / NS_PER_SECOND);
    }
    return error_set(search->error, code, "%s%s%s", buffer_text(text), *remedy ? "; " : "", remedy);
}

static void put_wanted(const struct wanted_range *range, struct buffer *out)
{
    const char *from = range->times[RANGE_FROM].text;
    const char *to = range->times[RANGE_TO].text;
    buffer_put_text(out, "the range");
    if (from)
        buffer_printf(out, " from '%.48s'", from);
    if (to)
        buffer_printf(out, " to '%.48s'", to);
}

static int refuse_because(const struct search *search, int code, const char *cause,
                          const char *remedy)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    put_wanted(search->range, &text);
    buffer_printf(&text, " %s", cause);
    return refuse(search, code, &text, remedy);
}

static bool is_covered(const struct clock_map *map, uint64_t moment)
{
    array_for_each(span, &map->spans)
        if (span->utc_offset && moment - clock_span_first_utc(span) <= span->end - span->start)
            return true;
    return false;
}

static int add_moments_near(struct search *search, enum range_edge edge, uint64_t near)
{
    uint64_t found[2];
    size_t count = clock_reading_moments(&search->range->times[edge].reading, near, found);
    /* Of a reading that daylight saving repeats, the traces may have only one. */
    bool has_one =
        count == 2 && is_covered(search->map, found[0]) != is_covered(search->map, found[1]);
    struct moments *moments = &search->moments[edge];
    for (size_t i = 0; i < count; i++) {
        bool is_wanted = !has_one || is_covered(search->map, found[i]);
        /* The last stride may have been in the same day. Other repeats only cost time. */
        for (size_t back = 1; back <= MIN(moments->list.count, count); back++)
            is_wanted &= moments->list.items[moments->list.count - back] != found[i];
        if (is_wanted && array_push(&moments->list, found[i]))
            return -ENOMEM;
    }
    return 0;
}

/* An edge that is no clock time gets one moment, which leaves it open. */
static int list_moments(struct search *search, enum range_edge edge)
{
    const struct wanted_time *time = &search->range->times[edge];
    if (time->kind != WANTED_CLOCK)
        return array_push(&search->moments[edge].list, edge == RANGE_FROM ? 0 : UINT64_MAX);
    if (time->reading.period == CLOCK_ONCE)
        return add_moments_near(search, edge, 0);
    size_t strides = 0;
    struct interval done = {0};
    array_for_each(span, &search->map->spans) {
        uint64_t first = clock_span_first_utc(span) / STRIDE_NS;
        uint64_t end = span->utc_offset ? clock_span_last_utc(span) / STRIDE_NS + 4 : 0;
        for (uint64_t at = first - MIN(first, 2); at < end && strides < MAX_STRIDES; at++) {
            if (at >= done.start && at < done.end)
                continue;
            done = (struct interval){at == done.end ? done.start : at, at + 1};
            strides++;
            if (add_moments_near(search, edge, at * STRIDE_NS))
                return -ENOMEM;
        }
    }
    return 0;
}

/* The traces' times of an interval of UTC; empty if they have none of it. */
static struct interval own_times(const struct search *search, struct interval wall)
{
    struct interval own = {UINT64_MAX, 0};
    array_for_each(span, &search->map->spans) {
        uint64_t last = clock_span_last_utc(span);
        uint64_t start = MAX(wall.start, clock_span_first_utc(span));
        if (!span->utc_offset || start > last || start >= wall.end)
            continue;
        own.start = MIN(own.start, start - span->utc_offset);
        own.end = MAX(own.end, MIN(wall.end - 1, last) + 1 - span->utc_offset);
    }
    return own;
}

static uint64_t period_of(const struct wanted_time *time)
{
    if (time->kind != WANTED_CLOCK || time->reading.period == CLOCK_ONCE)
        return UINT64_MAX;
    return time->reading.period == CLOCK_DAILY ? DAY_NS : YEAR_NS;
}

/*
 * A time that comes round, with no clock time at the other edge, must itself be in the traces, or
 * else every day's would do. `slack` lets 02:31 stand for traces that begin at 02:31:10.
 */
static bool is_within_hull(const struct search *search, uint64_t moment, uint64_t slack)
{
    return moment + slack > search->hull.start && moment < search->hull.end + slack;
}

/* 23:58 to 00:03 crosses midnight, but 02:36 to 02:31 is a slip unless the traces have both. */
static bool is_slip(const struct search *search, struct interval wall)
{
    const struct wanted_time *times = search->range->times;
    return times[RANGE_FROM].kind == times[RANGE_TO].kind &&
           wall.end - wall.start > search->period / 2 &&
           (search->period != DAY_NS ||
            times[RANGE_TO].reading.time_of_day < times[RANGE_FROM].reading.time_of_day) &&
           !(is_within_hull(search, wall.start, 1) && is_within_hull(search, wall.end, 1));
}

/* How strictly a lone time that comes round must be in the traces. */
enum fit {
    FIT_IN_SPAN,
    FIT_NEAR_HULL,
};

static bool is_possible(const struct search *search, struct interval wall, enum fit fit)
{
    const struct wanted_time *times = search->range->times;
    uint64_t period = search->period;
    if (wall.end <= wall.start || period == UINT64_MAX)
        return wall.end > wall.start;
    if (times[RANGE_FROM].kind == times[RANGE_TO].kind)
        return wall.end - wall.start < period;
    bool is_start = times[RANGE_FROM].kind == WANTED_CLOCK;
    uint64_t moment = is_start ? wall.start : wall.end;
    return fit == FIT_IN_SPAN ? is_covered(search->map, moment)
                              : is_within_hull(search, moment, times[!is_start].reading.unit);
}

static void try_pair(struct search *search, struct interval wall, enum fit fit)
{
    if (!is_possible(search, wall, fit))
        return;
    const struct wanted_time *to = &search->range->times[RANGE_TO];
    if (to->kind == WANTED_AFTER_FROM)
        wall.end = wall.start + to->distance;
    struct interval own = own_times(search, wall);
    if (own.end <= own.start)
        return;
    if (is_slip(search, wall)) {
        search->is_backwards = true;
    } else if (!search->found) {
        search->own = own;
        search->wall[search->found++] = wall;
    } else if (own.start != search->own.start || own.end != search->own.end) {
        search->wall[search->found++] = wall;
    }
}

static void try_pairs(struct search *search, enum fit fit)
{
    array_for_each(start, &search->moments[RANGE_FROM].list)
        array_for_each(end, &search->moments[RANGE_TO].list) {
            try_pair(search, (struct interval){*start, *end}, fit);
            if (search->found == COUNT_OF(search->wall))
                return;
        }
}

static int refuse_ambiguous(const struct search *search)
{
    const struct interval *wall = search->wall;
    enum range_edge edge = wall[0].start != wall[1].start ? RANGE_FROM : RANGE_TO;
    const struct wanted_time *time = &search->range->times[edge];
    int decimals = time->reading.time_of_day % NS_PER_SECOND ? 3 : 0;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    buffer_printf(&text, "'%.48s' is ambiguous: it can be ", time->text);
    for (size_t i = 0; i < COUNT_OF(search->wall); i++) {
        buffer_put_text(&text, i ? "' or '" : "'");
        clock_text_put(&text, edge == RANGE_FROM ? wall[i].start : wall[i].end, decimals);
    }
    buffer_put_text(&text, "'");
    return refuse(search, RANGE_IS_UNCLEAR, &text, "");
}

static int refuse_outside(const struct search *search)
{
    /* A pair that lies within the hull, and still has nothing, is in a gap. */
    bool is_in_gap = false;
    array_for_each(start, &search->moments[RANGE_FROM].list)
        array_for_each(end, &search->moments[RANGE_TO].list)
            is_in_gap |= *start > search->hull.start && *end < search->hull.end && *start < *end &&
                         *end - *start < search->period;
    if (is_in_gap)
        return refuse_because(search, RANGE_IS_OUTSIDE, "is in a gap, when nothing was recorded",
                              "");
    return refuse_because(search, RANGE_IS_OUTSIDE, "is outside the traces", "");
}

/* Whether the traces' times of the pair that was found have only moments of that pair. */
static bool is_one_piece(const struct search *search)
{
    const uint64_t noise = 10 * NS_PER_MS;
    array_for_each(span, &search->map->spans) {
        uint64_t start = MAX(span->start, search->own.start);
        uint64_t last = MIN(span->end, search->own.end - 1);
        if (span->utc_offset && start + noise < last &&
            (start + span->utc_offset + noise < search->wall[0].start ||
             last + span->utc_offset - noise > search->wall[0].end))
            return false;
    }
    return true;
}

/* Sets `own`, in which an edge that is no clock time is that of the traces. */
static int find_clock_times(struct search *search)
{
    if (!clock_map_has_clock(search->map))
        return refuse_because(search, RANGE_IS_UNCLEAR,
                              "needs clock readings, which the traces lack",
                              "give offsets, such as 1.5 or -5m");
    const struct wanted_time *times = search->range->times;
    search->period = MIN(period_of(&times[RANGE_FROM]), period_of(&times[RANGE_TO]));
    search->hull = (struct interval){UINT64_MAX, 0};
    array_for_each(span, &search->map->spans)
        if (span->utc_offset)
            search->hull = (struct interval){MIN(search->hull.start, clock_span_first_utc(span)),
                                             MAX(search->hull.end, clock_span_last_utc(span))};
    if (list_moments(search, RANGE_FROM) || list_moments(search, RANGE_TO))
        return error_system(search->error, -ENOMEM, "find the range");
    try_pairs(search, FIT_IN_SPAN);
    if (!search->found)
        try_pairs(search, FIT_NEAR_HULL);
    if (search->found > 1)
        return refuse_ambiguous(search);
    if (!search->found && search->is_backwards)
        return refuse_because(search, RANGE_IS_UNCLEAR, "ends before it starts", "");
    if (!search->found)
        return refuse_outside(search);
    if (!is_one_piece(search))
        return refuse_because(search, RANGE_IS_UNCLEAR, "is ambiguous, since the clock was set",
                              "give offsets from the start, or fewer files");
    return 0;
}

static bool has_any(const struct clock_map *map, struct interval own)
{
    array_for_each(span, &map->spans)
        if (MAX(own.start, span->start) < MIN(own.end, span->end + 1))
            return true;
    return false;
}

int wanted_range_resolve(const struct wanted_range *range, const struct clock_map *map,
                         struct summary_range *result, struct error *error)
{
    CLEANUP(search_deinit) struct search search = {.range = range, .map = map, .error = error};
    const struct wanted_time *from = &range->times[RANGE_FROM];
    const struct wanted_time *to = &range->times[RANGE_TO];
    if (from->kind == WANTED_CLOCK && to->kind == WANTED_OFFSET && range->to)
        return refuse_because(&search, RANGE_IS_UNCLEAR,
                              "could end that long after its own start or the traces'",
                              "for its length, write + before the number");
    if (from->kind == WANTED_CLOCK || to->kind == WANTED_CLOCK) {
        int status = find_clock_times(&search);
        if (status)
            return status;
    }
    uint64_t origin = map->spans.items[0].start;
    uint64_t end = clock_map_end(map);
    struct interval own = search.own;
    if (from->kind == WANTED_OFFSET)
        own.start = origin + range->from;
    else if (from->kind == WANTED_BEFORE_END)
        own.start = end - MIN(from->distance, end - origin);
    if (to->kind == WANTED_OFFSET)
        own.end = range->to ? origin + range->to : UINT64_MAX;
    else if (to->kind == WANTED_BEFORE_END)
        own.end = to->distance ? end - MIN(to->distance, end - origin) : UINT64_MAX;
    else if (to->kind == WANTED_AFTER_FROM && from->kind != WANTED_CLOCK)
        own.end = own.start + to->distance;
    else if (own.end > end && search.wall[0].end > search.hull.end)
        own.end = end + (search.wall[0].end - search.hull.end); /* the last file may still grow */

    if (own.start < end && own.end > origin && own.end <= own.start)
        return refuse_because(&search, RANGE_IS_UNCLEAR, "ends before it starts", "");
    if (own.start < origin || !has_any(map, own))
        return refuse_because(&search, RANGE_IS_OUTSIDE,
                              own.start <= end && own.end > origin
                                  ? "is in a gap, when nothing was recorded"
                                  : "is outside the traces",
                              "");
    *result =
        (struct summary_range){own.start - origin, own.end == UINT64_MAX ? 0 : own.end - origin};
    return 0;
}
