#include "trace/scanner.h"

#include <errno.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/numbers.h"
#include "base/text.h"

/* A header's sizes are not yet vouched for, so memory grows only as bytes come. */
#define MOST_A_READ MIB
#define SEARCH_SIZE (64 * KIB)

void scanner_deinit(struct scanner *scanner)
{
    unpacker_destroy(TAKE(scanner->unpacker));
    buffer_deinit(&scanner->window);
}

void scanner_restart(struct scanner *scanner, uint64_t offset)
{
    unpacker_destroy(TAKE(scanner->unpacker));
    scanner->window.size = scanner->used = 0;
    scanner->ended = scanner->cut_short = false;
    scanner->offset = offset;
}

static struct cursor in_hand(const struct scanner *scanner)
{
    struct cursor in = cursor_over(scanner->window.data, scanner->window.size);
    cursor_take(&in, scanner->used);
    return in;
}

static void pass(struct scanner *scanner, size_t size)
{
    scanner->used += size;
    scanner->offset += size;
}

int scanner_unpack(struct scanner *scanner)
{
    struct unpacker *unpacker;
    if (unpacker_create(scanner->fd, in_hand(scanner), scanner->limits, &unpacker))
        return -ENOMEM;
    scanner_restart(scanner, 0);
    scanner->unpacker = unpacker;
    return 0;
}

static ssize_t read_input(struct scanner *scanner, void *data, size_t size)
{
    if (scanner->unpacker)
        return unpacker_read(scanner->unpacker, data, size);
    ssize_t got = TEMP_FAILURE_RETRY(read(scanner->fd, data, size));
    if (got < 0)
        return -errno;
    read_limits_add_input(scanner->limits, (uint64_t)got);
    return got;
}

/* Returns 1 once `size` bytes are in hand, or 0 at the end. It takes up to `spare` more. */
static int fill(struct scanner *scanner, size_t size, size_t spare)
{
    struct buffer *window = &scanner->window;
    for (size_t left; (left = window->size - scanner->used) < size;) {
        if (scanner->ended)
            return 0;
        if (scanner->used > left) {
            memmove(window->data, window->data + scanner->used, left);
            window->size = left;
            scanner->used = 0;
        }
        size_t wanted = MIN(size - left + spare, MOST_A_READ);
        void *space = buffer_extend(window, wanted);
        if (!space)
            return -ENOMEM;
        ssize_t got = read_input(scanner, space, wanted);
        window->size -= wanted - (size_t)MAX(got, 0);
        if (got < 0)
            return (int)got;
        scanner->ended = got == 0;
    }
    return 1;
}

int scanner_peek(struct scanner *scanner, size_t size, struct cursor *bytes)
{
    int status = fill(scanner, size, 0);
    struct cursor in = in_hand(scanner);
    *bytes = cursor_split(&in, MIN(size, cursor_left(&in)));
    return MIN(status, 0);
}

int scanner_take(struct scanner *scanner, size_t size, struct cursor *bytes)
{
    int status = scanner_peek(scanner, size, bytes);
    pass(scanner, cursor_left(bytes));
    return status;
}

/* Returns 1 if a whole chunk comes next, 0 if the input ends too soon for that, or -EBADMSG. */
static int try_chunk(struct scanner *scanner, struct trace_chunk *chunk)
{
    int status = fill(scanner, TRACE_CHUNK_HEADER_SIZE, 0);
    if (status <= 0)
        return status;
    if (!trace_chunk_parse(in_hand(scanner).at, chunk))
        return -EBADMSG;
    status = fill(scanner, TRACE_CHUNK_HEADER_SIZE + chunk->body_size, 0);
    if (status <= 0)
        return status;
    const uint8_t *header = in_hand(scanner).at;
    uint64_t sum = trace_chunk_checksum(header, header + TRACE_CHUNK_HEADER_SIZE, chunk->body_size);
    if (sum == chunk->checksum)
        return 1;
    /* False headers can overlap, and each can claim all that follows. */
    return read_limits_count(scanner->limits, READ_LIMIT_UNPACKED, chunk->body_size) ? -EBADMSG
                                                                                     : -ENOMEM;
}

/* Returns 1 at the next magic after this byte, or 0 at the end. */
static int find_magic(struct scanner *scanner)
{
    const size_t size = strlen(TRACE_CHUNK_MAGIC);
    int status = fill(scanner, 1 + size, SEARCH_SIZE);
    while (status == 1) {
        struct cursor in = in_hand(scanner);
        const uint8_t *found = memmem(in.at + 1, cursor_left(&in) - 1, TRACE_CHUNK_MAGIC, size);
        pass(scanner, found ? (size_t)(found - in.at) : cursor_left(&in) - size);
        if (found)
            return 1;
        status = fill(scanner, 1 + size, SEARCH_SIZE);
    }
    pass(scanner, scanner->window.size - scanner->used);
    return status;
}

static bool ends_in_trailer(const struct scanner *scanner)
{
    struct cursor in = in_hand(scanner);
    cursor_take(&in, cursor_left(&in) - strlen(TRACE_TRAILER_MAGIC));
    return cursor_match_literal(&in, TRACE_TRAILER_MAGIC);
}

int scanner_next(struct scanner *scanner, struct trace_chunk *chunk, const uint8_t **body)
{
    int status = try_chunk(scanner, chunk);
    /* It may instead be the size that is wrong, so the search is made in any case. */
    scanner->cut_short = status == 0 && !ends_in_trailer(scanner);
    while (status == 0 || status == -EBADMSG) {
        if ((status = find_magic(scanner)) <= 0)
            return status;
        status = try_chunk(scanner, chunk);
    }
    if (status == 1) {
        *body = in_hand(scanner).at + TRACE_CHUNK_HEADER_SIZE;
        pass(scanner, TRACE_CHUNK_HEADER_SIZE + chunk->body_size);
    }
    return status;
}
