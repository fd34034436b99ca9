/*
 * The source files of an annotated function, and the lines of them that it spans. Zeroed, but for
 * `options` and `locations`, is empty. One thread at a time.
 */
#pragma once

#include "analysis/annotation.h"
#include "symbols/source_text.h"

struct excerpt_file {
    size_t path; /* an offset for locations_text */
    struct source_text text;
};

/* A hostile trace could name any number of large files. Those past this count as not found. */
#define EXCERPT_MAX_FILES 64

struct excerpt_files {
    struct source_text_options options;
    struct locations *locations;
    struct excerpt_file of[EXCERPT_MAX_FILES];
    size_t count;
};

void excerpt_files_deinit(struct excerpt_files *files);

/* Reads the file of a line, the first time. `address` is one of the line's, if the code is native.
 */
const struct source_text *excerpt_read(struct excerpt_files *files,
                                       const struct annotation_line *line, uint64_t address);
/* The same, at the address of the line's own location. */
const struct source_text *excerpt_read_line(struct excerpt_files *files,
                                            const struct annotation_line *line);

/* What a function has in one file: every line that it spans; or, with no text, those with weight.
 */
struct excerpt {
    size_t file;
    const struct source_text *text;
    ARRAY(struct annotation_line) lines; /* in order */
};

struct excerpts {
    ARRAY(struct excerpt) of; /* the file with the heaviest line first */
};

/* Returns 0 or -ENOMEM. */
int excerpts_init(struct excerpts *excerpts, struct excerpt_files *files,
                  const struct annotated *function);
void excerpts_deinit(struct excerpts *excerpts);
