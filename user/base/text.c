#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"

#define DAY (86400.0L * NS_PER_SECOND)
/* Leaves room to add two amounts, or one to a time. */
#define TOO_LARGE 0x1p62L

struct unit {
    const char *names; /* with a space after each; in either case */
    long double scale;
};

/* A number and the word after it, such as "1.5 h". */
struct term {
    long double number;
    bool has_point;
    const char *unit;
    size_t unit_length;
};

static const char DIGITS[] = "0123456789";
static const char SPACE[] = " \t\n\v\f\r";
static const char BYTE_ORDER_MARK[] = "\ufeff";

char *text_trim(char *text)
{
    if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        text += strlen(BYTE_ORDER_MARK);
    text += strspn(text, SPACE);
    size_t length = strlen(text);
    while (length && strchr(SPACE, text[length - 1]))
        length--;
    text[length] = 0;
    return text;
}

int text_parse_count(const char *text, uint64_t *count)
{
    if (!*text || text[strspn(text, DIGITS)])
        return -EINVAL;
    errno = 0;
    *count = strtoull(text, NULL, 10);
    return errno ? -EINVAL : 0;
}

/* Moves `*text` past the term, and the white space round it. */
static bool take_term(const char **text, struct term *term)
{
    const char *at = *text + strspn(*text, SPACE);
    size_t whole = strspn(at, DIGITS);
    *term = (struct term){.has_point = at[whole] == '.'};
    size_t fraction = term->has_point ? strspn(at + whole + 1, DIGITS) : 0;
    char number[48];
    size_t length = whole + term->has_point + fraction;
    if (whole + fraction == 0 || length >= sizeof(number))
        return false;
    /* In place, strtold would go on into an exponent or hex digits. */
    snprintf(number, sizeof(number), "%.*s", (int)length, at);
    term->number = strtold(number, NULL);
    at += length;
    term->unit = at += strspn(at, SPACE);
    while (isalpha((unsigned char)*at) || (unsigned char)*at >= 0x80)
        at++;
    term->unit_length = (size_t)(at - term->unit);
    *text = at + strspn(at, SPACE);
    return true;
}

/* Returns 0 if the term's unit is none of these. */
static long double find_scale(const struct term *term, const struct unit *units, size_t count)
{
    for (const struct unit *unit = units; unit < units + count; unit++)
        for (const char *name = unit->names; *name; name = strchr(name, ' ') + 1)
            if (strcspn(name, " ") == term->unit_length &&
                strncasecmp(name, term->unit, term->unit_length) == 0)
                return unit->scale;
    return 0;
}

static struct text_amount refused(const char *fault)
{
    return (struct text_amount){.fault = fault};
}

static struct text_amount rounded(long double value, bool has_unit)
{
    if (value >= TOO_LARGE)
        return refused("it is too large");
    return (struct text_amount){.value = (uint64_t)(value + 0.5L), .has_unit = has_unit};
}

/* `rest` starts where the text stopped making sense. */
static struct text_amount refused_at(const char *text, const char *rest)
{
    const char *first = text + strspn(text, SPACE);
    if (!*first)
        return refused("it is empty");
    if (*first == '-')
        return refused("it is negative");
    if (rest == text)
        return refused("it does not start with a number");
    if (*rest == ',' && isdigit((unsigned char)rest[-1]))
        return refused("a comma could mark decimals or thousands, so write 0.5 or 1500");
    return refused("something else follows the number");
}

