/*
 * One side of a comparison: its profile, and whether its traces are runs of a command from start to
 * end. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "analysis/profile.h"
#include "analysis/programs.h"

/* What each of the traces covers; where they differ, the last of these. */
enum side_kind {
    SIDE_WHOLE_RUNS, /* all the work of a command */
    SIDE_CUT_RUNS,   /* a command from its start, which had not ended */
    SIDE_PERIOD,     /* some time in the life of whatever was running */
};

struct side {
    struct profile profile;
    struct stream *stream; /* at its end; its locations know the builds */
    struct programs programs;
    enum side_kind kind;
    uint64_t statuses[2]; /* the first two exit statuses of its runs that differ */
    size_t status_count;
    bool has_commands;  /* some traces are of a command */
    bool has_others;    /* some are of other targets */
    ARRAY(double) runs; /* each trace's total of the measure; snapshots are left out */
};

/* Call side_deinit after a failure too. */
int side_load(struct side *side, struct trace_paths paths, const struct profile_filter *filter,
              struct error *error);
void side_deinit(struct side *side);
