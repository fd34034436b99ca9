#include "elf/reader.h"

#include <errno.h>
#include <zlib.h>
#include <zstd.h>

#include "base/cleanup.h"
#include "base/shortage.h"
#include "os/file.h"

/* Going back in a compressed span means unpacking it again, which a forged file must not repeat. */
#define MAX_REWINDS 16
#define SHORT_TEXT 256

struct elf_unpacker {
    z_stream zlib;
    ZSTD_DStream *zstd;
    uint64_t taken; /* stored bytes that have been read into `input` */
    struct cursor in;
    uint8_t input[16384];
};

static void unpacker_destroy(struct elf_unpacker *unpacker)
{
    if (!unpacker)
        return;
    inflateEnd(&unpacker->zlib);
    ZSTD_freeDStream(unpacker->zstd);
    free(unpacker);
}

static struct elf_unpacker *unpacker_create(enum elf_packing packing)
{
    struct elf_unpacker *unpacker = calloc(1, sizeof(*unpacker));
    if (!unpacker)
        return NULL;
    unpacker->in = cursor_over(NULL, 0);
    if (packing == ELF_ZSTD)
        unpacker->zstd = ZSTD_createDStream();
    else if (inflateInit(&unpacker->zlib) == Z_OK)
        return unpacker;
    if (unpacker->zstd)
        return unpacker;
    unpacker_destroy(unpacker);
    return NULL;
}

void elf_reader_deinit(struct elf_reader *reader)
{
    unpacker_destroy(TAKE(reader->unpacker));
    free(TAKE(reader->bytes));
}

/* Returns false if it can get no further. */
static bool unpack_some(struct elf_unpacker *unpacker, ZSTD_outBuffer *out)
{
    ZSTD_inBuffer in = {unpacker->in.at, cursor_left(&unpacker->in), 0};
    size_t before = out->pos;
    bool good;
    if (unpacker->zstd) {
        good = !ZSTD_isError(ZSTD_decompressStream(unpacker->zstd, out, &in));
    } else {
        z_stream *zlib = &unpacker->zlib;
        zlib->next_in = (Bytef *)in.src;
        zlib->avail_in = (uInt)in.size;
        zlib->next_out = (Bytef *)out->dst + out->pos;
        zlib->avail_out = (uInt)(out->size - out->pos);
        good = inflate(zlib, Z_NO_FLUSH) == Z_OK;
        in.pos = in.size - zlib->avail_in;
        out->pos = out->size - zlib->avail_out;
    }
    cursor_take(&unpacker->in, in.pos);
    return good && (in.pos || out->pos > before);
}

/* Adds to the window until it has `size` bytes, or the stream ends. */
static void unpack_up_to(struct elf_reader *reader, size_t size)
{
    struct elf_unpacker *unpacker = reader->unpacker;
    ZSTD_outBuffer out = {reader->bytes, size, reader->size};
    while (out.pos < out.size) {
        size_t length = MIN(sizeof(unpacker->input), reader->span.stored - unpacker->taken);
        if (!cursor_left(&unpacker->in) && length) {
            if (elf_read_at(reader->fd, unpacker->input, length,
                            reader->span.offset + unpacker->taken))
                break;
            unpacker->taken += length;
            unpacker->in = cursor_over(unpacker->input, length);
        }
        if (!unpack_some(unpacker, &out))
            break;
    }
    reader->size = out.pos;
}

static bool rewind_unpacker(struct elf_reader *reader)
{
    if (reader->rewinds++ > MAX_REWINDS)
        return false;
    unpacker_destroy(reader->unpacker);
    reader->unpacker = unpacker_create(reader->span.packing);
    reader->start = reader->size = 0;
    if (!reader->unpacker)
        shortage_note();
    return reader->unpacker != NULL;
}

/* The window always ends where the unpacker has got to. */
static bool fill_by_unpacking(struct elf_reader *reader, uint64_t offset, size_t size)
{
    if ((!reader->unpacker || offset < reader->start) && !rewind_unpacker(reader))
        return false;
    while (offset > reader->start + reader->size) {
        reader->start += reader->size;
        reader->size = 0;
        unpack_up_to(reader, MIN(reader->capacity, offset - reader->start));
        if (reader->size == 0)
            return false;
    }
    size_t passed = offset - reader->start;
    reader->size -= passed;
    reader->start = offset;
    memmove(reader->bytes, reader->bytes + passed, reader->size);
    unpack_up_to(reader, size);
    return true;
}

static bool fill_by_reading(struct elf_reader *reader, uint64_t offset, size_t size)
{
    /* A span that fits in one block is read once, whatever is asked for first. */
    bool fits = reader->span.size <= reader->block;
    reader->start = fits ? 0 : offset;
    reader->size = fits ? reader->span.size : size;
    if (elf_read_at(reader->fd, reader->bytes, reader->size, reader->span.offset + reader->start))
        reader->size = 0;
    return reader->size > 0;
}

struct cursor elf_reader_fill(struct elf_reader *reader, uint64_t offset, size_t least)
{
    if (offset >= reader->span.size)
        return cursor_over(NULL, 0);
    size_t room = MIN(MAX(least, reader->block), reader->span.size);
    if (room > reader->capacity && array_grow(&reader->bytes, &reader->capacity, room, 1))
        return cursor_over(NULL, 0);
    size_t size = MIN(room, reader->span.size - offset);
    bool filled = reader->span.packing == ELF_PLAIN ? fill_by_reading(reader, offset, size)
                                                    : fill_by_unpacking(reader, offset, size);
    if (!filled)
        return cursor_over(NULL, 0);
    size_t inside = offset - reader->start;
    return cursor_over(reader->bytes + inside, reader->size - inside);
}

struct cursor elf_reader_text(struct elf_reader *reader, uint64_t offset, size_t most)
{
    struct cursor in = elf_reader_at(reader, offset, MIN(SHORT_TEXT, most));
    size_t length = strnlen((const char *)in.at, MIN(cursor_left(&in), most));
    if (length == cursor_left(&in) && length && length < most) {
        in = elf_reader_at(reader, offset, most);
        length = strnlen((const char *)in.at, MIN(cursor_left(&in), most));
    }
    return cursor_split(&in, length);
}

int elf_unpack_to_file(int fd, const struct elf_span *span)
{
    AUTO_CLOSE int copy = file_from_memory(NULL, 0);
    if (copy < 0)
        return elf_note_failure(copy);
    CLEANUP(elf_reader_deinit)
    struct elf_reader reader = elf_reader_over(fd, span, ELF_READER_STREAM);
    for (uint64_t at = 0; at < span->size;) {
        struct cursor in = elf_reader_at(&reader, at, 1);
        if (!cursor_left(&in))
            return -EBADMSG;
        if (file_write_all(copy, in.at, cursor_left(&in)))
            return elf_note_failure(-ENOMEM);
        at += cursor_left(&in);
    }
    return TAKE_FD(copy);
}
