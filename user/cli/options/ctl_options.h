/*
 * The command line of `ringside ctl`, and the request that it stands for. The options own the
 * request. The main thread's.
 */
#pragma once

#include "analysis/range.h"
#include "cli/options/record_options.h"
#include "control/protocol.h"

struct ctl_options {
    const char *socket;
    char *socket_variable; /* owned; may be NULL */
    const char *verb;
    const char *name;
    json_t *request;
    bool json;
    struct wanted_range range;    /* only for `save`; the request does not have it yet */
    const char *output;           /* of a verb whose reply is a trace */
    struct record_options start;  /* only for that verb */
    struct option_parser changes; /* only for `set` */
};

/* Exits on wrong usage. The options point into `argv`. */
void ctl_options_parse(struct ctl_options *options, int argc, char **argv);
void ctl_options_deinit(struct ctl_options *options);
