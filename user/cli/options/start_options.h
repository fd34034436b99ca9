/*
 * The options of a recording in the daemon, which `ctl start` and `daemon` share. They own `given`.
 * The main thread's.
 */
#pragma once

#include "cli/options/record_options.h"
#include "control/protocol.h"

struct start_options {
    struct record_options record;
    json_t *given; /* the protocol's options that only the daemon has */
    const char *save_dir;
};

/* A child parser, whose input is the options, zeroed. It has record's as well. */
extern const struct argp start_options_parser;

/* These exit on wrong usage. The options that `set` takes; and all of them, with their defaults. */
json_t *start_options_settings(struct record_options *options);
json_t *start_options_json(struct start_options *options, const char *name, uint64_t memory);

void start_options_deinit(struct start_options *options);
