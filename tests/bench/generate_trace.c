/*
 * generate_trace OUT SAMPLES STACKS
 *
 * Writes a trace as a busy server would give it: 16 threads on 16 CPUs at 999 Hz, with stacks about
 * 30 frames deep that share their roots. Exactly STACKS paths of functions are sampled, each in one
 * thread. Half of the samples fall evenly on all of them, which is the hard case for caches. The
 * same arguments always give the same file.
 */
#include <fcntl.h>
#include <stdio.h>

#include "base/array.h"
#include "base/map.h"
#include "base/text.h"
#include "os/file.h"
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

struct node {
    uint32_t parent;
    uint32_t depth;
};

struct generator {
    struct trace_writer *writer;
    uint64_t random;
    uint64_t time;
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

static void put_samples(struct generator *generator, uint64_t samples, uint64_t stacks)
{
    uint64_t taken[THREADS] = {0};
    for (uint64_t i = 0; i < samples; i++) {
        uint64_t known = generator->stacks.count;
        /* New stacks keep coming until the middle of the trace. */
        bool is_new = known < stacks && known * samples <= 2 * i * stacks;
        if (is_new)
            define_stack(generator);
        uint64_t index = is_new ? known : (i % 2 ? below : skewed)(generator, known);
        struct trace_thread thread = thread_of(index % THREADS);
        generator->time += 1 + below(generator, 2 * PERIOD / THREADS);
        PUT(generator, .type = TRACE_SAMPLE, .time = generator->time,
            .sample = {.pid = thread.pid,
                       .tid = thread.tid,
                       .cpu = i % THREADS,
                       .weight = PERIOD,
                       .unwinder = TRACE_UNWINDER_KERNEL,
                       .stack = generator->stacks.items[index]});
        taken[i % THREADS]++;
        if (i % (THREADS * FREQUENCY) == 0)
            check(trace_writer_flush(generator->writer, taken, THREADS));
    }
    PUT(generator, .type = TRACE_STOP, .time = generator->time,
        .stop.reason = trace_text("time was up"));
    for (uint64_t cpu = 0; cpu < THREADS; cpu++)
        PUT(generator, .type = TRACE_COUNTERS, .time = generator->time,
            .counters = {.cpu = cpu, .taken = taken[cpu]});
    check(trace_writer_flush(generator->writer, taken, THREADS));
}

static int write_to_fd(void *fd, const void *data, size_t size)
{
    return file_write_all(*(const int *)fd, data, size);
}

int main(int argc, char **argv)
{
    uint64_t samples;
    uint64_t stacks;
    if (argc != 4 || text_parse_count(argv[2], &samples) || text_parse_count(argv[3], &stacks) ||
        stacks == 0 || stacks > samples) {
        fputs("usage: generate_trace OUT SAMPLES STACKS, with no more stacks than samples\n",
              stderr);
        return 2;
    }
    int fd = open(argv[1], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (fd < 0) {
        perror(argv[1]);
        return 1;
    }
    static struct generator generator = {.time = NS_PER_SECOND};
    check(trace_writer_create(write_to_fd, &fd, &generator.writer));
    check(array_push(&generator.nodes, (struct node){0}));
    PUT(&generator, .type = TRACE_START, .time = generator.time,
        .start = {.event = trace_text("cpu-clock"),
                  .frequency = FREQUENCY,
                  .period = PERIOD,
                  .unwind = trace_text("auto"),
                  .target = trace_text("a generated server"),
                  .cpus = THREADS});
    define_names(&generator);
    put_samples(&generator, samples, stacks);
    check(trace_writer_close(generator.writer,
                             &(struct trace_totals){.taken = samples, .samples = samples}));
    return 0;
}
