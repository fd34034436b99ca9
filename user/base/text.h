/* Numbers as people write and read them, and outside text made safe to print. No state. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

#define NS_PER_MS 1000000ull
#define NS_PER_SECOND 1000000000ull
#define KIB (1ull << 10)
#define MIB (1ull << 20)

/* Cuts white space off both ends in place, and a byte-order mark. Returns the new start. */
char *text_trim(char *text);

/* Digits alone, as programs write them. Returns -EINVAL for anything else, or for too many. */
int text_parse_count(const char *text, uint64_t *count);

/* What a person typed. White space may stand round it, and before a unit. */
struct text_amount {
    uint64_t value; /* at most 2^62 */
    bool has_unit;
    const char *fault; /* why the text was refused, as a clause for a message; else NULL */
};

/* In nanoseconds, as Go, systemd and Prometheus write it: "0.6" (seconds), "1m30s", "2 days". */
struct text_amount text_read_duration(const char *text);
/* In bytes: "4096", "64K", "1.5 MB", "128Mi", "1TiB". Every unit is a power of 1,024. */
struct text_amount text_read_size(const char *text);
/* A number of things: "1000", "1,000", "1k", "2.5M". Not for an id, where a comma makes a list. */
struct text_amount text_read_quantity(const char *text);
/* In hertz: "99", "99Hz", "1,000", "1k", "1.5 kHz". */
struct text_amount text_read_rate(const char *text);

struct short_text {
    char text[32];
};

struct short_text text_size(uint64_t bytes);  /* "12.3 KiB" */
struct short_text text_count(uint64_t count); /* "12,345" */

/* Appends valid UTF-8: control characters and stray bytes become \xNN. */
void text_put_escaped(struct buffer *out, const void *text, size_t size);
/* The length of as much of a UTF-8 text as fits in `limit` bytes, with no part of a character. */
size_t text_cut_length(const char *text, size_t limit);
/* Appends a character as UTF-8; U+FFFD if there is none of that number. */
void text_put_code_point(struct buffer *out, uint32_t point);
void text_put_hex(struct buffer *out, const void *data, size_t size);
