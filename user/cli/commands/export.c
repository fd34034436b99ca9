/* ringside export */
#include "cli/commands/export.h"

#include <errno.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "cli/commands/watchdog.h"
#include "export/training.h"
#include "os/user_file.h"

#define MAX_LABELS 64

enum {
    OPTION_LABEL = 0x100,
    OPTION_MAX_DEPTH,
    OPTION_MAX_SAMPLES,
    OPTION_ONE_MEASURE,
    OPTION_ARGUMENTS,
    OPTION_SOURCE,
    OPTION_SOURCE_DIR,
};

struct export_request {
    struct selection selection;
    const struct export_format *format;
    const char *output;
    struct export_options contents;
    struct export_label labels[MAX_LABELS];
};

/* Cuts the text in two. A key that is given again takes the later value. */
static void add_label(struct export_request *options, char *text)
{
    char *equals = strchr(text, '=');
    if (!equals || equals == text)
        cli_usage_error("--label takes KEY=VALUE, not '%s'", text);
    *equals = '\0';
    size_t at = 0;
    while (at < options->contents.label_count && strcmp(options->labels[at].key, text) != 0)
        at++;
    if (at == MAX_LABELS)
        cli_usage_error("give --label at most %d times", MAX_LABELS);
    options->labels[at] = (struct export_label){text, equals + 1};
    options->contents.labels = options->labels;
    options->contents.label_count = MAX(options->contents.label_count, at + 1);
}

static void want_source(struct export_request *options)
{
    options->contents.source = true;
    selection_want_lines(&options->selection);
}

static void add_source_folder(struct export_request *options, const char *folder)
{
    selection_add_source_folder(&options->selection, folder);
    options->contents.source_folders = options->selection.source_folders;
    options->contents.source_folder_count = options->selection.source_folder_count;
    want_source(options);
}

static bool is_for_a_store(const struct export_options *store)
{
    return store->label_count || store->max_depth || store->max_samples || store->one_measure;
}

static void check_measure(const struct export_format *format, const char *measure)
{
    if (training_is_needed(format) && measure && strcmp(measure, TRACE_DEFAULT_MEASURE) != 0)
        cli_usage_error("a compiler can use only CPU time, so %s takes no --measure %s",
                        format->name, measure);
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct export_request *options = state->input;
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
    case OPTION_ARGUMENTS:
        options->contents.arguments = true;
        return 0;
    case OPTION_SOURCE:
        want_source(options);
        return 0;
    case OPTION_SOURCE_DIR:
        add_source_folder(options, argument);
        return 0;
    case OPTION_LABEL:
        add_label(options, argument);
        return 0;
    case OPTION_MAX_DEPTH:
        options->contents.max_depth = cli_count("--max-depth", argument, 1, UINT32_MAX);
        return 0;
    case OPTION_MAX_SAMPLES:
        options->contents.max_samples = cli_count("--max-samples", argument, 1, UINT32_MAX);
        return 0;
    case OPTION_ONE_MEASURE:
        options->contents.one_measure = true;
        return 0;
    case ARGP_KEY_END:
        if (!options->format)
            options->format = export_format_of_file(options->output, &error);
        if (!options->format)
            cli_usage_error("%s", error.text);
        if (is_for_a_store(&options->contents) && !options->format->for_stores)
            cli_usage_error("--label, --max-depth, --max-samples and --one-measure are for pprof "
                            "and otlp, not %s",
                            options->format->name);
        if (options->contents.source && options->format->write != export_html)
            cli_usage_error("--source and --source-dir are for html, not %s",
                            options->format->name);
        check_measure(options->format, options->selection.filter.measure);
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
     "html, pprof, otlp, perfetto, folded or perf-script; or for a compiler, go-pgo or "
     "llvm-sample. Without it, the end of OUT decides: .html, .pb.gz, .otlp, .pftrace, .folded, "
     ".perf, .pgo or .afdo",
     0},
    {"output", 'o', "OUT", 0, "Where to write (standard output)", 0},
    {"arguments", OPTION_ARGUMENTS, NULL, 0, EXPORT_ARGUMENTS_HELP, 0},
    {"source", OPTION_SOURCE, NULL, 0,
     "In html, include the source text around the lines that ran; implies --lines", 0},
    {"source-dir", OPTION_SOURCE_DIR, "DIR", 0,
     "Look for source files under this folder too; implies --source, and may be repeated", 0},
    {NULL, 0, NULL, 0, "For a store of profiles, in pprof and otlp:", 1},
    {"label", OPTION_LABEL, "LABEL", 0, "Add KEY=VALUE to the profile; may be repeated", 1},
    {"max-depth", OPTION_MAX_DEPTH, "COUNT", 0, "Cut deeper stacks, and end them in [truncated]",
     1},
    {"max-samples", OPTION_MAX_SAMPLES, "COUNT", 0,
     "Keep this many distinct samples, by joining the lightest under [truncated]", 1},
    {"one-measure", OPTION_ONE_MEASURE, NULL, 0, "Write only the --measure, and not all of them",
     1},
    {0},
};

