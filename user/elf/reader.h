/*
 * Reads a span of a file through a window, so that a large section never has to be in memory. A
 * compressed span is unpacked as it goes, and so should be read from front to back. It borrows the
 * descriptor. One thread at a time.
 */
#pragma once

#include "elf/elf_file.h"

/* Windows for reading a span in order, and for reading a little here and there. */
#define ELF_READER_STREAM 32768
#define ELF_READER_PROBE 512

struct elf_unpacker;

struct elf_reader {
    int fd;
    struct elf_span span;
    size_t block; /* the least to read at a time */
    uint8_t *bytes;
    size_t capacity;
    uint64_t start; /* of the window, in the span */
    size_t size;
    struct elf_unpacker *unpacker;
    unsigned rewinds;
};

static inline struct elf_reader elf_reader_over(int fd, const struct elf_span *span, size_t block)
{
    return (struct elf_reader){.fd = fd, .span = *span, .block = block};
}

void elf_reader_deinit(struct elf_reader *reader);

/* The slow path of elf_reader_at. */
struct cursor elf_reader_fill(struct elf_reader *reader, uint64_t offset, size_t least);

/*
 * The bytes from `offset` to the end of the window, valid until the next call. There are fewer than
 * `least` only where the span ends, is damaged or cannot be read (see elf_failure_count).
 */
static inline struct cursor elf_reader_at(struct elf_reader *reader, uint64_t offset, size_t least)
{
    uint64_t inside = offset - reader->start;
    if (offset < reader->start || inside >= reader->size)
        return elf_reader_fill(reader, offset, least);
    if (least > reader->size - inside && reader->start + reader->size < reader->span.size)
        return elf_reader_fill(reader, offset, least);
    return cursor_over(reader->bytes + inside, reader->size - inside);
}

/* Returns false unless all of it could be read. */
static inline bool elf_reader_copy(struct elf_reader *reader, uint64_t offset, void *to,
                                   size_t size)
{
    struct cursor in = elf_reader_at(reader, offset, size);
    if (cursor_left(&in) < size)
        return false;
    memcpy(to, in.at, size);
    return true;
}

/* The text at `offset`, up to its NUL, the end of the span or `most` bytes. */
struct cursor elf_reader_text(struct elf_reader *reader, uint64_t offset, size_t most);

/* Unpacks a compressed span into an unnamed file, and returns its descriptor. */
int elf_unpack_to_file(int fd, const struct elf_span *span);
