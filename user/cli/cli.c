#include "cli/cli.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/shortage.h"
#include "base/text.h"
#include "control/option_values.h"

int cli_fail(const struct error *error)
{
    fflush(stdout);
    fprintf(stderr, "ringside: %s\n", error->text);
    return EXIT_FAILED;
}

int cli_fail_to_run(int status, const struct error *error)
{
    cli_fail(error);
    return status == -ENOENT    ? EXIT_NOT_FOUND
           : status == -ENOEXEC ? EXIT_NOT_RUNNABLE
                                : EXIT_FAILED;
}

static _Noreturn void out_of_memory(void)
{
    /* Several threads can get here, and the first one ends them all. */
    static atomic_flag told;
    while (atomic_flag_test_and_set(&told))
        pause();
    fputs("ringside: out of memory; what was written so far is not the whole result\n", stderr);
    _exit(EXIT_FAILED);
}

void cli_out_of_memory(void)
{
    /* The command's own policy comes first, since diff has another exit status. */
    shortage_note();
    out_of_memory();
}

static void *allocate_for_json(size_t size)
{
    void *block = malloc(size);
    if (!block)
        shortage_note();
    return block;
}

void cli_prepare_for_shortage(bool bears_it)
{
    shortage_set_policy(out_of_memory, !bears_it);
    json_set_alloc_funcs(allocate_for_json, free);
}

static const char *blamed;

void cli_blame(const char *source)
{
    blamed = source;
}

void cli_usage_error(const char *format, ...)
{
    struct error text;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text.text, sizeof(text.text), format, arguments);
    va_end(arguments);
    struct error error;
    error_format(&error, "%s%s%s", blamed ? blamed : "", blamed ? ": " : "", text.text);
    cli_fail(&error);
    exit(EXIT_USAGE);
}

/* Without an error stream, argp adds no second line to getopt's. */
static error_t parse_outermost(int key, char *argument __attribute__((unused)),
                               struct argp_state *state)
{
    if (key != ARGP_KEY_INIT)
        return ARGP_ERR_UNKNOWN;
    state->err_stream = NULL;
    state->child_inputs[0] = state->input;
    return 0;
}

static struct {
    struct buffer start; /* the program and the command */
    struct buffer rest;
} typed;

static void put_shell_word(struct buffer *out, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                                "_-+=/.,:@%";
    const char *quote = *word && !word[strspn(word, plain)] ? "" : "'";
    buffer_printf(out, "%s%s", out->size ? " " : "", quote);
    for (size_t length; *word; word += length + (word[length] != '\0')) {
        length = strcspn(word, "'");
        text_put_escaped(out, word, length);
        buffer_put_text(out, word[length] ? "'\\''" : "");
    }
    buffer_put_text(out, quote);
}

void cli_keep_command(int argc, char **argv)
{
    for (int i = 0; i < argc; i++)
        put_shell_word(i < 2 ? &typed.start : &typed.rest, argv[i]);
}

const char *cli_command_with(const char *option)
{
    static struct buffer whole;
    whole.size = 0;
    buffer_put_text(&whole, buffer_text(&typed.start));
    if (option)
        buffer_printf(&whole, " %s", option);
    if (typed.rest.size)
        buffer_printf(&whole, " %s", buffer_text(&typed.rest));
    return buffer_text(&whole);
}

void cli_parse(const struct argp *parser, int argc, char **argv, void *input)
{
    static char name[64];
    snprintf(name, sizeof(name), "ringside %s", argv[0]);
    argv[0] = name;
    const struct argp outermost = {.parser = parse_outermost,
                                   .children = (const struct argp_child[]){{.argp = parser}, {0}}};
    int next = argc;
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0 && argv[i][0] == '-'; i++)
        if (strcmp(argv[i], "-h") == 0)
            argv[i] = "--help";
    error_t failure = argp_parse(&outermost, argc, argv, ARGP_IN_ORDER, &next, input);
    if (failure == ENOMEM)
        cli_out_of_memory();
    if (failure)
        exit(EXIT_USAGE);
    if (next < argc)
        cli_usage_error("unexpected argument '%s'; see `%s --help`", argv[next], name);
}

void cli_check_usage(int status, const struct error *error)
{
    if (status == -ENOMEM)
        exit(cli_fail(error));
    if (status)
        cli_usage_error("%s", error->text);
}

static uint64_t read_number(const char *option, const char *text, struct option_spec spec)
{
    uint64_t number = 0;
    struct error error;
    spec.highest = spec.highest ? spec.highest : UINT64_MAX;
    int status = option_read_number(&spec, option, text, &number, &error);
    if (status == -ENOMEM)
        cli_out_of_memory();
    cli_check_usage(status, &error);
    return number;
}

uint64_t cli_count(const char *option, const char *text, uint64_t lowest, uint64_t highest)
{
    return read_number(
        option, text,
        (struct option_spec){.type = OPTION_TYPE_INTEGER, .lowest = lowest, .highest = highest});
}

uint64_t cli_duration(const char *option, const char *text)
{
    return read_number(option, text, (struct option_spec){.type = OPTION_TYPE_DURATION});
}

uint64_t cli_positive_duration(const char *option, const char *text)
{
    return read_number(option, text,
                       (struct option_spec){.type = OPTION_TYPE_DURATION, .lowest = 1});
}

uint64_t cli_size(const char *option, const char *text)
{
    return read_number(option, text, (struct option_spec){.type = OPTION_TYPE_SIZE, .lowest = 1});
}

uint64_t cli_size_with_unit(const char *option, const char *text)
{
    return read_number(
        option, text, (struct option_spec){.type = OPTION_TYPE_SIZE, .lowest = 1, .deletes = true});
}

void cli_refuse_terminal(void)
{
    if (isatty(STDOUT_FILENO))
        cli_usage_error(
            "a trace is binary, and standard output is a terminal; redirect it, or give -o FILE");
}

int cli_catch_endings(void)
{
    sigset_t caught;
    sigemptyset(&caught);
    sigaddset(&caught, SIGINT);
    sigaddset(&caught, SIGTERM);
    /* Under nohup, a hang-up is to change nothing. */
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaddset(&caught, SIGHUP);
    sigprocmask(SIG_BLOCK, &caught, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    return signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
}

int cli_close_output(FILE *out, const char *name)
{
    bool failed = ferror(out);
    failed |= (out == stdout ? fflush(out) : fclose(out)) != 0;
    if (!failed)
        return EXIT_DONE;
    struct error error;
    error_format(&error, "cannot write %s: %m", name);
    return cli_fail(&error);
}

json_t *cli_json_number(uint64_t value)
{
    return value <= INT64_MAX ? json_integer((json_int_t)value) : json_sprintf("0x%" PRIx64, value);
}

void cli_print_json(json_t *object, bool pretty)
{
    json_dumpf(object, stdout, JSON_REAL_PRECISION(10) | (pretty ? JSON_INDENT(2) : JSON_COMPACT));
    putchar('\n');
    json_decref(object);
}
