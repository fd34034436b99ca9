/* ringside diff */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <signal.h>

#include "analysis/changes.h"
#include "base/cleanup.h"
#include "base/shortage.h"
#include "base/text.h"
#include "cli/commands/export.h"
#include "cli/options/range_options.h"
#include "cli/options/selection.h"
#include "cli/ui/report_tables.h"
#include "export/export.h"
#include "os/user_file.h"

/* The exit statuses of diff(1). */
enum {
    DIFF_REGRESSION = 1,
    DIFF_TROUBLE = 2,
};

enum {
    OPTION_TOTAL = 0x100,
    OPTION_ABSOLUTE,
    OPTION_SHARES,
    OPTION_FAIL_ABOVE,
    OPTION_ARGUMENTS,
    OPTION_BEFORE_FROM,
    OPTION_BEFORE_TO,
};

struct diff_options {
    struct selection selection;
    struct wanted_range before; /* unless that side shares the selection's range */
    struct changes_options changes;
    const char *paths[2];
    struct read_limits *limits; /* of both sides together */
    bool no_limits;
    struct export_options contents; /* of the page */
    const char *page;               /* NULL for none */
    size_t limit;
    double fail_above; /* negative if not given */
};

static const struct argp_option option_list[] = {
    {"total", OPTION_TOTAL, NULL, 0, "Compare total time, with callees, and not self time", 1},
    {"absolute", OPTION_ABSOLUTE, NULL, 0,
     "Compare times, in percent of BEFORE's total, whatever was recorded; and assume that the "
     "machine's speed was steady",
     1},
    {"shares", OPTION_SHARES, NULL, 0,
     "Compare each function's share of its own trace, even for runs of a command", 1},
    {"fail-above", OPTION_FAIL_ABOVE, "PERCENT", 0,
     "Exit with 1 if a function, or the total, grew by more than this many percentage points, and "
     "by more than noise",
     1},
    {"output", 'o', "OUT", 0,
     "Also write a red and blue flame graph to this .html file; with -, only that", 1},
    {"arguments", OPTION_ARGUMENTS, NULL, 0, EXPORT_ARGUMENTS_HELP, 1},
    {"limit", 'n', "COUNT", 0, "Rows in the table (25); 0 shows all", 1},
    {"before-from", OPTION_BEFORE_FROM, "TIME", 0,
     "Give BEFORE a range of its own; --from and --to are then only for AFTER", 1},
    {"before-to", OPTION_BEFORE_TO, "TIME", 0, "The end of that range", 1},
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

static void set_scale(struct diff_options *options, enum changes_scale scale)
{
    if (options->changes.scale != CHANGES_BEST_SCALE && options->changes.scale != scale)
        cli_usage_error("give only one of --absolute and --shares");
    options->changes.scale = scale;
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
        set_scale(options, CHANGES_ABSOLUTE);
        return 0;
    case OPTION_SHARES:
        set_scale(options, CHANGES_SHARES);
        return 0;
    case OPTION_FAIL_ABOVE:
        options->fail_above = selection_parse_percent("--fail-above", argument);
        return 0;
    case OPTION_ARGUMENTS:
        options->contents.arguments = true;
        return 0;
    case OPTION_BEFORE_FROM:
        range_options_set(&options->before, RANGE_FROM, "--before-from", argument, state);
        return 0;
    case OPTION_BEFORE_TO:
        range_options_set(&options->before, RANGE_TO, "--before-to", argument, state);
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
        range_options_check(&options->before, "--before-from", "--before-to");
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
    .doc = "Show the functions that changed most between two traces. Two runs of a command are "
           "compared by time, and anything else by shares of the time. Either side may be a folder "
           "of traces; several runs of each make the noise smaller.\vThe exit status is 1 for a "
           "regression, and 2 for trouble.\n\nExample:\n"
           "  ringside diff main.trace branch.trace --fail-above 5 -o diff.html",
    .children =
        (const struct argp_child[]){{&selection_filter_parser, 0, "Of which part of both:", 2},
                                    {.argp = &selection_limits_parser},
                                    {0}},
};

static int trouble(const struct error *error)
{
    cli_fail(error);
    return DIFF_TROUBLE;
}

static const struct wanted_range *range_of(const struct diff_options *options, size_t side)
{
    bool has_own = side == 0 && wanted_range_was_typed(&options->before);
    return has_own ? &options->before : &options->selection.filter.range;
}

/* A trace that is empty, damaged or cut short must not pass for one in which nothing grew. */
static int load(struct diff_options *options, size_t index, struct side *side)
{
    struct profile_filter filter = options->selection.filter;
    filter.range = *range_of(options, index);
    const struct profile *profile = &side->profile;
    const char *path = options->paths[index];
    struct error cause;
    struct error error;
    struct trace_paths paths = {&path, 1, options->limits};
    int status = side_load(side, paths, &filter, &error);
    if (status && status != RANGE_IS_OUTSIDE && status != RANGE_IS_UNCLEAR) {
        selection_fail(paths, &error);
        return DIFF_TROUBLE;
    }
    if (status) {
        cause = error;
    } else if (profile->measure_status == CHOICE_NO_SUCH_MEASURE) {
        cause = profile->measure_error;
    } else if (options->fail_above >= 0 && profile->summary.progress.ending == TRACE_CUT_SHORT) {
        error_format(&cause, "it was not closed, and --fail-above needs a whole trace");
    } else if (side->has_commands && side->has_others && options->changes.scale != CHANGES_SHARES) {
        error_format(&cause, "it has runs of a command among other recordings; move those out, or "
                             "give --shares");
    } else if (summary_check_ending(&profile->summary, &cause) == 0) {
        profile_warn_of_omissions(profile);
        if (profile->measure.total)
            return EXIT_DONE;
        error_format(&cause, "%s", profile_explain_empty(profile, &profile->measure));
    }
    error_format(&error, "cannot compare %s: %s", path, cause.text);
    return trouble(&error);
}

static void print_side(const struct terminal *terminal, const struct diff_options *options,
                       size_t side, const struct profile *profile, size_t runs)
{
    const struct measure *measure = &profile->measure;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    text_put_escaped(&text, options->paths[side], strlen(options->paths[side]));
    buffer_put_text(&text, ", ");
    if (!measure_has_waits(measure))
        report_put_samples(profile, &text);
    else
        buffer_printf(&text, "%.3f s of %s time", (double)measure->total / NS_PER_SECOND,
                      measure->name);
    CLEANUP(buffer_deinit) struct buffer times = {0};
    if (!wanted_range_is_all(range_of(options, side)) &&
        summary_put_range(&profile->summary, &times))
        buffer_printf(&text, ", from %s", buffer_text(&times));
    else if (runs > 1)
        buffer_printf(&text, " in %s runs", text_count(runs).text);
    else
        buffer_printf(&text, " over %.2f s",
                      (double)summary_duration(&profile->summary) / NS_PER_SECOND);
    CLEANUP(buffer_deinit) struct buffer filters = {0};
    filter_describe(&options->selection.filter, &filters);
    if (filters.size)
        buffer_printf(&text, ", with %s", buffer_text(&filters));
    report_put_losses(profile, &text);
    terminal_printf(terminal, "%s %s", side ? "After: " : "Before:", buffer_text(&text));
}

static const char *verdict_name(const struct change *change)
{
    static const char *const names[] = {[CHANGE_NOISE] = "noise",
                                        [CHANGE_GREW] = "grew",
                                        [CHANGE_SHRANK] = "shrank",
                                        [CHANGE_NONE] = "-"};
    return names[change->verdict];
}

/* A difference that rounding left is not to show as -0.00. */
static double points_of(const struct change *change)
{
    return fabs(change_size(change)) < CHANGES_ROUNDING ? 0 : 100 * change_size(change);
}

static const char *name_whole(const struct changes *changes)
{
    if (!changes->rule.absolute)
        return "each trace";
    return changes->runs[0] > 1 ? "the mean run before" : "the first trace";
}

static int print_rows(const struct terminal *terminal, const struct diff_options *options,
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
        bool grew = change->verdict == CHANGE_GREW;
        bool is_faint = !grew && change->verdict != CHANGE_SHRANK;
        const char *plain = is_faint ? STYLE_DIM : NULL;
        const char *strong = is_faint ? STYLE_DIM : grew ? STYLE_RED : STYLE_BLUE;
        table_add(&table, plain, "%.2f%%", 100 * change->amount.share[0]);
        table_add(&table, plain, "%.2f%%", 100 * change->amount.share[1]);
        table_add(&table, strong, "%+.2f", points_of(change));
        table_add(&table, strong, "%s", verdict_name(change));
        if (report_shows_modules(terminal))
            table_add(&table, NULL, "%s", change->module);
        table_add(&table, plain, "%s", change->label);
    }
    char title[80];
    snprintf(title, sizeof(title), "By change in %s time, in percent of %s",
             options->changes.order == RANK_BY_SELF ? "self" : "total", name_whole(changes));
    return table_print(&table, terminal, title);
}