static const struct argp parser = {
    .options = option_list,
    .parser = parse_option,
    .doc = "Write a trace as a web page, or for another tool. " SELECTION_FILE_HELP
           "\vExamples:\n  ringside export -o profile.html\n"
           "  ringside export --source -o profile.html\n"
           "  ringside export --lines -o profile.pb.gz server.trace\n"
           "  ringside export -o default.pgo\n"
           "  ringside export --format folded --measure off-cpu",
    .children = (const struct argp_child[]){{&selection_parser, 0, "Of which part:", 2}, {0}},
};

static void refuse_to_replace(const char *trace, const char *output)
{
    struct stat a;
    struct stat b;
    if (stat(output, &a) == 0 && stat(trace, &b) == 0 && S_ISREG(a.st_mode) &&
        a.st_dev == b.st_dev && a.st_ino == b.st_ino)
        cli_usage_error("%s is the trace itself; choose another file with -o", output);
}

static void close_stream(struct stream **stream)
{
    stream_close(*stream);
}

/* A failure of `out` itself is left for the caller to find. */
static int write_within_limits(const struct export_format *format, struct export_job *job,
                               struct read_limits *limits, FILE *out)
{
    struct limited_output output = {out, limits};
    AUTO_FCLOSE FILE *limited = watchdog_limit_output(&output);
    if (!limited)
        return error_system(job->error, -ENOMEM, "export the trace");
    int status = export_write(format, job, limited);
    fflush(limited);
    if (status == 0 && limits && limits->is_passed)
        return error_system(job->error, -EFBIG, "export the trace");
    return status;
}

/* Whether an event that was sampled beside the written one is in the trace alone. */
static bool lacks_an_event(const struct export_job *job)
{
    array_for_each(measure, &job->profile.measures)
        if (measure->column != MEASURE_MAIN_COLUMN && measure->samples_in_range)
            return !job->stream->filter.all_measures;
    return false;
}

static void tell_of_omissions(const struct export_job *job, const struct export_format *format)
{
    const struct profile *profile = &job->profile;
    const struct profile_filter *filter = &job->stream->filter;
    profile_warn_of_omissions(profile);
    CLEANUP(buffer_deinit) struct buffer others = {0};
    if (!filter->all_measures && !filter->measure && !filter->event &&
        !training_is_needed(format) && profile_put_other_measures(profile, &others))
        log_notice("only %s was written; --measure can choose %s", profile->measure.name,
                   buffer_text(&others));
    if (profile->measure.total == 0)
        log_warning("%s", profile_explain_empty(profile, &profile->measure));
}

int export_selection(const struct selection *selection, const struct export_format *format,
                     const struct export_options *options, const char *path, bool *is_partial)
{
    /* So that a limit on file size is an error like a full disk. */
    signal(SIGXFSZ, SIG_IGN);
    struct error error;
    struct profile_filter filter = selection->filter;
    filter.marks_inlined = format->write == export_folded;
    struct lines_options lines = selection->lines;
    if (training_is_needed(format)) {
        lines.for_compiler = true;
        filter.lines = &lines;
        filter.measure = NULL;
    }
    CLEANUP(close_stream) struct stream *stream = NULL;
    CLEANUP(user_file_deinit) struct user_file file = {0};
    for (size_t i = 0; i < selection->paths.count; i++)
        refuse_to_replace(selection->paths.items[i], path);
    if (stream_open(selection->paths, &filter, &stream, &error))
        return selection_fail(selection->paths, &error);
    array_for_each(trace, &stream->series.catalog.files)
        refuse_to_replace(trace->path, path);
    if (user_file_open(&file, path, &error))
        return cli_fail(&error);
    CLEANUP(export_job_deinit)
    struct export_job job = {.stream = stream, .error = &error, .options = *options};
    int status = write_within_limits(format, &job, selection->paths.limits, file.stream);
    if (status)
        return selection_fail_with(selection->paths, status, &error);
    if (user_file_commit(&file, &error) || summary_check_ending(&job.profile.summary, &error))
        return selection_fail(selection->paths, &error);
    tell_of_omissions(&job, format);
    if (is_partial)
        *is_partial = lacks_an_event(&job);
    return EXIT_DONE;
}

int cli_export(int argc, char **argv)
{
    struct export_request options = {.output = "-"};
    cli_parse(&parser, argc, argv, &options);
    return export_selection(&options.selection, options.format, &options.contents, options.output,
                            NULL);
}
