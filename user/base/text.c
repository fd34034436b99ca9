#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"

struct unit {
    const char *suffix;
    uint64_t scale;
};

static const char DIGITS[] = "0123456789";

int text_parse_count(const char *text, uint64_t *count)
{
    if (!*text || text[strspn(text, DIGITS)])
        return -EINVAL;
    errno = 0;
    *count = strtoull(text, NULL, 10);
    return errno ? -EINVAL : 0;
}

static int parse_scaled(const char *text, const struct unit *units, size_t count, uint64_t *result)
{
    size_t whole = strspn(text, DIGITS);
    size_t fraction = text[whole] == '.' ? strspn(text + whole + 1, DIGITS) : 0;
    if (whole + fraction == 0)
        return -EINVAL;
    const char *suffix = text + whole + (text[whole] == '.') + fraction;
    for (size_t i = 0; i < count; i++) {
        if (strcasecmp(suffix, units[i].suffix) != 0)
            continue;
        long double value = strtold(text, NULL) * (long double)units[i].scale + 0.5L;
        if (value >= 0x1p62L)
            return -EINVAL;
        *result = (uint64_t)value;
        return 0;
    }
    return -EINVAL;
}

int text_parse_duration(const char *text, uint64_t *nanoseconds)
{
    static const struct unit units[] = {
        {"", NS_PER_SECOND},
        {"ns", 1},
        {"us", 1000},
        {"ms", NS_PER_MS},
        {"s", NS_PER_SECOND},
        {"m", 60 * NS_PER_SECOND},
        {"h", 3600 * NS_PER_SECOND},
    };
    return parse_scaled(text, units, COUNT_OF(units), nanoseconds);
}

int text_parse_size(const char *text, uint64_t *bytes)
{
    static const struct unit units[] = {
        {"", 1},          {"B", 1},          {"K", KIB},         {"KB", KIB},
        {"KiB", KIB},     {"M", MIB},        {"MB", MIB},        {"MiB", MIB},
        {"G", MIB * KIB}, {"GB", MIB * KIB}, {"GiB", MIB * KIB},
    };
    return parse_scaled(text, units, COUNT_OF(units), bytes);
}

struct short_text text_size(uint64_t bytes)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double value = (double)bytes;
    size_t unit = 0;
    /* The limit is what would be rounded to 1024.0. */
    for (; value >= 1023.95 && unit + 1 < COUNT_OF(names); unit++)
        value /= 1024;
    struct short_text result;
    snprintf(result.text, sizeof(result.text), "%.*f %s", unit ? 1 : 0, value, names[unit]);
    return result;
}

struct short_text text_count(uint64_t count)
{
    char digits[24];
    int length = snprintf(digits, sizeof(digits), "%" PRIu64, count);
    struct short_text result = {0};
    char *out = result.text;
    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    return result;
}

/* The length of the printable character that starts here, or 0. */
static size_t printable_length(const uint8_t *text, size_t size)
{
    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7f;
    size_t length = (size_t)__builtin_clz(~((uint32_t)text[0] << 24));
    if (length < 2 || length > 4 || length > size)
        return 0;
    uint32_t code = text[0] & 0x7fu >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    static const uint32_t lowest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    bool line_break = code == 0x2028 || code == 0x2029;
    return code >= lowest[length] && code <= 0x10ffff && !surrogate && !line_break ? length : 0;
}

void text_put_escaped(struct buffer *out, const void *text, size_t size)
{
    const uint8_t *bytes = text;
    size_t clean = 0;
    for (size_t at = 0; at < size;) {
        size_t length = printable_length(bytes + at, size - at);
        if (length == 0) {
            buffer_put(out, bytes + clean, at - clean);
            buffer_put_text(out, "\\x");
            text_put_hex(out, bytes + at, 1);
            clean = at + 1;
        }
        at += length ? length : 1;
    }
    if (clean < size)
        buffer_put(out, bytes + clean, size - clean);
}

void text_put_code_point(struct buffer *out, uint32_t point)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    if (point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
        point = 0xfffd;
    unsigned more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    buffer_put_fixed(out, leads[more] | point >> 6 * more, 1);
    while (more-- > 0)
        buffer_put_fixed(out, 0x80 | (point >> 6 * more & 0x3f), 1);
}

void text_put_hex(struct buffer *out, const void *data, size_t size)
{
    static const char hex[] = "0123456789abcdef";
    const uint8_t *bytes = data;
    for (size_t i = 0; i < size; i++)
        buffer_put(out, (char[]){hex[bytes[i] >> 4], hex[bytes[i] & 15]}, 2);
}
