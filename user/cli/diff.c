/* ringside diff */
#include <errno.h>
#include <signal.h>

#include "analysis/changes.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "cli/export.h"
#include "cli/report_tables.h"
#include "cli/selection.h"
#include "export/export.h"
#include "os/output.h"

/* In percentage points: 0.4 - 0.3 is a little over 0.1. */
#define ROUNDING_ERROR 1e-9

enum {
    OPTION_TOTAL = 0x100,
    OPTION_ABSOLUTE,
    OPTION_FAIL_ABOVE,
    OPTION_ARGUMENTS,
};

struct diff_options {
    struct selection selection;
    struct changes_options changes;
    const char *paths[2];
    struct allowance allowances[2];
    bool no_limits;
    bool arguments;
    const char *page; /* NULL for none */
    size_t limit;
    double fail_above; /* negative if not given */
};

static const struct argp_option option_list[] = {
    {"total", OPTION_TOTAL, NULL, 0, "Compare total time, with callees, and not self time", 1},
    {"absolute", OPTION_ABSOLUTE, NULL, 0,
     "Do not scale for length: for two runs of the same fixed work. All percentages are then of "
     "BEFORE's total",
     1},
    {"fail-above", OPTION_FAIL_ABOVE, "PERCENT", 0,
     "Exit with 1 if a function grew by more than this many percentage points, and by more than "
     "noise",
     1},
    {"output", 'o', "OUT", 0,
     "Also write a red and blue flame graph to this .html file; with -, only that", 1},
    {"arguments", OPTION_ARGUMENTS, NULL, 0, EXPORT_ARGUMENTS_HELP, 1},
    {"limit", 'n', "COUNT", 0, "Rows in the table (25); 0 shows all", 1},
    {0},
};

