/*
 * generate_trace OUT SAMPLES STACKS
 *
 * Writes a trace as a busy server would give it: 16 threads on 16 CPUs at 999 Hz, with stacks about
 * 30 frames deep that share their roots. Exactly STACKS paths of functions are sampled, each in one
 * thread. Half of the samples fall evenly on all of them, which is the hard case for caches. The
 * same arguments always give the same file.
 *
 * generate_trace --day FOLDER
 *
 * Writes 2026-01-31, in UTC, as a daemon with `-a -F 99 --rotate 10m` does on 16 busy CPUs: 144
 * files, each with a rundown, a chunk a second, a clock record a minute, and its definitions begun
 * again as often as the default memory requires. One file is made, and the others are copies of it
 * with later times.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <zstd.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "base/map.h"
#include "base/text.h"
#include "os/file.h"
#include "trace/chunk.h"
#include "trace/writer.h"

#define THREADS 16
#define THREADS_IN_PROCESS 4
#define FIRST_TID 1000
#define MODULES 12
#define FUNCTIONS 20000
#define FREQUENCY 999
#define PERIOD (NS_PER_SECOND / FREQUENCY)
#define MAX_DEPTH 64
#define MAX_NEW_FRAMES 8

#define DAY_STARTS (1769817600 * NS_PER_SECOND)
#define DAY_FILES 144
#define DAY_FREQUENCY 99
#define FILE_SECONDS 600
#define RESET_SECONDS 60
#define STACKS_UNTIL_RESET 20000
#define PROCESSES 400
#define MAPPINGS_IN_PROCESS 10

struct node {
    uint32_t parent;
    uint32_t depth;
};

struct generator {
    struct trace_writer *writer;
    uint64_t random;
    uint64_t time;
    uint64_t taken[THREADS];
    struct buffer text;
    ARRAY(struct node) nodes;
    struct map calls; /* each pair of a node and a frame that is already a node */
    ARRAY(uint32_t) stacks;
};

#define PUT(generator, ...) \
    trace_writer_put((generator)->writer, &(struct trace_record){__VA_ARGS__})

static void check(int status)
{
    if (status) {
        fprintf(stderr, "generate_trace: %s\n", strerror(-status));
        exit(1);
    }
}

static uint64_t below(struct generator *generator, uint64_t limit)
{
    generator->random = generator->random * 6364136223846793005ull + 1442695040888963407ull;
    return (generator->random >> 32) * limit >> 32;
}

/* Small numbers are far more likely. */
static uint64_t skewed(struct generator *generator, uint64_t limit)
{
    return below(generator, (limit >> below(generator, 14)) + 1) % limit;
}

static struct trace_bytes numbered(struct generator *generator, const char *word, uint64_t number)
{
    generator->text.size = 0;
    buffer_printf(&generator->text, "%s%u", word, (unsigned)number);
    return trace_text(buffer_text(&generator->text));
}

static struct trace_thread thread_of(uint64_t index)
{
    return (struct trace_thread){.pid = FIRST_TID + index - index % THREADS_IN_PROCESS,
                                 .tid = FIRST_TID + index};
}

static void define_names(struct generator *generator)
{
    static const char *const words[] = {"server::http::Parser::step_", "storage::Table::lookup_",
                                        "codec_decode_block_", "runtime::task::poll_"};
    for (uint64_t i = 0; i < MODULES; i++)
        PUT(generator, .type = TRACE_MODULE,
            .module.path = numbered(generator, "/opt/lib/libpart.so.", i));
    for (uint64_t i = 1; i <= FUNCTIONS; i++) {
        PUT(generator, .type = TRACE_STRING,
            .string.text = numbered(generator, words[i % COUNT_OF(words)], i));
        PUT(generator, .type = TRACE_FRAME,
            .frame = {.module = 1 + i % MODULES, .name = i, .function = i << 8, .offset = i % 200});
    }
    for (uint64_t i = 0; i < THREADS; i++) {
        struct trace_thread thread = thread_of(i);
        thread.name = numbered(generator, "worker-", i);
        PUT(generator, .type = TRACE_THREAD, .time = generator->time, .thread = thread);
    }
}

