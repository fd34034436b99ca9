#include "cli/ui/table.h"

#include <errno.h>
#include <stdarg.h>

#include "base/cleanup.h"
#include "cli/cli.h"

/* One long name should not push every other row's next column far to the right. */
#define MAX_ASIDE_WIDTH 24
#define MAX_PADDING 60
#define LEAST_TEXT_WIDTH 8

void table_deinit(struct table *table)
{
    buffer_deinit(&table->text);
    array_free(&table->cells);
    json_decref(table->notes);
    *table = (struct table){0};
}

void table_add_column(struct table *table, const char *title, enum column_kind kind,
                      size_t least_width)
{
    table->columns[table->column_count++] = (struct table_column){kind, least_width};
    table_add(table, STYLE_DIM, "%s", title);
}

void table_add(struct table *table, const char *style, const char *format, ...)
{
    if (table->text.failed)
        return;
    AUTO_FREE char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    text = size < 0 ? NULL : text;
    if (!text || array_push(&table->cells, (struct table_cell){table->text.size, style}))
        table->text.failed = true;
    else
        buffer_put(&table->text, text, (size_t)size + 1);
}

void table_note(struct table *table, const char *key, json_t *value)
{
    size_t row = table->text.failed ? 0 : (table->cells.count - 1) / table->column_count;
    if (json_array_size(table->notes) < row)
        json_array_append_new(table->notes, json_object());
    table->text.failed |=
        json_object_set_new(json_array_get(table->notes, row - 1), key, value) != 0;
}

void table_note_number(struct table *table, const char *key, uint64_t value)
{
    if (table->notes)
        table_note(table, key, cli_json_number(value));
}

void table_note_text(struct table *table, const char *key, const char *value)
{
    if (table->notes)
        table_note(table, key, json_string(value));
}

static const char *text_of(const struct table *table, size_t cell)
{
    return (const char *)table->text.data + table->cells.items[cell].text;
}

static size_t gap_before(const struct table *table, size_t column)
{
    if (column == 0)
        return 0;
    bool numbers = table->columns[column].kind == COLUMN_NUMBER &&
                   table->columns[column - 1].kind == COLUMN_NUMBER;
    return numbers ? 1 : 2;
}

/* The column that can best spare a character, or NULL. */
static struct table_column *widest_text(struct table *table)
{
    struct table_column *widest = NULL;
    size_t most = 0;
    for (struct table_column *column = table->columns;
         column < table->columns + table->column_count; column++) {
        size_t claim = column->width * (column->kind == COLUMN_ASIDE ? 3 : 1);
        if (column->kind != COLUMN_NUMBER && column->width > LEAST_TEXT_WIDTH && claim > most) {
            widest = column;
            most = claim;
        }
    }
    return widest;
}

int table_lay_out(struct table *table, const struct terminal *terminal)
{
    if (table->text.failed)
        return -ENOMEM;
    size_t total = 0;
    for (size_t i = 0; i < table->column_count; i++) {
        struct table_column *column = &table->columns[i];
        for (size_t cell = i; cell < table->cells.count; cell += table->column_count) {
            size_t width = terminal_measure(text_of(table, cell));
            column->width = MAX(column->width, width);
        }
        if (column->kind == COLUMN_ASIDE && i + 1 < table->column_count)
            column->width = MIN(column->width, MAX_ASIDE_WIDTH);
        else if (terminal->width == SIZE_MAX)
            column->width = MIN(column->width, MAX_PADDING);
        total += gap_before(table, i) + column->width;
    }
    for (struct table_column *column; total > terminal->width && (column = widest_text(table));
         total--)
        column->width--;
    return 0;
}

void table_put_row(const struct table *table, const struct terminal *terminal, size_t row,
                   struct buffer *out)
{
    size_t used = 0;
    size_t owed = 0; /* spaces are put only before text, so that no line ends in them */
    for (size_t i = 0; i < table->column_count; i++) {
        const struct table_column *column = &table->columns[i];
        size_t cell = row * table->column_count + i;
        const char *text = text_of(table, cell);
        size_t width = terminal_measure(text);
        size_t padding = column->width - MIN(width, column->width);
        bool number = column->kind == COLUMN_NUMBER;
        owed += gap_before(table, i) + (number ? padding : 0);
        if (used + owed + (number ? width : 1) > terminal->width)
            break;
        if (width) {
            const char *style = table->cells.items[cell].style;
            style = !style && column->kind == COLUMN_ASIDE ? STYLE_DIM : style;
            style = terminal->color ? style : NULL;
            buffer_printf(out, "%*s%s", (int)owed, "", style ? style : "");
            used += owed;
            size_t room =
                terminal->width == SIZE_MAX ? width : MIN(column->width, terminal->width - used);
            width = terminal_put_fitted(terminal, out, text, room, column->kind == COLUMN_PATH);
            buffer_put_text(out, style ? STYLE_PLAIN : "");
            used += width;
            owed = 0;
        }
        owed += number ? 0 : column->width - MIN(width, column->width);
    }
}

int table_print(struct table *table, const struct terminal *terminal, const char *title)
{
    if (table_lay_out(table, terminal))
        return -ENOMEM;
    putchar('\n');
    terminal_print_title(terminal, STYLE_BOLD, title);
    CLEANUP(buffer_deinit) struct buffer line = {0};
    for (size_t row = 0; row < table_row_count(table); row++) {
        line.size = 0;
        table_put_row(table, terminal, row, &line);
        puts(buffer_text(&line));
    }
    return line.failed ? -ENOMEM : 0;
}
