/*
 * The command line of `ringside ctl`, and the request that it stands for. The options own the
 * request. The main thread's.
 */
#pragma once

#include "cli/options/start_options.h"

struct ctl_options {
    const char *socket;
    char *socket_variable; /* owned; may be NULL */
    const char *verb;
    const char *name;
    json_t *request;
    bool json;
    const char *output; /* of a verb whose reply is a trace */
    struct start_options start;
    bool no_off_cpu;
    bool no_async;
};

/* Exits on wrong usage. The options point into `argv`. */
void ctl_options_parse(struct ctl_options *options, int argc, char **argv);
void ctl_options_deinit(struct ctl_options *options);