/* Leaves an earlier stack near its leaf, by a call that is new there. */
static void define_stack(struct generator *generator)
{
    size_t count = generator->stacks.count;
    uint32_t node = count ? generator->stacks.items[below(generator, count)] : 0;
    for (uint64_t up = below(generator, 4);
         up > 0 || generator->nodes.items[node].depth > MAX_DEPTH - MAX_NEW_FRAMES; up -= up > 0)
        node = generator->nodes.items[node].parent;
    struct trace_stack stack = {.parent = node};
    generator->text.size = 0;
    for (uint64_t left = 1 + below(generator, MAX_NEW_FRAMES); left > 0; left--) {
        uint64_t frame = 1 + skewed(generator, FUNCTIONS);
        while (map_get(&generator->calls, (uint64_t)node * FUNCTIONS + frame))
            frame = 1 + below(generator, FUNCTIONS);
        check(map_put(&generator->calls, (uint64_t)node * FUNCTIONS + frame, 1));
        struct node child = {node, generator->nodes.items[node].depth + 1};
        check(array_push(&generator->nodes, child));
        node = (uint32_t)generator->nodes.count - 1;
        buffer_put_uleb(&generator->text, frame);
    }
    stack.frames = (struct trace_bytes){generator->text.data, generator->text.size};
    PUT(generator, .type = TRACE_STACK, .stack = stack);
    check(array_push(&generator->stacks, node));
}

/* For sample `number` of `samples`. New stacks keep coming until the middle. */
static uint64_t choose_stack(struct generator *generator, uint64_t number, uint64_t samples,
                             uint64_t stacks)
{
    uint64_t known = generator->stacks.count;
    if (known >= stacks || known * samples > 2 * number * stacks)
        return (number % 2 ? below : skewed)(generator, known);
    define_stack(generator);
    return known;
}

static void put_sample(struct generator *generator, uint64_t index, uint64_t cpu, uint64_t period)
{
    struct trace_thread thread = thread_of(index % THREADS);
    PUT(generator, .type = TRACE_SAMPLE, .time = generator->time,
        .sample = {.pid = thread.pid,
                   .tid = thread.tid,
                   .cpu = cpu,
                   .weight = period,
                   .unwinder = TRACE_UNWINDER_KERNEL,
                   .stack = generator->stacks.items[index]});
    generator->taken[cpu]++;
}

static void flush(struct generator *generator)
{
    check(trace_writer_flush(generator->writer, generator->taken, THREADS));
}

static void finish(struct generator *generator, const char *reason, uint64_t samples)
{
    PUT(generator, .type = TRACE_STOP, .time = generator->time, .stop.reason = trace_text(reason));
    for (uint64_t cpu = 0; cpu < THREADS; cpu++)
        PUT(generator, .type = TRACE_COUNTERS, .time = generator->time,
            .counters = {.cpu = cpu, .taken = generator->taken[cpu]});
    flush(generator);
    check(trace_writer_close(generator->writer,
                             &(struct trace_totals){.taken = samples, .samples = samples}));
}

static void put_samples(struct generator *generator, uint64_t samples, uint64_t stacks)
{
    for (uint64_t i = 0; i < samples; i++) {
        uint64_t index = choose_stack(generator, i, samples, stacks);
        generator->time += 1 + below(generator, 2 * PERIOD / THREADS);
        put_sample(generator, index, i % THREADS, PERIOD);
        if (i % (THREADS * FREQUENCY) == 0)
            flush(generator);
    }
}

