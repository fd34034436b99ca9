#include "export/perf_script_names.h"

#include <string.h>

#define ANONYMOUS_NAMESPACE "(anonymous namespace)"

static void put_escape(char byte, struct buffer *out)
{
    buffer_printf(out, "\\x%02x", (unsigned)byte);
}

/* Whether the word that starts `text` could pass for an id or a time. */
static bool is_number(const char *text)
{
    size_t length = strspn(text, "0123456789/.:");
    return length && (text[length] == ' ' || !text[length]);
}

static bool is_one_character(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count == 1;
}

void perf_script_put_thread(const char *name, struct buffer *out)
{
    bool is_short = is_one_character(name);
    /* A line that starts with one of these is taken for a comment, a frame or JSON. */
    if (*name && strchr("# {", *name))
        put_escape(*name++, out);
    for (; *name; name++) {
        if (*name == ' ' && is_number(name + 1))
            buffer_put_text(out, "_");
        else
            buffer_put(out, *name == ';' ? ":" : name, 1);
    }
    /* FlameGraph and speedscope want two characters before the space that ends the name. */
    if (is_short)
        buffer_put_text(out, " ");
}

/* Where the parameters that end a name begin, as in `void Shop.sell(int)`; else the name's end. */
static const char *find_parameters(const char *name)
{
    const char *end = name + strlen(name);
    if (end == name || end[-1] != ')')
        return end;
    size_t depth = 0;
    for (const char *at = end - 1; at > name; at--) {
        depth += (size_t)(*at == ')') - (size_t)(*at == '(');
        /* After a space it is part of the name, as in `StubRoutines (2)`. */
        if (depth == 0)
            return at[-1] == ' ' ? end : at;
    }
    return end;
}

/* The length of the group at `at`, which is not a name's start, if readers keep it whole; or 0. */
static size_t kept_group(const char *at)
{
    if (strncmp(at, ANONYMOUS_NAMESPACE, strlen(ANONYMOUS_NAMESPACE)) == 0)
        return strlen(ANONYMOUS_NAMESPACE);
    /* The receiver of a method, as in `http.(*Client).Do`. */
    size_t end = 1 + strcspn(at + 1, "()");
    return at[-1] == '.' && strncmp(at + end, ").", 2) == 0 ? end + 1 : 0;
}

/*
 * FlameGraph and inferno take `->` to part inlined functions, and drop all from a `(` on as
 * parameters. That would leave `std::function<void ` of many different functions.
 */
void perf_script_put_function(const char *name, struct buffer *out)
{
    const char *parameters = find_parameters(name);
    const char *at = name;
    if (*at == ' ')
        put_escape(*at++, out);
    while (*at) {
        size_t kept = *at == '(' && at > name ? kept_group(at) : 0;
        size_t length = kept ? kept : strcspn(at, "()-");
        if (length) {
            buffer_put(out, at, length);
            at += length;
        } else if (strncmp(at, "->", 2) == 0) {
            buffer_put_text(out, "\u2192");
            at += 2;
        } else if (*at == '-' || at >= parameters) {
            buffer_put(out, at++, 1);
        } else {
            buffer_put_text(out, *at++ == '(' ? "{" : "}");
        }
    }
}

/* Readers find the module as a line's last word, or between its last parentheses. */
void perf_script_put_module(const char *path, struct buffer *out)
{
    while (*path) {
        size_t length = strcspn(path, " ()");
        buffer_put(out, path, length);
        path += length;
        if (*path)
            put_escape(*path++, out);
    }
}
