/* The tree of processes. */
#include "cli/ui/report_tables.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"

#define TIME_WIDTH 7
/* About what the columns before the command take. */
#define NUMBERS_WIDTH 42
#define LEAST_WIDTH_FOR_STARTS 100
#define MAX_BRIEF 1024

/* Where a step's program is run this often, a word that most runs have tells nothing. */
#define LEAST_RUNS 3

static const char *next_word(const char *word)
{
    word += strcspn(word, " ");
    return word + strspn(word, " ");
}

static uint64_t key_of_word(const struct stream_process *process, const char *word)
{
    return names_hash(word, strcspn(word, " ")) ^ names_pair((uint32_t)process->program, 0);
}

/* Counts each program's runs under the empty word. */
static int count_words(const struct profile *profile, struct map *counts)
{
    array_for_each(process, &profile->processes) {
        if (!process->life.execs)
            continue;
        for (const char *word = profile_text(profile, process->arguments);;
             word = next_word(word)) {
            uint64_t key = key_of_word(process, word);
            if (map_put(counts, key, map_get(counts, key) + 1))
                return -ENOMEM;
            if (!*word)
                break;
        }
    }
    return 0;
}

/* A word without its folders, if it is the program or a path from the root. */
static const char *shorten(const char *word, bool is_program)
{
    size_t length = strcspn(word, " ");
    const char *slash = length ? memrchr(word, '/', length - 1) : NULL;
    return slash && (is_program || *word == '/') ? slash + 1 : word;
}

/* What follows an option may be an operand, as in `-c a.c`; but not if it is no file's name. */
static bool is_value_of_option(const char *before, const char *word)
{
    size_t length = strcspn(word, " ");
    const char *dot = memrchr(word, '.', length);
    bool is_file = dot && dot > word && !memchr(dot, '/', (size_t)(word + length - dot));
    return *before == '-' && before[1] != ' ' && !is_file;
}

/* Appends what tells a step from the others: its program, and the operands that are its own. */
static void put_brief(const struct report *report, const struct stream_process *process,
                      const struct map *counts, struct buffer *out)
{
    const char *command = profile_text(report->profile, process->arguments ?: process->name);
    uint64_t runs = map_get(counts, key_of_word(process, ""));
    const char *shown = shorten(command, true);
    size_t start = out->size;
    buffer_put(out, shown, strcspn(shown, " "));
    bool has_mark = false;
    const char *before = command;
    for (const char *word = next_word(command); *word && out->size - start < MAX_BRIEF;
         before = word, word = next_word(word)) {
        shown = shorten(word, false);
        size_t length = strcspn(shown, " ");
        bool is_usual =
            runs >= LEAST_RUNS && map_get(counts, key_of_word(process, word)) * 10 > runs * 9;
        bool is_repeat =
            !out->failed && memmem(out->data + start, out->size - start, shown, length);
        bool skips = *word == '-' || is_usual || is_repeat || is_value_of_option(before, word);
        if (!skips)
            buffer_printf(out, " %.*s", (int)length, shown);
        else if (!has_mark)
            buffer_put_text(out, report->terminal->unicode ? " …" : " ..");
        has_mark |= skips;
    }
}

static void put_command(const struct report *report, const struct stream_process *process,
                        const struct map *counts, struct buffer *out)
{
    const struct terminal *terminal = report->terminal;
    const char *command = profile_text(report->profile, process->arguments ?: process->name);
    bool is_copy = process->life.was_forked && !process->life.execs;
    buffer_put_text(out, is_copy ? "[fork] " : "");
    if (NUMBERS_WIDTH + terminal_measure(buffer_text(out)) + terminal_measure(command) >
        terminal->width)
        put_brief(report, process, counts, out);
    else
        buffer_put_text(out, *command ? command : "[unnamed]");
}

static bool shows_starts(const struct report *report)
{
    return report->terminal->width >= LEAST_WIDTH_FOR_STARTS;
}

static void add_value(const struct report *report, struct table *table, const char *key,
                      uint64_t value)
{
    if (measure_is_time(&report->profile->measure))
        cells_add_time(table, key, value, "");
    else
        cells_add_count(table, key, value);
}

static void add_process(const struct report *report, struct table *table,
                        const struct step_row *row, const struct map *counts, struct buffer *name)
{
    const struct stream_process *process = &report->profile->processes.items[row->process];
    cells_add_time(table, "wall", row->wall, row->is_cut ? "+" : " ");
    add_value(report, table, "total", row->total);
    add_value(report, table, "self", row->own);
    if (shows_starts(report))
        table_add(table, NULL, "%.2fs", (double)row->start / NS_PER_SECOND);
    table_note_number(table, "start", row->start);
    cells_add_id(table, "pid", process->pid);
    put_command(report, process, counts, name);
    table_add(table, NULL, "%s", buffer_text(name));
    if (!table->notes)
        return;
    table_note_number(table, "parent", process->life.parent_pid);
    table_note_text(table, "process", profile_text(report->profile, process->program));
    table_note_text(table, "command", profile_text(report->profile, process->arguments));
    table_note(table, "cut", json_boolean(row->is_cut));
}

static void add_rest(const struct report *report, struct table *table, const struct step_row *row,
                     struct buffer *name)
{
    table_add(table, NULL, "%s", "");
    add_value(report, table, "total", row->total);
    for (int i = 0; i < 2 + shows_starts(report); i++)
        table_add(table, NULL, "%s", "");
    table_add(table, STYLE_DIM, "%s%s more", buffer_text(name), text_count(row->more).text);
    table_note_number(table, "more", row->more);
}

void report_steps(const struct report *report, const struct steps *steps, struct table *table)
{
    const struct measure *measure = &report->profile->measure;
    bool is_cpu = measure_is_sampled(measure) && measure_is_time(measure);
    table_add_column(table, "Wall ", COLUMN_NUMBER, TIME_WIDTH + 1);
    table_add_column(table, is_cpu ? "CPU" : measure_type_name(measure), COLUMN_NUMBER, TIME_WIDTH);
    table_add_column(table, "Own", COLUMN_NUMBER, TIME_WIDTH);
    if (shows_starts(report))
        table_add_column(table, "Start", COLUMN_NUMBER, TIME_WIDTH);
    table_add_column(table, "PID", COLUMN_NUMBER, TIME_WIDTH);
    table_add_column(table, "Command", COLUMN_TEXT, 0);
    CLEANUP(map_deinit) struct map counts = {0};
    if (report->terminal->width != SIZE_MAX && count_words(report->profile, &counts))
        table->text.failed = true;
    CLEANUP(outline_deinit) struct outline outline = {0};
    CLEANUP(buffer_deinit) struct buffer name = {0};
    array_for_each(row, &steps->rows) {
        name.size = 0;
        outline_put(&outline, report->terminal,
                    (struct outline_place){row->depth, row->is_first, row->is_last}, &name);
        if (row->more)
            add_rest(report, table, row, &name);
        else
            add_process(report, table, row, &counts, &name);
        table_note_number(table, "depth", row->depth);
    }
    table->text.failed |= name.failed;
}
