#include "trace/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <zstd.h>

#include "base/cleanup.h"
#include "os/file.h"
#include "trace/mend.h"
#include "trace/spool.h"

#define MAX_TEXT_SIZE (1u << 20)
#define RECORDS_COUNTED_AT_ONCE 64

struct trace_reader {
    struct scanner scanner;
    struct trace_header header;
    struct trace_progress progress;
    struct trace_definitions definitions;
    struct trace_measures measures;
    ZSTD_DCtx *decompressor;
    struct trace_chunk chunk;
    struct buffer raw;
    struct cursor records;
    uint64_t clock;
    uint64_t decoded; /* records */
    uint64_t skip_to; /* the offset of the next chunk to read, if it is further on */
    bool skims;
    bool passes_samples; /* that are outside the two times below */
    uint64_t samples_from;
    uint64_t samples_to;

    struct trace_recap recap; /* of what was read; its counts of definitions are not kept */
    bool in_gap;              /* and `gap` says where it began */
    bool lost_chunks;
    struct trace_gap gap;
    struct mend mend;
    struct trace_record made[1 + MEND_STAND_INS]; /* a gap, and what stands in for its contents */
    size_t made_count;
    size_t made_used;
};

static int end(struct trace_reader *reader, enum trace_ending ending)
{
    struct trace_progress *progress = &reader->progress;
    const struct unpacker *unpacker = reader->scanner.unpacker;
    if (ending == TRACE_CUT_SHORT && unpacker && unpacker_fault(unpacker))
        ending = TRACE_DAMAGED;
    if (ending == TRACE_DAMAGED && !progress->gaps)
        progress->damaged_at = reader->in_gap ? reader->gap.offset : progress->bytes;
    progress->ending = progress->gaps ? TRACE_DAMAGED : ending;
    reader->records = cursor_over(NULL, 0);
    return 0;
}

/* Returns 1 with the contents in reader->records, or 0 if they are damaged, or -ENOMEM. */
static int unpack(struct trace_reader *reader, const uint8_t *body)
{
    const struct trace_chunk *chunk = &reader->chunk;
    reader->raw.size = 0;
    if (!read_limits_count(reader->scanner.limits, READ_LIMIT_UNPACKED, chunk->raw_size))
        return -ENOMEM;
    uint8_t *raw = buffer_extend(&reader->raw, chunk->raw_size);
    if (!raw)
        return -ENOMEM;
    if (ZSTD_decompressDCtx(reader->decompressor, raw, chunk->raw_size, body + chunk->point_size,
                            chunk->body_size - chunk->point_size) != chunk->raw_size)
        return 0;
    reader->progress.chunks++;
    reader->progress.bytes = reader->scanner.offset;
    reader->records = cursor_over(raw, chunk->raw_size);
    reader->clock = chunk->first_time;
    return 1;
}

static void extend_gap(struct trace_reader *reader, uint64_t from, uint64_t to)
{
    if (!reader->in_gap)
        reader->gap = (struct trace_gap){.offset = from};
    reader->gap.size += to - from;
    reader->in_gap = true;
}

/*
 * Returns 1 with the next whole chunk's contents in reader->records, or 0 at the end, or an error.
 */
static int read_chunk(struct trace_reader *reader)
{
    struct scanner *scanner = &reader->scanner;
    uint64_t expected = scanner->offset;
    struct trace_chunk chunk;
    const uint8_t *body;
    int status = scanner_next(scanner, &chunk, &body);
    if (status < 0)
        return status;
    if (status == 0)
        return end(reader, scanner->cut_short && !reader->in_gap ? TRACE_CUT_SHORT : TRACE_DAMAGED);
    uint64_t offset = scanner->offset - TRACE_CHUNK_HEADER_SIZE - chunk.body_size;
    bool is_first = chunk.kind == TRACE_CHUNK_MANIFEST && offset == TRACE_FILE_HEADER_SIZE;
    bool follows = is_first || reader->skims || chunk.number == reader->chunk.number + 1;
    /* Chunks may be cut out of a file up to a reset. */
    if (offset != expected || !(follows || chunk.flags & TRACE_CHUNK_RESET)) {
        extend_gap(reader, expected, offset);
        /* What goes back is a repeat, or the rest of another trace. */
        if (chunk.number <= reader->chunk.number ||
            (chunk.first_time && chunk.first_time < reader->clock))
            return end(reader, TRACE_DAMAGED);
    }
    reader->lost_chunks |= reader->in_gap && !follows;
    reader->chunk = chunk;
    status = unpack(reader, body);
    if (status)
        return status;
    return end(reader, TRACE_DAMAGED);
}

