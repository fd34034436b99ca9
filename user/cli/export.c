/* ringside export */
#include "cli/export.h"

#include <signal.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "os/output.h"

struct export_options {
    struct selection selection;
    const struct export_format *format;
    const char *output;
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct export_options *options = state->input;
    struct error error;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->selection;
        return 0;
    case 'f':
        options->format = export_find_format(argument, &error);
        if (!options->format)
            cli_usage_error("%s", error.text);
        return 0;
    case 'o':
        options->output = argument;
        return 0;
    case ARGP_KEY_END:
        if (!options->format)
            options->format = export_format_of_file(options->output, &error);
        if (!options->format)
            cli_usage_error("%s", error.text);
        if (options->format->binary && strcmp(options->output, "-") == 0 && isatty(STDOUT_FILENO))
            cli_usage_error("%s is binary, and standard output is a terminal; give -o FILE",
                            options->format->name);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp_option option_list[] = {
    {"format", 'f', "FORMAT", 0,
     "html, pprof, perfetto, folded or perf-script. Without it, the end of OUT decides: .html, "
     ".pb.gz, .pftrace, .folded or .perf",
     0},
    {"output", 'o', "OUT", 0, "Where to write (standard output)", 0},
    {0},
};

static const struct argp parser = {
    .options = option_list,
    .parser = parse_option,
    .doc = "Write a trace as a web page, or for another tool. FILE is " DEFAULT_TRACE
           " unless given; - is standard input.\vExamples:\n  ringside export -o profile.html\n"
           "  ringside export --lines -o profile.pb.gz server.trace\n"
           "  ringside export --format folded --measure off-cpu",
    .children = (const struct argp_child[]){{.argp = &selection_parser}, {0}},
};

static bool is_same_file(const char *left, const char *right)
{
    struct stat a;
    struct stat b;
    return stat(left, &a) == 0 && stat(right, &b) == 0 && S_ISREG(a.st_mode) &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static void close_stream(struct stream **stream)
{
    stream_close(*stream);
}

int export_selection(const struct selection *selection, const struct export_format *format,
                     const char *path)
{
    /* So that a limit on file size is an error like a full disk. */
    signal(SIGXFSZ, SIG_IGN);
    struct error error;
    CLEANUP(close_stream) struct stream *stream = NULL;
    CLEANUP(output_file_deinit) struct output_file file = {0};
    if (stream_open(selection->path, &selection->filter, &stream, &error) ||
        output_file_open(&file, path, &error))
        return cli_fail(&error);
    CLEANUP(export_job_deinit)
    struct export_job job = {.stream = stream, .measure = selection->measure, .error = &error};
    if (export_write(format, &job, file.stream) || output_file_commit(&file, &error) ||
        summary_check_ending(&job.profile.summary.progress, &error))
        return cli_fail(&error);
    if (job.profile.total[job.measure] == 0)
        log_warning("%s", profile_explain_empty(&job.profile, job.measure));
    return EXIT_DONE;
}

int cli_export(int argc, char **argv)
{
    struct export_options options = {.output = "-"};
    cli_parse(&parser, argc, argv, &options);
    if (is_same_file(options.output, options.selection.path))
        cli_usage_error("%s is the trace itself; choose another file with -o", options.output);
    return export_selection(&options.selection, options.format, options.output);
}
