/*
 * A trace, through each reading command and through splicing. The first part picks the command.
 * Each further one is a chunk: a byte of choices, a byte for its time, and its records, which are
 * packed and sealed here so that changes reach the decoder.
 */
#include <zstd.h>

#include "base/text.h"
#include "cli/cli.h"
#include "fuzz.h"
#include "os/file.h"
#include "trace/chunk.h"
#include "trace/splice.h"

enum {
    IS_RESET = 1,
    IS_FOOTER = 2,
    IS_MANIFEST = 4,
    IS_LOST = 8,
    IS_FLIPPED = 16,
    IS_RAW = 32, /* its bytes go into the file as they are */
    IS_LATE = 64,
    STARTS_FILE = 128,
};

static const struct {
    int (*run)(int argc, char **argv);
    const char *words[6];
} commands[] = {
    {cli_dump, {"dump"}},
    {cli_info, {"info"}},
    {cli_info, {"info", "--json"}},
    {cli_report, {"report", "--tree", "--callers=main", "--callees=main", "--min-percent=0"}},
    {cli_report, {"report", "-sthread,process,container,pod,module,label,function", "-n0"}},
    {cli_report, {"report", "-swaker", "--tasks", "--where=a"}},
    {cli_report, {"report", "--from=2s", "--to=4s", "--thread=app"}},
    {cli_report, {"report", "--measure=wall", "--pod=shop/web", "--container=app"}},
    {cli_report, {"report", "--processes", "-scommand,comm,dso,sym", "-n3"}},
    {cli_report, {"report", "--json", "--processes", "--tasks", "--callers=main"}},
    {cli_report, {"report", "--measure=wall"}},
    {cli_report, {"report", "--measure=off-cpu", "--frames=runtime", "--ignore=a$"}},
    {cli_export, {"export", "-ffolded"}},
    {cli_export, {"export", "-ffolded", "--measure=wall", "--from=1s"}},
    {cli_export, {"export", "-fhtml"}},
    {cli_export, {"export", "-fpprof"}},
    {cli_export, {"export", "-fpprof", "--max-depth=2", "--max-samples=2", "--one-measure"}},
    {cli_export, {"export", "-fotlp"}},
    {cli_export, {"export", "-fperfetto"}},
    {cli_export, {"export", "-fperf-script", "--measure=wall"}},
    {cli_export, {"export", "-fgo-pgo"}},
    {cli_export, {"export", "-fllvm-sample"}},
    {cli_export, {"export", "-fperf-script"}},
    {cli_export, {"export", "-fotlp", "--measure=faults"}},
    {cli_diff, {"diff", "--fail-above=1"}},
};

