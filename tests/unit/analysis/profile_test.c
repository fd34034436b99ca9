/* Random traces, with resets, against sums that are kept the plain way. */
#include <fcntl.h>

#include "analysis/ranking.h"
#include "analysis/tree.h"
#include "analysis/window.h"
#include "base/text.h"
#include "support/test.h"
#include "trace/writer.h"

#define FUNCTIONS 6
#define STACKS 200
#define THREADS 3
#define CHUNKS 40
#define ORIGIN NS_PER_SECOND

struct known_sample {
    uint64_t time;
    uint64_t weight;
    unsigned functions; /* a bit for each one on its stack */
};

struct example {
    ARRAY(struct known_sample) samples;
    unsigned functions[STACKS + 1];
    uint64_t time;
};

#define PUT(writer, ...) trace_writer_put(writer, &(struct trace_record){__VA_ARGS__})

static void example_deinit(struct example *example)
{
    array_free(&example->samples);
}

/* Function 1 is named "1". The stacks differ after each reset. */
static void define(struct example *example, struct trace_writer *writer)
{
    for (uint64_t i = 1; i <= FUNCTIONS; i++) {
        PUT(writer, .type = TRACE_STRING, .string.text = {&(char){(char)('0' + i)}, 1});
        PUT(writer, .type = TRACE_FRAME, .frame.name = i);
    }
    for (uint64_t i = 1; i <= STACKS; i++) {
        uint8_t frame = (uint8_t)(1 + random_below(FUNCTIONS));
        uint64_t parent = random_below(i);
        PUT(writer, .type = TRACE_STACK, .stack = {parent, {&frame, 1}});
        example->functions[i] = example->functions[parent] | 1u << frame;
    }
}

static void put_event(struct example *example, struct trace_writer *writer)
{
    example->time += random_below(NS_PER_MS);
    uint64_t stack = 1 + random_below(STACKS);
    uint64_t tid = 1 + random_below(THREADS);
    uint64_t third = (example->time - ORIGIN) / 3 + 1;
    if (random_below(50) == 0) {
        /* One more thread only ever waits. */
        PUT(writer, .type = TRACE_WAIT, .time = example->time,
            .wait = {1, tid + random_below(2), random_below(third), random_below(third),
                     random_below(third), .count = 1, .stack = stack});
        PUT(writer, .type = TRACE_LOST, .time = example->time, .lost.count = 2);
        return;
    }
    struct known_sample known = {example->time, 1 + random_below(1000), example->functions[stack]};
    require(array_push(&example->samples, known) == 0);
    PUT(writer, .type = TRACE_SAMPLE, .time = known.time,
        .sample = {1, tid, .weight = known.weight, .stack = stack});
}

