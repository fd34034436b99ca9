/*
 * What the commands share. Each takes its own name as argv[0], and returns the exit status. The
 * parsing keeps state, and is for the main thread.
 */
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
int cli_annotate(int argc, char **argv);
int cli_top(int argc, char **argv);
int cli_diff(int argc, char **argv);
int cli_export(int argc, char **argv);
int cli_info(int argc, char **argv);
int cli_dump(int argc, char **argv);
int cli_snapshot(int argc, char **argv);
int cli_suspend(int argc, char **argv);
int cli_doctor(int argc, char **argv);
int cli_daemon(int argc, char **argv);
int cli_ctl(int argc, char **argv);

/* Prints the error's line, and returns EXIT_FAILED. */
int cli_fail(const struct error *error);
/* Prints an error of os/command.h, and returns the status that a shell would give. */
int cli_fail_to_run(int status, const struct error *error);
/*
 * Unless the command `bears_it`, a refusal of memory ends it, rather than leave a gap in its
 * output.
 */
void cli_prepare_for_shortage(bool bears_it);
/* Ends the command for want of memory, even one that bears a shortage. */
_Noreturn void cli_out_of_memory(void);
/* Prints one line, and exits with EXIT_USAGE. */
_Noreturn void cli_usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Exits unless `status` is 0: with EXIT_FAILED for -ENOMEM, and else as cli_usage_error does. */
void cli_check_usage(int status, const struct error *error);
/* Names the variable now being parsed, for usage errors to start with; NULL is the command line. */
void cli_blame(const char *source);

/* Keeps the whole command line, before any parser changes it. */
void cli_keep_command(int argc, char **argv);
/* That command line as a shell takes it, with one more option unless NULL. Valid until next time.
 */
const char *cli_command_with(const char *option);

/* Exits on wrong usage, and after --help. */
void cli_parse(const struct argp *parser, int argc, char **argv, void *input);

/* Each exits if `text` is not what `option` takes. */
uint64_t cli_count(const char *option, const char *text, uint64_t lowest, uint64_t highest);
uint64_t cli_duration(const char *option, const char *text);
uint64_t cli_positive_duration(const char *option, const char *text);
uint64_t cli_size(const char *option, const char *text);
/* For a limit past which data is thrown away, where a guess at the unit would lose it. */
uint64_t cli_size_with_unit(const char *option, const char *text);

/* Exits if standard output, where a trace is to go, is a terminal. */
void cli_refuse_terminal(void);

/*
 * Returns a signalfd for the signals that ask us to end. A closed pipe or a file's size limit
 * becomes an error of writing.
 */
int cli_catch_endings(void);

/* Closes the stream that results went to, and reports any failure to write them. */
int cli_close_output(FILE *out, const char *name);

/* jansson's integers are signed, so the few numbers beyond them, all addresses, become hex text. */
json_t *cli_json_number(uint64_t value);
/* Prints the object on a line or, with `pretty`, on several; and frees it. */
void cli_print_json(json_t *object, bool pretty);
