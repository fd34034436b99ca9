#include "cli/ui/report_cells.h"

#include <errno.h>
#include <inttypes.h>

#include "base/text.h"

#define PERCENT_WIDTH 7
#define AMOUNT_WIDTH 9
#define HOT_PERCENT 20
#define WARM_PERCENT 5
#define LEAST_WIDTH_FOR_MODULES 60
/* What a tree leaves for the other columns and for the names, when it chooses how to indent. */
#define TREE_OTHER_WIDTH 60
#define TREE_WIDTH_IN_A_FILE 200

struct table report_new_table(const struct report *report)
{
    struct table table = {.notes = report->json ? json_array() : NULL};
    table.text.failed = report->json && !table.notes;
    return table;
}

int report_put_table(const struct report *report, struct table *table, const char *key,
                     const char *title)
{
    if (!report->json)
        return table_print(table, report->terminal, title);
    return table->text.failed || json_object_set(report->json, key, table->notes) ? -ENOMEM : 0;
}

bool report_shows_modules(const struct terminal *terminal)
{
    return terminal->width >= LEAST_WIDTH_FOR_MODULES;
}

void cells_add_percent_column(struct table *table, const char *title)
{
    table_add_column(table, title, COLUMN_NUMBER, PERCENT_WIDTH);
}

void cells_add_amount_column(const struct report *report, struct table *table)
{
    const struct measure *measure = &report->profile->measure;
    const char *unit = measure_is_time(measure) ? "ms" : measure->unit;
    table_add_column(table, measure_is_sampled(measure) ? "Samples" : unit, COLUMN_NUMBER,
                     AMOUNT_WIDTH);
}

void cells_add_share(struct table *table, const char *key, uint64_t value, uint64_t whole,
                     bool leads)
{
    double percent = 100.0 * (double)value / (double)MAX(whole, 1);
    const char *style = percent >= HOT_PERCENT    ? STYLE_RED
                        : percent >= WARM_PERCENT ? STYLE_YELLOW
                                                  : NULL;
    table_add(table, leads ? style : NULL, "%.2f%%", percent);
    table_note_number(table, key, value);
    char percent_key[32];
    snprintf(percent_key, sizeof(percent_key), "%s_percent", key);
    if (table->notes)
        table_note(table, percent_key, json_real(percent));
}

void cells_add_percent(const struct report *report, struct table *table, const char *key,
                       uint64_t value, bool leads)
{
    cells_add_share(table, key, value, report->profile->measure.total, leads);
}

void cells_add_count(struct table *table, const char *key, uint64_t count)
{
    table_add(table, NULL, "%s", text_count(count).text);
    table_note_number(table, key, count);
}

void cells_add_id(struct table *table, const char *key, uint64_t id)
{
    table_add(table, NULL, "%" PRIu64, id);
    table_note_number(table, key, id);
}

void cells_add_milliseconds(struct table *table, uint64_t nanoseconds)
{
    table_add(table, NULL, "%s", text_count((nanoseconds + NS_PER_MS / 2) / NS_PER_MS).text);
}

void cells_add_amount(const struct report *report, struct table *table,
                      struct profile_amount amount)
{
    const struct measure *measure = &report->profile->measure;
    if (measure_is_sampled(measure))
        cells_add_count(table, "samples", amount.samples);
    else if (measure_is_time(measure))
        cells_add_milliseconds(table, amount.value);
    else
        table_add(table, NULL, "%s", text_count(amount.value).text);
}

void cells_add_time(struct table *table, const char *key, uint64_t nanoseconds, const char *suffix)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    double value = (double)nanoseconds;
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < COUNT_OF(units); unit++)
        value /= 1000;
    int decimals = unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    table_add(table, NULL, "%.*f%s%s", decimals, value, nanoseconds ? units[unit] : "", suffix);
    table_note_number(table, key, nanoseconds);
}

void cells_add_text(const struct report *report, struct table *table, const char *key, size_t text,
                    const char *otherwise)
{
    table_add(table, NULL, "%s", text ? profile_text(report->profile, text) : otherwise);
    table_note_text(table, key, profile_text(report->profile, text));
}

void outline_deinit(struct outline *outline)
{
    buffer_deinit(&outline->indent);
}

bool outline_is_too_deep(const struct terminal *terminal, uint32_t depth)
{
    return TREE_OTHER_WIDTH + 2 * (size_t)depth > MIN(terminal->width, TREE_WIDTH_IN_A_FILE);
}

void outline_put(struct outline *outline, const struct terminal *terminal,
                 struct outline_place place, struct buffer *out)
{
    static const char *const shapes[][3] = {{"|-", "`-", "| "}, {"├─", "└─", "│ "}};
    const char *const *shape = shapes[terminal->unicode];
    struct buffer *indent = &outline->indent;
    bool indents = outline->folds ? !(place.is_first && place.is_last) : place.depth > 0;
    indent->size = MIN(outline->indent_size[place.depth], indent->size);
    buffer_printf(out, "%s%s", buffer_text(indent), indents ? shape[place.is_last] : "");
    buffer_put_text(indent, !indents ? "" : place.is_last ? "  " : shape[2]);
    outline->indent_size[place.depth + 1] = indent->size;
    out->failed |= indent->failed;
}
