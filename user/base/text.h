/* Numbers as people write and read them, and outside text made safe to print. No state. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

#define NS_PER_MS 1000000ull
#define NS_PER_SECOND 1000000000ull
#define KIB (1ull << 10)
#define MIB (1ull << 20)

/* Each takes the whole string, and returns -EINVAL for anything else or for a value too large. */
int text_parse_count(const char *text, uint64_t *count);
/* "0.6" (seconds), "250us", "500ms", "30s", "5m", "2h". */
int text_parse_duration(const char *text, uint64_t *nanoseconds);
/* "4096", "64K", "1.5M", "1G", in powers of 1,024; "B" or "iB" may follow the letter. */
int text_parse_size(const char *text, uint64_t *bytes);

struct short_text {
    char text[32];
};

struct short_text text_size(uint64_t bytes);  /* "12.3 KiB" */
struct short_text text_count(uint64_t count); /* "12,345" */

/* Appends valid UTF-8: control characters and stray bytes become \xNN. */
void text_put_escaped(struct buffer *out, const void *text, size_t size);
/* Appends a character as UTF-8; U+FFFD if there is none of that number. */
void text_put_code_point(struct buffer *out, uint32_t point);
void text_put_hex(struct buffer *out, const void *data, size_t size);
