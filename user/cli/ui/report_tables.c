#include "cli/ui/report_tables.h"

#include <errno.h>

#include "base/cleanup.h"

static void add_function_columns(const struct report *report, struct table *table,
                                 enum ranking_key key)
{
    cells_add_percent_column(table, "Self");
    cells_add_percent_column(table, "Total");
    cells_add_amount_column(report, table);
    if (key != RANK_MODULES && report_shows_modules(report->terminal))
        table_add_column(table, "Module", COLUMN_ASIDE, 0);
    table_add_column(table, key == RANK_MODULES ? "Module" : "Function", COLUMN_TEXT, 0);
}

static void add_module_of(const struct report *report, struct table *table,
                          const struct profile_function *function)
{
    if (!report_shows_modules(report->terminal))
        return;
    table_add(table, NULL, "%s",
              profile_text(report->profile, function->place ?: function->module));
    table_note_text(table, "module", profile_text(report->profile, function->module));
    if (function->first_line)
        table_note_number(table, "first_line", function->first_line);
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
        cells_add_percent(report, table, "self", row->self, self);
        cells_add_percent(report, table, "total", row->total, !self);
        cells_add_amount(report, table, amount);
        if (key == RANK_MODULES) {
            cells_add_text(report, table, "module", function->module ?: function->label, "");
            continue;
        }
        add_module_of(report, table, function);
        cells_add_text(report, table, "function", function->label, "");
    }
}

void report_tree(const struct report *report, const struct tree *tree, struct table *table)
{
    /* Native stacks are mostly long chains, which would push their names off the screen. */
    CLEANUP(outline_deinit) struct outline outline = {0};
    array_for_each(row, &tree->rows)
        outline.folds |= outline_is_too_deep(report->terminal, row->depth);
    add_function_columns(report, table, RANK_FUNCTIONS);
    CLEANUP(buffer_deinit) struct buffer lines = {0};
    array_for_each(row, &tree->rows) {
        const struct profile_function *function = &report->profile->functions.items[row->function];
        const char *label = profile_text(report->profile, function->label);
        cells_add_percent(report, table, "self", row->self, false);
        cells_add_percent(report, table, "total", row->total.value, true);
        cells_add_amount(report, table, row->total);
        add_module_of(report, table, function);
        lines.size = 0;
        outline_put(&outline, report->terminal,
                    (struct outline_place){row->depth, row->is_first, row->is_last}, &lines);
        table_add(table, NULL, "%s%s", buffer_text(&lines), label);
        table_note_text(table, "function", label);
        table_note_number(table, "depth", row->depth);
    }
    table->text.failed |= lines.failed;
}

static void add_grouping_key(const struct report *report, struct table *table,
                             enum grouping_key key, const struct grouping_row *row)
{
    const struct profile_thread *thread = &report->profile->threads.items[row->thread];
    const struct profile_function *function = &report->profile->functions.items[row->function];
    if (key == GROUPING_THREAD_NAME)
        cells_add_text(report, table, "thread", thread->name, "");
    else if (key == GROUPING_PID)
        cells_add_id(table, "pid", thread->pid);
    else if (key == GROUPING_TID)
        cells_add_id(table, "tid", thread->tid);
    else if (key == GROUPING_MODULE)
        cells_add_text(report, table, "module", function->module, "[none]");
    else
        cells_add_text(report, table, "function", function->label, "[no stack]");
}

int report_grouping(const struct report *report, const struct grouping_keys *keys, bool with_total,
                    struct table *table)
{
    static const char *const titles[GROUPING_KEY_COUNT] = {[GROUPING_THREAD_NAME] = "Thread",
                                                           [GROUPING_PID] = "PID",
                                                           [GROUPING_TID] = "TID",
                                                           [GROUPING_MODULE] = "Module",
                                                           [GROUPING_FUNCTION] = "Function"};
    CLEANUP(grouping_deinit) struct grouping grouping = {0};
    if (grouping_init(&grouping, report->profile, keys))
        return -ENOMEM;
    cells_add_percent_column(table, "Self");
    if (with_total)
        cells_add_percent_column(table, "Total");
    cells_add_amount_column(report, table);
    for (size_t i = 0; i < keys->count; i++) {
        bool is_id = keys->keys[i] == GROUPING_PID || keys->keys[i] == GROUPING_TID;
        table_add_column(table, titles[keys->keys[i]], is_id ? COLUMN_NUMBER : COLUMN_TEXT, 0);
    }
    for (size_t i = 0; i < MIN(grouping.rows.count, report->limit); i++) {
        const struct grouping_row *row = &grouping.rows.items[i];
        if (!with_total && !row->self.value)
            break;
        cells_add_percent(report, table, "self", row->self.value, true);
        if (with_total)
            cells_add_percent(report, table, "total", row->total, false);
        cells_add_amount(report, table, row->self);
        for (size_t key = 0; key < keys->count; key++)
            add_grouping_key(report, table, keys->keys[key], row);
    }
    return 0;
}
