/*
 * Options that come from the environment: --ring-size is RINGSIDE_RING_SIZE, and so on. The main
 * thread's.
 */
#pragma once

#include <argp.h>

#include "base/array.h"

/*
 * Options that the parser must know. The first has a variable's name, and stands before the option
 * that came from it. The second stands after the variables, and before the command line.
 */
#define VARIABLES_SOURCE "from-variable"
#define VARIABLES_END "end-of-variables"

struct arguments {
    ARRAY(char *) list; /* owned; NULL follows the last */
};

/* The command line, with an option before it for each variable of the parser and its children. */
void variables_read(struct arguments *arguments, const struct argp *parser, int argc, char **argv);
void arguments_deinit(struct arguments *arguments);