struct text_amount text_read_duration(const char *text)
{
    /* Months and years are as long as systemd's. */
    static const struct unit units[] = {
        {"ns nsec ", 1},
        {"us usec \u00b5s \u03bcs ", 1000},
        {"ms msec ", NS_PER_MS},
        {"s sec secs second seconds ", NS_PER_SECOND},
        {"m min mins minute minutes ", 60 * NS_PER_SECOND},
        {"h hr hrs hour hours ", 3600 * NS_PER_SECOND},
        {"d day days ", DAY},
        {"w week weeks ", 7 * DAY},
        {"month months ", 365.25L / 12 * DAY},
        {"y year years ", 365.25L * DAY},
    };
    long double total = 0;
    const char *rest = text;
    do {
        bool is_first = rest == text;
        struct term term;
        if (!take_term(&rest, &term))
            return refused_at(text, rest);
        if (*rest == ':')
            return refused("a colon could follow hours or minutes, so write 1h30m or 1m30s");
        if (!term.unit_length && *rest && !isdigit((unsigned char)*rest))
            return refused_at(text, rest);
        if (!term.unit_length && is_first && !*rest)
            return rounded(term.number * NS_PER_SECOND, false);
        if (!term.unit_length)
            return refused("each of several numbers needs its own unit");
        if (term.unit_length == 1 && *term.unit == 'M')
            return refused("M could be minutes or months, so write min or month");
        long double scale = find_scale(&term, units, COUNT_OF(units));
        if (scale == 0)
            return refused("the units are ns, us, ms, s, m, h, d, w, month and y");
        total += term.number * scale;
    } while (*rest);
    return rounded(total, true);
}

struct text_amount text_read_size(const char *text)
{
    static const struct unit units[] = {
        {" B byte bytes ", 1},       {"K Ki KB KiB ", KIB},       {"M Mi MB MiB ", MIB},
        {"G Gi GB GiB ", MIB * KIB}, {"T Ti TB TiB ", MIB * MIB},
    };
    const char *rest = text;
    struct term term;
    if (!take_term(&rest, &term) || *rest)
        return refused_at(text, rest);
    long double scale = find_scale(&term, units, COUNT_OF(units));
    if (scale == 0)
        return refused("the units are B, K, M, G and T");
    if (scale == 1 && term.has_point)
        return refused("a number of bytes is whole");
    return rounded(term.number * scale, term.unit_length > 0);
}

static bool is_group_of_three(const char *text)
{
    return (*text == ',' || *text == '_') && strspn(text + 1, DIGITS) == 3;
}

static struct text_amount read_whole(const char *text, const struct unit *units, size_t count,
                                     const char *other_unit)
{
    const char *rest = text;
    struct term term;
    if (!take_term(&rest, &term))
        return refused_at(text, rest);
    bool is_grouped = false;
    while (!term.has_point && !term.unit_length && term.number >= 1 && is_group_of_three(rest)) {
        long double thousands = term.number;
        rest++;
        is_grouped = take_term(&rest, &term);
        term.number += thousands * 1000;
    }
    if (*rest)
        return refused_at(text, rest);
    long double scale = find_scale(&term, units, count);
    /* A small m is a thousandth. */
    if (scale == 0 || *term.unit == 'm')
        return refused(other_unit);
    if (scale > 1 && is_grouped)
        return refused("a comma could mark decimals or thousands, so write 1.5k or 1500k");
    /* Even "1.000", which is a thousand in much of the world. */
    if (scale == 1 && term.has_point)
        return refused("it must be a whole number, without a point");
    return rounded(term.number * scale, term.unit_length > 0);
}

struct text_amount text_read_quantity(const char *text)
{
    static const struct unit units[] = {{" ", 1}, {"k ", 1e3L}, {"M ", 1e6L}, {"G ", 1e9L}};
    return read_whole(text, units, COUNT_OF(units), "only k, M or G may follow the number");
}

struct text_amount text_read_rate(const char *text)
{
    static const struct unit units[] = {{" Hz ", 1}, {"k kHz ", 1e3L}};
    return read_whole(text, units, COUNT_OF(units), "the units are Hz and kHz");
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

size_t text_cut_length(const char *text, size_t limit)
{
    size_t length = strnlen(text, limit);
    while (length && (text[length] & 0xc0) == 0x80)
        length--;
    return length;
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