/* Returns false if the chunk has none. */
static bool take_recap(struct trace_reader *reader, struct trace_record *record)
{
    struct cursor in = reader->records;
    uint64_t clock = reader->clock;
    bool found = trace_decode_record(&in, record, &clock) == 1 && record->type == TRACE_RECAP;
    if (found)
        reader->records = in;
    return found;
}

/* `recap` is NULL for a chunk that has none: the first of records, or the footer. */
static int cross_gap(struct trace_reader *reader, const struct trace_recap *recap)
{
    bool lost = reader->lost_chunks && reader->chunk.kind == TRACE_CHUNK_RECORDS;
    bool needs_mending = lost && !(reader->chunk.flags & TRACE_CHUNK_RESET);
    if (needs_mending && !recap)
        return -EBADMSG;
    struct trace_gap gap = reader->gap;
    gap.names = lost && (!recap || recap->names != reader->recap.names);
    gap.settings = lost && (!recap || recap->settings != reader->recap.settings);
    reader->in_gap = reader->lost_chunks = false;
    reader->made[0] = (struct trace_record){.type = TRACE_GAP, .gap = gap};
    reader->made_used = 0;
    reader->made_count = 1;
    if (!needs_mending)
        return 0;
    int count =
        mend_gap(&reader->mend, &reader->definitions, reader->recap.reset, recap, reader->made + 1);
    if (count < 0)
        return count;
    reader->made_count += (size_t)count;
    return 0;
}

/* Readies the chunk that was just read. */
static int enter_chunk(struct trace_reader *reader)
{
    const struct trace_chunk *chunk = &reader->chunk;
    if (chunk->flags & TRACE_CHUNK_RESET) {
        mend_deinit(&reader->mend);
        reader->recap.reset = chunk->number;
        if (trace_definitions_reset(&reader->definitions))
            return -ENOMEM;
    }
    if (chunk->kind != TRACE_CHUNK_RECORDS && chunk->kind != TRACE_CHUNK_FOOTER) {
        reader->records = cursor_over(NULL, 0);
        return 0;
    }
    struct trace_record first;
    const struct trace_recap *recap = take_recap(reader, &first) ? &first.recap : NULL;
    int status = reader->in_gap ? cross_gap(reader, recap) : 0;
    if (recap)
        reader->recap = *recap;
    return status;
}

static int read_start(struct trace_reader *reader, const char *path, struct error *error)
{
    int status = trace_header_read(&reader->scanner, path, &reader->header, error);
    if (status)
        return status;
    reader->progress.version = reader->header.version;
    reader->progress.bytes = TRACE_FILE_HEADER_SIZE;
    if (reader->header.is_damaged)
        extend_gap(reader, 0, TRACE_FILE_HEADER_SIZE);
    status = read_chunk(reader);
    /* A type never changes its fields, so records can be read even if the manifest was lost. */
    bool good = status == 1 && (reader->chunk.kind == TRACE_CHUNK_MANIFEST
                                    ? trace_check_manifest(reader->records) == 0
                                    : reader->in_gap);
    if (good)
        status = enter_chunk(reader);
    if (status < 0)
        return error_set(error, status, "cannot read %s: %s", path, strerror(-status));
    return good ? 0
                : error_set(error, -EBADMSG, "%s is damaged or cut short before its first record",
                            path);
}

