/*
 * The files that a recording has written, the one in hand included, and a range of them as one
 * trace. All of it reads the disk, so none is for the control thread. One thread at a time.
 *
 * Order of calls: init; perhaps choose, and then write; deinit.
 */
#pragma once

#include "analysis/catalog.h"
#include "analysis/range.h"
#include "output/storage.h"

/* The texts are borrowed. */
struct kept_files_options {
    const char *recording;
    const char *output; /* a folder if the recording rotates, and else a file */
    bool rotates;
    size_t memory; /* for the list of files, and as much again for one file's definitions */
};

/* Zeroed has no files. */
struct kept_files {
    struct clock_map clocks;

    /* The rest is private. */
    struct kept_files_options options;
    struct catalog catalog;
    struct trace_reader *reader;
    uint64_t from; /* on the catalog's clock */
    uint64_t to;
};

/* Having no file is no failure. Call kept_files_deinit after a failure too. */
int kept_files_init(struct kept_files *files, const struct kept_files_options *options,
                    struct error *error);
void kept_files_deinit(struct kept_files *files);

/* There must be files. Fails as wanted_range_resolve does. This one reads nothing. */
int kept_files_choose(struct kept_files *files, const struct wanted_range *range,
                      struct error *error);
int kept_files_write(struct kept_files *files, struct storage *storage);
