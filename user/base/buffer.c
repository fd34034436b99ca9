#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/shortage.h"

void buffer_deinit(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

void *buffer_extend(struct buffer *buffer, size_t size)
{
    if (!buffer->failed && (!buffer->data || buffer->capacity - buffer->size < size))
        buffer->failed = size > SIZE_MAX / 2 ||
                         array_grow(&buffer->data, &buffer->capacity, buffer->size + size, 1) != 0;
    if (buffer->failed)
        return NULL;
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

void buffer_put(struct buffer *buffer, const void *data, size_t size)
{
    void *space = size ? buffer_extend(buffer, size) : NULL;
    if (space)
        memcpy(space, data, size);
}

void buffer_put_text(struct buffer *buffer, const char *text)
{
    buffer_put(buffer, text, strlen(text));
}

void buffer_put_uleb(struct buffer *buffer, uint64_t value)
{
    uint8_t *at = buffer_extend(buffer, 10);
    if (!at)
        return;
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)value | 0x80;
    *at++ = (uint8_t)value;
    buffer->size = (size_t)(at - buffer->data);
}

void buffer_put_fixed(struct buffer *buffer, uint64_t value, size_t size)
{
    uint8_t *at = buffer_extend(buffer, size);
    for (size_t i = 0; at && i < size; i++)
        at[i] = (uint8_t)(value >> 8 * i);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        shortage_note();
        buffer->failed = true;
        return;
    }
    buffer_put(buffer, text, (size_t)length);
    free(text);
}

const char *buffer_text(struct buffer *buffer)
{
    buffer_put(buffer, "", 1);
    if (buffer->failed)
        return "";
    buffer->size--;
    return (const char *)buffer->data;
}
