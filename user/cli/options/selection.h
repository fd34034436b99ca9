/*
 * The trace and the part of it that `report`, `diff` and `export` work on. It points into `argv`,
 * and at lists that the parsers keep until they are next used. The main thread's.
 */
#pragma once

#include "analysis/profile.h"
#include "cli/cli.h"
#include "symbols/lines.h"

#define SELECTION_MAX_FOLDERS 16
#define SELECTION_DEFAULT_LIMIT 25

struct selection {
    struct trace_paths paths;
    struct profile_filter filter;
    bool has_waits;
    struct lines_options lines; /* the filter points here, so a selection must not move */
    const char *folders[SELECTION_MAX_FOLDERS];
    const char *source_folders[SELECTION_MAX_FOLDERS];
    size_t source_folder_count;
};

/* How the help of a command with FILE explains it. */
#define SELECTION_FILE_HELP                                                                        \
    "FILE is " DEFAULT_TRACE " unless given; - is standard input. Several traces, or a folder of " \
    "them, are read as one."

/* A child parser for the optional FILEs. Its input is a zeroed `struct trace_paths *`. */
extern const struct argp selection_file_parser;
/* A child parser. Its input is a zeroed `struct selection *`. */
extern const struct argp selection_parser;
/* selection_parser without FILE, for a command that sets the paths itself. */
extern const struct argp selection_filter_parser;

/*
 * A child parser for --no-limits, of which selection_file_parser is the parent. Its input is a
 * `bool *`.
 */
extern const struct argp selection_limits_parser;

/*
 * Puts the limits in force for the rest of the process, which ends with `exit_status` if it passes
 * the one on memory or time. Returns NULL, and does nothing, if they `are_lifted`.
 */
struct read_limits *selection_begin_limits(bool are_lifted, int exit_status);

/* As cli_fail, for an error in reading these. */
int selection_fail(struct trace_paths paths, struct error *error);

/* As selection_fail, for an error with this code, which may be a mistake on the command line. */
int selection_fail_with(struct trace_paths paths, int status, struct error *error);

/* What --source-dir does, for a command that has it. Exits unless it is a folder. */
void selection_add_source_folder(struct selection *selection, const char *folder);

/* What --lines does. */
void selection_want_lines(struct selection *selection);

/*
 * For a command that shows only the measure, by thread and stack: lets the index shorten the read.
 */
void selection_allow_skipping(struct selection *selection);

/* Each exits if `text` is not what the option takes. A limit of 0 rows becomes SIZE_MAX. */
size_t selection_parse_limit(const char *text);
double selection_parse_percent(const char *option, const char *text);

/* Loads it, and says why if it is empty. Returns an exit status. */
int selection_load(const struct selection *selection, struct profile *profile);

/* Call after the results are written: reports a trace that is not whole. Returns an exit status. */
int selection_finish(const struct summary *summary, FILE *out, const char *name);
