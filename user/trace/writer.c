#include "trace/writer.h"

#include <errno.h>
#include <zstd.h>

#include "base/array.h"
#include "trace/chunk.h"

#define COMPRESSION_LEVEL 3
/* Past this many entries the index is thinned, so that a recording of any length has a bound. */
#define MAX_INDEX_ENTRIES 16384

struct trace_writer {
    trace_output *output;
    void *context;
    int status;
    uint64_t size;
    ZSTD_CCtx *compressor;
    struct trace_chunk chunk;
    struct trace_recap recap;
    struct buffer raw;
    struct buffer packed;
    ARRAY(struct trace_index) index;
};

static void emit(struct trace_writer *writer)
{
    if (!writer->status && (writer->raw.failed || writer->packed.failed))
        writer->status = -ENOMEM;
    if (!writer->status)
        writer->status = writer->output(writer->context, writer->packed.data, writer->packed.size);
    if (!writer->status)
        writer->size += writer->packed.size;
    writer->packed.size = 0;
}

static void write_chunk(struct trace_writer *writer, enum trace_chunk_kind kind,
                        const uint64_t *sequences, size_t count)
{
    struct buffer *packed = &writer->packed;
    struct trace_chunk *chunk = &writer->chunk;
    buffer_extend(packed, TRACE_CHUNK_HEADER_SIZE);
    for (size_t i = 0; i < count; i++)
        buffer_put_uleb(packed, sequences[i]);
    chunk->point_size = (uint32_t)(packed->size - TRACE_CHUNK_HEADER_SIZE);

    size_t bound = ZSTD_compressBound(writer->raw.size);
    void *space = buffer_extend(packed, bound);
    size_t size = space ? ZSTD_compressCCtx(writer->compressor, space, bound, writer->raw.data,
                                            writer->raw.size, COMPRESSION_LEVEL)
                        : 0;
    if (space && !ZSTD_isError(size)) {
        packed->size -= bound - size;
        chunk->kind = kind;
        chunk->raw_size = (uint32_t)writer->raw.size;
        chunk->body_size = (uint32_t)(packed->size - TRACE_CHUNK_HEADER_SIZE);
        trace_chunk_seal(chunk, packed->data);
    } else {
        packed->failed = true;
    }
    emit(writer);
    writer->raw.size = 0;
    *chunk = (struct trace_chunk){.number = chunk->number + 1};
}

int trace_writer_create(trace_output *output, void *context, struct trace_writer **result)
{
    struct trace_writer *writer = calloc(1, sizeof(*writer));
    if (!writer)
        return -ENOMEM;
    writer->output = output;
    writer->context = context;
    writer->compressor = ZSTD_createCCtx();
    if (!writer->compressor) {
        free(writer);
        return -ENOMEM;
    }
    buffer_put_text(&writer->packed, TRACE_MAGIC);
    buffer_put_fixed(&writer->packed, TRACE_VERSION, 4);
    emit(writer);
    trace_encode_manifest(&writer->raw);
    write_chunk(writer, TRACE_CHUNK_MANIFEST, NULL, 0);
    trace_writer_reset(writer);
    *result = writer;
    return 0;
}

void trace_writer_destroy(struct trace_writer *writer)
{
    if (!writer)
        return;
    ZSTD_freeCCtx(writer->compressor);
    buffer_deinit(&writer->raw);
    buffer_deinit(&writer->packed);
    array_free(&writer->index);
    free(writer);
}

void trace_writer_put(struct trace_writer *writer, const struct trace_record *record)
{
    /* The first chunk needs none, and so the start stays the first record. */
    if (writer->raw.size == 0 && writer->chunk.number > 1)
        trace_encode_record(&writer->raw,
                            &(struct trace_record){.type = TRACE_RECAP, .recap = writer->recap},
                            &writer->chunk.last_time);
    trace_recap_add(&writer->recap, record);
    if (record->time && !writer->chunk.first_time)
        writer->chunk.first_time = writer->chunk.last_time = record->time;
    trace_encode_record(&writer->raw, record, &writer->chunk.last_time);
}

void trace_writer_fail(struct trace_writer *writer, int code)
{
    writer->status = writer->status ? writer->status : code;
}

size_t trace_writer_pending(const struct trace_writer *writer)
{
    return writer->raw.size;
}

uint64_t trace_writer_size(const struct trace_writer *writer)
{
    return writer->size;
}

size_t trace_writer_bytes(const struct trace_writer *writer)
{
    return ZSTD_sizeof_CCtx(writer->compressor) + writer->raw.capacity + writer->packed.capacity +
           array_bytes(&writer->index);
}

/* Joins neighbouring entries in pairs. */
static void thin_index(struct trace_writer *writer)
{
    struct trace_index *entries = writer->index.items;
    writer->index.count /= 2;
    for (size_t i = 0; i < writer->index.count; i++) {
        struct trace_index second = entries[2 * i + 1];
        entries[i] = entries[2 * i];
        entries[i].first = entries[i].first ? entries[i].first : second.first;
        entries[i].last = MAX(entries[i].last, second.last);
    }
}

int trace_writer_flush(struct trace_writer *writer, const uint64_t *sequences, size_t count)
{
    if (writer->raw.size == 0 && !writer->raw.failed)
        return writer->status;
    if (writer->index.count == MAX_INDEX_ENTRIES)
        thin_index(writer);
    const struct trace_chunk *chunk = &writer->chunk;
    struct trace_index entry = {writer->size, chunk->first_time, chunk->last_time,
                                chunk->flags & TRACE_CHUNK_RESET};
    if (array_push(&writer->index, entry))
        writer->raw.failed = true;
    write_chunk(writer, TRACE_CHUNK_RECORDS, sequences, count);
    return writer->status;
}

void trace_writer_reset(struct trace_writer *writer)
{
    writer->chunk.flags |= TRACE_CHUNK_RESET;
    writer->recap = (struct trace_recap){.reset = writer->chunk.number,
                                         .names = writer->recap.names,
                                         .settings = writer->recap.settings};
}

int trace_writer_close(struct trace_writer *writer, const struct trace_totals *totals)
{
    uint64_t footer_offset = writer->size;
    uint64_t no_clock = 0;
    array_for_each(entry, &writer->index)
        trace_encode_record(
            &writer->raw, &(struct trace_record){.type = TRACE_INDEX, .index = *entry}, &no_clock);
    trace_encode_record(&writer->raw,
                        &(struct trace_record){.type = TRACE_TOTALS, .totals = *totals}, &no_clock);
    writer->chunk.flags = 0;
    write_chunk(writer, TRACE_CHUNK_FOOTER, NULL, 0);
    buffer_put_fixed(&writer->packed, footer_offset, 8);
    buffer_put_text(&writer->packed, TRACE_TRAILER_MAGIC);
    emit(writer);
    return writer->status;
}