static int print_changes(const struct diff_options *options, const struct side sides[2],
                         const struct changes *changes)
{
    struct terminal terminal = terminal_open();
    for (size_t side = 0; side < 2; side++)
        print_side(&terminal, options, side, &sides[side].profile, changes->runs[side]);
    if (changes->rule.absolute)
        terminal_printf(&terminal, "Total:  %+.2f%%, %s; chance explains up to %.2f%%",
                        points_of(&changes->total), verdict_name(&changes->total),
                        100 * changes->total.noise);
    return print_rows(&terminal, options, changes);
}

static int write_page(const struct diff_options *options, const struct side sides[2],
                      const struct changes *changes, struct error *error)
{
    signal(SIGXFSZ, SIG_IGN);
    CLEANUP(user_file_deinit) struct user_file file = {0};
    int status = user_file_open(&file, options->page, error);
    if (status)
        return status;
    if (export_html_diff(sides, changes, &options->contents, file.stream))
        return error_system(error, -ENOMEM, "draw the flame graph");
    return user_file_commit(&file, error);
}

static bool is_over_limit(const struct diff_options *options, const struct change *change)
{
    return change_size(change) > options->fail_above / 100 + CHANGES_ROUNDING;
}

static int report_regression(const struct diff_options *options, const struct change *change,
                             const char *name)
{
    struct error error;
    error_format(&error, "over the limit of %g, by growing %.2f points from %.2f%%: %s",
                 options->fail_above, points_of(change), 100 * change->amount.share[0], name);
    cli_fail(&error);
    return DIFF_REGRESSION;
}

