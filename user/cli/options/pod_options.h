/* The daemon's options for running in a Kubernetes pod. The main thread's. */
#pragma once

#include "cli/options/record_options.h"
#include "daemon/daemon.h"

struct pod_options {
    bool sidecar;
    struct containers_options place;
};

/* A child parser, whose input is the options, zeroed. It leaves pointers into `argv`. */
extern const struct argp pod_options_parser;

/*
 * A sidecar that exits keeps its pod from starting. So if `words` have --sidecar, then from this
 * call to the next, an exit with a failure waits for SIGTERM instead.
 */
void pod_options_begin_set_up(char *const *words);
void pod_options_end_set_up(void);

/* Fills in what they imply, and the default budget. Exits on wrong usage. */
void pod_options_apply(const struct pod_options *options, struct record_options *record,
                       struct daemon_options *daemon);
