/*
 * Protocol Buffers' wire format, appended to a buffer. The fields of the outermost message just
 * follow each other, so the buffer can be written out and emptied between any two. No state.
 *
 *     size_t inner = protobuf_begin(out, OUTER_INNER);
 *     protobuf_number(out, INNER_COUNT, 7);
 *     protobuf_end(out, inner);
 */
#pragma once

#include "base/buffer.h"

/* For uint32, uint64, int32, int64, bool and enum. */
void protobuf_number(struct buffer *out, unsigned field, uint64_t value);
void protobuf_fixed64(struct buffer *out, unsigned field, uint64_t value);
void protobuf_bytes(struct buffer *out, unsigned field, const void *data, size_t size);
void protobuf_text(struct buffer *out, unsigned field, const char *text);

/* Opens a message, or packed numbers that buffer_put_uleb adds. Returns a mark for protobuf_end. */
size_t protobuf_begin(struct buffer *out, unsigned field);
void protobuf_end(struct buffer *out, size_t mark);
