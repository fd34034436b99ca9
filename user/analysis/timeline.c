#include "analysis/timeline.h"

#include "base/text.h"

#define FIRST_WIDTH NS_PER_MS
/* Below this many buckets a timeline says nothing, so the limit on cells gives way. */
#define FEWEST_BUCKETS 8
#define MOST_BUCKETS (1u << 30)
/* Time that is no longer than this many buckets goes into cells, where it can join others. */
#define LONGEST_IN_CELLS 2
/* How many cells ahead the latest cell of an entry is asked for, to hide its cache miss. */
#define FETCH_AHEAD 16

void timeline_deinit(struct timeline *timeline)
{
    array_free(&timeline->losses);
    array_free(&timeline->spans);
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
        uint32_t soon = timeline->cells.items[MIN(i + FETCH_AHEAD, count - 1)].entry;
        if (soon < timeline->latest.count && timeline->latest.items[soon])
            __builtin_prefetch(&timeline->cells.items[timeline->latest.items[soon] - 1]);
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

static uint64_t bucket_of(const struct timeline *timeline, uint64_t time)
{
    return (time - MIN(time, timeline->origin)) / timeline->width;
}

static void cut_into_cells(struct timeline *timeline, const struct timeline_span *span)
{
    struct stream_span when = span->when;
    uint64_t last = bucket_of(timeline, when.end - 1);
    struct sums given = {0};
    for (uint64_t bucket = bucket_of(timeline, when.start); bucket <= last; bucket++) {
        uint64_t end = bucket < last ? timeline->origin + (bucket + 1) * timeline->width : when.end;
        struct timeline_cell cell = {.entry = span->entry, .bucket = (uint32_t)bucket};
        uint64_t length = stream_span_length(when);
        if (span->waited)
            cell.sums.waited = measure_share(span->waited, end - when.start, length) - given.waited;
        if (span->running)
            cell.sums.running =
                measure_share(span->running, end - when.start, length) - given.running;
        add_cell(timeline, cell);
        sums_add(&given, &cell.sums);
    }
}

static void add_span(struct timeline *timeline, struct timeline_span span)
{
    if (stream_span_length(span.when) / LONGEST_IN_CELLS <= timeline->width)
        cut_into_cells(timeline, &span);
    else
        timeline->failed |= array_push(&timeline->spans, span) != 0;
}

static void add_loss(struct timeline *timeline, struct timeline_loss loss)
{
    size_t count = timeline->losses.count;
    if (count && timeline->losses.items[count - 1].bucket == loss.bucket)
        timeline->losses.items[count - 1].samples += loss.samples;
    else
        timeline->failed |= array_push(&timeline->losses, loss) != 0;
}

/* The spans and the losses are added again in place. */
static void join_neighbours(struct timeline *timeline)
{
    timeline->width *= 2;
    timeline->buckets = (timeline->buckets + 1) / 2;
    add_cells_again(timeline, 2);
    size_t losses = timeline->losses.count;
    size_t spans = timeline->spans.count;
    timeline->losses.count = timeline->spans.count = 0;
    for (size_t i = 0; i < losses; i++) {
        struct timeline_loss loss = timeline->losses.items[i];
        add_loss(timeline, (struct timeline_loss){loss.bucket / 2, loss.samples});
    }
    for (size_t i = 0; i < spans; i++)
        add_span(timeline, timeline->spans.items[i]);
    if (timeline->spans.count < spans)
        sort_cells(timeline);
}

static bool is_too_fine(const struct timeline *timeline, uint64_t time)
{
    size_t size = timeline_size(timeline);
    uint32_t most = size < timeline->fine_cells ? MOST_BUCKETS : timeline->max_buckets;
    return MAX(bucket_of(timeline, time) + 1, timeline->buckets) > MAX(most, FEWEST_BUCKETS) ||
           (timeline->max_cells && size >= timeline->max_cells &&
            timeline->buckets > 2 * FEWEST_BUCKETS);
}

void timeline_reach(struct timeline *timeline, uint64_t time)
{
    timeline->width = timeline->width ? timeline->width : FIRST_WIDTH;
    if (timeline->out_of_order > timeline->cells.count / 2)
        sort_cells(timeline);
    while (is_too_fine(timeline, time))
        join_neighbours(timeline);
    timeline->buckets = MAX(timeline->buckets, (uint32_t)bucket_of(timeline, time) + 1);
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
    add_loss(timeline, (struct timeline_loss){(uint32_t)bucket_of(timeline, time), count});
}

void timeline_add_span(struct timeline *timeline, uint32_t entry, struct stream_span span,
                       struct sums time)
{
    timeline_reach(timeline, span.end - 1);
    add_span(timeline, (struct timeline_span){entry, span, time.waited, time.running});
}

static int compare_spans(const void *left, const void *right)
{
    const struct timeline_span *a = left;
    const struct timeline_span *b = right;
    return COMPARE(a->entry, b->entry) ?: COMPARE(a->when.start, b->when.start);
}

void timeline_finish(struct timeline *timeline)
{
    sort_cells(timeline);
    array_sort(&timeline->spans, compare_spans);
    array_free(&timeline->latest);
}