int trace_reader_create(struct read_limits *limits, struct trace_reader **result)
{
    struct trace_reader *reader = calloc(1, sizeof(*reader));
    if (!reader)
        return -ENOMEM;
    reader->scanner = (struct scanner){.fd = -1, .limits = limits};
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
    cleanup_close(&reader->scanner.fd);
    reader->scanner.fd = fd;
    scanner_restart(&reader->scanner, 0);
    mend_deinit(&reader->mend);
    *reader = (struct trace_reader){.scanner = reader->scanner,
                                    .definitions = reader->definitions,
                                    .decompressor = reader->decompressor,
                                    .raw = reader->raw};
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
    reader->header.content = TRACE_CONTENT_UNKNOWN;
    int fd = open_path(path, "", error);
    return fd < 0 ? fd : begin(reader, fd, path, error);
}

int trace_reader_rewind(struct trace_reader *reader, const char *name, struct error *error)
{
    if (lseek(reader->scanner.fd, 0, SEEK_SET) < 0)
        return error_set(error, -errno, "cannot read %s again: %m", name);
    return begin(reader, TAKE_FD(reader->scanner.fd), name, error);
}

static int adopt(int descriptor, const char *name, struct read_limits *limits,
                 struct trace_reader **result, struct error *error)
{
    AUTO_CLOSE int fd = descriptor;
    struct trace_reader *reader;
    if (trace_reader_create(limits, &reader))
        return error_system(error, -ENOMEM, "read the trace");
    int status = begin(reader, TAKE_FD(fd), name, error);
    if (status) {
        trace_reader_close(reader);
        return status;
    }
    *result = reader;
    return 0;
}

static int open_trace(const char *path, bool for_rewind, struct read_limits *limits,
                      struct trace_reader **result, struct error *error)
{
    const char *name = strcmp(path, "-") == 0 ? "standard input" : path;
    int fd = open_path(path, "; make a trace with `ringside record`", error);
    if (fd >= 0 && for_rewind && lseek(fd, 0, SEEK_CUR) != 0) {
        AUTO_CLOSE int piped = fd;
        fd = trace_spool(piped, name, error);
    }
    return fd < 0 ? fd : adopt(fd, name, limits, result, error);
}

int trace_reader_open(const char *path, struct read_limits *limits, struct trace_reader **result,
                      struct error *error)
{
    return open_trace(path, false, limits, result, error);
}

int trace_reader_open_for_rewind(const char *path, struct read_limits *limits,
                                 struct trace_reader **result, struct error *error)
{
    return open_trace(path, true, limits, result, error);
}

int trace_reader_adopt(int descriptor, const char *name, struct trace_reader **result,
                       struct error *error)
{
    return adopt(descriptor, name, NULL, result, error);
}

void trace_reader_close(struct trace_reader *reader)
{
    if (!reader)
        return;
    cleanup_close(&reader->scanner.fd);
    scanner_deinit(&reader->scanner);
    mend_deinit(&reader->mend);
    ZSTD_freeDCtx(reader->decompressor);
    trace_definitions_deinit(&reader->definitions);
    buffer_deinit(&reader->raw);
    free(reader);
}

static int read_trailer(struct trace_reader *reader)
{
    uint64_t footer = reader->scanner.offset - TRACE_CHUNK_HEADER_SIZE - reader->chunk.body_size;
    struct cursor trailer;
    int status = scanner_take(&reader->scanner, TRACE_TRAILER_SIZE, &trailer);
    bool is_whole = cursor_left(&trailer) == TRACE_TRAILER_SIZE;
    /* Where chunks were cut out, the footer has moved. */
    bool is_right =
        cursor_fixed(&trailer, 8) == footer || reader->progress.chunks <= reader->chunk.number;
    if (is_whole && !(is_right && cursor_match_literal(&trailer, TRACE_TRAILER_MAGIC)))
        return end(reader, TRACE_DAMAGED);
    reader->progress.bytes = reader->scanner.offset;
    if (status)
        return status;
    return end(reader, is_whole ? TRACE_CLOSED : TRACE_CUT_SHORT);
}

