/*
 * Finds the source file that a trace or DWARF names, and gives its lines as harmless text.
 *
 * A trace may name any path. So only a regular, bounded text file with a source file's name is
 * read. What is to be passed on comes from a folder that the user named; or else from a file that
 * is readable by all, and either is among the system's libraries or was named by a recording of
 * this boot.
 *
 *     CLEANUP(source_text_deinit) struct source_text text = {0};
 *     if (source_text_load(&text, &options, &query) == 0)
 *         for (uint32_t line = first; line <= MIN(last, source_text_count(&text)); line++)
 *             source_text_put_line(&text, line, out);
 *
 * One thread at a time.
 */
#pragma once

#include "base/buffer.h"
#include "symbols/lines.h"

#define SOURCE_MAX_SIZE (32u << 20)
/* A line is cut after this many bytes. */
#define SOURCE_MAX_LINE 1000

/* All borrowed. */
struct source_text_options {
    const char *const *folders; /* --source-dir */
    size_t folder_count;
    struct lines *lines;  /* for checksums and debuginfod; may be NULL */
    uint64_t recorded_at; /* the recording's start, in nanoseconds of UTC; 0 if unknown */
    bool in_container;    /* the program may have run in one, where its paths led to other files */
    bool is_passed_on;    /* the text goes into a file that others may get */
    const char *boot;     /* with `is_passed_on`: the boot id of the traces; may be NULL */
};

struct source_query {
    const char *path; /* escaped, as the locations have it */
    /* These tell the file from another of the same name. Each may be 0 or NULL. */
    uint32_t line;                  /* one that the file must have */
    const char *function;           /* of a runtime: one that the file defines */
    const struct lines_query *code; /* of native code: an address with a frame in this file */
};

enum source_fault {
    SOURCE_FOUND,
    SOURCE_MISSING,
    SOURCE_UNREADABLE,
    SOURCE_NOT_SOURCE, /* by its name or its kind */
    SOURCE_BINARY,
    SOURCE_TOO_LARGE,
    SOURCE_WITHHELD, /* since it would be passed on */
};

/* Why the text may not be what ran, from the least doubt to the most. */
enum source_doubt {
    SOURCE_NO_DOUBT,
    SOURCE_NEWER_THAN_RECORDING,
    SOURCE_NEWER_THAN_BUILD,
    SOURCE_OUTSIDE_CONTAINER,
    SOURCE_TOO_SHORT,
    SOURCE_OTHER_CHECKSUM,
};

/* Zeroed is empty. */
struct source_text {
    enum source_fault fault;
    enum source_doubt doubt;
    struct buffer found_at; /* escaped; "debuginfod" for a file from a server */

    /* The rest is private. */
    struct buffer bytes;
    ARRAY(uint32_t) starts;
};

/* Fills an empty text. Returns -ENOENT if there is a `fault`, or -ENOMEM. */
int source_text_load(struct source_text *text, const struct source_text_options *options,
                     const struct source_query *query);
void source_text_deinit(struct source_text *text);

static inline uint32_t source_text_count(const struct source_text *text)
{
    return (uint32_t)text->starts.count;
}

/* Appends a line, counted from 1: escaped, with spaces for tabs and no line end. */
void source_text_put_line(const struct source_text *text, uint32_t line, struct buffer *out);

/* The fault or the doubt, as words to follow the file's path, with any remedy; NULL if neither. */
const char *source_text_explain(const struct source_text *text);
