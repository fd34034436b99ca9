/*
 * Source files as modules, for the frames that runtimes name themselves. All processes share them.
 * A module keeps its functions' names for as long as any stack refers to it, and an address in it
 * is a function and a line.
 *
 * The owner sets `shared`, and zeroes the rest. One thread at a time; the modules may be used from
 * any.
 */
#pragma once

#include "model/module.h"
#include "runtimes/shared.h"

#define SOURCE_LINE_BITS 24
#define SOURCE_MAX_LINE ((1u << SOURCE_LINE_BITS) - 1)
#define SOURCE_INLINED (1ull << 40)

struct source_files {
    struct runtime_shared *shared; /* borrowed */
    struct map modules;            /* by a hash of the language and the path */
};

/* A function as a runtime tells of it. */
struct source_place {
    const char *language; /* as in a trace's frames; a literal */
    const char *path;     /* in brackets, such as "[ruby]", for a function that has no file */
    const char *name;     /* "" if it is unknown */
    uint32_t first_line;  /* 0 if it is unknown */
};

struct source_function {
    struct module *file; /* borrowed until the next sweep; NULL without memory */
    uint32_t number;
};

void source_files_deinit(struct source_files *sources);
/* Drops the modules that nothing else holds. */
void source_files_sweep(struct source_files *sources);
/* Finds or adds it. */
struct source_function source_files_add(struct source_files *sources, struct source_place place);

/* `line` is 0 if it is unknown. */
static inline struct code_address source_frame(struct source_function function, uint32_t line,
                                               bool is_inlined)
{
    return (struct code_address){function.file, (is_inlined ? SOURCE_INLINED : 0) |
                                                    (uint64_t)function.number << SOURCE_LINE_BITS |
                                                    (line <= SOURCE_MAX_LINE ? line : 0)};
}