static void run_down(struct generator *generator)
{
    for (uint64_t pid = FIRST_TID; pid < FIRST_TID + PROCESSES * THREADS_IN_PROCESS;
         pid += THREADS_IN_PROCESS) {
        PUT(generator, .type = TRACE_PROCESS, .time = generator->time,
            .process = {.pid = pid,
                        .parent = 1,
                        .command = numbered(generator, "/opt/bin/server --port ", pid),
                        .cgroup = trace_text("/system.slice/server.service")});
        for (uint64_t i = 0; i < MAPPINGS_IN_PROCESS; i++)
            PUT(generator, .type = TRACE_MAPPING, .time = generator->time,
                .mapping = {pid, 1 + i, below(generator, 1u << 30) << 16, 1u << 24, 0, i == 0});
    }
}

static void put_minute(struct generator *generator, uint64_t utc_offset)
{
    const uint64_t in_second = (uint64_t)THREADS * DAY_FREQUENCY;
    const uint64_t samples = RESET_SECONDS * in_second;
    uint64_t start = generator->time;
    for (uint64_t i = 0; i < samples; i++) {
        generator->time =
            start + i * NS_PER_SECOND / in_second + below(generator, NS_PER_SECOND / in_second);
        put_sample(generator, choose_stack(generator, i, samples, STACKS_UNTIL_RESET), i % THREADS,
                   NS_PER_SECOND / DAY_FREQUENCY);
        if (i % in_second == 0)
            flush(generator);
    }
    generator->time = start + RESET_SECONDS * NS_PER_SECOND;
    PUT(generator, .type = TRACE_CLOCK, .time = generator->time,
        .clock = {generator->time, generator->time + utc_offset, 0});
}

static void reset(struct generator *generator)
{
    flush(generator);
    trace_writer_reset(generator->writer);
    map_deinit(&generator->calls);
    generator->nodes.count = 1;
    generator->stacks.count = 0;
    define_names(generator);
}

static int write_to_buffer(void *buffer, const void *data, size_t size)
{
    buffer_put(buffer, data, size);
    return ((struct buffer *)buffer)->failed ? -ENOMEM : 0;
}

static void make_rotated_file(struct generator *generator, struct buffer *out)
{
    uint64_t utc_offset = DAY_STARTS - generator->time;
    check(trace_writer_create(write_to_buffer, out, &generator->writer));
    PUT(generator, .type = TRACE_START, .time = generator->time,
        .start = {.event = trace_text("cpu-clock"),
                  .frequency = DAY_FREQUENCY,
                  .period = NS_PER_SECOND / DAY_FREQUENCY,
                  .unwind = trace_text("auto"),
                  .target = trace_text("all processes"),
                  .cpus = THREADS,
                  .recording = trace_text("host"),
                  .file = trace_text("host-20260131T000000Z-000001.trace"),
                  .boot = trace_text("generated")});
    PUT(generator, .type = TRACE_CLOCK, .time = generator->time,
        .clock = {generator->time, DAY_STARTS, 0});
    flush(generator);
    define_names(generator);
    run_down(generator);
    for (int minute = 0; minute < FILE_SECONDS / RESET_SECONDS; minute++) {
        if (minute)
            reset(generator);
        put_minute(generator, utc_offset);
    }
    finish(generator, "rotated", (uint64_t)FILE_SECONDS * THREADS * DAY_FREQUENCY);
}

/* Appends the footer's body, with later times in its index. */
static void delay_footer(struct trace_chunk *chunk, const uint8_t *body, uint64_t delay,
                         struct buffer *out)
{
    static uint8_t raw[MIB];
    static uint8_t packed[MIB];
    struct cursor in = cursor_over(raw, ZSTD_decompress(raw, sizeof(raw), body, chunk->body_size));
    CLEANUP(buffer_deinit) struct buffer records = {0};
    uint64_t no_clock = 0;
    for (struct trace_record record; trace_decode_record(&in, &record, &no_clock) == 1;) {
        if (record.type == TRACE_INDEX) {
            record.index.first += delay;
            record.index.last += delay;
        }
        trace_encode_record(&records, &record, &no_clock);
    }
    chunk->raw_size = (uint32_t)records.size;
    chunk->body_size =
        (uint32_t)ZSTD_compress(packed, sizeof(packed), records.data, records.size, 3);
    buffer_put(out, packed, chunk->body_size);
}

