#include "cli/ui/report_tasks.h"

#include "base/text.h"

#define COUNT_WIDTH 7
#define TIME_WIDTH 7

static void add_time(struct table *table, uint64_t nanoseconds)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    double value = (double)nanoseconds;
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < COUNT_OF(units); unit++)
        value /= 1000;
    int decimals = unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    table_add(table, NULL, "%.*f%s", decimals, value, nanoseconds ? units[unit] : "");
}

static void add_row(const struct report *report, struct table *table, const struct task_kind *kind)
{
    static const unsigned percentiles[] = {50, 99, 100};
    table_add(table, NULL, "%s", text_count(kind->count).text);
    table_add(table, NULL, "%s", text_count(kind->failed).text);
    table_add(table, NULL, "%s", text_count(kind->cancelled).text);
    if (measure_is_time(&report->profile->shown))
        add_time(table, kind->cpu);
    else
        table_add(table, STYLE_DIM, "-");
    add_time(table, kind->waiting);
    for (size_t i = 0; i < COUNT_OF(percentiles); i++) {
        if (kind->durations.count)
            add_time(table, task_kind_percentile(kind, percentiles[i]));
        else
            table_add(table, STYLE_DIM, "-");
    }
    table_add(table, NULL, "%s", (const char *)report->profile->tasks.text.data + kind->name);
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
