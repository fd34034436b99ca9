/* ringside report */
#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "cli/options/function_choice.h"
#include "cli/options/selection.h"
#include "cli/ui/report_tables.h"
#include "cli/ui/report_tasks.h"

#define DEFAULT_MIN_PERCENT 1
#define MAX_FUNCTION_TREES 16

enum view {
    VIEW_FUNCTION,
    VIEW_MODULE,
    VIEW_THREAD,
    VIEW_PROCESS,
    VIEW_CONTAINER,
    VIEW_POD,
    VIEW_LINE,
    VIEW_WAKER,
    VIEW_LABEL,
    VIEW_COUNT,
};

static const char *const view_names[VIEW_COUNT] = {
    "function", "module", "thread", "process", "container", "pod", "line", "waker", "label"};

enum {
    OPTION_TREE = 0x100,
    OPTION_CALLERS,
    OPTION_CALLEES,
    OPTION_MIN_PERCENT,
    OPTION_DEPTH,
    OPTION_TASKS,
};

/* What one --callers or --callees asks for. */
struct function_tree {
    enum tree_kind kind;
    const char *name;
};

struct report_options {
    struct selection selection;
    size_t limit;
    bool views[VIEW_COUNT];
    bool has_view;
    bool tree;
    bool tasks;
    char label[512]; /* the key that VIEW_LABEL is by */
    struct function_tree trees[MAX_FUNCTION_TREES];
    size_t tree_count;
    double min_percent;
    uint32_t depth;
};

static const struct argp_option option_list[] = {
    {NULL, 0, NULL, 0, "What to show (functions, unless one of these is given):", 1},
    {"by", 's', "KEY[,KEY...]", 0,
     "A table by function, module, thread, process, container, pod, line (implies --lines), waker "
     "(who woke whom), label or label:NAME",
     1},
    {"sort", 0, NULL, OPTION_ALIAS, NULL, 1},
    {"tree", OPTION_TREE, NULL, 0, "The call tree", 1},
    {"tasks", OPTION_TASKS, NULL, 0,
     "After `record --async`: the count and times of each kind of task", 1},
    {"callers", OPTION_CALLERS, "FUNCTION", 0,
     "Who calls a function; part of its name will do. May be repeated", 1},
    {"callees", OPTION_CALLEES, "FUNCTION", 0, "What a function calls; may be repeated", 1},
    {NULL, 0, NULL, 0, "How much:", 2},
    {"limit", 'n', "COUNT", 0, "Rows in each table (25); 0 shows all", 2},
    {"min-percent", OPTION_MIN_PERCENT, "PERCENT", 0, "Leave out smaller branches of a tree (1)",
     2},
    {"depth", OPTION_DEPTH, "COUNT", 0, "Levels of a tree (all)", 2},
    {0},
};

