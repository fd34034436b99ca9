#include "analysis/timeline.h"

#include "base/text.h"

#define FIRST_WIDTH NS_PER_MS
/* Below this many buckets a timeline says nothing, so the limit on cells gives way. */
#define FEWEST_BUCKETS 8

void timeline_deinit(struct timeline *timeline)
{
    array_free(&timeline->lost);
    array_free(&timeline->cells);
    map_deinit(&timeline->index);
}

/* The cell may be one of the timeline's own, from beyond its count. */
static void add_cell(struct timeline *timeline, struct timeline_cell cell)
{
    uint32_t index = INTERN(timeline->failed, &timeline->index, names_pair(cell.entry, cell.bucket),
                            &timeline->cells,
                            (struct timeline_cell){.entry = cell.entry, .bucket = cell.bucket});
    if (timeline->failed)
        return;
    struct timeline_cell *sum = &timeline->cells.items[index];
    sum->samples += cell.samples;
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
        sum->value[measure] += cell.value[measure];
}

static void join_neighbours(struct timeline *timeline)
{
    timeline->width *= 2;
    uint64_t *lost = timeline->lost.items;
    for (size_t i = 0; i < timeline->lost.count; i++)
        lost[i / 2] = lost[i] + (i % 2 ? lost[i / 2] : 0);
    timeline->lost.count = (timeline->lost.count + 1) / 2;

    size_t count = timeline->cells.count;
    timeline->cells.count = 0;
    map_deinit(&timeline->index);
    for (size_t i = 0; i < count; i++) {
        struct timeline_cell cell = timeline->cells.items[i];
        cell.bucket /= 2;
        add_cell(timeline, cell);
    }
}

static uint64_t bucket_of(const struct timeline *timeline, uint64_t time)
{
    return (time - MIN(time, timeline->origin)) / timeline->width;
}

void timeline_reach(struct timeline *timeline, uint64_t time)
{
    timeline->width = timeline->width ? timeline->width : FIRST_WIDTH;
    while (bucket_of(timeline, time) >= MAX(timeline->max_buckets, FEWEST_BUCKETS) ||
           (timeline->max_cells && timeline->cells.count >= timeline->max_cells &&
            timeline->lost.count > 2 * FEWEST_BUCKETS))
        join_neighbours(timeline);
    uint64_t count = bucket_of(timeline, time) + 1;
    timeline->failed |= ZERO_EXTEND(&timeline->lost, count) != 0;
}

void timeline_add_sample(struct timeline *timeline, uint32_t entry, uint64_t time, uint64_t weight)
{
    timeline_reach(timeline, time);
    add_cell(timeline, (struct timeline_cell){.entry = entry,
                                              .bucket = (uint32_t)bucket_of(timeline, time),
                                              .samples = 1,
                                              .value[MEASURE_CPU] = weight});
}

void timeline_add_lost(struct timeline *timeline, uint64_t time, uint64_t count)
{
    timeline_reach(timeline, time);
    if (!timeline->failed)
        timeline->lost.items[bucket_of(timeline, time)] += count;
}

void timeline_add_span(struct timeline *timeline, uint32_t entry, struct stream_span span,
                       enum measure measure, uint64_t amount)
{
    timeline_reach(timeline, span.end - 1);
    uint64_t last = bucket_of(timeline, span.end - 1);
    uint64_t given = 0;
    for (uint64_t bucket = bucket_of(timeline, span.start); bucket <= last; bucket++) {
        uint64_t end = bucket < last ? timeline->origin + (bucket + 1) * timeline->width : span.end;
        uint64_t due = measure_share(amount, end - span.start, stream_span_length(span));
        struct timeline_cell cell = {.entry = entry, .bucket = (uint32_t)bucket};
        cell.value[measure] = due - given;
        add_cell(timeline, cell);
        given = due;
    }
}

static int compare_cells(const void *left, const void *right)
{
    const struct timeline_cell *a = left;
    const struct timeline_cell *b = right;
    return a->entry != b->entry ? COMPARE(a->entry, b->entry) : COMPARE(a->bucket, b->bucket);
}

void timeline_finish(struct timeline *timeline)
{
    map_deinit(&timeline->index);
    array_sort(&timeline->cells, compare_cells);
}
