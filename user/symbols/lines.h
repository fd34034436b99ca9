/*
 * Source lines and inlined functions for the addresses of a trace, from whatever debug info this
 * machine can find. Each module is looked for once. One thread at a time.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct lines_options {
    const char *const *folders; /* where else to look; borrowed */
    size_t folder_count;
};

struct lines_query {
    const char *path;     /* on the recording host */
    const char *build_id; /* hexadecimal */
    uint64_t address;     /* the file's own */
    bool wants_name;      /* for the real function; inlined ones always get theirs */
};

/* The texts are the file's own, not escaped, and "" if unknown. */
struct source_frame {
    const char *name;
    const char *file;
    uint32_t line;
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

/* One line for the modules that had no debug info. */
void lines_warn_of_missing(const struct lines *lines);
