/*
 * The options that choose threads and stacks, which `top` shares with the commands that read
 * files. A filter points into `argv`, and at lists that are kept until the parser is next used. The
 * main thread's.
 */
#pragma once

#include "analysis/filter.h"
#include "cli/cli.h"

/* A child parser. Its input is a zeroed `struct profile_filter *`. */
extern const struct argp filter_parser;

/*
 * Takes the command line's next word if it goes on with a list of ids, as after `--pid $(pidof
 * nginx)`, and is not the name of a file. Returns NULL otherwise.
 */
char *filter_next_id(struct argp_state *state);

/* Returns the text, or exits if it is empty. */
const char *filter_parse_name(const char *option, const char *text);
