/*
 * An argp parser that is made from a table of options, and gathers what is typed into the
 * protocol's object. It exits on wrong usage. The main thread's.
 */
#pragma once

#include <argp.h>

#include "base/array.h"
#include "control/option_apply.h"

/* The group in --help of OPTION_SECTION_HOW, for other parsers' options to join. */
#define HELP_GROUP_HOW 2

struct option_parser {
    struct argp argp; /* a child parser, whose input is this struct */
    const struct option_table *table;
    json_t *given;
    json_t *variables; /* what came before option_parser_end_variables; or NULL */
    int after_pids;    /* the index of the argument that follows the last PID */
    unsigned pids_option;
    ARRAY(struct argp_option) rows;
    ARRAY(char *) negations; /* the rows' names that start with "no-" */
};

/* With OPTIONS_CHANGEABLE, it also takes the --no-NAME of flags. Zeroed is safe to deinit. */
void option_parser_init(struct option_parser *parser, const struct option_table *table,
                        enum option_scope scope);
void option_parser_deinit(struct option_parser *parser);

/* Gives an option by its key, as if it had been typed. `word` is NULL for a flag. */
void option_parser_give(struct option_parser *parser, const char *key, const char *word);

/* The options so far came from variables, and give way to those that follow. */
void option_parser_end_variables(struct option_parser *parser);
/* After the command line: adds to `given` the variables that it did not override. */
void option_parser_add_variables(struct option_parser *parser);

/* Whether the argument is a further PID of -p, as from an unquoted `-p $(pidof nginx)`. */
bool option_parser_continues_pids(const struct option_parser *parser, const char *argument,
                                  const struct argp_state *state);
