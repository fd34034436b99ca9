/* The command line of `ringside record`. */
#pragma once

#include "os/command.h"
#include "record/recording.h"

struct record_options {
    struct engine_options engine;
    struct perf_sampling sampling;
    enum rs_unwind unwind;
    enum rs_scope scope;
    struct pid_list pids;
    const char *cgroup;
    struct command_options command;
    uint64_t duration; /* 0 for no limit */
    const char *output;
    bool quiet;
    bool has_target;
    struct buffer description; /* of the target */
};

/* Exits on wrong usage. The options point into `argv`. */
void record_options_parse(struct record_options *options, int argc, char **argv);
void record_options_deinit(struct record_options *options);
