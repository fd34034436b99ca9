/*
 * Source lines and inlined functions for the addresses of a trace, from whatever debug info this
 * machine can find. Each module is looked for once. One thread at a time.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/array.h"
#include "elf/extra_table.h"

struct lines_options {
    const char *const *folders; /* where else to look; borrowed */
    size_t folder_count;
    /* Inlined functions need no names to show, and the caller explains what has no lines. */
    bool for_compiler;
    bool is_quiet; /* the caller explains what has no lines */
    extra_format_list *formats;
};

struct lines_query {
    const char *path;     /* on the recording host */
    const char *build_id; /* hexadecimal */
    const char *extra_id; /* as extra_find_id gives it; may be NULL */
    uint64_t address;     /* the file's own */
    bool wants_name;      /* for the real function; inlined ones always get theirs */
};

/* Whose account of the code a frame is. */
enum source_origin {
    SOURCE_NONE,
    SOURCE_EXTRA_TABLE,
    SOURCE_LLVM_DWARF,
    SOURCE_OTHER_DWARF,
    SOURCE_SPLIT_DWARF, /* without its .dwo file, so it has only lines */
};

/* Why a module has no lines. */
enum lines_fault {
    LINES_NO_FAULT,
    LINES_NO_BUILD_ID,
    LINES_FILE_GONE,
    LINES_OTHER_BUILD,
    LINES_NO_DEBUG_INFO,
};

/* The texts are the file's own, not escaped, and "" if unknown. */
struct source_frame {
    const char *name;
    const char *symbol; /* as its compiler knows it; valid until lines_destroy */
    const char *file;
    uint32_t line;
    uint32_t start_line;    /* where the function's definition begins; 0 if unknown */
    uint32_t discriminator; /* DWARF's, which tells the parts of one line apart */
    uint64_t entry;         /* by DWARF, the address at which the real function starts */
    enum source_origin origin;
    bool is_wrapper;                   /* one that its runtime leaves out of its own stacks */
    const struct extra_format *format; /* for SOURCE_EXTRA_TABLE; else NULL */
};

struct lines_runs {
    ARRAY(uint64_t) addresses;
};

#define LINES_CHECKSUM_SIZE 16

/* What a build says of one of its source files. */
struct lines_source {
    uint64_t built_at; /* in nanoseconds of UTC; 0 if unknown */
    bool has_checksum;
    uint8_t checksum[LINES_CHECKSUM_SIZE]; /* MD5 */
};

struct lines;

int lines_create(const struct lines_options *options, struct lines **result);
void lines_destroy(struct lines *lines);

/*
 * Gives the real function, and then each one that is inlined into the last, all valid until the
 * next call. Returns how many, which is 0 if nothing is known, or -ENOMEM.
 */
int lines_find(struct lines *lines, const struct lines_query *query,
               const struct source_frame **frames);

/*
 * Adds an address for each run of instructions that have one place in the source, within the real
 * function at the query's address. Only DWARF gives any.
 */
int lines_list_runs(struct lines *lines, const struct lines_query *query, struct lines_runs *runs);

/* For both, `path` is a `file` that lines_find gave for the query's address. */
void lines_describe_source(struct lines *lines, const struct lines_query *query, const char *path,
                           struct lines_source *source);
/* Asks the servers in DEBUGINFOD_URLS, if there are any. Returns a descriptor. */
int lines_fetch_source(struct lines *lines, const struct lines_query *query, const char *path);

/*
 * Opens a copy of the module that has its code, as a debug file does not. Returns a descriptor; or
 * -ESTALE if there is none, and another build has its path.
 */
int lines_open_code(struct lines *lines, const struct lines_query *query);

/* Of a module that lines_find was asked about. The query's address does not matter. */
enum lines_fault lines_fault_of(const struct lines *lines, const struct lines_query *query);

/* One line for the modules that had no debug info. */
void lines_warn_of_missing(const struct lines *lines);
