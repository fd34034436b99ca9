/* Whole files, from the writer to the reader. */
#include <fcntl.h>
#include <zstd.h>

#include "os/file.h"
#include "support/test.h"
#include "trace/chunk.h"
#include "trace/reader.h"
#include "trace/writer.h"

#define CHUNKS 5

struct reading {
    struct buffer records; /* encoded again, which makes them easy to compare */
    struct trace_progress progress;
    uint64_t clock;
    bool opened;
};

struct example {
    struct buffer file;
    struct buffer records;
    size_t file_ends[CHUNKS + 1]; /* of the manifest, and then of each chunk */
    size_t record_ends[CHUNKS + 1];
};

static void reading_deinit(struct reading *reading)
{
    buffer_deinit(&reading->records);
}

static void example_deinit(struct example *example)
{
    buffer_deinit(&example->file);
    buffer_deinit(&example->records);
}

static struct trace_writer *start(int *fd)
{
    *fd = open(scratch_path("trace").text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    struct trace_writer *writer = NULL;
    require(*fd >= 0 && trace_writer_create(write_to_fd, fd, &writer) == 0);
    return writer;
}

static void finish(struct trace_writer *writer)
{
    assert_int_equal(trace_writer_flush(writer, NULL, 0), 0);
    assert_int_equal(trace_writer_close(writer, &(struct trace_totals){0}), 0);
    trace_writer_destroy(writer);
}

static struct example make_example(void)
{
    AUTO_CLOSE int fd = -1;
    struct trace_writer *writer = start(&fd);
    struct example example = {.file_ends = {trace_writer_size(writer)}};
    uint64_t clock = 0;
    for (size_t chunk = 1; chunk <= CHUNKS; chunk++) {
        if (chunk == 4)
            trace_writer_reset(writer);
        uint64_t time = clock + 1 + random_below(100000);
        const struct trace_record records[] = {
            {.type = TRACE_STRING, .string.text = trace_text("main")},
            {.type = TRACE_MODULE, .module = {trace_text("/bin/a"), trace_text("id")}},
            {.type = TRACE_FRAME, .frame = {.module = 1, .name = 1, .offset = random_wide()}},
            {.type = TRACE_STACK, .stack.frames = trace_text("\1\1")},
            {.type = TRACE_SAMPLE, .time = time, .sample = {.pid = chunk, .stack = 2}},
            {.type = TRACE_MAPPING, .time = time + 5, .late = 3, .mapping.module = 1},
        };
        for (size_t i = 0; i < COUNT_OF(records); i++) {
            trace_writer_put(writer, &records[i]);
            trace_encode_record(&example.records, &records[i], &clock);
        }
        assert_int_equal(trace_writer_flush(writer, (uint64_t[]){chunk, 300}, 2), 0);
        example.file_ends[chunk] = trace_writer_size(writer);
        example.record_ends[chunk] = example.records.size;
    }
    finish(writer);
    scratch_load("trace", &example.file);
    return example;
}

/* The sanitizers then catch any id that the reader let through. */
static void use_stack(const struct trace_definitions *definitions, uint64_t stack)
{
    static uint32_t frames[TRACE_MAX_DEPTH];
    CLEANUP(buffer_deinit) struct buffer label = {0};
    require(stack < definitions->stacks.count);
    for (size_t i = trace_stack_frames(definitions, stack, frames); i-- > 0;) {
        require(frames[i] < definitions->frames.count);
        trace_frame_label(definitions, frames[i], &label);
    }
}

static struct reading read_bytes(const void *bytes, size_t size)
{
    AUTO_CLOSE int fd = file_from_memory(bytes, size);
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    struct reading reading = {0};
    struct trace_reader *reader = NULL;
    struct error error = {0};
    reading.opened = trace_reader_open(path, NULL, &reader, &error) == 0;
    if (!reading.opened) {
        assert_true(*error.text);
        return reading;
    }
    struct trace_record record;
    int status;
    while ((status = trace_reader_next(reader, &record, &error)) == 1) {
        if (record.type == TRACE_SAMPLE)
            use_stack(trace_reader_definitions(reader), record.sample.stack);
        if (record.type != TRACE_INDEX && record.type != TRACE_TOTALS)
            trace_encode_record(&reading.records, &record, &reading.clock);
    }
    assert_int_equal(status, 0);
    reading.progress = *trace_reader_progress(reader);
    trace_reader_close(reader);
    return reading;
}

/* Bytes of records in the chunks that end at or before `offset`. */
static size_t records_before(const struct example *example, size_t offset)
{
    size_t size = 0;
    for (size_t i = 0; i <= CHUNKS && example->file_ends[i] <= offset; i++)
        size = example->record_ends[i];
    return size;
}

static void check_prefix(const struct reading *reading, const struct example *example, size_t size)
{
    require(reading->records.size >= size);
    if (size)
        assert_memory_equal(reading->records.data, example->records.data, size);
}

static void a_file_cut_at_any_byte_gives_its_whole_chunks(void **state)
{
    (void)state;
    CLEANUP(example_deinit) struct example example = make_example();
    for (size_t size = 0; size <= example.file.size; size++) {
        CLEANUP(reading_deinit) struct reading reading = read_bytes(example.file.data, size);
        assert_int_equal(reading.opened, size >= example.file_ends[0]);
        assert_int_equal(reading.records.size, records_before(&example, size));
        check_prefix(&reading, &example, reading.records.size);
        if (reading.opened)
            assert_int_equal(reading.progress.ending,
                             size == example.file.size ? TRACE_CLOSED : TRACE_CUT_SHORT);
    }
}

/* Appends the chunk with damaged contents, which its checksum vouches for. */
static void put_damaged_chunk(struct buffer *out, const uint8_t *original)
{
    struct trace_chunk chunk;
    uint8_t raw[8192];
    uint8_t packed[2 * sizeof(raw)];
    require(trace_chunk_parse(original, &chunk));
    size_t head = TRACE_CHUNK_HEADER_SIZE + chunk.point_size;
    require(ZSTD_decompress(raw, sizeof(raw), original + head,
                            chunk.body_size - chunk.point_size) == chunk.raw_size);
    random_damage(raw, chunk.raw_size);
    memcpy(packed, original, head);
    size_t size = ZSTD_compress(packed + head, sizeof(packed) - head, raw, chunk.raw_size, 1);
    require(!ZSTD_isError(size));
    if (random_below(8) == 0)
        random_damage(packed + head, size);
    chunk.body_size = chunk.point_size + (uint32_t)size;
    trace_chunk_seal(&chunk, packed);
    buffer_put(out, packed, head + size);
}

static void damage_behind_a_good_checksum_spares_the_chunks_before_it(void **state)
{
    (void)state;
    CLEANUP(example_deinit) struct example example = make_example();
    size_t noticed = 0;
    for (int round = 0; round < 1500; round++) {
        size_t chunk = random_below(CHUNKS + 1);
        size_t from = chunk ? example.file_ends[chunk - 1] : TRACE_FILE_HEADER_SIZE;
        size_t to = example.file_ends[chunk];
        CLEANUP(buffer_deinit) struct buffer file = {0};
        buffer_put(&file, example.file.data, from);
        put_damaged_chunk(&file, example.file.data + from);
        buffer_put(&file, example.file.data + to, example.file.size - to);
        CLEANUP(reading_deinit) struct reading reading = read_bytes(file.data, file.size);
        check_prefix(&reading, &example, records_before(&example, from));
        noticed += reading.progress.ending == TRACE_DAMAGED;
    }
    assert_true(noticed > 100);
}

static void chunks_may_be_cut_out_only_up_to_a_reset(void **state)
{
    (void)state;
    CLEANUP(example_deinit) struct example example = make_example();
    for (size_t last_cut = 1; last_cut < CHUNKS; last_cut++) {
        CLEANUP(buffer_deinit) struct buffer file = {0};
        size_t rest = example.file_ends[last_cut];
        buffer_put(&file, example.file.data, example.file_ends[0]);
        buffer_put(&file, example.file.data + rest, example.file.size - rest);
        CLEANUP(reading_deinit) struct reading reading = read_bytes(file.data, file.size);
        assert_int_equal(reading.progress.ending, last_cut == 3 ? TRACE_CLOSED : TRACE_DAMAGED);
    }
}

static void a_reset_forgets_definitions(void **state)
{
    (void)state;
    for (int reset = 0; reset < 2; reset++) {
        AUTO_CLOSE int fd = -1;
        struct trace_writer *writer = start(&fd);
        trace_writer_put(writer, &(struct trace_record){.type = TRACE_MODULE});
        assert_int_equal(trace_writer_flush(writer, NULL, 0), 0);
        if (reset)
            trace_writer_reset(writer);
        trace_writer_put(writer,
                         &(struct trace_record){.type = TRACE_MAPPING, .mapping.module = 1});
        finish(writer);
        CLEANUP(buffer_deinit) struct buffer file = {0};
        scratch_load("trace", &file);
        CLEANUP(reading_deinit) struct reading reading = read_bytes(file.data, file.size);
        assert_int_equal(reading.progress.ending, reset ? TRACE_DAMAGED : TRACE_CLOSED);
    }
}

static void a_thinned_index_still_covers_every_time(void **state)
{
    (void)state;
    const uint64_t chunks = 17000;
    AUTO_CLOSE int fd = -1;
    struct trace_writer *writer = start(&fd);
    /* A chunk of nothing but definitions has no times. */
    trace_writer_put(writer, &(struct trace_record){.type = TRACE_MODULE});
    for (uint64_t time = 1; time <= chunks; time++) {
        assert_int_equal(trace_writer_flush(writer, NULL, 0), 0);
        trace_writer_put(writer, &(struct trace_record){.type = TRACE_EXIT, .time = time});
    }
    finish(writer);
    CLEANUP(buffer_deinit) struct buffer file = {0};
    scratch_load("trace", &file);

    struct trace_reader *reader = NULL;
    struct error error;
    require(trace_reader_open(scratch_path("trace").text, NULL, &reader, &error) == 0);
    uint64_t covered = 0;
    size_t entries = 0;
    size_t gaps = 0;
    for (struct trace_record record; trace_reader_next(reader, &record, &error) == 1;) {
        if (record.type != TRACE_INDEX)
            continue;
        struct trace_chunk chunk;
        require(record.index.offset < file.size &&
                trace_chunk_parse(file.data + record.index.offset, &chunk));
        assert_int_equal(record.index.reset, chunk.flags & TRACE_CHUNK_RESET);
        gaps += record.index.first != covered + 1;
        covered = record.index.last;
        entries++;
    }
    trace_reader_close(reader);
    assert_int_equal(covered, chunks);
    assert_in_range(entries, chunks / 4, chunks - 1);
    assert_int_equal(gaps, 0);
}

static void a_failed_write_is_kept(void **state)
{
    (void)state;
    AUTO_CLOSE int fd = open("/dev/full", O_WRONLY | O_CLOEXEC);
    struct trace_writer *writer = NULL;
    require(fd >= 0 && trace_writer_create(write_to_fd, &fd, &writer) == 0);
    assert_int_equal(trace_writer_flush(writer, NULL, 0), -ENOSPC);
    assert_int_equal(trace_writer_close(writer, &(struct trace_totals){0}), -ENOSPC);
    trace_writer_destroy(writer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(a_file_cut_at_any_byte_gives_its_whole_chunks),
        seeded_test(damage_behind_a_good_checksum_spares_the_chunks_before_it),
        seeded_test(chunks_may_be_cut_out_only_up_to_a_reset),
        cmocka_unit_test(a_reset_forgets_definitions),
        cmocka_unit_test(a_thinned_index_still_covers_every_time),
        cmocka_unit_test(a_failed_write_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