/* The watchdog would end the whole process. libFuzzer has limits of its own on memory and time. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name. */
void __wrap_watchdog_start(struct read_limits *limits, int exit_status);
void __wrap_watchdog_start(struct read_limits *limits __attribute__((unused)),
                           int exit_status __attribute__((unused)))
{
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

struct file {
    struct buffer bytes;
    uint32_t chunks;
};

static void put_chunk(struct file *file, unsigned choices, uint64_t time, struct cursor contents)
{
    static ZSTD_CCtx *compressor;
    compressor = compressor ? compressor : ZSTD_createCCtx();
    struct trace_chunk chunk = {.kind = choices & IS_FOOTER     ? TRACE_CHUNK_FOOTER
                                        : choices & IS_MANIFEST ? TRACE_CHUNK_MANIFEST
                                                                : TRACE_CHUNK_RECORDS,
                                .flags = choices & IS_RESET,
                                .number = file->chunks++,
                                .raw_size = (uint32_t)cursor_left(&contents),
                                .first_time = choices & IS_LATE ? -time : time};
    if (choices & IS_LOST)
        return;
    size_t offset = file->bytes.size;
    size_t bound = ZSTD_compressBound(chunk.raw_size);
    uint8_t *out = buffer_extend(&file->bytes, TRACE_CHUNK_HEADER_SIZE + bound);
    require(out);
    chunk.body_size = (uint32_t)ZSTD_compressCCtx(compressor, out + TRACE_CHUNK_HEADER_SIZE, bound,
                                                  contents.at, chunk.raw_size, 1);
    file->bytes.size -= bound - chunk.body_size;
    trace_chunk_seal(&chunk, out);
    out[chunk.raw_size % TRACE_CHUNK_HEADER_SIZE] ^= choices & IS_FLIPPED;
    if (choices & IS_FOOTER) {
        buffer_put_fixed(&file->bytes, offset, 8);
        buffer_put_text(&file->bytes, TRACE_TRAILER_MAGIC);
    }
}

/* Up to the next chunk that starts a file. An empty manifest is a good one. */
static int make_file(struct cursor *in)
{
    struct file file = {0};
    buffer_put_text(&file.bytes, TRACE_MAGIC);
    buffer_put_fixed(&file.bytes, TRACE_VERSION, 4);
    if (!cursor_left(in) || !(*in->at & IS_MANIFEST))
        put_chunk(&file, IS_MANIFEST, 0, cursor_over(NULL, 0));
    do {
        struct cursor part = fuzz_part(in);
        unsigned choices = cursor_byte(&part);
        uint64_t time = cursor_byte(&part) * NS_PER_SECOND;
        if (choices & IS_RAW)
            buffer_put(&file.bytes, part.at, cursor_left(&part));
        else
            put_chunk(&file, choices, time, part);
    } while (cursor_left(in) && !(*in->at & STARTS_FILE));
    int fd = fuzz_file(cursor_over(file.bytes.data, file.bytes.size));
    buffer_deinit(&file.bytes);
    return fd;
}

static int write_to(void *fd, const void *data, size_t size)
{
    return file_write_all(*(int *)fd, data, size);
}

static struct short_text path_of(int fd)
{
    struct short_text path;
    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

/* Whatever goes in, what comes out reads to its end, and has no damage of its own. */
static void splice_files(const struct short_text *paths, size_t count, uint64_t from)
{
    int fd = fuzz_file(cursor_over(NULL, 0));
    struct splice *splice;
    struct trace_reader *reader;
    struct error error;
    require(splice_create(
                &(struct splice_options){write_to, &fd, from, "a", .to = from % 2 ? 2 * from : 0},
                &splice) == 0 &&
            trace_reader_create(NULL, &reader) == 0);
    uint64_t gaps = 0;
    for (size_t i = 0; i < count; i++) {
        if (trace_reader_switch(reader, paths[i].text, &error))
            continue;
        require(splice_add(splice, reader) == 0);
        gaps += trace_reader_progress(reader)->gaps;
    }
    if (splice_finish(splice, "recovered") == 0) {
        require(trace_reader_switch(reader, path_of(fd).text, &error) == 0);
        struct trace_record record;
        enum trace_type last = TRACE_TYPE_LIMIT;
        while (trace_reader_next(reader, &record, &error) == 1)
            last = record.type;
        const struct trace_progress *progress = trace_reader_progress(reader);
        require(last == TRACE_TOTALS && progress->gaps == gaps &&
                progress->ending == (gaps ? TRACE_DAMAGED : TRACE_CLOSED));
    }
    splice_destroy(splice);
    trace_reader_close(reader);
}

void fuzz_one(struct cursor in)
{
    struct cursor choices = fuzz_part(&in);
    size_t chosen = cursor_byte(&choices) % (COUNT_OF(commands) + 1);
    struct short_text paths[3];
    size_t count = 0;
    do
        paths[count++] = path_of(make_file(&in));
    while (count < COUNT_OF(paths) && cursor_left(&in));
    if (chosen == COUNT_OF(commands)) {
        splice_files(paths, count, cursor_byte(&choices) * NS_PER_SECOND);
        return;
    }

    char *argv[COUNT_OF(commands[0].words) + COUNT_OF(paths) + 1] = {0};
    int argc = 0;
    /* A command may write to its arguments. */
    char words[COUNT_OF(commands[0].words)][64];
    for (const char *const *word = commands[chosen].words; *word; word++, argc++) {
        snprintf(words[argc], sizeof(words[0]), "%s", *word);
        argv[argc] = words[argc];
    }
    for (size_t i = 0; i < (commands[chosen].run == cli_diff ? 2 : count); i++)
        argv[argc++] = paths[i % count].text;
    int status = commands[chosen].run(argc, argv);
    /* diff exits with 2 for trouble, and so does a measure that the trace lacks. */
    bool may_exit_with_2 =
        commands[chosen].run == cli_diff || (argv[2] && strcmp(argv[2], "--measure=faults") == 0);
    require(status == EXIT_DONE || status == EXIT_FAILED || (status == 2 && may_exit_with_2));
}