/* This also keeps a slip of the hand from replacing a trace. */
static const char *check_page(const char *path)
{
    struct error error;
    const struct export_format *format = export_format_of_file(path, &error);
    if (strcmp(path, "-") != 0 && (!format || strcmp(format->name, "html") != 0))
        cli_usage_error("diff writes a web page, so -o takes a name that ends in .html, not '%s'",
                        path);
    return path;
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct diff_options *options = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->selection;
        state->child_inputs[1] = &options->no_limits;
        return 0;
    case OPTION_TOTAL:
        options->changes.order = RANK_BY_TOTAL;
        return 0;
    case OPTION_ABSOLUTE:
        options->changes.absolute = true;
        return 0;
    case OPTION_FAIL_ABOVE:
        options->fail_above = selection_parse_percent("--fail-above", argument);
        return 0;
    case OPTION_ARGUMENTS:
        options->arguments = true;
        return 0;
    case 'o':
        options->page = check_page(argument);
        return 0;
    case 'n':
        options->limit = selection_parse_limit(argument);
        return 0;
    case ARGP_KEY_ARG:
        if (state->arg_num >= COUNT_OF(options->paths))
            return ARGP_ERR_UNKNOWN;
        options->paths[state->arg_num] = argument;
        return 0;
    case ARGP_KEY_END:
        if (!options->paths[1])
            cli_usage_error("diff needs two traces: BEFORE and AFTER");
        if (strcmp(options->paths[0], "-") == 0 && strcmp(options->paths[1], "-") == 0)
            cli_usage_error("only one of the traces can be standard input");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp parser = {
    .options = option_list,
    .parser = parse_option,
    .args_doc = "BEFORE AFTER",
    .doc = "Show the functions whose share of the time changed most between two traces. Either may "
           "be a folder of traces.\vExample:\n"
           "  ringside diff main.trace branch.trace --fail-above 5 -o diff.html",
    .children =
        (const struct argp_child[]){{&selection_filter_parser, 0, "Of which part of both:", 2},
                                    {.argp = &selection_limits_parser},
                                    {0}},
};

/* A trace that is empty, damaged or cut short must not pass for one in which nothing grew. */
static int load(struct diff_options *options, size_t side, struct export_job *job)
{
    const struct profile *profile = &job->profile;
    struct selection *selection = &options->selection;
    const char *path = options->paths[side];
    struct error cause;
    struct error error;
    struct trace_paths paths = {&path, 1, options->no_limits ? NULL : &options->allowances[side]};
    *job = (struct export_job){
        .measure = selection->measure, .error = &error, .options.arguments = options->arguments};
    if (stream_open(paths, &selection->filter, &job->stream, &error) || export_load(job))
        return selection_fail(paths, &error);
    if (options->fail_above >= 0 && profile->summary.progress.ending == TRACE_CUT_SHORT) {
        error_format(&cause, "it was not closed, and --fail-above needs a whole trace");
    } else if (summary_check_ending(&profile->summary, &cause) == 0) {
        profile_warn_of_omissions(profile, selection->measure);
        if (profile->total[selection->measure])
            return EXIT_DONE;
        error_format(&cause, "%s", profile_explain_empty(profile, selection->measure));
    }
    error_format(&error, "cannot compare %s: %s", path, cause.text);
    return cli_fail(&error);
}

static void unload(struct export_job *job)
{
    export_job_deinit(job);
    stream_close(job->stream);
}

static void print_side(const struct terminal *terminal, const struct diff_options *options,
                       size_t side, const struct profile *profile)
{
    enum measure measure = options->selection.measure;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    text_put_escaped(&text, options->paths[side], strlen(options->paths[side]));
    buffer_put_text(&text, ", ");
    if (measure == MEASURE_CPU)
        report_put_samples(profile, &text);
    else
        buffer_printf(&text, "%.3f s of %s time", (double)profile->total[measure] / NS_PER_SECOND,
                      measure_name(measure));
    buffer_printf(&text, " over %.2f s",
                  (double)summary_duration(&profile->summary) / NS_PER_SECOND);
    report_put_losses(profile, &text);
    terminal_printf(terminal, "%s %s", side ? "After: " : "Before:", buffer_text(&text));
}

static int print_changes(const struct terminal *terminal, const struct diff_options *options,
                         const struct changes *changes)
{
    CLEANUP(table_deinit) struct table table = {0};
    static const char *const numbers[] = {"Before", "After", "Change", "Verdict"};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        table_add_column(&table, numbers[i], COLUMN_NUMBER, strlen("+100.00"));
    if (report_shows_modules(terminal))
        table_add_column(&table, "Module", COLUMN_ASIDE, 0);
    table_add_column(&table, "Function", COLUMN_TEXT, 0);
    for (size_t i = 0; i < MIN(changes->rows.count, options->limit); i++) {
        const struct change *change = &changes->rows.items[i];
        bool grew = change_size(change) > 0;
        bool noise = change_is_noise(change);
        const char *plain = noise ? STYLE_DIM : NULL;
        const char *strong = noise ? STYLE_DIM : grew ? STYLE_RED : STYLE_BLUE;
        table_add(&table, plain, "%.2f%%", 100 * change->share[0]);
        table_add(&table, plain, "%.2f%%", 100 * change->share[1]);
        table_add(&table, strong, "%+.2f", 100 * change_size(change));
        table_add(&table, strong, "%s", noise ? "noise" : grew ? "grew" : "shrank");
        if (report_shows_modules(terminal))
            table_add(&table, NULL, "%s", change->module);
        table_add(&table, plain, "%s", change->label);
    }
    char title[80];
    snprintf(title, sizeof(title), "By change in %s time, in percent of %s",
             options->changes.order == RANK_BY_SELF ? "self" : "total",
             options->changes.absolute ? "the first trace" : "each trace");
    return table_print(&table, terminal, title);
}

static int write_page(const struct diff_options *options, const struct export_job *before,
                      const struct export_job *after, struct error *error)
{
    signal(SIGXFSZ, SIG_IGN);
    CLEANUP(output_file_deinit) struct output_file file = {0};
    int status = output_file_open(&file, options->page, error);
    if (status == 0 && export_html_diff(before, after, file.stream))
        return error_system(error, -ENOMEM, "draw the flame graph");
    return status ? status : output_file_commit(&file, error);
}

static int judge(const struct diff_options *options, const struct changes *changes)
{
    array_for_each(change, &changes->rows) {
        if (options->fail_above < 0 || change_is_noise(change) ||
            100 * change_size(change) <= options->fail_above + ROUNDING_ERROR)
            continue;
        struct error error;
        error_format(&error, "over the limit of %g, by growing %.2f points from %.2f%%: %s",
                     options->fail_above, 100 * change_size(change), 100 * change->share[0],
                     change->label);
        return cli_fail(&error);
    }
    return EXIT_DONE;
}

static int compare(const struct diff_options *options, const struct export_job *first,
                   const struct export_job *second)
{
    const struct profile *before = &first->profile;
    const struct profile *after = &second->profile;
    struct error error;
    if (options->selection.measure == MEASURE_CPU &&
        strcmp(report_event_name(before), report_event_name(after)) != 0) {
        error_format(&error, "cannot compare %s with %s; record both with the same -e",
                     report_event_name(before), report_event_name(after));
        return cli_fail(&error);
    }
    struct terminal terminal = terminal_open();
    if (options->page && write_page(options, first, second, &error))
        return cli_fail(&error);
    bool prints = !options->page || strcmp(options->page, "-") != 0;
    if (prints) {
        print_side(&terminal, options, 0, before);
        print_side(&terminal, options, 1, after);
    }
    CLEANUP(changes_deinit) struct changes changes = {0};
    if (changes_init(&changes, before, after, &options->changes) ||
        (prints && print_changes(&terminal, options, &changes))) {
        error_system(&error, -ENOMEM, "compare the traces");
        return cli_fail(&error);
    }
    int status = cli_close_output(stdout, "the comparison");
    return status ? status : judge(options, &changes);
}

int cli_diff(int argc, char **argv)
{
    struct diff_options options = {.limit = SELECTION_DEFAULT_LIMIT, .fail_above = -1};
    cli_parse(&parser, argc, argv, &options);
    options.changes.measure = options.selection.measure;
    CLEANUP(unload) struct export_job before = {0};
    CLEANUP(unload) struct export_job after = {0};
    int status = load(&options, 0, &before);
    status = status ? status : load(&options, 1, &after);
    return status ? status : compare(&options, &before, &after);
}
