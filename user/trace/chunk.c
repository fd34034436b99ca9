#include "trace/chunk.h"

#include <xxhash.h>

uint64_t trace_chunk_checksum(const uint8_t *header, const uint8_t *body, size_t body_size)
{
    return XXH64(body, body_size, XXH64(header, TRACE_CHUNK_CHECKSUM_OFFSET, 0));
}

static uint8_t *put(uint8_t *at, uint64_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        *at++ = (uint8_t)(value >> 8 * i);
    return at;
}

void trace_chunk_seal(const struct trace_chunk *chunk, uint8_t *out)
{
    uint8_t *at = mempcpy(out, TRACE_CHUNK_MAGIC, 4);
    at = put(at, chunk->kind, 2);
    at = put(at, chunk->flags, 2);
    at = put(at, chunk->number, 4);
    at = put(at, chunk->point_size, 4);
    at = put(at, chunk->body_size, 4);
    at = put(at, chunk->raw_size, 4);
    at = put(at, chunk->first_time, 8);
    at = put(at, chunk->last_time, 8);
    put(at, trace_chunk_checksum(out, out + TRACE_CHUNK_HEADER_SIZE, chunk->body_size), 8);
}

bool trace_chunk_parse(const uint8_t *header, struct trace_chunk *chunk)
{
    struct cursor in = cursor_over(header, TRACE_CHUNK_HEADER_SIZE);
    if (!cursor_match_literal(&in, TRACE_CHUNK_MAGIC))
        return false;
    chunk->kind = (uint16_t)cursor_fixed(&in, 2);
    chunk->flags = (uint16_t)cursor_fixed(&in, 2);
    chunk->number = (uint32_t)cursor_fixed(&in, 4);
    chunk->point_size = (uint32_t)cursor_fixed(&in, 4);
    chunk->body_size = (uint32_t)cursor_fixed(&in, 4);
    chunk->raw_size = (uint32_t)cursor_fixed(&in, 4);
    chunk->first_time = cursor_fixed(&in, 8);
    chunk->last_time = cursor_fixed(&in, 8);
    chunk->checksum = cursor_fixed(&in, 8);
    return chunk->body_size <= TRACE_CHUNK_MAX_SIZE && chunk->raw_size <= TRACE_CHUNK_MAX_SIZE &&
           chunk->point_size <= chunk->body_size;
}
