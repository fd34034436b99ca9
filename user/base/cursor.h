/*
 * The one way to read bytes that came from outside. A read past the end gives zero and sets
 * `failed` for good, so a parser checks once per unit. The cursor borrows the bytes. One thread at
 * a time.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct cursor {
    const uint8_t *at;
    const uint8_t *end;
    bool failed;
};

static inline struct cursor cursor_over(const void *data, size_t size)
{
    const uint8_t *start = data ? data : (const void *)"";
    return (struct cursor){.at = start, .end = start + (data ? size : 0)};
}

static inline size_t cursor_left(const struct cursor *cursor)
{
    return (size_t)(cursor->end - cursor->at);
}

static inline void cursor_fail(struct cursor *cursor)
{
    cursor->at = cursor->end;
    cursor->failed = true;
}

/* The next `size` bytes, or NULL. */
static inline const uint8_t *cursor_take(struct cursor *cursor, uint64_t size)
{
    if (size > cursor_left(cursor)) {
        cursor_fail(cursor);
        return NULL;
    }
    cursor->at += size;
    return cursor->at - size;
}

/* The next `size` bytes, as a cursor of their own. */
static inline struct cursor cursor_split(struct cursor *cursor, uint64_t size)
{
    const uint8_t *start = size <= cursor_left(cursor) ? cursor->at : cursor->end;
    cursor_take(cursor, size);
    return (struct cursor){start, cursor->at, cursor->failed};
}

/* A little-endian number of 1 to 8 bytes. */
static inline uint64_t cursor_fixed(struct cursor *cursor, size_t size)
{
    const uint8_t *bytes = cursor_take(cursor, size);
    uint64_t value = 0;
    if (bytes)
        memcpy(&value, bytes, size);
    return value;
}

static inline int64_t cursor_fixed_signed(struct cursor *cursor, size_t size)
{
    uint64_t sign = 1ull << (8 * size - 1);
    return (int64_t)((cursor_fixed(cursor, size) ^ sign) - sign);
}

static inline uint8_t cursor_byte(struct cursor *cursor)
{
    return (uint8_t)cursor_fixed(cursor, 1);
}

static inline uint64_t cursor_leb(struct cursor *cursor, bool is_signed)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && cursor->at < cursor->end; shift += 7) {
        uint8_t byte = *cursor->at++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte & 0x80)
            continue;
        if (is_signed && byte & 0x40 && shift < 57)
            value |= ~0ull << (shift + 7);
        return value;
    }
    cursor_fail(cursor);
    return 0;
}

static inline uint64_t cursor_uleb(struct cursor *cursor)
{
    return cursor_leb(cursor, false);
}

static inline int64_t cursor_sleb(struct cursor *cursor)
{
    return (int64_t)cursor_leb(cursor, true);
}

/* A NUL-terminated string; "" after a failure. */
static inline const char *cursor_string(struct cursor *cursor)
{
    const uint8_t *end = memchr(cursor->at, 0, cursor_left(cursor));
    if (!end) {
        cursor_fail(cursor);
        return "";
    }
    const char *text = (const char *)cursor->at;
    cursor->at = end + 1;
    return text;
}

/* Consumes the bytes if they come next. */
static inline bool cursor_match(struct cursor *cursor, const char *bytes, size_t size)
{
    return cursor_left(cursor) >= size && memcmp(cursor->at, bytes, size) == 0 &&
           cursor_take(cursor, size);
}

#define cursor_match_literal(cursor, literal) cursor_match(cursor, literal, sizeof(literal) - 1)
