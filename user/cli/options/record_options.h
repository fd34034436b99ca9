/*
 * The command line that `record`, `ctl start` and `daemon` share: a table of a recording's options,
 * a command, and the few options that the control protocol does not have. The main thread's.
 */
#pragma once

#include "cli/options/option_parser.h"
#include "os/command.h"
#include "recording/options.h"
#include "recording/recording.h"

enum record_target_key {
    OPTION_CGROUP = 0x180,
    OPTION_NO_INHERIT,
};

/* Rows of an argp_option list that choose running processes, for `top` to pass on to `record`. */
/* clang-format off */
#define RECORD_ROW_OF(key, group, name, letter, argument, help) \
    {name, (key) + (letter), argument, 0, help, group}
#define RECORD_ROW(key, group, words) RECORD_ROW_OF(key, group, words)
#define RECORD_TARGET_OPTIONS(group)                               \
    RECORD_ROW(0, group, TARGET_PID_WORDS),                        \
    RECORD_ROW(0, group, TARGET_TID_WORDS),                        \
    RECORD_ROW(0, group, NARROWING_USER_WORDS),                    \
    RECORD_ROW(0, group, NARROWING_CPU_WORDS),                     \
    RECORD_ROW(OPTION_NO_INHERIT, group, TARGET_NO_INHERIT_WORDS), \
    RECORD_ROW(OPTION_CGROUP, group, TARGET_CGROUP_WORDS),         \
    RECORD_ROW(0, group, TARGET_ALL_WORDS)
/* clang-format on */

/* It points into itself and into `argv`, so it must not be moved. Zeroed is safe to deinit. */
struct record_options {
    struct argp argp; /* a child parser, whose input is this struct; it exits on wrong usage */
    struct argp_child children[2];
    struct option_parser parser;
    struct engine_options engine; /* only the ring size and the runtimes are filled in */
    struct command_options command;
    bool quiet;
};

void record_options_init(struct record_options *options, const struct option_table *table);
/* Call after parsing. Exits on wrong usage. */
void record_options_finish(struct record_options *options);
void record_options_deinit(struct record_options *options);

/* The whole command line of `record`. */
struct record_line {
    struct record_options options;      /* with the engine's options complete */
    struct recording_settings settings; /* always with an output */
    bool output_is_default;
    bool arguments; /* as in export_options */
};

/* Parses, checks, and fills in the defaults. Exits on wrong usage. */
void record_line_parse(struct record_line *line, int argc, char **argv);
void record_line_deinit(struct record_line *line);
