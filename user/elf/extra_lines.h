/*
 * The source lines and inlined calls of one function, as an extra table has them. The table's
 * format fills it in, and any thread may then search it. Zeroed, it covers no address.
 */
#pragma once

#include "base/array.h"
#include "base/buffer.h"

#define EXTRA_MAX_SCOPES 256

/* Code from `start` up to the next run's. Texts are offsets in the function's `texts`. */
struct extra_run {
    uint32_t start; /* from the function's */
    uint32_t file;
    uint32_t line;
    uint32_t call; /* an index in `calls`; beyond them if the table is damaged */
};

struct extra_call {
    uint32_t name;
    uint32_t start_line;
    uint32_t site; /* the offset of code that has the position of the call */
    bool is_wrapper;
};

struct extra_lines {
    uint64_t start;
    uint64_t size;
    ARRAY(struct extra_run) runs;
    /* The function itself, and then each inlined call, after the one that it is inlined into. */
    ARRAY(struct extra_call) calls;
    struct buffer texts; /* each ends with a NUL */
};

/* A function that is active at an address. The texts belong to the lines, and may be long. */
struct extra_scope {
    const char *name;
    const char *file;
    uint32_t line;
    uint32_t start_line; /* 0 if unknown */
    bool is_wrapper;     /* made by the compiler, and hidden from the runtime's own stacks */
};

void extra_lines_deinit(struct extra_lines *lines);
size_t extra_lines_bytes(const struct extra_lines *lines);

/* Gives up to EXTRA_MAX_SCOPES, innermost first; 0 for code that has no line, or damaged ones. */
size_t extra_lines_find(const struct extra_lines *lines, uint64_t address,
                        struct extra_scope *scopes);
