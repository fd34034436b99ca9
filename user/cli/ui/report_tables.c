#include "cli/ui/report_tables.h"

#include <errno.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"

#define PERCENT_WIDTH 7
#define AMOUNT_WIDTH 9
#define HOT_PERCENT 20
#define WARM_PERCENT 5
#define LEAST_WIDTH_FOR_MODULES 60
/* What a tree leaves for the other columns and for the names, when it chooses how to indent. */
#define TREE_OTHER_WIDTH 60
#define TREE_WIDTH_IN_A_FILE 200

static void add_percent_column(struct table *table, const char *title)
{
    table_add_column(table, title, COLUMN_NUMBER, PERCENT_WIDTH);
}

static void add_amount_column(const struct report *report, struct table *table)
{
    const struct measure *measure = &report->profile->measure;
    const char *unit = measure_is_time(measure) ? "ms" : measure->unit;
    table_add_column(table, measure_is_sampled(measure) ? "Samples" : unit, COLUMN_NUMBER,
                     AMOUNT_WIDTH);
}

static void add_share(struct table *table, uint64_t value, uint64_t whole, bool leads)
{
    double percent = 100.0 * (double)value / (double)MAX(whole, 1);
    const char *style = percent >= HOT_PERCENT    ? STYLE_RED
                        : percent >= WARM_PERCENT ? STYLE_YELLOW
                                                  : NULL;
    table_add(table, leads ? style : NULL, "%.2f%%", percent);
}

static void add_percent(const struct report *report, struct table *table, uint64_t value,
                        bool leads)
{
    add_share(table, value, report->profile->measure.total, leads);
}

static void add_count(struct table *table, uint64_t count)
{
    table_add(table, NULL, "%s", text_count(count).text);
}

static uint64_t milliseconds(uint64_t nanoseconds)
{
    return (nanoseconds + NS_PER_MS / 2) / NS_PER_MS;
}

static void add_amount(const struct report *report, struct table *table,
                       struct profile_amount amount)
{
    const struct measure *measure = &report->profile->measure;
    uint64_t value = measure_is_time(measure) ? milliseconds(amount.value) : amount.value;
    add_count(table, measure_is_sampled(measure) ? amount.samples : value);
}

static void add_text(const struct report *report, struct table *table, size_t text,
                     const char *otherwise)
{
    table_add(table, NULL, "%s", text ? profile_text(report->profile, text) : otherwise);
}

const char *report_event_name(const struct profile *profile)
{
    return profile->summary.event ? profile->summary.event : "an unknown event";
}

void report_put_samples(const struct profile *profile, struct buffer *out)
{
    const char *event = report_event_name(profile);
    uint64_t all = profile->summary.totals.samples;
    buffer_put_text(out, text_count(profile->shown.samples).text);
    const char *bound = profile->summary.repeats.are_in_totals ? "at most " : "";
    if (profile->shown.samples == all)
        buffer_printf(out, " samples of %s", event);
    else if (profile->summary.declared.events.count > 1)
        buffer_printf(out, " samples of %s, of %s%s in all,", event, bound, text_count(all).text);
    else
        buffer_printf(out, " of %s%s samples of %s", bound, text_count(all).text, event);
}

void report_put_losses(const struct profile *profile, struct buffer *out)
{
    const struct trace_totals *totals = &profile->summary.totals;
    buffer_printf(out, "; %s lost, %s incomplete", text_count(totals->lost).text,
                  text_count(totals->incomplete).text);
}

bool report_shows_modules(const struct terminal *terminal)
{
    return terminal->width >= LEAST_WIDTH_FOR_MODULES;
}

static void add_function_columns(const struct report *report, struct table *table,
                                 enum ranking_key key)
{
    add_percent_column(table, "Self");
    add_percent_column(table, "Total");
    add_amount_column(report, table);
    if (key != RANK_MODULES && report_shows_modules(report->terminal))
        table_add_column(table, "Module", COLUMN_ASIDE, 0);
    table_add_column(table, key == RANK_MODULES ? "Module" : "Function", COLUMN_TEXT, 0);
}

void report_ranking(const struct report *report, struct ranking *ranking, enum ranking_key key,
                    enum ranking_order order, struct table *table)
{
    ranking_sort(ranking, order);
    add_function_columns(report, table, key);
    bool self = order == RANK_BY_SELF;
    for (size_t i = 0; i < MIN(ranking->functions.count, report->limit); i++) {
        const struct ranked_function *row = &ranking->functions.items[i];
        const struct profile_function *function = &report->profile->functions.items[row->function];
        struct profile_amount amount = ranking_amount(row, order);
        if (amount.value == 0)
            break;
        add_percent(report, table, row->self, self);
        add_percent(report, table, row->total, !self);
        add_amount(report, table, amount);
        if (key == RANK_MODULES ? function->module != 0 : report_shows_modules(report->terminal))
            add_text(report, table, function->module, "");
        if (key != RANK_MODULES || !function->module)
            add_text(report, table, function->label, "");
    }
}

