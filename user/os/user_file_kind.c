#include "os/user_file_kind.h"

#include <errno.h>
#include <fnmatch.h>
#include <zlib.h>

#include "base/cleanup.h"
#include "base/cursor.h"
#include "base/numbers.h"
#include "base/text.h"
#include "os/file.h"

/* Enough for the longest line of folded stacks. */
#define HEAD_SIZE MIB
#define WITH_GZIP_HEADER 16
/* The tag of a Protocol Buffers message's field 1, when that is a message too. */
#define FIRST_FIELD "\n"

static bool has(struct cursor head, const char *text)
{
    return memmem(head.at, cursor_left(&head), text, strlen(text));
}

static bool is_page(struct cursor head)
{
    return cursor_match_literal(&head, "<!DOCTYPE html>") && has(head, "<title>Ringside</title>");
}

static bool enter_first_field(struct cursor *head)
{
    return cursor_match_literal(head, FIRST_FIELD) && cursor_uleb(head);
}

static bool is_pprof(struct cursor head)
{
    /* zlib's own header, with no name or time. Go's profiles have another. */
    struct cursor header = head;
    if (!cursor_match_literal(&header, "\x1f\x8b\x08\0\0\0\0\0\0\x03"))
        return false;
    uint8_t start[8];
    z_stream stream = {.next_in = (Bytef *)head.at,
                       .avail_in = (uInt)cursor_left(&head),
                       .next_out = start,
                       .avail_out = sizeof(start)};
    if (inflateInit2(&stream, MAX_WBITS + WITH_GZIP_HEADER) != Z_OK)
        return false;
    inflate(&stream, Z_SYNC_FLUSH);
    struct cursor profile = cursor_over(start, stream.total_out);
    inflateEnd(&stream);
    /* The first sample type, which begins with the number of its name. */
    return enter_first_field(&profile) && cursor_match_literal(&profile, "\x08");
}

/* The instrumentation scope has our name, with its length before it. */
static bool is_otlp(struct cursor head)
{
    return enter_first_field(&head) && has(head, FIRST_FIELD "\x08ringside");
}

/* After its time, if any, the first packet has sequence 1 and the flag that clears its state. */
static bool is_perfetto(struct cursor head)
{
    if (!enter_first_field(&head))
        return false;
    if (cursor_match_literal(&head, "\x40"))
        cursor_uleb(&head);
    return cursor_match_literal(&head, "\x50\x01\x68\x01");
}

/* Every line ends in a value, and some have a stack. */
static bool is_folded(struct cursor head)
{
    bool has_stack = false;
    for (const uint8_t *end; (end = memchr(head.at, '\n', cursor_left(&head)));) {
        struct cursor line = cursor_split(&head, (size_t)(end - head.at) + 1);
        const char *space = memrchr(line.at, ' ', cursor_left(&line));
        size_t digits = space ? strspn(space + 1, "0123456789") : 0;
        if (!digits || space[1 + digits] != '\n')
            return false;
        has_stack |= has(line, ";");
    }
    return has_stack;
}

static bool is_perf_script(struct cursor head)
{
    char line[256] = {0};
    memcpy(line, head.at, MIN(cursor_left(&head), sizeof(line) - 1));
    line[strcspn(line, "\n")] = '\0';
    return fnmatch("* [0-9]*/[0-9]* \\[[0-9]*] [0-9]*.[0-9]*: *[0-9] *: ", line, 0) == 0;
}

static bool is_llvm_sample(struct cursor head)
{
    return cursor_match_literal(&head, "# Ringside: a sample profile");
}

int user_file_kind_of(int fd)
{
    AUTO_FREE char *bytes = malloc(HEAD_SIZE);
    if (!bytes)
        return -ENOMEM;
    ssize_t size = file_read_all(fd, bytes, HEAD_SIZE);
    if (size <= 0)
        return size ? (int)size : OUTPUT_EMPTY;
    struct cursor head = cursor_over(bytes, (size_t)size);
    /* TRACE_MAGIC, and then the format's number, whose second byte is 0, unlike any text's. */
    struct cursor trace = head;
    if (cursor_match_literal(&trace, "RINGSIDE") && cursor_byte(&trace) &&
        cursor_match_literal(&trace, "\0"))
        return OUTPUT_TRACE;
    bool is_export = is_page(head) || is_pprof(head) || is_otlp(head) || is_perfetto(head) ||
                     is_folded(head) || is_perf_script(head) || is_llvm_sample(head);
    return is_export ? OUTPUT_EXPORT : OUTPUT_FOREIGN;
}
