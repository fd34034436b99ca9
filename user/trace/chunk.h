/* A chunk's header and checksum. No state. */
#pragma once

#include "trace/codec.h"

/* Fills the header's bytes at `out`, where the body already follows them. Computes the checksum. */
void trace_chunk_seal(const struct trace_chunk *chunk, uint8_t *out);

/* Returns whether the bytes are a header with sizes that make sense. */
bool trace_chunk_parse(const uint8_t *header, struct trace_chunk *chunk);

uint64_t trace_chunk_checksum(const uint8_t *header, const uint8_t *body, size_t body_size);
