/* ringside report */
#include <errno.h>

#include "analysis/view.h"
#include "base/cleanup.h"
#include "cli/commands/report_functions.h"
#include "cli/options/function_choice.h"
#include "cli/options/report_options.h"
#include "cli/ui/report_tasks.h"

/* A report, as far as --callers and --callees let its tables go. */
struct part {
    struct report report;
    const struct report_options *options;
    const char *title_end;
};

/* Asks the profile for what the tables need, and for no more. */
static void prepare(struct report_options *options, struct profile *profile)
{
    struct selection *selection = &options->selection;
    bool *by = options->by;
    if (options->is_first_report) {
        by[BY_FUNCTION] = true;
        by[BY_LINE] = selection->filter.lines != NULL;
    }
    if (by[BY_LINE])
        selection_want_lines(selection);
    if (by[BY_WAKER] && !selection->filter.measure)
        selection->filter.measure = measure_standard_name(TRACE_SUM_WAITS);
    profile->with_heading = profile->parts_namesakes = true;
    profile->by_line = by[BY_LINE];
    const char *measure = selection->filter.measure;
    profile->with_wait_sites =
        options->is_first_report && measure && strcmp(measure, TRACE_DEFAULT_MEASURE) != 0;
    selection->filter.counts_outside =
        profile->with_wait_sites && !wanted_range_is_all(&selection->filter.range);
    profile->with_wakeups = by[BY_WAKER];
    profile->with_tasks = options->tasks;
    selection->filter.split_by = by[BY_LABEL] ? options->label : NULL;
    if (!by[BY_PROCESS] && !by[BY_COMMAND] && !by[BY_CONTAINER] && !by[BY_POD] && !by[BY_WAKER] &&
        !options->tasks && !options->processes && !profile->with_wait_sites)
        selection_allow_skipping(selection);
}

static bool is_narrowed(const struct part *part)
{
    return part->options->tree_count || filter_splits_processes(&part->options->selection.filter);
}

static int put_table(const struct part *part, struct table *table, const char *key,
                     const char *title)
{
    CLEANUP(buffer_deinit) struct buffer whole = {0};
    buffer_printf(&whole, "%s%s", title, part->title_end);
    return report_put_table(&part->report, table, key, buffer_text(&whole));
}

/* Whoever chooses the frames gets them as they are. */
static struct function_tables choose_function_tables(const struct part *part)
{
    const struct report_options *options = part->options;
    const struct profile_filter *filter = &options->selection.filter;
    bool has_waits = measure_has_waits(&part->report.profile->measure);
    bool is_plain = filter->has_frames && filter->frames == FRAMES_ALL;
    bool lists_waits = has_waits && options->is_first_report && !is_plain;
    return (struct function_tables){.self_only = options->self_only,
                                    .leads_with_runtimes =
                                        options->is_first_report && !filter->has_frames,
                                    .charges_waits = has_waits && !is_plain,
                                    .lists_wait_sites = lists_waits,
                                    .parts_idle_threads = lists_waits && !is_narrowed(part),
                                    .title_end = part->title_end};
}

static int fill_breakdown(const struct part *part, enum report_table by, struct table *table)
{
    static const enum breakdown_key keys[BY_COUNT] = {
        [BY_THREAD] = BREAKDOWN_THREAD,   [BY_PROCESS] = BREAKDOWN_PROCESS,
        [BY_COMMAND] = BREAKDOWN_PROGRAM, [BY_CONTAINER] = BREAKDOWN_CONTAINER,
        [BY_POD] = BREAKDOWN_POD,         [BY_LABEL] = BREAKDOWN_LABEL,
        [BY_LINE] = BREAKDOWN_LINE};
    CLEANUP(breakdown_deinit) struct breakdown breakdown = {0};
    int status = by == BY_COMMAND && !is_narrowed(part)
                     ? breakdown_init_all_programs(&breakdown, part->report.profile)
                     : breakdown_init(&breakdown, part->report.profile, keys[by]);
    if (status == 0)
        report_breakdown(&part->report, &breakdown, keys[by], table);
    return status;
}

