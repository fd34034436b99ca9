#include "analysis/clock_map.h"

#include <errno.h>

#include "base/clock_text.h"
#include "base/text.h"

/* NTP steers both clocks alike, so their readings differ only by the time that one takes. */
#define NOISE_NS (10 * NS_PER_MS)
#define MAX_DESCRIBED 3

void clock_map_deinit(struct clock_map *map)
{
    array_free(&map->spans);
}

bool clock_map_is_step(uint64_t utc_offset, uint64_t other)
{
    return utc_offset - other + NOISE_NS > 2 * NOISE_NS;
}

int clock_map_add(struct clock_map *map, struct clock_span span)
{
    if (map->spans.count == 0)
        return array_push(&map->spans, span);
    struct clock_span *last = &map->spans.items[map->spans.count - 1];
    if (span.start < last->start || span.start > last->end ||
        clock_map_is_step(last->utc_offset, span.utc_offset))
        return array_push(&map->spans, span);
    last->end = MAX(last->end, span.end);
    return 0;
}

int clock_map_follow(struct clock_map *map, struct clock_span *open, uint64_t time,
                     uint64_t utc_offset)
{
    if (open->utc_offset && !clock_map_is_step(open->utc_offset, utc_offset))
        return 0;
    if (open->utc_offset && time > open->start) {
        if (clock_map_add(map, (struct clock_span){open->start, time - 1, open->utc_offset}))
            return -ENOMEM;
        open->start = time;
    }
    open->utc_offset = utc_offset;
    return 0;
}

bool clock_map_has_clock(const struct clock_map *map)
{
    array_for_each(span, &map->spans)
        if (span->utc_offset)
            return true;
    return false;
}

uint64_t clock_map_end(const struct clock_map *map)
{
    uint64_t end = 0;
    array_for_each(span, &map->spans)
        end = MAX(end, span->end);
    return end;
}

uint64_t clock_map_utc(const struct clock_map *map, uint64_t time)
{
    const struct clock_span *best = NULL;
    array_for_each(span, &map->spans)
        if (span->utc_offset && (!best || (span->start <= time && span->end >= best->end)))
            best = span;
    return best ? time + best->utc_offset : 0;
}

void clock_map_describe(const struct clock_map *map, struct buffer *out)
{
    size_t count = 0;
    uint64_t first = UINT64_MAX;
    uint64_t last = 0;
    array_for_each(span, &map->spans) {
        if (!span->utc_offset)
            continue;
        count++;
        first = MIN(first, clock_span_first_utc(span));
        last = MAX(last, clock_span_last_utc(span));
    }
    if (count > MAX_DESCRIBED) {
        clock_text_put_range(out, first, last);
        buffer_printf(out, ", in %s stretches", text_count(count).text);
        return;
    }
    array_for_each(span, &map->spans) {
        if (!span->utc_offset)
            continue;
        clock_text_put_range(out, clock_span_first_utc(span), clock_span_last_utc(span));
        if (--count)
            buffer_put_text(out, count == 1 ? " and " : ", ");
    }
}
