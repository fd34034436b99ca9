/*
 * Finds the debug info of a file that may itself be gone, by its build id: beside it, in the user's
 * folders, under /usr/lib/debug, and last through debuginfod. One thread at a time.
 */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "symbols/lines.h"

/* The caller sets `options`, and zeroes the rest. */
struct lines_search {
    struct lines_options options;
    bool has_scanned;
    struct map scanned; /* paths in the folders, by a hash of the build id and of what it has */
    bool has_tried_client;
    void *library;
    struct debuginfod_client *client;
};

enum lines_content {
    LINES_NOTHING,
    LINES_SYMBOLS,
    LINES_DWARF,
};

struct lines_found {
    int fd; /* the caller's to close; -1 if there is nothing */
    enum lines_content content;
    int extra_fd; /* like `fd`, for a file with an extra table, which a debug file lacks */
    bool saw_this_build;
    bool saw_other_build; /* at the file's own path */
};

void lines_search_deinit(struct lines_search *search);

/* The query's build id, or else its extra id. */
const char *lines_identity(const struct lines_query *query);

/* Gives the file with the most in it, among those with exactly the query's identity. */
struct lines_found lines_search(struct lines_search *search, const struct lines_query *query);
/* As lines_open_code. */
int lines_search_code(struct lines_search *search, const struct lines_query *query);
/* Asks the servers for a source file of a build. Returns a descriptor. */
int lines_search_source(struct lines_search *search, const char *build_id, const char *path);
