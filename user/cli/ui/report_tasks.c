#include "cli/ui/report_tasks.h"

#define COUNT_WIDTH 7
#define TIME_WIDTH 7

static void add_row(const struct report *report, struct table *table, const struct task_kind *kind)
{
    static const struct {
        unsigned percent;
        const char *key;
    } percentiles[] = {{50, "p50"}, {99, "p99"}, {100, "longest"}};
    cells_add_count(table, "count", kind->count);
    cells_add_count(table, "failed", kind->failed);
    cells_add_count(table, "cancelled", kind->cancelled);
    if (measure_is_time(&report->profile->shown))
        cells_add_time(table, "running", kind->cpu, "");
    else
        table_add(table, STYLE_DIM, "-");
    cells_add_time(table, "waiting", kind->waiting, "");
    for (size_t i = 0; i < COUNT_OF(percentiles); i++) {
        if (kind->durations.count)
            cells_add_time(table, percentiles[i].key,
                           task_kind_percentile(kind, percentiles[i].percent), "");
        else
            table_add(table, STYLE_DIM, "-");
    }
    const char *name = (const char *)report->profile->tasks.text.data + kind->name;
    table_add(table, NULL, "%s", name);
    table_note_text(table, "kind", name);
}

void report_tasks(const struct report *report, struct table *table)
{
    static const char *const times[] = {"CPU", "Waiting", "p50", "p99", "Longest"};
    table_add_column(table, "Count", COLUMN_NUMBER, COUNT_WIDTH);
    table_add_column(table, "Failed", COLUMN_NUMBER, 0);
    table_add_column(table, "Cancelled", COLUMN_NUMBER, 0);
    for (size_t i = 0; i < COUNT_OF(times); i++)
        table_add_column(table, times[i], COLUMN_NUMBER, i < 2 ? TIME_WIDTH : 0);
    table_add_column(table, "Kind", COLUMN_TEXT, 0);
    const struct task_kinds *tasks = &report->profile->tasks;
    for (size_t i = 0; i < MIN(tasks->kinds.count, report->limit); i++)
        add_row(report, table, &tasks->kinds.items[i]);
}
