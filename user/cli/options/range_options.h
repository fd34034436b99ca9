/* --from and --to. The main thread's. */
#pragma once

#include "analysis/range.h"
#include "cli/cli.h"

/* A child parser. Its input is a zeroed `struct wanted_range *`. */
extern const struct argp range_parser;

/*
 * For a parser that has such options under other names. Sets an edge to the option's argument, with
 * the words after it if they are more of one clock time. Both exit on wrong usage.
 */
void range_options_set(struct wanted_range *range, enum range_edge edge, const char *option,
                       const char *argument, struct argp_state *state);
void range_options_check(const struct wanted_range *range, const char *from, const char *to);
