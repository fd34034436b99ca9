/*
 * Options that come from the environment: --ring-size is RINGSIDE_RING_SIZE, and so on. The main
 * thread's.
 */
#pragma once

#include <argp.h>

#include "base/array.h"
#include "base/buffer.h"
#include "base/error.h"

/*
 * Options that the parser must know. The first has a variable's name, and stands before the option
 * that came from it. The second stands after the variables, and before the command line.
 */
#define VARIABLES_SOURCE "from-variable"
#define VARIABLES_END "end-of-variables"

/* No option has it, since every user can read a command line. */
#define VARIABLES_TOKEN "RINGSIDE_TOKEN"

struct arguments {
    ARRAY(char *) list;  /* owned; NULL follows the last */
    struct buffer known; /* the names of the variables that mean something, with '=' round each */
    struct error fault;  /* empty unless a flag's variable says neither yes nor no */
};

/*
 * The command line, with an option before it for each variable of the parser and its children. The
 * caller reports the fault, since a sidecar must first arrange to stay up.
 */
void variables_read(struct arguments *arguments, const struct argp *parser, int argc, char **argv);
/* Names each RINGSIDE_ variable that nothing reads, which is most likely a misspelt one. */
void variables_warn_of_unknown(struct arguments *arguments);
void arguments_deinit(struct arguments *arguments);

/* The value without white space at its ends, for the caller to free. NULL if nothing is left. */
char *variables_get(const char *name);