static int advance_chunk(struct trace_reader *reader)
{
    struct scanner *scanner = &reader->scanner;
    if (reader->chunk.kind == TRACE_CHUNK_FOOTER)
        return read_trailer(reader);
    bool skips = reader->skip_to > scanner->offset;
    if (skips) {
        if (lseek(scanner->fd, (off_t)reader->skip_to, SEEK_SET) < 0)
            return -errno;
        read_limits_add_input(scanner->limits, reader->skip_to - scanner->offset);
        scanner_restart(scanner, reader->progress.bytes = reader->skip_to);
    }
    int status = read_chunk(reader);
    if (status <= 0)
        return status;
    if (skips && !reader->skims && !reader->in_gap && !(reader->chunk.flags & TRACE_CHUNK_RESET))
        return -EBADMSG;
    return enter_chunk(reader);
}

static bool has_too_long_text(const struct trace_record *record)
{
    const struct trace_schema *schema = trace_schema(record->type);
    for (size_t i = 0; i < schema->field_count; i++)
        if (!TRACE_KIND_IS_NUMBER(schema->fields[i].kind) &&
            trace_bytes_field(record, &schema->fields[i])->size > MAX_TEXT_SIZE)
            return true;
    return false;
}

/* Returns 1 if it is for the caller. */
static int decode(struct trace_reader *reader, struct trace_record *record)
{
    if (reader->passes_samples)
        trace_pass_samples(&reader->records, &reader->clock, reader->samples_from,
                           reader->samples_to);
    const uint8_t *start = reader->records.at;
    reader->decoded++;
    if (reader->decoded % RECORDS_COUNTED_AT_ONCE == 0 &&
        !read_limits_count(reader->scanner.limits, READ_LIMIT_RECORDS, RECORDS_COUNTED_AT_ONCE))
        return -ENOMEM;
    int status = trace_decode_record(&reader->records, record, &reader->clock);
    if (status <= 0 || record->type == TRACE_RECAP)
        return MIN(status, 0);
    if (reader->records.at - start > MAX_TEXT_SIZE && reader->scanner.limits &&
        has_too_long_text(record))
        return -EBADMSG;
    if (record->type != TRACE_SAMPLE && !trace_is_definition(record->type))
        trace_recap_add(&reader->recap, record);
    if (reader->mend.active && mend_record(&reader->mend, record))
        return -ENOMEM;
    return 1;
}

/* A stack whose callers were lost to damage is incomplete, whatever its record says. */
static void mark_if_incomplete(const struct trace_reader *reader, uint64_t stack,
                               uint64_t *incomplete)
{
    if (reader->mend.active &&
        trace_stack_root(&reader->definitions, stack)->kind == TRACE_FRAME_INCOMPLETE)
        *incomplete = true;
}

static int apply(struct trace_reader *reader, struct trace_record *record)
{
    int status = trace_definitions_apply(&reader->definitions, record);
    if (status)
        return status;
    if (record->type == TRACE_SAMPLE) {
        mark_if_incomplete(reader, record->sample.stack, &record->sample.incomplete);
    } else if (record->type == TRACE_WAIT) {
        mark_if_incomplete(reader, record->wait.stack, &record->wait.incomplete);
    } else if (trace_declares_measures(record->type)) {
        if (trace_measures_apply(&reader->measures, record))
            return -ENOMEM;
    } else if (record->type == TRACE_GAP) {
        if (reader->progress.gaps++ == 0)
            reader->progress.damaged_at = record->gap.offset;
        reader->progress.passed_over += record->gap.size;
    }
    return 1;
}

