#include "export/protobuf.h"

#include <string.h>

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_COUNTED = 2,
};

static void put_tag(struct buffer *out, unsigned field, enum wire_type type)
{
    buffer_put_uleb(out, (uint64_t)field << 3 | type);
}

void protobuf_number(struct buffer *out, unsigned field, uint64_t value)
{
    put_tag(out, field, WIRE_VARINT);
    buffer_put_uleb(out, value);
}

void protobuf_fixed64(struct buffer *out, unsigned field, uint64_t value)
{
    put_tag(out, field, WIRE_FIXED64);
    buffer_put_fixed(out, value, sizeof(value));
}

void protobuf_bytes(struct buffer *out, unsigned field, const void *data, size_t size)
{
    put_tag(out, field, WIRE_COUNTED);
    buffer_put_uleb(out, size);
    buffer_put(out, data, size);
}

void protobuf_text(struct buffer *out, unsigned field, const char *text)
{
    protobuf_bytes(out, field, text, strlen(text));
}

size_t protobuf_begin(struct buffer *out, unsigned field)
{
    put_tag(out, field, WIRE_COUNTED);
    return out->size;
}

/* The length is known only now, so it is written after the contents and then moved before them. */
void protobuf_end(struct buffer *out, size_t mark)
{
    size_t size = out->size - mark;
    buffer_put_uleb(out, size);
    if (out->failed)
        return;
    uint8_t length[10];
    uint8_t *contents = out->data + mark;
    size_t length_size = out->size - mark - size;
    memcpy(length, contents + size, length_size);
    memmove(contents + length_size, contents, size);
    memcpy(contents, length, length_size);
}