static void add_views(struct report_options *options, const char *list)
{
    do {
        size_t length = strcspn(list, ",");
        size_t prefix = strlen("label:");
        bool has_key = length > prefix && strncmp(list, "label:", prefix) == 0;
        enum view view = has_key ? VIEW_LABEL : 0;
        while (!has_key && view < VIEW_COUNT &&
               (strlen(view_names[view]) != length || strncmp(list, view_names[view], length) != 0))
            view++;
        if (view == VIEW_COUNT)
            cli_usage_error("--by takes function, module, thread, process, container, pod, line, "
                            "waker or label, not '%.*s'",
                            (int)length, list);
        if (view == VIEW_LABEL && options->views[view])
            cli_usage_error("--by takes one label, or `label` for all of them");
        if (view == VIEW_LABEL)
            snprintf(options->label, sizeof(options->label), "%.*s",
                     has_key ? (int)(length - prefix) : 0, list + (has_key ? prefix : 0));
        options->views[view] = options->has_view = true;
        list += length;
    } while (*list++);
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct report_options *options = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->selection;
        return 0;
    case 's':
        add_views(options, argument);
        return 0;
    case OPTION_TREE:
        options->tree = options->has_view = true;
        return 0;
    case OPTION_TASKS:
        options->tasks = options->has_view = true;
        return 0;
    case OPTION_CALLERS:
    case OPTION_CALLEES:
        if (options->tree_count == MAX_FUNCTION_TREES)
            cli_usage_error("give --callers and --callees at most %d times", MAX_FUNCTION_TREES);
        options->trees[options->tree_count++] =
            (struct function_tree){key == OPTION_CALLERS ? TREE_CALLERS : TREE_CALLEES, argument};
        options->has_view = true;
        return 0;
    case 'n':
        options->limit = selection_parse_limit(argument);
        return 0;
    case OPTION_MIN_PERCENT:
        options->min_percent = selection_parse_percent("--min-percent", argument);
        return 0;
    case OPTION_DEPTH:
        options->depth = (uint32_t)cli_count("--depth", argument, 1, TRACE_MAX_DEPTH);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp parser = {
    .options = option_list,
    .parser = parse_option,
    .doc = "Show where a trace's time went. " SELECTION_FILE_HELP
           "\vExamples:\n  ringside report --thread worker "
           "--from 2s\n  ringside report --by process,module\n  ringside report --callers malloc "
           "--lines",
    .children = (const struct argp_child[]){{&selection_parser, 0, "Of which part:", 3}, {0}},
};

/* Asks the profile for what the views need, and for no more. */
static void prepare(struct report_options *options, struct profile *profile)
{
    struct selection *selection = &options->selection;
    bool *views = options->views;
    if (!options->has_view) {
        views[VIEW_FUNCTION] = true;
        views[VIEW_LINE] = selection->filter.lines != NULL;
    }
    if (views[VIEW_LINE])
        selection_want_lines(selection);
    if (views[VIEW_WAKER] && !selection->filter.measure)
        selection->filter.measure = measure_standard_name(TRACE_SUM_WAITS);
    profile->with_heading = true;
    profile->by_line = views[VIEW_LINE];
    profile->with_wakeups = views[VIEW_WAKER];
    profile->with_tasks = options->tasks;
    selection->filter.split_by = views[VIEW_LABEL] ? options->label : NULL;
    if (!views[VIEW_PROCESS] && !views[VIEW_CONTAINER] && !views[VIEW_POD] && !views[VIEW_WAKER] &&
        !options->tasks)
        selection_allow_skipping(selection);
}

static void print_marks(const struct report *report)
{
    const struct marks *marks = &report->profile->summary.marks;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    marks_sum_up(marks, &text);
    if (text.size)
        terminal_printf(report->terminal, "With %s; `ringside info` says more", buffer_text(&text));
}

static void print_repeats(const struct report *report)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    if (summary_explain_repeats(&report->profile->summary, &text))
        terminal_printf(report->terminal, "Left out, since the traces overlap: %s",
                        buffer_text(&text));
}

static void print_totals(const struct report *report)
{
    const struct profile *profile = report->profile;
    const struct summary *summary = &profile->summary;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    report_put_samples(profile, &text);
    buffer_printf(&text, " over %.2f s", (double)summary_duration(summary) / NS_PER_SECOND);
    if (summary->files > 1)
        buffer_printf(&text, " in %s files", text_count(summary->files).text);
    report_put_losses(profile, &text);
    terminal_printf(report->terminal, "%s", buffer_text(&text));
}

static void print_measure(const struct report *report)
{
    const struct profile *profile = report->profile;
    const struct measure *measure = &profile->measure;
    double seconds = (double)measure->total / NS_PER_SECOND;
    if (measure_has_waits(measure))
        terminal_printf(report->terminal, "%.3f s of %s time, added over the threads%s", seconds,
                        measure->name, profile->summary.async ? " and tasks" : "");
    else if (measure->total > measure->samples && !measure_is_time(measure))
        terminal_printf(report->terminal, "Percentages are of the %s %s that they stand for",
                        text_count(measure->total).text,
                        measure_is_count(measure) ? "events" : measure->unit);
    else if (measure->rate_changes)
        terminal_printf(report->terminal,
                        "The rate changes, so percentages are of the %.3f s that they stand for",
                        seconds);
    CLEANUP(buffer_deinit) struct buffer others = {0};
    if (profile_put_other_measures(profile, &others))
        terminal_printf(report->terminal, "Other measures, for --measure: %s",
                        buffer_text(&others));
}

static void print_heading(const struct report *report)
{
    const struct profile *profile = report->profile;
    const struct summary *summary = &profile->summary;
    CLEANUP(buffer_deinit) struct buffer title = {0};
    if (summary->target) {
        buffer_printf(&title, "%s%s", summary->target,
                      summary->has_several_targets ? ", and others" : "");
        terminal_print_title(report->terminal, STYLE_BOLD, buffer_text(&title));
    }
    print_totals(report);
    print_repeats(report);
    print_marks(report);
    if (summary->throttles)
        terminal_printf(report->terminal,
                        "The kernel throttled sampling for %.3f s of CPU time; lower -F",
                        (double)summary->throttled / NS_PER_SECOND);
    print_measure(report);
}

static int print_ranking(const struct report *report, struct ranking *ranking, enum ranking_key key,
                         enum ranking_order order, const char *title)
{
    CLEANUP(table_deinit) struct table table = {0};
    report_ranking(report, ranking, key, order, &table);
    return table_print(&table, report->terminal, title);
}