/* Native stacks are mostly long chains, which would push their names off the screen. */
static bool must_fold_chains(const struct report *report, const struct tree *tree)
{
    size_t width = MIN(report->terminal->width, TREE_WIDTH_IN_A_FILE);
    array_for_each(row, &tree->rows)
        if (TREE_OTHER_WIDTH + 2 * (size_t)row->depth > width)
            return true;
    return false;
}

void report_tree(const struct report *report, const struct tree *tree, struct table *table)
{
    static const char *const shapes[][3] = {{"|-", "`-", "| "}, {"├─", "└─", "│ "}};
    const char *const *shape = shapes[report->terminal->unicode];
    bool folds = must_fold_chains(report, tree);
    add_function_columns(report, table, RANK_FUNCTIONS);
    CLEANUP(buffer_deinit) struct buffer indent = {0};
    size_t indent_size[TRACE_MAX_DEPTH + 1] = {0};
    array_for_each(row, &tree->rows) {
        const struct profile_function *function = &report->profile->functions.items[row->function];
        add_percent(report, table, row->self, false);
        add_percent(report, table, row->total.value, true);
        add_amount(report, table, row->total);
        if (report_shows_modules(report->terminal))
            add_text(report, table, function->module, "");
        bool alone = row->is_first && row->is_last;
        bool indents = folds ? !alone : row->depth > 0;
        indent.size = MIN(indent_size[row->depth], indent.size);
        table_add(table, NULL, "%s%s%s", buffer_text(&indent), indents ? shape[row->is_last] : "",
                  profile_text(report->profile, function->label));
        buffer_put_text(&indent, !indents ? "" : row->is_last ? "  " : shape[2]);
        indent_size[row->depth + 1] = indent.size;
    }
    table->text.failed |= indent.failed;
}

static bool knows(const struct report *report, enum stream_home part)
{
    array_for_each(process, &report->profile->processes)
        if (process->home[part])
            return true;
    return false;
}

/* The columns between a container's id and its cgroup. */
struct home_columns {
    bool name;
    bool pod;
};

static void add_pod(const struct report *report, struct table *table,
                    const struct stream_process *process)
{
    const char *space = profile_text(report->profile, process->home[HOME_NAMESPACE]);
    if (process->home[HOME_POD])
        table_add(table, NULL, "%s%s%s", space, *space ? "/" : "",
                  profile_text(report->profile, process->home[HOME_POD]));
    else
        table_add(table, NULL, "[none]");
}

static void add_key_columns(struct table *table, struct home_columns columns,
                            enum breakdown_key key)
{
    if (key == BREAKDOWN_THREAD || key == BREAKDOWN_PROCESS)
        table_add_column(table, "PID", COLUMN_NUMBER, PERCENT_WIDTH);
    if (key == BREAKDOWN_THREAD) {
        table_add_column(table, "TID", COLUMN_NUMBER, PERCENT_WIDTH);
        table_add_column(table, "Thread", COLUMN_TEXT, 0);
    } else if (key == BREAKDOWN_PROCESS) {
        table_add_column(table, "Process", COLUMN_TEXT, 0);
        table_add_column(table, "Command", COLUMN_ASIDE, 0);
    } else if (key == BREAKDOWN_CONTAINER) {
        table_add_column(table, "Container", COLUMN_TEXT, 0);
        if (columns.name)
            table_add_column(table, "Name", COLUMN_TEXT, 0);
        if (columns.pod)
            table_add_column(table, "Pod", COLUMN_TEXT, 0);
        table_add_column(table, "Cgroup", COLUMN_PATH, 0);
    } else if (key == BREAKDOWN_POD) {
        table_add_column(table, "Pod", COLUMN_TEXT, 0);
        table_add_column(table, "Node", COLUMN_ASIDE, 0);
    } else if (key == BREAKDOWN_LABEL) {
        table_add_column(table, "Labels", COLUMN_TEXT, 0);
    } else {
        table_add_column(table, "Function", COLUMN_TEXT, 0);
        table_add_column(table, "Line", COLUMN_PATH, 0);
    }
}

static void add_line(const struct report *report, struct table *table,
                     const struct profile_entry *entry)
{
    const struct profile *profile = report->profile;
    const struct profile_line *line = &profile->lines.items[entry->line];
    add_text(report, table,
             profile->functions.items[profile->nodes.items[entry->node].function].label,
             "[no stack]");
    if (line->number)
        table_add(table, NULL, "%s:%" PRIu64, profile_text(profile, line->file), line->number);
    else if (entry->line)
        table_add(table, NULL, "%s", profile_text(profile, line->file));
    else
        table_add(table, STYLE_DIM, "[unknown]");
}