/* Whether the command's times in AFTER are only the least that it may take. */
static bool is_unfinished(const struct diff_options *options, const struct side sides[2])
{
    return options->changes.scale == CHANGES_BEST_SCALE && sides[0].kind == SIDE_WHOLE_RUNS &&
           sides[1].kind == SIDE_CUT_RUNS;
}

static int check_limit(const struct diff_options *options, const struct side sides[2],
                       const struct changes *changes)
{
    array_for_each(change, &changes->rows)
        if (change->verdict == CHANGE_GREW && is_over_limit(options, change))
            return report_regression(options, change, change->label);
    const struct change *total = &changes->total;
    if (total->verdict == CHANGE_GREW && is_over_limit(options, total))
        return report_regression(options, total, "the total");
    if (is_unfinished(options, sides)) {
        struct error error;
        error_format(&error,
                     "cannot tell whether %s is within the limit; record all of the command, or "
                     "give --shares",
                     options->paths[1]);
        return trouble(&error);
    }
    if (is_over_limit(options, total))
        log_warning("the total is over the limit of %g, but within noise; to tell, compare folders "
                    "of several runs",
                    options->fail_above);
    return EXIT_DONE;
}

static void warn_of_scale(const struct diff_options *options, const struct side sides[2],
                          const struct changes *changes)
{
    if (is_unfinished(options, sides))
        log_warning("%s ends before its command did, so its times are too low", options->paths[1]);
    if (options->changes.scale != CHANGES_BEST_SCALE || changes->rule.absolute)
        return;
    for (size_t side = 0; side < 2; side++)
        if (sides[side].kind == SIDE_WHOLE_RUNS)
            log_warning("%s is not all of a command's run, so only shares are compared",
                        options->paths[!side]);
}