static int put_by(const struct part *part, enum report_table by)
{
    struct function_tables functions = choose_function_tables(part);
    if (by == BY_FUNCTION)
        return report_put_functions(&part->report, &functions);
    if (by == BY_MODULE)
        return report_put_modules(&part->report, &functions);
    CLEANUP(table_deinit) struct table table = report_new_table(&part->report);
    if (by == BY_WAKER ? report_wakeups(&part->report, &table) : fill_breakdown(part, by, &table))
        return -ENOMEM;
    char key[32];
    char title[32];
    snprintf(key, sizeof(key), "by_%s", report_table_names[by]);
    snprintf(title, sizeof(title), "By %s", report_table_names[by]);
    return put_table(part, &table, key, title);
}

static int put_grouping(const struct part *part)
{
    CLEANUP(view_deinit) struct view view = {0};
    if (view_init(&view, part->report.profile) ||
        (choose_function_tables(part).charges_waits && view_charge_waits(&view)))
        return -ENOMEM;
    struct report report = report_of(&part->report, &view.profile);
    CLEANUP(table_deinit) struct table table = report_new_table(&report);
    if (report_grouping(&report, &part->options->grouping, !part->options->self_only, &table))
        return -ENOMEM;
    return put_table(part, &table, "sorted", "Sorted by self time");
}

static int put_processes(const struct part *part)
{
    struct steps_options wanted = {part->report.limit, part->options->depth, is_narrowed(part)};
    CLEANUP(steps_deinit) struct steps steps = {0};
    if (steps_init(&steps, part->report.profile, &wanted))
        return -ENOMEM;
    CLEANUP(table_deinit) struct table table = report_new_table(&part->report);
    report_steps(&part->report, &steps, &table);
    return put_table(part, &table, "processes", "Processes");
}

static int put_tasks(const struct part *part)
{
    const struct profile *profile = part->report.profile;
    CLEANUP(table_deinit) struct table table = report_new_table(&part->report);
    report_tasks(&part->report, &table);
    if (!profile->tasks.kinds.count && !profile->summary.task_events.events)
        log_warning("no target told of a task; see libringside in ringside(1)");
    return put_table(part, &table, "tasks", "Tasks by kind");
}

static int fill_tree(const struct part *part, enum tree_kind kind, struct function_choice function,
                     struct table *table)
{
    struct tree_options wanted = {.kind = kind,
                                  .label = function.label,
                                  .inlined_label = function.inlined_label,
                                  .least = part->options->min_percent / 100,
                                  .depth = part->options->depth};
    CLEANUP(tree_deinit) struct tree tree = {0};
    if (tree_init(&tree, part->report.profile, &wanted))
        return -ENOMEM;
    report_tree(&part->report, &tree, table);
    return 0;
}

static int put_whole_tree(const struct part *part)
{
    CLEANUP(table_deinit) struct table table = report_new_table(&part->report);
    if (fill_tree(part, TREE_WHOLE, (struct function_choice){0}, &table))
        return -ENOMEM;
    return put_table(part, &table, "tree", "Call tree");
}

/* In JSON, `callers` and `callees` are objects with a tree for each function. */
static int put_function_tree(const struct part *part, enum tree_kind kind,
                             struct function_choice function)
{
    struct report report = part->report;
    const char *key = kind == TREE_CALLERS ? "callers" : "callees";
    if (report.json && !json_object_get(report.json, key) &&
        json_object_set_new(report.json, key, json_object()))
        return -ENOMEM;
    report.json = json_object_get(report.json, key);
    CLEANUP(table_deinit) struct table table = report_new_table(&report);
    if (fill_tree(part, kind, function, &table))
        return -ENOMEM;
    const char *name = profile_text(report.profile, function.label);
    CLEANUP(buffer_deinit) struct buffer title = {0};
    buffer_printf(&title, "%s of %s", kind == TREE_CALLERS ? "Callers" : "Callees", name);
    return report_put_table(&report, &table, name, buffer_text(&title));
}

