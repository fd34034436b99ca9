#include "trace/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <zstd.h>

#include "base/cleanup.h"
#include "os/file.h"
#include "trace/chunk.h"

struct trace_reader {
    int fd;
    struct trace_progress progress;
    struct trace_definitions definitions;
    ZSTD_DCtx *decompressor;
    struct trace_chunk chunk;
    struct buffer body;
    struct buffer raw;
    struct cursor records;
    uint64_t clock;
    uint64_t skip_to; /* the offset of the next chunk to read, if it is further on */
};

static int end(struct trace_reader *reader, enum trace_ending ending)
{
    reader->progress.ending = ending;
    reader->records = cursor_over(NULL, 0);
    return 0;
}

/* Returns 1 with the chunk's contents in reader->records, or 0 at the end, or an error. */
static int read_chunk(struct trace_reader *reader)
{
    uint8_t header[TRACE_CHUNK_HEADER_SIZE];
    ssize_t got = file_read_all(reader->fd, header, sizeof(header));
    if (got != sizeof(header))
        return got < 0 ? (int)got : end(reader, TRACE_CUT_SHORT);
    struct trace_chunk *chunk = &reader->chunk;
    uint32_t previous = chunk->number;
    if (!trace_chunk_parse(header, chunk))
        return end(reader, TRACE_DAMAGED);

    reader->body.size = reader->raw.size = 0;
    uint8_t *body = buffer_extend(&reader->body, chunk->body_size);
    uint8_t *raw = buffer_extend(&reader->raw, chunk->raw_size);
    if (!body || !raw)
        return -ENOMEM;
    got = file_read_all(reader->fd, body, chunk->body_size);
    if (got != chunk->body_size)
        return got < 0 ? (int)got : end(reader, TRACE_CUT_SHORT);

    /* With a chunk missing, ids would point to the wrong definitions. */
    bool follows = chunk->kind != TRACE_CHUNK_RECORDS || chunk->flags & TRACE_CHUNK_RESET ||
                   chunk->number == previous + 1;
    if (!follows || trace_chunk_checksum(header, body, chunk->body_size) != chunk->checksum ||
        ZSTD_decompressDCtx(reader->decompressor, raw, chunk->raw_size, body + chunk->point_size,
                            chunk->body_size - chunk->point_size) != chunk->raw_size)
        return end(reader, TRACE_DAMAGED);

    reader->progress.chunks++;
    reader->progress.bytes += sizeof(header) + chunk->body_size;
    reader->records = cursor_over(raw, chunk->raw_size);
    reader->clock = chunk->first_time;
    return 1;
}

static int read_start(struct trace_reader *reader, const char *path, struct error *error)
{
    uint8_t bytes[TRACE_FILE_HEADER_SIZE];
    ssize_t got = file_read_all(reader->fd, bytes, sizeof(bytes));
    if (got < 0)
        return error_set(error, (int)got, "cannot read %s: %s", path, strerror((int)-got));
    if (got == 0)
        return error_set(error, -EBADMSG, "%s is empty", path);
    struct cursor header = cursor_over(bytes, (size_t)got);
    if (!cursor_match_literal(&header, TRACE_MAGIC))
        return error_set(error, -EBADMSG, "%s is not a Ringside trace", path);
    reader->progress.version = (uint32_t)cursor_fixed(&header, 4);
    reader->progress.bytes = sizeof(bytes);
    if (reader->progress.version > TRACE_VERSION)
        return error_set(
            error, -EPROTO,
            "%s has format version %u, and this Ringside reads up to %u; use a newer Ringside",
            path, reader->progress.version, TRACE_VERSION);

    int status = read_chunk(reader);
    if (status < 0)
        return error_set(error, status, "cannot read %s: %s", path, strerror(-status));
    if (status == 0 || reader->progress.version == 0 ||
        reader->chunk.kind != TRACE_CHUNK_MANIFEST || trace_check_manifest(reader->records))
        return error_set(error, -EBADMSG, "%s is damaged or cut short before its first record",
                         path);
    reader->records = cursor_over(NULL, 0);
    return 0;
}

int trace_reader_create(struct trace_reader **result)
{
    struct trace_reader *reader = calloc(1, sizeof(*reader));
    if (!reader)
        return -ENOMEM;
    reader->fd = -1;
    reader->decompressor = ZSTD_createDCtx();
    if (!reader->decompressor || trace_definitions_reset(&reader->definitions)) {
        trace_reader_close(reader);
        return -ENOMEM;
    }
    *result = reader;
    return 0;
}

/* Takes over the descriptor. */
static int begin(struct trace_reader *reader, int fd, const char *name, struct error *error)
{
    cleanup_close(&reader->fd);
    reader->fd = fd;
    reader->progress = (struct trace_progress){0};
    reader->chunk = (struct trace_chunk){0};
    reader->skip_to = 0;
    return trace_definitions_reset(&reader->definitions)
               ? error_system(error, -ENOMEM, "read the trace")
               : read_start(reader, name, error);
}

static int open_path(const char *path, const char *remedy, struct error *error)
{
    int fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                    : open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 ? fd
                   : error_set(error, -errno, "cannot open %s: %m%s", path,
                               errno == ENOENT ? remedy : "");
}

int trace_reader_switch(struct trace_reader *reader, const char *path, struct error *error)
{
    int fd = open_path(path, "", error);
    return fd < 0 ? fd : begin(reader, fd, path, error);
}

int trace_reader_open(const char *path, struct trace_reader **result, struct error *error)
{
    int fd = open_path(path, "; make a trace with `ringside record`", error);
    return fd < 0 ? fd
                  : trace_reader_adopt(fd, strcmp(path, "-") == 0 ? "standard input" : path, result,
                                       error);
}

