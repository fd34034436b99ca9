/*
 * Finds the debug info of a file that may itself be gone, by its build id: beside it, in the user's
 * folders, under /usr/lib/debug, and last through debuginfod. One thread at a time.
 */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "symbols/lines.h"

/* Zeroed, but for the options, is ready. */
struct lines_search {
    struct lines_options options;
    bool has_scanned;
    struct map scanned; /* by the hash of a build id: the path of such a file in the folders */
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
    bool saw_other_build; /* at the file's own path */
};

void lines_search_deinit(struct lines_search *search);

/* Gives the file with the most in it, among those with exactly this build id. */
struct lines_found lines_search(struct lines_search *search, const char *path,
                                const char *build_id);
