/*
 * The options that say what to record and how, which `record`, `ctl` and `daemon` share. They own
 * their PIDs and description. The main thread's.
 */
#pragma once

#include <argp.h>

#include "os/command.h"
#include "recording/recording.h"

enum record_target_key {
    OPTION_CGROUP = 0x180,
    OPTION_NO_INHERIT,
};

/* The rows of an argp_option list that choose running processes; `top` has them too. */
/* clang-format off */
#define RECORD_TARGET_OPTIONS(group)                                                               \
    {"pid", 'p', "PID[,PID...]", 0, "Running processes, and all their descendants", group},        \
    {"no-inherit", OPTION_NO_INHERIT, NULL, 0, "Leave those descendants out", group},              \
    {"cgroup", OPTION_CGROUP, "PATH", 0, "A cgroup or systemd unit, and those below it", group},   \
    {"all-cpus", 'a', NULL, 0, "Every process in this PID namespace and those below it", group}
/* clang-format on */

struct record_options {
    struct engine_options engine;
    struct perf_sampling sampling; /* what was not given is 0 */
    enum rs_unwind unwind;
    bool has_unwind;
    bool async;
    unsigned async_groups; /* 0 if they were not given */
    enum rs_scope scope;
    struct pid_list pids;
    int after_pids; /* the index of the argument that follows the last PID */
    bool no_inherit;
    const char *cgroup;
    struct command_options command;
    uint64_t duration; /* 0 for no limit */
    const char *output;
    bool output_is_default;
    bool arguments; /* as in export_options */
    bool quiet;
    bool has_target;
    struct buffer description; /* of the target */
    /* These came from variables, and give way to the command line. */
    bool target_is_default;
    bool rate_is_default;
};

/*
 * Child parsers, whose input is the options, zeroed. They exit on wrong usage, and leave pointers
 * into `argv`. The first has what `ctl set` can change; the second has that and all the rest.
 */
extern const struct argp record_settings_parser;
extern const struct argp record_options_parser;

/* Whether the argument is a further PID of -p, as from an unquoted `-p $(pidof nginx)`. */
bool record_options_continue_pids(const struct record_options *options, const char *argument,
                                  const struct argp_state *state);

/* Exits if they do not go together. */
void record_options_check(const struct record_options *options);
/* For `record` itself: parses, checks, and fills in the defaults. */
void record_options_parse(struct record_options *options, int argc, char **argv);
void record_options_deinit(struct record_options *options);