int trace_reader_next(struct trace_reader *reader, struct trace_record *record, struct error *error)
{
    while (reader->progress.ending == TRACE_READING) {
        int status = 1;
        if (reader->made_used < reader->made_count)
            *record = reader->made[reader->made_used++];
        else if (cursor_left(&reader->records))
            status = decode(reader, record);
        else
            status = advance_chunk(reader);
        if (status > 0 && !reader->skims)
            status = apply(reader, record);
        if (status > 0)
            return 1;
        /* The checksum held, so this is no accident, and what follows is no better. */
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
           !scanner_has_read_ahead(&reader->scanner) &&
           poll(&(struct pollfd){.fd = reader->scanner.fd, .events = POLLIN}, 1, 0) <= 0;
}

/* Leaves the file at some other offset. */
static bool read_footer(struct trace_reader *footer)
{
    struct scanner *scanner = &footer->scanner;
    uint8_t bytes[TRACE_TRAILER_SIZE];
    off_t at = lseek(scanner->fd, -TRACE_TRAILER_SIZE, SEEK_END);
    if (at < 0 || file_read_at(scanner->fd, bytes, sizeof(bytes), (uint64_t)at))
        return false;
    struct cursor trailer = cursor_over(bytes, sizeof(bytes));
    uint64_t offset = scanner->offset = cursor_fixed(&trailer, 8);
    const uint8_t *body;
    return cursor_match_literal(&trailer, TRACE_TRAILER_MAGIC) &&
           lseek(scanner->fd, (off_t)offset, SEEK_SET) >= 0 &&
           scanner_next(scanner, &footer->chunk, &body) == 1 &&
           footer->chunk.kind == TRACE_CHUNK_FOOTER && scanner->offset == (uint64_t)at &&
           offset + TRACE_CHUNK_HEADER_SIZE + footer->chunk.body_size == (uint64_t)at &&
           unpack(footer, body) == 1;
}

static bool search_footer(struct trace_reader *footer, uint64_t time, struct trace_outline *outline)
{
    bool has_totals = false;
    *outline = (struct trace_outline){.size = footer->progress.bytes + TRACE_TRAILER_SIZE};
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
            if ((record.index.reset || footer->skims) && record.index.first &&
                record.index.first < time)
                footer->skip_to = record.index.offset;
        }
    }
    return has_totals && outline->last_time && footer->skip_to < footer->progress.bytes;
}

bool trace_reader_skip_to(struct trace_reader *reader, uint64_t time, struct trace_outline *outline)
{
    const struct scanner *scanner = &reader->scanner;
    off_t position = (off_t)scanner->offset;
    if (scanner->unpacker || lseek(scanner->fd, 0, SEEK_CUR) != position)
        return false;
    struct trace_reader footer = {.scanner = {.fd = scanner->fd, .limits = scanner->limits},
                                  .decompressor = reader->decompressor,
                                  .skims = reader->skims};
    bool found = read_footer(&footer) && search_footer(&footer, time, outline);
    scanner_deinit(&footer.scanner);
    buffer_deinit(&footer.raw);
    lseek(scanner->fd, position, SEEK_SET);
    reader->skip_to = found ? footer.skip_to : 0;
    return found;
}

void trace_reader_skim_from(struct trace_reader *reader, uint64_t time)
{
    reader->skims = true;
    trace_reader_skip_to(reader, time, &(struct trace_outline){0});
}

void trace_reader_pass_samples(struct trace_reader *reader, uint64_t from, uint64_t to)
{
    reader->passes_samples = true;
    reader->samples_from = from;
    reader->samples_to = to;
}

const struct trace_definitions *trace_reader_definitions(const struct trace_reader *reader)
{
    return &reader->definitions;
}

const struct trace_measures *trace_reader_measures(const struct trace_reader *reader)
{
    return &reader->measures;
}

enum trace_content trace_reader_content(const struct trace_reader *reader)
{
    return reader->header.content;
}

const struct trace_progress *trace_reader_progress(const struct trace_reader *reader)
{
    return &reader->progress;
}