static void write_example(struct example *example)
{
    AUTO_CLOSE int fd = open(scratch_path("trace").text, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    struct trace_writer *writer;
    require(trace_writer_create(write_to_fd, &fd, &writer) == 0);
    example->time = ORIGIN;
    PUT(writer, .type = TRACE_START, .time = ORIGIN, .start.off_cpu = true);
    for (size_t chunk = 0; chunk < CHUNKS; chunk++) {
        if (chunk % 4 == 0) {
            trace_writer_reset(writer);
            define(example, writer);
        }
        for (uint64_t left = 50 + random_below(200); left > 0; left--)
            put_event(example, writer);
        require(trace_writer_flush(writer, NULL, 0) == 0);
    }
    require(trace_writer_close(writer, &(struct trace_totals){0}) == 0);
    trace_writer_destroy(writer);
}

static void load(struct profile *profile, struct profile_filter filter)
{
    struct error error;
    require(profile_load(profile, TRACE_PATH(scratch_path("trace").text), &filter, &error) == 0);
}

static uint64_t weight_of(const struct example *example, unsigned functions, uint64_t from,
                          uint64_t to)
{
    uint64_t weight = 0;
    array_for_each(sample, &example->samples)
        if (sample->functions & functions && sample->time >= from && sample->time < to)
            weight += sample->weight;
    return weight;
}

static uint64_t root_of(const struct profile *profile, enum tree_kind kind, size_t label)
{
    CLEANUP(tree_deinit) struct tree tree = {0};
    require(tree_init(&tree, profile, &(struct tree_options){.kind = kind, .label = label}) == 0);
    return tree.rows.count ? tree.rows.items[0].total.value : 0;
}

static void totals_hold_in_any_range_with_or_without_the_index(void **state __attribute__((unused)))
{
    CLEANUP(example_deinit) struct example example = {0};
    write_example(&example);
    for (unsigned round = 0; round < 60; round++) {
        struct profile_filter filter = {.range.from = random_below(example.time - ORIGIN),
                                        .skip = round % 3};
        filter.range.to = filter.range.from + 1 + random_below(example.time - ORIGIN);
        CLEANUP(profile_deinit) struct profile profile = {0};
        CLEANUP(ranking_deinit) struct ranking ranking = {0};
        load(&profile, filter);
        assert_int_equal(profile.summary.partial, filter.skip != SERIES_SKIP_FILES);
        assert_int_equal(profile.summary.last_time, example.time);
        uint64_t from = ORIGIN + filter.range.from;
        uint64_t to = ORIGIN + filter.range.to;
        assert_int_equal(profile.measure.total, weight_of(&example, ~0u, from, to));
        require(ranking_init(&ranking, &profile) == 0);
        array_for_each(row, &ranking.functions) {
            size_t label = profile.functions.items[row->function].label;
            unsigned number = (unsigned)(*profile_text(&profile, label) - '0');
            assert_int_equal(row->total,
                             number <= FUNCTIONS ? weight_of(&example, 1u << number, from, to) : 0);
            assert_int_equal(root_of(&profile, TREE_CALLERS, label), row->total);
            assert_int_equal(root_of(&profile, TREE_CALLEES, label), row->total);
        }
    }
}

static void check_timeline(const struct example *example, struct profile *profile)
{
    const struct timeline *timeline = &profile->timeline;
    for (uint32_t bucket = 0; bucket < timeline->buckets; bucket++) {
        uint64_t weight = 0;
        array_for_each(cell, &timeline->cells)
            weight += cell->bucket == bucket ? cell->sums.weight : 0;
        uint64_t start = timeline->origin + bucket * timeline->width;
        assert_int_equal(weight, weight_of(example, ~0u, start, start + timeline->width));
    }
    array_for_each(loss, &timeline->losses)
        profile->summary.totals.lost -= loss->samples;
    assert_int_equal(profile->summary.totals.lost, 0);
    AUTO_FREE struct sums *of_cells = calloc(profile->entries.count, sizeof(*of_cells));
    require(of_cells);
    array_for_each(cell, &timeline->cells)
        sums_add(&of_cells[cell->entry], &cell->sums);
    array_for_each(span, &timeline->spans)
        sums_add(&of_cells[span->entry],
                 &(struct sums){.waited = span->waited, .running = span->running});
    for (size_t i = 1; i < timeline->cells.count; i++) {
        const struct timeline_cell *cell = &timeline->cells.items[i];
        assert_true(cell[-1].entry < cell->entry ||
                    (cell[-1].entry == cell->entry && cell[-1].bucket < cell->bucket));
    }
    for (size_t i = 0; i < profile->entries.count; i++)
        assert_memory_equal(&profile->entries.items[i].sums, &of_cells[i], sizeof(*of_cells));
}

static void a_timeline_adds_up_and_keeps_its_limits(void **state __attribute__((unused)))
{
    CLEANUP(example_deinit) struct example example = {0};
    write_example(&example);
    CLEANUP(profile_deinit) struct profile fine = {.timeline.max_buckets = 300};
    load(&fine, (struct profile_filter){0});
    assert_in_range(fine.timeline.buckets, 150, 300);
    check_timeline(&example, &fine);

    size_t limit = timeline_size(&fine.timeline) * 9 / 10;
    CLEANUP(profile_deinit)
    struct profile coarse = {.timeline = {.max_buckets = 300, .max_cells = limit}};
    load(&coarse, (struct profile_filter){0});
    assert_in_range(timeline_size(&coarse.timeline), 1, limit);
    check_timeline(&example, &coarse);

    CLEANUP(profile_deinit)
    struct profile finest = {.timeline = {.max_buckets = 8, .fine_cells = SIZE_MAX}};
    load(&finest, (struct profile_filter){0});
    assert_int_equal(finest.timeline.width, NS_PER_MS);
    check_timeline(&example, &finest);
}

static void a_window_holds_just_the_recent_samples(void **state __attribute__((unused)))
{
    CLEANUP(example_deinit) struct example example = {0};
    write_example(&example);
    struct stream *stream;
    struct error error;
    require(stream_open(TRACE_PATH(scratch_path("trace").text), &(struct profile_filter){0},
                        &stream, &error) == 0);
    CLEANUP(window_deinit) struct window window = {0};
    require(window_init(&window, stream, 300 * NS_PER_MS) == 0);
    uint64_t now = ORIGIN + 100 * NS_PER_MS;
    for (struct stream_event event; stream_next(stream, &event, &error) == 1;) {
        if (event.record.time >= now) {
            require(window_advance(&window, now) == 0);
            assert_int_equal(window.span, MIN(now - ORIGIN, 300 * NS_PER_MS));
            assert_int_equal(window.recent.measure.total,
                             weight_of(&example, ~0u, now - window.span, now));
            now += 100 * NS_PER_MS;
        }
        require(window_add(&window, &event) == 0);
    }
    assert_true(now > example.time);
    stream_close(stream);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(totals_hold_in_any_range_with_or_without_the_index),
        seeded_test(a_timeline_adds_up_and_keeps_its_limits),
        seeded_test(a_window_holds_just_the_recent_samples),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
