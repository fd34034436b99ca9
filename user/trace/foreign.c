#include "trace/foreign.h"

#include <ctype.h>

#include "base/array.h"
#include "trace/unpacker.h"

#define OR_ITS_TRACE ", or give the trace that it was exported from"
#define PERF_DATA \
    {"a recording of perf", "read it with `perf report`, or use `ringside record`", false}
#define PAGE {"a web page", "open it in a browser" OR_ITS_TRACE, false}
#define MAGIC(text) text, sizeof(text) - 1

static const struct {
    size_t offset;
    const char *magic;
    size_t size;
    struct foreign_kind kind;
} signatures[] = {
    {0, MAGIC("PERFILE2"), PERF_DATA},
    {0, MAGIC("2ELIFREP"), PERF_DATA},
    {0, MAGIC("PERFFILE"), PERF_DATA},
    {0, MAGIC("<!DOCTYPE html"), PAGE},
    {0, MAGIC("<!doctype html"), PAGE},
    {0,
     MAGIC("# Ringside: a sample profile"),
     {"a profile for LLVM", "read it with `llvm-profdata`" OR_ITS_TRACE, false}},
    {0, MAGIC("FLR\0"), {"a Java Flight Recorder file", "read it with `jfr`", false}},
    {0,
     MAGIC("\177ELF"),
     {"a program or a core dump", "to profile one, use `ringside record`", false}},
    {0,
     MAGIC("{\"type\":"),
     {"the output of `ringside dump`", "give the trace that was dumped", false}},
    {0, MAGIC("BZh"), {"compressed by bzip2", "unpack it with `bzip2 -d`", true}},
    {0, MAGIC("\x04\x22\x4d\x18"), {"compressed by lz4", "unpack it with `lz4 -d`", true}},
    {0, MAGIC("\x02\x21\x4c\x18"), {"compressed by lz4", "unpack it with `lz4 -d`", true}},
    {0, MAGIC("LZIP"), {"compressed by lzip", "unpack it with `lzip -d`", true}},
    {0, MAGIC("\x89LZO"), {"compressed by lzop", "unpack it with `lzop -d`", true}},
    {0, MAGIC("\x5d\0\0"), {"compressed by lzma", "unpack it with `xz -d`", true}},
    {0, MAGIC("\x1f\x9d"), {"compressed by compress", "unpack it with `gzip -d`", true}},
    {0, MAGIC("PK\3\4"), {"a zip archive", "unpack it with `unzip`", true}},
    {0, MAGIC("7z\xbc\xaf"), {"a 7-Zip archive", "unpack it with `7z x`", true}},
    {257, MAGIC("ustar"), {"a tar archive", "unpack it with `tar -xf`", true}},
};

static bool is_text(struct cursor in)
{
    while (cursor_left(&in)) {
        uint8_t byte = cursor_byte(&in);
        if (byte < ' ' && !isspace(byte))
            return false;
    }
    return true;
}

static const struct foreign_kind *identify_text(struct cursor in)
{
    static const struct foreign_kind json = {"JSON", "give what `ringside record` wrote", false};
    static const struct foreign_kind picture = {"an SVG picture", "open it in a browser", false};
    static const struct foreign_kind folded = {"a list of folded stacks",
                                               "open it in speedscope" OR_ITS_TRACE, false};
    static const struct foreign_kind script = {"text as `perf script` prints it",
                                               "open it in speedscope" OR_ITS_TRACE, false};
    size_t size = cursor_left(&in);
    const char *text = (const char *)in.at;
    if (text[0] == '{')
        return &json;
    if (text[0] == '<' && memmem(text, size, "<svg", strlen("<svg")))
        return &picture;
    const char *end = memchr(text, '\n', size);
    size_t line = end ? (size_t)(end - text) : size;
    if (end && line < size - 1 && end[1] == '\t' && memmem(text, line, ": ", strlen(": ")))
        return &script;
    /* A deep stack's line can be longer than what is at hand. */
    bool ends_in_count = !end || (line && isdigit((unsigned char)text[line - 1]));
    return ends_in_count && memchr(text, ';', line) ? &folded : NULL;
}

/* Whether it starts with several fields of the numbers and wire types that pprof's Profile has. */
static bool has_fields_of_pprof(struct cursor in)
{
    enum {
        NUMBER = 0,
        BYTES = 2,
        LAST_FIELD = 15,
        ENOUGH = 4
    };
    for (int count = 0; count < ENOUGH; count++) {
        uint64_t tag = cursor_uleb(&in);
        uint64_t value = cursor_uleb(&in);
        uint64_t field = tag >> 3;
        uint64_t type = tag & 7;
        if (field == 0 || field > LAST_FIELD || (type != NUMBER && type != BYTES))
            return false;
        if (type == BYTES)
            cursor_take(&in, value);
    }
    return true;
}

/* Protocol buffers have no magic. All three formats' field 1 is a message, and those differ. */
static const struct foreign_kind *identify_protobuf(struct cursor start)
{
    static const struct foreign_kind pprof = {"a pprof profile",
                                              "open it with `go tool pprof`" OR_ITS_TRACE, false};
    static const struct foreign_kind otlp = {"an OTLP profile",
                                             "send it to a collector" OR_ITS_TRACE, false};
    static const struct foreign_kind perfetto = {"a Perfetto trace",
                                                 "open it at ui.perfetto.dev" OR_ITS_TRACE, false};
    enum {
        FIRST_MESSAGE = 1 << 3 | 2,
        FIRST_NUMBER = 1 << 3
    };
    struct cursor in = start;
    if (cursor_byte(&in) == FIRST_MESSAGE) {
        uint64_t size = cursor_uleb(&in);
        uint8_t inner = cursor_byte(&in);
        if (inner == FIRST_MESSAGE)
            return &otlp;
        cursor_take(&in, size - 1);
        if (inner != FIRST_NUMBER && cursor_byte(&in) == FIRST_MESSAGE)
            return &perfetto;
    }
    return has_fields_of_pprof(start) ? &pprof : NULL;
}

const struct foreign_kind *foreign_identify(struct cursor start)
{
    static const struct foreign_kind twice = {"compressed twice", "unpack it once", true};
    if (!cursor_left(&start))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(signatures); i++)
        if (cursor_left(&start) >= signatures[i].offset + signatures[i].size &&
            memcmp(start.at + signatures[i].offset, signatures[i].magic, signatures[i].size) == 0)
            return &signatures[i].kind;
    if (unpacker_knows(start))
        return &twice;
    return is_text(start) ? identify_text(start) : identify_protobuf(start);
}
