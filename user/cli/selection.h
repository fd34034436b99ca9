/* The trace and the part of it that `report` and `export` work on. */
#pragma once

#include "analysis/profile.h"
#include "cli/cli.h"

struct selection {
    const char *path;
    struct profile_filter filter;
    enum measure measure;
};

/* A child parser. Its input is a zeroed `struct selection *`. */
extern const struct argp selection_parser;

/* Loads it, and says why if it is empty. Returns an exit status. */
int selection_load(const struct selection *selection, struct profile *profile);

/* Call after the results are written: reports a trace that is not whole. Returns an exit status. */
int selection_finish(const struct trace_progress *progress, FILE *out, const char *name);
