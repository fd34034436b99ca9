/*
 * Finds the whole chunks in a file or a pipe, and passes over whatever lies between them. Until it
 * meets damage, it reads no byte beyond what it returns. One thread at a time.
 */
#pragma once

#include "trace/chunk.h"
#include "trace/read_limits.h"
#include "trace/unpacker.h"

/* With `fd` and `limits` set and the rest zeroed, it is at the start. */
struct scanner {
    int fd;                     /* borrowed */
    struct read_limits *limits; /* borrowed */
    uint64_t offset;            /* of the next byte to look at */
    bool cut_short;             /* the input ended in a chunk that may have been good */
    struct unpacker *unpacker;  /* NULL unless the input is compressed */

    /* The rest is private. */
    struct buffer window;
    size_t used;
    bool ended;
};

void scanner_deinit(struct scanner *scanner);
/* Call after moving the descriptor, or changing it. */
void scanner_restart(struct scanner *scanner, uint64_t offset);

/* Takes all input, from the first byte, as compressed. Call it before anything is taken. */
int scanner_unpack(struct scanner *scanner);

/* Gives the next bytes, valid until the next call; fewer only at the end. */
int scanner_peek(struct scanner *scanner, size_t size, struct cursor *bytes);
/* As scanner_peek, and passes over them. */
int scanner_take(struct scanner *scanner, size_t size, struct cursor *bytes);

/*
 * Returns 1 and the next chunk whose checksum holds, or 0 at the end, or an error. Its body is
 * valid until the next call.
 */
int scanner_next(struct scanner *scanner, struct trace_chunk *chunk, const uint8_t **body);

static inline bool scanner_has_read_ahead(const struct scanner *scanner)
{
    return scanner->used < scanner->window.size;
}
