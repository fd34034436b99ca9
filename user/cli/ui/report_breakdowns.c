/* The tables of who spent the time, and at which line. */
#include "cli/ui/report_tables.h"

#include <errno.h>
#include <inttypes.h>

#include "base/cleanup.h"

#define ID_WIDTH 7
#define COUNT_WIDTH 9
#define LEAST_WIDTH_FOR_THREADS 120
/* One part in so many shows as 0.00%. */
#define ROUNDS_TO_NOTHING 20000

/* The columns that are left out where nothing would be in them. */
struct optional_columns {
    bool container_name;
    bool pod;
    bool line;
    bool thread; /* of a wait's site; a narrow terminal has no room for it */
};

static struct optional_columns find_columns(const struct report *report)
{
    const struct profile *profile = report->profile;
    struct optional_columns columns = {.thread =
                                           report->terminal->width >= LEAST_WIDTH_FOR_THREADS};
    array_for_each(process, &profile->processes) {
        columns.container_name |= process->home[HOME_CONTAINER_NAME] != 0;
        columns.pod |= process->home[HOME_POD] != 0;
    }
    array_for_each(line, &profile->lines)
        columns.line |= line->file != 0;
    return columns;
}

static void add_key_columns(struct table *table, struct optional_columns columns,
                            enum breakdown_key key)
{
    if (key == BREAKDOWN_THREAD || key == BREAKDOWN_PROCESS)
        table_add_column(table, "PID", COLUMN_NUMBER, ID_WIDTH);
    if (key == BREAKDOWN_THREAD) {
        table_add_column(table, "TID", COLUMN_NUMBER, ID_WIDTH);
        table_add_column(table, "Thread", COLUMN_TEXT, 0);
    } else if (key == BREAKDOWN_PROCESS) {
        table_add_column(table, "Process", COLUMN_TEXT, 0);
        table_add_column(table, "Command", COLUMN_ASIDE, 0);
    } else if (key == BREAKDOWN_PROGRAM) {
        table_add_column(table, "Processes", COLUMN_NUMBER, 0);
        table_add_column(table, "Command", COLUMN_TEXT, 0);
    } else if (key == BREAKDOWN_CONTAINER) {
        table_add_column(table, "Container", COLUMN_TEXT, 0);
        if (columns.container_name)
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
        if (key == BREAKDOWN_WAIT_SITE) {
            table_add_column(table, "Threads", COLUMN_NUMBER, 0);
            if (columns.thread)
                table_add_column(table, "Such as", COLUMN_ASIDE, 0);
            table_add_column(table, "Waits in", COLUMN_TEXT, 0);
        }
        table_add_column(table, "Function", COLUMN_TEXT, 0);
        if (key == BREAKDOWN_LINE || columns.line)
            table_add_column(table, "Line", COLUMN_PATH, 0);
        if (key == BREAKDOWN_WAIT_SITE)
            table_add_column(table, "Called from", columns.line ? COLUMN_ASIDE : COLUMN_TEXT, 0);
    }
}

static void add_pod(const struct report *report, struct table *table,
                    const struct stream_process *process)
{
    const char *space = profile_text(report->profile, process->home[HOME_NAMESPACE]);
    const char *pod = profile_text(report->profile, process->home[HOME_POD]);
    if (*pod)
        table_add(table, NULL, "%s%s%s", space, *space ? "/" : "", pod);
    else
        table_add(table, NULL, "[none]");
    table_note_text(table, "namespace", space);
    table_note_text(table, "pod", pod);
}

static void add_container(const struct report *report, struct table *table,
                          struct optional_columns columns, const struct stream_process *process)
{
    const char *id = profile_text(report->profile, process->home[HOME_CONTAINER]);
    table_add(table, NULL, "%.*s", container_short_length(*id ? id : "[none]"),
              *id ? id : "[none]");
    table_note_text(table, "container", id);
    if (columns.container_name)
        cells_add_text(report, table, "name", process->home[HOME_CONTAINER_NAME], "");
    if (columns.pod)
        add_pod(report, table, process);
    cells_add_text(report, table, "cgroup", process->cgroup, "[unknown]");
}

static size_t label_of(const struct report *report, uint32_t function)
{
    return report->profile->functions.items[function].label;
}

/* `shown` is all of the line's file, or its end. */
static void add_line(const struct report *report, struct table *table, struct profile_line line,
                     const char *shown, const char *otherwise)
{
    if (line.number)
        table_add(table, NULL, "%s:%" PRIu64, shown, line.number);
    else
        table_add(table, line.file ? NULL : STYLE_DIM, "%s", line.file ? shown : otherwise);
    table_note_text(table, "file", profile_text(report->profile, line.file));
    table_note_number(table, "line", line.number);
}

static void add_callers(const struct report *report, struct table *table, struct profile_line line)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    json_t *list = table->notes ? json_array() : NULL;
    for (size_t i = 0; i < PROFILE_SITE_CALLERS && line.callers[i]; i++) {
        const char *name = profile_text(report->profile, label_of(report, line.callers[i]));
        buffer_printf(&text, "%s%s", i ? " < " : "", name);
        table->text.failed |= list && json_array_append_new(list, json_string(name));
    }
    table_add(table, STYLE_DIM, "%s", buffer_text(&text));
    if (table->notes)
        table_note(table, "callers", list);
}