/* Records' times count from their chunk's, and a clock record's pair stays a true one. */
static void copy_with_delay(const struct buffer *trace, uint64_t delay, struct buffer *out)
{
    out->size = 0;
    buffer_put(out, trace->data, TRACE_FILE_HEADER_SIZE);
    const uint8_t *at = trace->data + TRACE_FILE_HEADER_SIZE;
    for (struct trace_chunk chunk = {0}; chunk.kind != TRACE_CHUNK_FOOTER;) {
        trace_chunk_parse(at, &chunk);
        const uint8_t *body = at + TRACE_CHUNK_HEADER_SIZE;
        at = body + chunk.body_size;
        size_t start = out->size;
        buffer_extend(out, TRACE_CHUNK_HEADER_SIZE);
        if (chunk.kind == TRACE_CHUNK_FOOTER)
            delay_footer(&chunk, body, delay, out);
        else
            buffer_put(out, body, chunk.body_size);
        check(out->failed ? -ENOMEM : 0);
        chunk.first_time += chunk.first_time ? delay : 0;
        chunk.last_time += chunk.last_time ? delay : 0;
        trace_chunk_seal(&chunk, out->data + start);
    }
    buffer_put(out, at, TRACE_TRAILER_SIZE);
}

static int create(const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (fd < 0) {
        perror(path);
        exit(1);
    }
    return fd;
}

static void write_day(struct generator *generator, const char *folder)
{
    CLEANUP(buffer_deinit) struct buffer first = {0};
    CLEANUP(buffer_deinit) struct buffer copy = {0};
    make_rotated_file(generator, &first);
    for (unsigned i = 0; i < DAY_FILES; i++) {
        copy_with_delay(&first, i * NS_PER_SECOND * FILE_SECONDS, &copy);
        unsigned minutes = i * FILE_SECONDS / 60;
        generator->text.size = 0;
        buffer_printf(&generator->text, "%s/host-20260131T%02u%02u00Z-%06u.trace", folder,
                      minutes / 60, minutes % 60, i + 1);
        AUTO_CLOSE int fd = create(buffer_text(&generator->text));
        check(file_write_all(fd, copy.data, copy.size));
    }
}

static int write_to_fd(void *fd, const void *data, size_t size)
{
    return file_write_all(*(const int *)fd, data, size);
}

int main(int argc, char **argv)
{
    static struct generator generator = {.time = NS_PER_SECOND};
    check(array_push(&generator.nodes, (struct node){0}));
    if (argc == 3 && strcmp(argv[1], "--day") == 0) {
        write_day(&generator, argv[2]);
        return 0;
    }
    uint64_t samples;
    uint64_t stacks;
    if (argc != 4 || text_parse_count(argv[2], &samples) || text_parse_count(argv[3], &stacks) ||
        stacks == 0 || stacks > samples) {
        fputs("usage: generate_trace OUT SAMPLES STACKS, with no more stacks than samples\n"
              "       generate_trace --day FOLDER\n",
              stderr);
        return 2;
    }
    int fd = create(argv[1]);
    check(trace_writer_create(write_to_fd, &fd, &generator.writer));
    PUT(&generator, .type = TRACE_START, .time = generator.time,
        .start = {.event = trace_text("cpu-clock"),
                  .frequency = FREQUENCY,
                  .period = PERIOD,
                  .unwind = trace_text("auto"),
                  .target = trace_text("a generated server"),
                  .cpus = THREADS});
    define_names(&generator);
    put_samples(&generator, samples, stacks);
    finish(&generator, "time was up", samples);
    return 0;
}