int trace_reader_adopt(int descriptor, const char *name, struct trace_reader **result,
                       struct error *error)
{
    AUTO_CLOSE int fd = descriptor;
    struct trace_reader *reader;
    if (trace_reader_create(&reader))
        return error_system(error, -ENOMEM, "read the trace");
    int status = begin(reader, TAKE_FD(fd), name, error);
    if (status) {
        trace_reader_close(reader);
        return status;
    }
    *result = reader;
    return 0;
}

void trace_reader_close(struct trace_reader *reader)
{
    if (!reader)
        return;
    cleanup_close(&reader->fd);
    ZSTD_freeDCtx(reader->decompressor);
    trace_definitions_deinit(&reader->definitions);
    buffer_deinit(&reader->body);
    buffer_deinit(&reader->raw);
    free(reader);
}

static int advance_chunk(struct trace_reader *reader)
{
    if (reader->chunk.kind == TRACE_CHUNK_FOOTER) {
        uint8_t trailer[TRACE_TRAILER_SIZE];
        ssize_t got = file_read_all(reader->fd, trailer, sizeof(trailer));
        reader->progress.bytes += got > 0 ? (uint64_t)got : 0;
        return end(reader, got == sizeof(trailer) ? TRACE_CLOSED : TRACE_CUT_SHORT);
    }
    bool skips = reader->skip_to > reader->progress.bytes;
    if (skips) {
        if (lseek(reader->fd, (off_t)reader->skip_to, SEEK_SET) < 0)
            return -errno;
        reader->progress.bytes = reader->skip_to;
    }
    int status = read_chunk(reader);
    if (status <= 0)
        return status;
    if (skips && !(reader->chunk.flags & TRACE_CHUNK_RESET))
        return -EBADMSG;
    if (reader->chunk.kind != TRACE_CHUNK_RECORDS && reader->chunk.kind != TRACE_CHUNK_FOOTER)
        reader->records = cursor_over(NULL, 0);
    return reader->chunk.flags & TRACE_CHUNK_RESET ? trace_definitions_reset(&reader->definitions)
                                                   : 0;
}

int trace_reader_next(struct trace_reader *reader, struct trace_record *record, struct error *error)
{
    while (reader->progress.ending == TRACE_READING) {
        int status = cursor_left(&reader->records)
                         ? trace_decode_record(&reader->records, record, &reader->clock)
                         : advance_chunk(reader);
        if (status > 0) {
            status = trace_definitions_apply(&reader->definitions, record);
            if (status == 0)
                return 1;
        }
        if (status == -EBADMSG)
            return end(reader, TRACE_DAMAGED);
        if (status < 0)
            return error_system(error, status, "read the trace");
    }
    return 0;
}

bool trace_reader_would_wait(const struct trace_reader *reader)
{
    return reader->progress.ending == TRACE_READING && !cursor_left(&reader->records) &&
           poll(&(struct pollfd){.fd = reader->fd, .events = POLLIN}, 1, 0) <= 0;
}

/* Leaves the file at some other offset. */
static bool read_footer(struct trace_reader *footer)
{
    uint8_t bytes[TRACE_TRAILER_SIZE];
    off_t at = lseek(footer->fd, -TRACE_TRAILER_SIZE, SEEK_END);
    if (at < 0 || file_read_at(footer->fd, bytes, sizeof(bytes), (uint64_t)at))
        return false;
    struct cursor trailer = cursor_over(bytes, sizeof(bytes));
    footer->progress.bytes = cursor_fixed(&trailer, 8);
    return cursor_match_literal(&trailer, TRACE_TRAILER_MAGIC) &&
           lseek(footer->fd, (off_t)footer->progress.bytes, SEEK_SET) >= 0 &&
           read_chunk(footer) == 1 && footer->chunk.kind == TRACE_CHUNK_FOOTER &&
           footer->progress.bytes == (uint64_t)at;
}

static bool search_footer(struct trace_reader *footer, uint64_t time, struct trace_outline *outline)
{
    bool has_totals = false;
    *outline = (struct trace_outline){0};
    while (cursor_left(&footer->records)) {
        struct trace_record record;
        int status = trace_decode_record(&footer->records, &record, &footer->clock);
        if (status < 0)
            return false;
        if (status && record.type == TRACE_TOTALS) {
            outline->totals = record.totals;
            has_totals = true;
        } else if (status && record.type == TRACE_INDEX) {
            outline->last_time = MAX(outline->last_time, record.index.last);
            /* Strictly before, since the chunk ahead of a reset can end at the same time. */
            if (record.index.reset && record.index.first && record.index.first < time)
                footer->skip_to = record.index.offset;
        }
    }
    return has_totals && outline->last_time && footer->skip_to < footer->progress.bytes;
}

bool trace_reader_skip_to(struct trace_reader *reader, uint64_t time, struct trace_outline *outline)
{
    off_t position = (off_t)reader->progress.bytes;
    if (lseek(reader->fd, 0, SEEK_CUR) != position)
        return false;
    struct trace_reader footer = {.fd = reader->fd, .decompressor = reader->decompressor};
    bool found = read_footer(&footer) && search_footer(&footer, time, outline);
    buffer_deinit(&footer.body);
    buffer_deinit(&footer.raw);
    lseek(reader->fd, position, SEEK_SET);
    reader->skip_to = found ? footer.skip_to : 0;
    return found;
}

const struct trace_definitions *trace_reader_definitions(const struct trace_reader *reader)
{
    return &reader->definitions;
}

const struct trace_progress *trace_reader_progress(const struct trace_reader *reader)
{
    return &reader->progress;
}