/* As text, a table that can have no rows is left out. */
static int put_tables(const struct part *part)
{
    const struct report_options *options = part->options;
    const struct profile *profile = part->report.profile;
    bool has_rows = profile->measure.total || part->report.json;
    for (enum report_table by = 0; by < BY_COUNT; by++)
        if (options->by[by] && (has_rows || (by == BY_WAKER && profile->wakeups.count)) &&
            put_by(part, by))
            return -ENOMEM;
    if (options->grouping.count && has_rows && put_grouping(part))
        return -ENOMEM;
    if (options->processes && put_processes(part))
        return -ENOMEM;
    if (options->tasks && put_tasks(part))
        return -ENOMEM;
    return options->tree && has_rows ? put_whole_tree(part) : 0;
}

static int narrow(struct view *view, const struct profile *profile,
                  const struct function_choice *functions, size_t count, struct buffer *title_end)
{
    AUTO_FREE bool *is_chosen = calloc(profile->functions.count, sizeof(*is_chosen));
    if (!is_chosen || view_init(view, profile))
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        bool is_repeat = false;
        for (size_t at = 0; at < profile->functions.count; at++) {
            bool matches = function_is_chosen(&functions[i], &profile->functions.items[at]);
            is_repeat |= matches && is_chosen[at];
            is_chosen[at] |= matches;
        }
        if (!is_repeat)
            buffer_printf(title_end, "%s%s", i ? " or " : ", in stacks with ",
                          profile_text(profile, functions[i].label));
    }
    return view_keep_stacks_with(view, is_chosen);
}

static int put_body(const struct report *report, const struct report_options *options,
                    const struct function_choice *functions, size_t count)
{
    struct part part = {*report, options, ""};
    if (count == 0)
        return put_tables(&part);
    CLEANUP(view_deinit) struct view view = {0};
    CLEANUP(buffer_deinit) struct buffer title_end = {0};
    if (narrow(&view, report->profile, functions, count, &title_end))
        return -ENOMEM;
    part = (struct part){report_of(report, &view.profile), options, buffer_text(&title_end)};
    int status = put_tables(&part);
    for (size_t i = 0; i < count && status == 0; i++)
        status = put_function_tree(&part, options->trees[i].kind, functions[i]);
    return status;
}

static int put_report(const struct report *report, const struct report_options *options,
                      struct error *error)
{
    struct function_choice functions[REPORT_MAX_TREES];
    size_t count = report->profile->measure.total ? options->tree_count : 0;
    for (size_t i = 0; i < count; i++) {
        int status = function_choose(report->profile, report->terminal, options->trees[i].name,
                                     &functions[i], error);
        if (status)
            return status;
    }
    if (report_put_heading(report, &options->selection.filter) ||
        put_body(report, options, functions, count))
        return error_system(error, -ENOMEM, "make the report");
    return 0;
}

int cli_report(int argc, char **argv)
{
    struct report_options options;
    report_options_parse(&options, argc, argv);
    CLEANUP(profile_deinit) struct profile profile = {0};
    prepare(&options, &profile);
    int status = selection_load(&options.selection, &profile);
    if (status)
        return status;
    struct terminal terminal = terminal_open();
    json_auto_t *json = options.json ? json_object() : NULL;
    if (options.json && !json)
        cli_out_of_memory();
    if (json)
        terminal.width = SIZE_MAX;
    struct report report = {&profile, options.limit, &terminal, json};
    struct error error;
    if (put_report(&report, &options, &error))
        return selection_fail(options.selection.paths, &error);
    if (json)
        cli_print_json(json_incref(json), true);
    return selection_finish(&profile.summary, stdout, "the report");
}
