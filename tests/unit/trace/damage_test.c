/* Reading goes on after damage, and gives nothing that was not written. */
#include <fcntl.h>

#include "os/file.h"
#include "support/test.h"
#include "trace/codec.h"
#include "trace/splice.h"

#define CHUNKS 8
#define SAMPLES_A_CHUNK 6
#define SAMPLES (CHUNKS * SAMPLES_A_CHUNK)
#define MOST_STACKS (3 * SAMPLES + 1)

/* Each frame has a name of its own, which is a number. */
struct path_of_names {
    unsigned depth;
    unsigned names[MOST_STACKS];
};

struct example {
    struct buffer file;
    size_t ends[CHUNKS + 1]; /* of the manifest, and then of each chunk */
    struct path_of_names samples[SAMPLES];
};

struct result {
    struct trace_progress progress;
    uint64_t seen; /* a bit for each sample */
    uint64_t exact;
};

static struct example example;

static int keep(void *file, const void *data, size_t size)
{
    buffer_put(file, data, size);
    return 0;
}

struct tables {
    struct path_of_names stacks[MOST_STACKS];
    unsigned stack_count;
    unsigned frame_names[SAMPLES + 1];
    unsigned frame_count;
};

static void define_more(struct trace_writer *writer, struct tables *tables, unsigned name)
{
    char text[16];
    snprintf(text, sizeof(text), "%u", name);
    unsigned frame = ++tables->frame_count;
    tables->frame_names[frame] = name;
    uint64_t parent = random_below(tables->stack_count + 1);
    uint8_t frames[] = {(uint8_t)(1 + random_below(frame)), (uint8_t)frame};
    const struct trace_record records[] = {
        {.type = TRACE_MODULE, .module.path = trace_text(text)},
        {.type = TRACE_STRING, .string.text = trace_text(text)},
        {.type = TRACE_FRAME, .frame = {.module = 1 + random_below(frame), .name = frame}},
        {.type = TRACE_STACK, .stack = {parent, {frames, sizeof(frames)}}},
    };
    for (size_t i = 0; i < COUNT_OF(records); i++)
        trace_writer_put(writer, &records[i]);
    for (size_t i = 0; i < sizeof(frames); i++, parent = tables->stack_count) {
        struct path_of_names *stack = &tables->stacks[++tables->stack_count];
        *stack = tables->stacks[parent];
        stack->names[stack->depth++] = tables->frame_names[frames[i]];
    }
}

/* Only the chunks with a bit in `defining` add definitions, besides the resets. */
static void make_example(unsigned resets, unsigned defining)
{
    static struct tables tables;
    struct trace_writer *writer;
    example.file.size = 0;
    require(trace_writer_create(keep, &example.file, &writer) == 0);
    example.ends[0] = example.file.size;
    trace_writer_put(writer, &(struct trace_record){.type = TRACE_START, .time = 1});
    for (unsigned chunk = 0; chunk < CHUNKS; chunk++) {
        if ((resets | 1) >> chunk & 1) {
            trace_writer_reset(writer);
            tables.stack_count = tables.frame_count = 0;
        }
        for (unsigned i = chunk * SAMPLES_A_CHUNK; i < (chunk + 1) * SAMPLES_A_CHUNK; i++) {
            if (!tables.stack_count || (defining >> chunk & 1 && random_below(2)))
                define_more(writer, &tables, i);
            uint64_t stack = 1 + random_below(tables.stack_count);
            example.samples[i] = tables.stacks[stack];
            trace_writer_put(writer, &(struct trace_record){.type = TRACE_SAMPLE,
                                                            .time = 1 + i,
                                                            .sample = {.tid = i, .stack = stack}});
        }
        require(trace_writer_flush(writer, NULL, 0) == 0);
        example.ends[chunk + 1] = example.file.size;
    }
    require(trace_writer_close(writer, &(struct trace_totals){0}) == 0);
    trace_writer_destroy(writer);
}

/* From the leaf, each frame is the right one or says that it is not known. Returns whether all
 * were.
 */
static bool check_stack(const struct trace_definitions *definitions,
                        const struct trace_sample *sample)
{
    static uint32_t frames[TRACE_MAX_DEPTH];
    const struct path_of_names *truth = &example.samples[sample->tid];
    size_t count = trace_stack_frames(definitions, sample->stack, frames);
    require(count > 0 && count <= truth->depth);
    assert_true(sample->incomplete || count == truth->depth);
    bool exact = true;
    for (size_t i = 0; i < count; i++) {
        CLEANUP(buffer_deinit) struct buffer label = {0};
        CLEANUP(buffer_deinit) struct buffer right = {0};
        trace_frame_label(definitions, frames[i], &label);
        buffer_printf(&right, "%u", truth->names[truth->depth - count + i]);
        if (strcmp(buffer_text(&label), buffer_text(&right)) == 0)
            continue;
        exact = false;
        assert_string_equal(buffer_text(&label), i == 0 && sample->incomplete
                                                     ? "[incomplete: damaged trace]"
                                                     : "[damaged]");
    }
    return exact;
}

/* NULL if it is refused. An example fits in a pipe. */
static struct trace_reader *open_bytes(const struct buffer *bytes, bool by_pipe)
{
    int ends[2] = {-1, -1};
    require(!by_pipe || (pipe2(ends, O_CLOEXEC) == 0 &&
                         file_write_all(ends[1], bytes->data, bytes->size) == 0));
    cleanup_close(&ends[1]);
    struct trace_reader *reader = NULL;
    struct error error;
    trace_reader_adopt(by_pipe ? ends[0] : file_from_memory(bytes->data, bytes->size), "", &reader,
                       &error);
    return reader;
}