static int print_rankings(const struct report *report, enum ranking_key key)
{
    CLEANUP(ranking_deinit) struct ranking ranking = {0};
    if (ranking_init_by(&ranking, report->profile, key))
        return -ENOMEM;
    bool modules = key == RANK_MODULES;
    int status = print_ranking(report, &ranking, key, RANK_BY_SELF,
                               modules ? "Modules by self time" : "By self time");
    if (status)
        return status;
    return print_ranking(report, &ranking, key, RANK_BY_TOTAL,
                         modules ? "Modules by total time" : "By total time");
}

static int print_view(const struct report *report, enum view view)
{
    static const enum breakdown_key keys[VIEW_COUNT] = {
        [VIEW_THREAD] = BREAKDOWN_THREAD,       [VIEW_PROCESS] = BREAKDOWN_PROCESS,
        [VIEW_CONTAINER] = BREAKDOWN_CONTAINER, [VIEW_POD] = BREAKDOWN_POD,
        [VIEW_LABEL] = BREAKDOWN_LABEL,         [VIEW_LINE] = BREAKDOWN_LINE};
    if (view == VIEW_FUNCTION || view == VIEW_MODULE)
        return print_rankings(report, view == VIEW_MODULE ? RANK_MODULES : RANK_FUNCTIONS);
    CLEANUP(table_deinit) struct table table = {0};
    int status = view == VIEW_WAKER ? report_wakeups(report, &table)
                                    : report_breakdown(report, keys[view], &table);
    char title[32];
    snprintf(title, sizeof(title), "By %s", view_names[view]);
    if (status)
        return status;
    return table_print(&table, report->terminal, title);
}

static int print_tasks(const struct report *report)
{
    CLEANUP(table_deinit) struct table table = {0};
    report_tasks(report, &table);
    if (!report->profile->tasks.kinds.count && !report->profile->summary.task_events.events)
        log_warning("no target told of a task; see libringside in ringside(1)");
    return table_print(&table, report->terminal, "Tasks by kind");
}

static int print_tree(const struct report *report, const struct report_options *options,
                      enum tree_kind kind, size_t label)
{
    static const char *const titles[] = {
        [TREE_WHOLE] = "Call tree", [TREE_CALLEES] = "Callees of ", [TREE_CALLERS] = "Callers of "};
    struct tree_options wanted = {kind, label, options->min_percent / 100, options->depth};
    CLEANUP(tree_deinit) struct tree tree = {0};
    CLEANUP(table_deinit) struct table table = {0};
    CLEANUP(buffer_deinit) struct buffer title = {0};
    if (tree_init(&tree, report->profile, &wanted))
        return -ENOMEM;
    report_tree(report, &tree, &table);
    buffer_printf(&title, "%s%s", titles[kind], profile_text(report->profile, label));
    return table_print(&table, report->terminal, buffer_text(&title));
}

static int print_report(const struct report *report, const struct report_options *options,
                        struct error *error)
{
    if (report->profile->measure.total == 0) {
        print_heading(report);
        return (report->profile->wakeups.count && print_view(report, VIEW_WAKER)) ||
                       (options->tasks && print_tasks(report))
                   ? error_system(error, -ENOMEM, "make the report")
                   : 0;
    }
    size_t labels[MAX_FUNCTION_TREES] = {0};
    for (size_t i = 0; i < options->tree_count; i++) {
        struct function_choice choice;
        int found = function_choose(report->profile, report->terminal, options->trees[i].name,
                                    &choice, error);
        if (found)
            return found;
        labels[i] = choice.label;
    }
    print_heading(report);
    int status = 0;
    for (enum view view = 0; view < VIEW_COUNT && status == 0; view++)
        status = options->views[view] ? print_view(report, view) : 0;
    if (status == 0 && options->tasks)
        status = print_tasks(report);
    if (status == 0 && options->tree)
        status = print_tree(report, options, TREE_WHOLE, 0);
    for (size_t i = 0; i < options->tree_count && status == 0; i++)
        status = print_tree(report, options, options->trees[i].kind, labels[i]);
    return status ? error_system(error, status, "make the report") : 0;
}

int cli_report(int argc, char **argv)
{
    struct report_options options = {.limit = SELECTION_DEFAULT_LIMIT,
                                     .min_percent = DEFAULT_MIN_PERCENT};
    cli_parse(&parser, argc, argv, &options);
    CLEANUP(profile_deinit) struct profile profile = {0};
    prepare(&options, &profile);
    int status = selection_load(&options.selection, &profile);
    if (status)
        return status;
    struct terminal terminal = terminal_open();
    struct report report = {&profile, options.limit, &terminal};
    struct error error;
    if (print_report(&report, &options, &error))
        return selection_fail(options.selection.paths, &error);
    return selection_finish(&profile.summary, stdout, "the report");
}
