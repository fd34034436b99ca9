/* What the commands share. Each takes its own name as argv[0], and returns the exit status. */
#pragma once

#include <argp.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define DEFAULT_TRACE "ringside.trace"

enum exit_status {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_NOT_RUNNABLE = 126,
    EXIT_NOT_FOUND = 127,
};

int cli_record(int argc, char **argv);
int cli_report(int argc, char **argv);
int cli_top(int argc, char **argv);
int cli_diff(int argc, char **argv);
int cli_export(int argc, char **argv);
int cli_info(int argc, char **argv);
int cli_dump(int argc, char **argv);
int cli_snapshot(int argc, char **argv);
int cli_suspend(int argc, char **argv);
int cli_doctor(int argc, char **argv);

/* Prints the error's line, and returns EXIT_FAILED. */
int cli_fail(const struct error *error);
/* Prints one line, and exits with EXIT_USAGE. */
_Noreturn void cli_usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Exits on wrong usage, and after --help. */
void cli_parse(const struct argp *parser, int argc, char **argv, void *input);

/* Each exits if `text` is not what `option` takes. */
uint64_t cli_count(const char *option, const char *text, uint64_t lowest, uint64_t highest);
uint64_t cli_duration(const char *option, const char *text);
uint64_t cli_size(const char *option, const char *text);

/* A child parser for the optional FILE. Its input is a `const char **`. */
extern const struct argp cli_file_parser;

/* Closes the stream that results went to, and reports any failure to write them. */
int cli_close_output(FILE *out, const char *name);

/* jansson's integers are signed, so the few numbers beyond them, all addresses, become hex text. */
json_t *cli_json_number(uint64_t value);
/* Prints the object on a line or, with `pretty`, on several; and frees it. */
void cli_print_json(json_t *object, bool pretty);