static void add_labels(const struct profile *profile, struct table *table, struct stream_labels run)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    for (uint32_t i = 0; i < run.count; i++) {
        const struct stream_label *label = &profile->labels.items[run.first + i];
        buffer_printf(&text, "%s%s=%s", i ? " " : "", profile_text(profile, label->key),
                      profile_text(profile, label->value));
    }
    table_add(table, run.count ? NULL : STYLE_DIM, "%s", run.count ? buffer_text(&text) : "[none]");
}

static void add_key(const struct report *report, struct table *table, struct home_columns columns,
                    enum breakdown_key key, const struct profile_entry *entry)
{
    const struct profile_thread *thread = &report->profile->threads.items[entry->thread];
    const struct stream_process *process = &report->profile->processes.items[thread->process];
    if (key == BREAKDOWN_THREAD || key == BREAKDOWN_PROCESS)
        table_add(table, NULL, "%" PRIu64, thread->pid);
    if (key == BREAKDOWN_THREAD) {
        table_add(table, NULL, "%" PRIu64, thread->tid);
        add_text(report, table, thread->name, "");
    } else if (key == BREAKDOWN_PROCESS) {
        add_text(report, table, process->name, "[unnamed]");
        add_text(report, table, process->command, "");
    } else if (key == BREAKDOWN_CONTAINER) {
        const char *id = profile_text(report->profile, process->home[HOME_CONTAINER]);
        id = *id ? id : "[none]";
        table_add(table, NULL, "%.*s", container_short_length(id), id);
        if (columns.name)
            add_text(report, table, process->home[HOME_CONTAINER_NAME], "");
        if (columns.pod)
            add_pod(report, table, process);
        add_text(report, table, process->cgroup, "[unknown]");
    } else if (key == BREAKDOWN_POD) {
        add_pod(report, table, process);
        add_text(report, table, process->home[HOME_NODE], "");
    } else if (key == BREAKDOWN_LABEL) {
        add_labels(report->profile, table, thread->labels);
    } else {
        add_line(report, table, entry);
    }
}

int report_breakdown(const struct report *report, enum breakdown_key key, struct table *table)
{
    CLEANUP(breakdown_deinit) struct breakdown breakdown = {0};
    if (breakdown_init(&breakdown, report->profile, key))
        return -ENOMEM;
    add_percent_column(table, key == BREAKDOWN_LINE ? "Self" : "Share");
    add_amount_column(report, table);
    struct home_columns columns = {knows(report, HOME_CONTAINER_NAME), knows(report, HOME_POD)};
    add_key_columns(table, columns, key);
    for (size_t i = 0; i < MIN(breakdown.rows.count, report->limit); i++) {
        const struct breakdown_row *row = &breakdown.rows.items[i];
        add_percent(report, table, row->amount.value, true);
        add_amount(report, table, row->amount);
        add_key(report, table, columns, key, row->example);
    }
    return 0;
}

static void add_party(const struct report *report, struct table *table, int64_t party)
{
    if (party < 0) {
        table_add(table, STYLE_DIM,
                  party == WAKER_INTERRUPT ? "[interrupt or timer]" : "[unknown]");
        return;
    }
    const struct profile_thread *thread = &report->profile->threads.items[party];
    table_add(table, NULL, "%s (%" PRIu64 ")", profile_text(report->profile, thread->name),
              thread->tid);
}

static int compare_wakeups(const void *left, const void *right)
{
    const struct profile_wakeup *a = *(const struct profile_wakeup *const *)left;
    const struct profile_wakeup *b = *(const struct profile_wakeup *const *)right;
    return a->blocked != b->blocked ? COMPARE(b->blocked, a->blocked) : COMPARE(a, b);
}

int report_wakeups(const struct report *report, struct table *table)
{
    size_t count = report->profile->wakeups.count;
    AUTO_FREE const struct profile_wakeup **rows = calloc(count + 1, sizeof(*rows));
    if (!rows)
        return -ENOMEM;
    uint64_t blocked = 0;
    for (size_t i = 0; i < count; i++) {
        rows[i] = &report->profile->wakeups.items[i];
        blocked += rows[i]->blocked;
    }
    qsort(rows, count, sizeof(*rows), compare_wakeups);
    add_percent_column(table, "Blocked");
    table_add_column(table, "ms", COLUMN_NUMBER, AMOUNT_WIDTH);
    table_add_column(table, "Waits", COLUMN_NUMBER, AMOUNT_WIDTH);
    table_add_column(table, "Waker", COLUMN_TEXT, 0);
    table_add_column(table, "Woke", COLUMN_TEXT, 0);
    for (size_t i = 0; i < MIN(count, report->limit); i++) {
        add_share(table, rows[i]->blocked, blocked, true);
        add_count(table, milliseconds(rows[i]->blocked));
        add_count(table, rows[i]->count);
        add_party(report, table, rows[i]->waker);
        add_party(report, table, rows[i]->thread);
    }
    return 0;
}
