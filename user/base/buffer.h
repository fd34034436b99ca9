/*
 * Bytes being written. Zeroed is empty. A failed allocation is remembered and later writes do
 * nothing, so a writer checks `failed` once, at the end. Not thread-safe.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
};

void buffer_deinit(struct buffer *buffer);

/* Adds `size` bytes for the caller to fill, or returns NULL. */
void *buffer_extend(struct buffer *buffer, size_t size);
void buffer_put(struct buffer *buffer, const void *data, size_t size);
void buffer_put_text(struct buffer *buffer, const char *text);
void buffer_put_uleb(struct buffer *buffer, uint64_t value);
/* The low `size` bytes, least significant first. */
void buffer_put_fixed(struct buffer *buffer, uint64_t value, size_t size);
void buffer_printf(struct buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The contents as a C string, valid until the next write; "" after a failure. */
const char *buffer_text(struct buffer *buffer);