/* A run that failed did other work, and often so little that it would hide a regression. */
static int check_statuses(const struct side sides[2], struct error *error)
{
    const struct side *first = &sides[sides[0].status_count ? 0 : 1];
    for (size_t side = 0; side < 2; side++)
        for (size_t i = 0; i < sides[side].status_count; i++)
            if (sides[side].statuses[i] != first->statuses[0])
                return error_set(error, -EINVAL,
                                 "one run exited with %" PRIu64 " and another with %" PRIu64
                                 ", so they did not do the same work; record the failed one again",
                                 first->statuses[0], sides[side].statuses[i]);
    return 0;
}

static int compare(const struct diff_options *options, const struct side sides[2])
{
    struct error error;
    const char *events[] = {report_event_name(&sides[0].profile),
                            report_event_name(&sides[1].profile)};
    if (measure_is_sampled(&sides[0].profile.measure) && strcmp(events[0], events[1]) != 0) {
        error_format(&error,
                     "cannot compare %s with %s; record both with the same -e, or choose one that "
                     "both have with --measure",
                     events[0], events[1]);
        return trouble(&error);
    }
    if (check_statuses(sides, &error)) {
        if (options->fail_above >= 0)
            return trouble(&error);
        log_warning("%s", error.text);
    }
    CLEANUP(changes_deinit) struct changes changes = {0};
    if (changes_init(&changes, sides, &options->changes)) {
        error_system(&error, -ENOMEM, "compare the traces");
        return trouble(&error);
    }
    warn_of_scale(options, sides, &changes);
    if (options->page && write_page(options, sides, &changes, &error))
        return trouble(&error);
    bool prints = !options->page || strcmp(options->page, "-") != 0;
    if (prints && print_changes(options, sides, &changes)) {
        error_system(&error, -ENOMEM, "print the comparison");
        return trouble(&error);
    }
    if (cli_close_output(stdout, "the comparison"))
        return DIFF_TROUBLE;
    return options->fail_above < 0 ? EXIT_DONE : check_limit(options, sides, &changes);
}

static void sides_deinit(struct side (*sides)[2])
{
    side_deinit(&(*sides)[0]);
    side_deinit(&(*sides)[1]);
}

/* The other commands exit with 1 for want of memory, which here would mean a regression. */
static void out_of_memory(void)
{
    fputs("ringside: out of memory; what was written so far is not the whole result\n", stderr);
    _exit(DIFF_TROUBLE);
}

int cli_diff(int argc, char **argv)
{
    shortage_set_policy(out_of_memory, true);
    struct diff_options options = {.limit = SELECTION_DEFAULT_LIMIT, .fail_above = -1};
    cli_parse(&parser, argc, argv, &options);
    options.limits = selection_begin_limits(options.no_limits, DIFF_TROUBLE);
    CLEANUP(sides_deinit) struct side sides[2] = {0};
    if (load(&options, 0, &sides[0]) || load(&options, 1, &sides[1]))
        return DIFF_TROUBLE;
    return compare(&options, sides);
}