static void add_wait_site(const struct report *report, struct table *table,
                          struct optional_columns columns, const struct breakdown_row *row)
{
    const struct profile *profile = report->profile;
    cells_add_count(table, "threads", row->members);
    if (columns.thread)
        cells_add_text(report, table, "thread", profile->threads.items[row->example->thread].name,
                       "");
    struct profile_line line = breakdown_line(profile, row->example);
    cells_add_text(report, table, "call", label_of(report, line.call), "");
    cells_add_text(report, table, "function", label_of(report, line.function), "[no stack]");
    if (columns.line)
        add_line(report, table, line, names_path_end(profile_text(profile, line.file), 2), "");
    add_callers(report, table, line);
}

static void add_labels(const struct profile *profile, struct table *table, struct stream_labels run)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    json_t *object = table->notes ? json_object() : NULL;
    for (uint32_t i = 0; i < run.count; i++) {
        const char *key = profile_text(profile, profile->labels.items[run.first + i].key);
        const char *value = profile_text(profile, profile->labels.items[run.first + i].value);
        buffer_printf(&text, "%s%s=%s", i ? " " : "", key, value);
        table->text.failed |= object && json_object_set_new(object, key, json_string(value));
    }
    table_add(table, run.count ? NULL : STYLE_DIM, "%s", run.count ? buffer_text(&text) : "[none]");
    if (table->notes)
        table_note(table, "labels", object);
}

static void add_key(const struct report *report, struct table *table,
                    struct optional_columns columns, enum breakdown_key key,
                    const struct breakdown_row *row)
{
    const struct profile *profile = report->profile;
    const struct profile_thread *thread = &profile->threads.items[row->example->thread];
    const struct stream_process *process = &profile->processes.items[thread->process];
    if (key == BREAKDOWN_THREAD || key == BREAKDOWN_PROCESS)
        cells_add_id(table, "pid", thread->pid);
    if (key == BREAKDOWN_THREAD) {
        cells_add_id(table, "tid", thread->tid);
        cells_add_text(report, table, "thread", thread->name, "");
    } else if (key == BREAKDOWN_PROCESS) {
        cells_add_text(report, table, "process", process->name, "[unnamed]");
        cells_add_text(report, table, "command", process->command, "");
    } else if (key == BREAKDOWN_PROGRAM) {
        cells_add_count(table, "processes", row->members);
        cells_add_text(report, table, "command", thread->program, "[unnamed]");
    } else if (key == BREAKDOWN_CONTAINER) {
        add_container(report, table, columns, process);
    } else if (key == BREAKDOWN_POD) {
        add_pod(report, table, process);
        cells_add_text(report, table, "node", process->home[HOME_NODE], "");
    } else if (key == BREAKDOWN_LABEL) {
        add_labels(profile, table, thread->labels);
    } else if (key == BREAKDOWN_WAIT_SITE) {
        add_wait_site(report, table, columns, row);
    } else {
        struct profile_line line = breakdown_line(profile, row->example);
        cells_add_text(report, table, "function", label_of(report, line.function), "[no stack]");
        add_line(report, table, line, profile_text(profile, line.file), "[unknown]");
    }
}

void report_breakdown(const struct report *report, const struct breakdown *breakdown,
                      enum breakdown_key key, struct table *table)
{
    cells_add_percent_column(table, key == BREAKDOWN_LINE ? "Self" : "Share");
    cells_add_amount_column(report, table);
    struct optional_columns columns = find_columns(report);
    add_key_columns(table, columns, key);
    for (size_t i = 0; i < MIN(breakdown->rows.count, report->limit); i++) {
        const struct breakdown_row *row = &breakdown->rows.items[i];
        if (key == BREAKDOWN_WAIT_SITE && report->limit != SIZE_MAX &&
            row->amount.value < report->profile->measure.total / ROUNDS_TO_NOTHING)
            break;
        cells_add_percent(report, table, "value", row->amount.value, true);
        cells_add_amount(report, table, row->amount);
        add_key(report, table, columns, key, row);
    }
}

static void add_party(const struct report *report, struct table *table, const char *key,
                      const char *id_key, int64_t party)
{
    const struct profile_thread *thread = party < 0 ? NULL : &report->profile->threads.items[party];
    const char *name = thread                     ? profile_text(report->profile, thread->name)
                       : party == WAKER_INTERRUPT ? "[interrupt or timer]"
                                                  : "[unknown]";
    if (thread)
        table_add(table, NULL, "%s (%" PRIu64 ")", name, thread->tid);
    else
        table_add(table, STYLE_DIM, "%s", name);
    table_note_text(table, key, name);
    table_note_number(table, id_key, thread ? thread->tid : 0);
}

int report_wakeups(const struct report *report, struct table *table)
{
    CLEANUP(wakeups_deinit) struct wakeups wakeups = {0};
    if (wakeups_init(&wakeups, report->profile))
        return -ENOMEM;
    uint64_t blocked = 0;
    array_for_each(row, &wakeups.rows)
        blocked += row->blocked;
    cells_add_percent_column(table, "Blocked");
    table_add_column(table, "ms", COLUMN_NUMBER, COUNT_WIDTH);
    table_add_column(table, "Waits", COLUMN_NUMBER, COUNT_WIDTH);
    table_add_column(table, "Waker", COLUMN_TEXT, 0);
    table_add_column(table, "Woke", COLUMN_TEXT, 0);
    for (size_t i = 0; i < MIN(wakeups.rows.count, report->limit); i++) {
        const struct profile_wakeup *row = &wakeups.rows.items[i];
        cells_add_share(table, "blocked", row->blocked, blocked, true);
        cells_add_milliseconds(table, row->blocked);
        cells_add_count(table, "waits", row->count);
        add_party(report, table, "waker", "waker_tid", row->waker);
        add_party(report, table, "thread", "tid", row->thread);
    }
    return 0;
}
