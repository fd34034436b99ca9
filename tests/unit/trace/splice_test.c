/* Runs of traces with known counts, spliced from any time to any other. */
#include "trace/splice.h"

#include "base/numbers.h"
#include "base/text.h"
#include "os/file.h"
#include "support/test.h"
#include "trace/sample_counts.h"

#define CPUS 3
#define EVENTS 2
#define TRACES 4
#define STEPS 60
#define STEP_NS (50 * NS_PER_MS)

/* What a trace has, or should have. */
struct sums {
    uint64_t samples;
    uint64_t lost;
    uint64_t ring_full;
    uint64_t blocked;
    uint64_t paused;
};

struct story {
    uint64_t from;
    uint64_t to; /* UINT64_MAX for no end */
    uint64_t time;
    uint64_t pause;
    uint64_t pauses;
    uint64_t ring_full[CPUS];
    struct sample_counts sample_counts;
    struct trace_writer *writer;
    struct sums wanted;
};

static int append(void *buffer, const void *data, size_t size)
{
    buffer_put(buffer, data, size);
    return 0;
}

static struct trace_reader *open_trace(const struct buffer *bytes)
{
    struct trace_reader *reader = NULL;
    struct error error;
    require(trace_reader_adopt(file_from_memory(bytes->data, bytes->size), "", &reader, &error) ==
            0);
    return reader;
}

static void put(struct story *story, struct trace_record record)
{
    record.time = story->time;
    sample_counts_add(&story->sample_counts, &record);
    trace_writer_put(story->writer, &record);
}

static void lose(struct story *story, uint64_t cpu, bool counts)
{
    uint64_t lost = 1 + random_below(9);
    uint64_t ring_full = random_below(lost + 1);
    put(story, (struct trace_record){.type = TRACE_LOST, .lost = {cpu, lost}});
    sample_counts_note_ring_full(&story->sample_counts, cpu, story->ring_full[cpu] += ring_full);
    sample_counts_put_counters(&story->sample_counts, story->writer, story->time, cpu);
    story->wanted.lost += counts ? lost : 0;
    story->wanted.ring_full += counts ? ring_full : 0;
}

static void step(struct story *story)
{
    story->time += STEP_NS;
    bool counts = story->time >= story->from && story->time < story->to;
    uint64_t end = MIN(story->time, story->to);
    uint64_t within = end - MIN(end, MAX(story->time - STEP_NS, story->from));
    story->wanted.paused += story->pause ? within : 0;
    uint64_t cpu = random_below(CPUS);
    uint64_t choice = random_below(10);
    if (choice == 0 && story->pause) {
        put(story, (struct trace_record){.type = TRACE_UNPAUSE, .unpause = {story->pause}});
        story->pause = 0;
    } else if (choice == 0) {
        story->pause = ++story->pauses;
        put(story, (struct trace_record){.type = TRACE_PAUSE, .pause = {story->pause}});
    } else if (choice == 1) {
        lose(story, cpu, counts);
    } else if (choice < 6) {
        put(story, (struct trace_record){.type = TRACE_WAIT, .wait = {.blocked = STEP_NS}});
        story->wanted.blocked += within;
    } else {
        put(story, (struct trace_record){.type = TRACE_SAMPLE, .sample = {.cpu = cpu}});
        story->wanted.samples += counts;
    }
}

static void tell_trace(struct story *story, struct buffer *out)
{
    require(trace_writer_create(append, out, &story->writer) == 0);
    put(story,
        (struct trace_record){.type = TRACE_START, .start = {.cpus = CPUS, .off_cpu = true}});
    for (uint64_t event = 0; event < EVENTS; event++)
        put(story, (struct trace_record){.type = TRACE_MEASURE, .measure.event = event});
    if (story->pause)
        put(story, (struct trace_record){.type = TRACE_PAUSE, .pause = {story->pause}});
    for (int i = 0; i < STEPS; i++)
        step(story);
    put(story, (struct trace_record){.type = TRACE_STOP});
    assert_int_equal(sample_counts_close(&story->sample_counts, story->writer, story->time), 0);
    trace_writer_destroy(story->writer);
    sample_counts_restart(&story->sample_counts);
}

static struct sums add_up(const struct buffer *bytes, uint64_t from)
{
    struct sums sums = {0};
    struct trace_counters counters[CPUS] = {0};
    uint64_t time = 0;
    bool paused = false;
    size_t timed = 0;
    struct trace_reader *reader = open_trace(bytes);
    struct error error;
    for (struct trace_record record; trace_reader_next(reader, &record, &error) == 1;) {
        if (!record.time)
            continue;
        assert_int_equal(record.type == TRACE_START, time == 0);
        /* The measures follow the start at once, and do not come again. */
        assert_int_equal(record.type == TRACE_MEASURE, timed > 0 && timed <= EVENTS);
        timed++;
        assert_true(record.time >= MAX(time, from));
        sums.paused += paused ? record.time - time : 0;
        time = record.time;
        sums.samples += record.type == TRACE_SAMPLE;
        sums.lost += record.type == TRACE_LOST ? record.lost.count : 0;
        sums.blocked += record.type == TRACE_WAIT ? record.wait.blocked : 0;
        if (record.type == TRACE_COUNTERS)
            counters[record.counters.cpu] = record.counters;
        if (record.type == TRACE_PAUSE || record.type == TRACE_UNPAUSE) {
            assert_int_equal(paused, record.type == TRACE_UNPAUSE);
            paused = !paused;
        }
    }
    assert_int_equal(trace_reader_progress(reader)->ending, TRACE_CLOSED);
    trace_reader_close(reader);
    uint64_t taken = 0;
    for (size_t cpu = 0; cpu < CPUS; cpu++) {
        taken += counters[cpu].taken;
        sums.ring_full += counters[cpu].ring_full;
    }
    assert_int_equal(taken, sums.samples + sums.lost);
    return sums;
}

static void what_is_in_the_range_is_there_once(void **state)
{
    (void)state;
    for (int round = 0; round < 100; round++) {
        struct story story = {.from = NS_PER_SECOND + random_below(STEP_NS * TRACES * STEPS),
                              .time = NS_PER_SECOND};
        uint64_t to = round % 2 ? story.from + 1 + random_below(STEP_NS * 2 * STEPS) : 0;
        story.to = to ? to : UINT64_MAX;
        require(sample_counts_init(&story.sample_counts, CPUS) == 0);
        CLEANUP(buffer_deinit) struct buffer whole = {0};
        struct splice *splice = NULL;
        require(splice_create(
                    &(struct splice_options){
                        .output = append, .context = &whole, .from = story.from, .to = to},
                    &splice) == 0);
        for (int i = 0; i < TRACES; i++) {
            CLEANUP(buffer_deinit) struct buffer part = {0};
            tell_trace(&story, &part);
            struct trace_reader *reader = open_trace(&part);
            assert_int_equal(splice_add(splice, reader), 0);
            trace_reader_close(reader);
        }
        assert_int_equal(splice_finish(splice, "saved"), 0);
        splice_destroy(splice);
        sample_counts_deinit(&story.sample_counts);
        struct sums found = add_up(&whole, story.from);
        assert_int_equal(found.samples, story.wanted.samples);
        assert_int_equal(found.lost, story.wanted.lost);
        assert_int_equal(found.ring_full, story.wanted.ring_full);
        assert_int_equal(found.blocked, story.wanted.blocked);
        assert_int_equal(found.paused, story.wanted.paused);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {seeded_test(what_is_in_the_range_is_there_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