static struct result read_bytes(const struct buffer *bytes, bool by_pipe)
{
    struct trace_reader *reader = open_bytes(bytes, by_pipe);
    struct result result = {.progress.ending = TRACE_DAMAGED};
    struct trace_record record;
    struct error error;
    while (reader && trace_reader_next(reader, &record, &error) == 1) {
        if (record.type != TRACE_SAMPLE)
            continue;
        require(record.sample.tid < SAMPLES && result.seen >> record.sample.tid == 0);
        assert_int_equal(record.time, 1 + record.sample.tid);
        result.seen |= 1ull << record.sample.tid;
        result.exact |= (uint64_t)check_stack(trace_reader_definitions(reader), &record.sample)
                        << record.sample.tid;
    }
    if (reader)
        result.progress = *trace_reader_progress(reader);
    trace_reader_close(reader);
    return result;
}

/* Those of the chunks that have no byte from `start` to `end`. */
static uint64_t samples_outside(size_t start, size_t end)
{
    uint64_t samples = 0;
    for (unsigned chunk = 0; chunk < CHUNKS; chunk++)
        if (example.ends[chunk + 1] <= start || example.ends[chunk] >= end)
            samples |= ((1ull << SAMPLES_A_CHUNK) - 1) << chunk * SAMPLES_A_CHUNK;
    return samples;
}

static void a_flip_of_any_bit_costs_only_its_chunk(void **state)
{
    (void)state;
    make_example(1 << 5, 0x6f);
    const size_t version = strlen(TRACE_MAGIC);
    for (size_t at = 0; at < example.file.size; at++) {
        uint8_t bit = (uint8_t)(1u << random_below(8));
        example.file.data[at] ^= bit;
        struct result result = read_bytes(&example.file, at % 2);
        bool seems_later = at - version < 4 && example.file.data[at];
        example.file.data[at] ^= bit;
        assert_int_equal(result.progress.ending, TRACE_DAMAGED);
        assert_int_equal(result.seen, seems_later ? 0 : samples_outside(at, at + 1));
        /* Chunks 4 and 7 define nothing, and what follows the reset needs nothing before it. */
        bool in_fifth = at >= example.ends[4] && at < example.ends[5];
        uint64_t spared = in_fifth || at < example.ends[0] ? UINT64_MAX
                          : at < example.ends[5]           ? samples_outside(at, example.ends[5])
                                                           : samples_outside(at, SIZE_MAX);
        assert_int_equal(result.seen & spared & ~result.exact, 0);
    }
    buffer_deinit(&example.file);
}

/* Overwrites, takes out or adds a run of bytes. Returns the samples that are sure to be left. */
static uint64_t spoil(struct buffer *out)
{
    const struct buffer *file = &example.file;
    size_t start = example.ends[0] + random_below(example.ends[CHUNKS] - example.ends[0]);
    size_t size = 1 + random_below(random_below(2) ? 20 : 600);
    size_t end = MIN(start + size, example.ends[CHUNKS]);
    uint64_t how = random_below(4);
    buffer_put(out, file->data, start);
    for (size_t at = start; how && at < end; at++)
        buffer_put_fixed(out, how == 1 ? (uint8_t)TRACE_CHUNK_MAGIC[at % 4] : ~file->data[at], 1);
    end = how == 3 ? start : end;
    buffer_put(out, file->data + end, file->size - end);
    return samples_outside(start, end);
}

static void splice_bytes(const struct buffer *bytes, struct buffer *out)
{
    struct splice *splice;
    struct trace_reader *reader = open_bytes(bytes, false);
    require(reader &&
            splice_create(&(struct splice_options){.output = keep, .context = out}, &splice) == 0);
    assert_int_equal(splice_add(splice, reader), 0);
    splice_finish(splice, "recovered");
    splice_destroy(splice);
    trace_reader_close(reader);
}

static void no_damage_gives_a_wrong_stack(void **state)
{
    (void)state;
    unsigned mended = 0;
    for (int round = 0; round < 1000; round++) {
        uint64_t bits = random_next();
        make_example((unsigned)(bits & bits >> 32), (unsigned)random_next());
        CLEANUP(buffer_deinit) struct buffer damaged = {0};
        uint64_t spared = spoil(&damaged);
        for (int more = round % 3; more > 0; more--, spared = 0)
            damaged.data[example.ends[0] + random_below(damaged.size - example.ends[0])] ^= 4;
        struct result result = read_bytes(&damaged, round % 2);
        assert_int_equal(result.seen & spared, spared);
        mended += result.seen != result.exact;

        /* Recovery keeps all of that, and what it says of the damage. */
        CLEANUP(buffer_deinit) struct buffer recovered = {0};
        splice_bytes(&damaged, &recovered);
        struct result again = read_bytes(&recovered, false);
        assert_true(again.seen == result.seen && again.exact == result.exact);
        assert_true(!result.seen || again.progress.gaps == result.progress.gaps);
    }
    assert_true(mended > 300);
    buffer_deinit(&example.file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(a_flip_of_any_bit_costs_only_its_chunk),
        seeded_test(no_damage_gives_a_wrong_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
