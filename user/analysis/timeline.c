#include "analysis/timeline.h"

#include "base/text.h"

#define FIRST_WIDTH NS_PER_MS
/* Below this many buckets a timeline says nothing, so the limit on cells gives way. */
#define FEWEST_BUCKETS 8

void timeline_deinit(struct timeline *timeline)
{
    array_free(&timeline->lost);
    array_free(&timeline->cells);
    array_free(&timeline->latest);
}

/*
 * An entry's times nearly always come in order, so only its latest cell is tried. What that leaves
 * twice is joined after sorting.
 */
static void add_cell(struct timeline *timeline, struct timeline_cell cell)
{
    timeline->failed |= ZERO_EXTEND(&timeline->latest, cell.entry + 1ull) != 0;
    if (timeline->failed)
        return;
    uint32_t latest = timeline->latest.items[cell.entry];
    uint32_t bucket = latest ? timeline->cells.items[latest - 1].bucket : 0;
    if (!latest || bucket != cell.bucket) {
        timeline->out_of_order += bucket > cell.bucket ? bucket - cell.bucket + 1 : 0;
        timeline->failed = array_push(&timeline->cells, cell);
        timeline->latest.items[cell.entry] = (uint32_t)timeline->cells.count;
        return;
    }
    sums_add(&timeline->cells.items[latest - 1].sums, &cell.sums);
}

/* In place, with each bucket divided by `divisor`. */
static void add_cells_again(struct timeline *timeline, uint32_t divisor)
{
    size_t count = timeline->cells.count;
    timeline->cells.count = timeline->latest.count = timeline->out_of_order = 0;
    for (size_t i = 0; i < count; i++) {
        struct timeline_cell cell = timeline->cells.items[i];
        cell.bucket /= divisor;
        add_cell(timeline, cell);
    }
}

static int compare_cells(const void *left, const void *right)
{
    const struct timeline_cell *a = left;
    const struct timeline_cell *b = right;
    return a->entry != b->entry ? COMPARE(a->entry, b->entry) : COMPARE(a->bucket, b->bucket);
}

static void sort_cells(struct timeline *timeline)
{
    array_sort(&timeline->cells, compare_cells);
    add_cells_again(timeline, 1);
}

static void join_neighbours(struct timeline *timeline)
{
    timeline->width *= 2;
    uint64_t *lost = timeline->lost.items;
    for (size_t i = 0; i < timeline->lost.count; i++)
        lost[i / 2] = lost[i] + (i % 2 ? lost[i / 2] : 0);
    timeline->lost.count = (timeline->lost.count + 1) / 2;
    add_cells_again(timeline, 2);
}

static uint64_t bucket_of(const struct timeline *timeline, uint64_t time)
{
    return (time - MIN(time, timeline->origin)) / timeline->width;
}

void timeline_reach(struct timeline *timeline, uint64_t time)
{
    timeline->width = timeline->width ? timeline->width : FIRST_WIDTH;
    if (timeline->out_of_order > timeline->cells.count / 2)
        sort_cells(timeline);
    while (bucket_of(timeline, time) >= MAX(timeline->max_buckets, FEWEST_BUCKETS) ||
           (timeline->max_cells && timeline->cells.count >= timeline->max_cells &&
            timeline->lost.count > 2 * FEWEST_BUCKETS))
        join_neighbours(timeline);
    uint64_t count = bucket_of(timeline, time) + 1;
    timeline->failed |= ZERO_EXTEND(&timeline->lost, count) != 0;
}

void timeline_add_sample(struct timeline *timeline, uint32_t entry, uint64_t time, uint64_t weight,
                         uint64_t wall_weight)
{
    timeline_reach(timeline, time);
    add_cell(timeline, (struct timeline_cell){
                           .entry = entry,
                           .bucket = (uint32_t)bucket_of(timeline, time),
                           .sums = {.samples = 1, .weight = weight, .wall_weight = wall_weight}});
}

void timeline_add_lost(struct timeline *timeline, uint64_t time, uint64_t count)
{
    timeline_reach(timeline, time);
    if (!timeline->failed)
        timeline->lost.items[bucket_of(timeline, time)] += count;
}

void timeline_add_span(struct timeline *timeline, uint32_t entry, struct stream_span span,
                       struct sums time)
{
    timeline_reach(timeline, span.end - 1);
    uint64_t last = bucket_of(timeline, span.end - 1);
    struct sums given = {0};
    for (uint64_t bucket = bucket_of(timeline, span.start); bucket <= last; bucket++) {
        uint64_t end = bucket < last ? timeline->origin + (bucket + 1) * timeline->width : span.end;
        struct timeline_cell cell = {.entry = entry, .bucket = (uint32_t)bucket};
        uint64_t length = stream_span_length(span);
        if (time.waited)
            cell.sums.waited = measure_share(time.waited, end - span.start, length) - given.waited;
        if (time.running)
            cell.sums.running =
                measure_share(time.running, end - span.start, length) - given.running;
        add_cell(timeline, cell);
        sums_add(&given, &cell.sums);
    }
}

void timeline_finish(struct timeline *timeline)
{
    sort_cells(timeline);
    array_free(&timeline->latest);
}
