/*
 * Rows of text in columns that fit a terminal. Add the columns, then the cells row by row; lay it
 * out; and take its lines. A failed allocation is remembered. Zeroed is empty. It owns copies of
 * the cells. One thread at a time.
 */
#pragma once

#include <jansson.h>

#include "base/array.h"
#include "cli/ui/terminal.h"

#define TABLE_MAX_COLUMNS 9

enum column_kind {
    COLUMN_NUMBER, /* to the right, and never cut */
    COLUMN_TEXT,   /* loses its end when there is no room */
    COLUMN_ASIDE,  /* the same, but it is dim and gives way first */
    COLUMN_PATH,   /* loses its start */
};

struct table_column {
    enum column_kind kind;
    size_t width;
};

struct table_cell {
    size_t text;
    const char *style;
};

/* Row 0 has the titles. */
struct table {
    struct table_column columns[TABLE_MAX_COLUMNS];
    size_t column_count;
    struct buffer text;
    ARRAY(struct table_cell) cells;
    json_t *notes; /* NULL; or, if the caller gives it an array, an object for each row from 1 */
};

void table_deinit(struct table *table);

void table_add_column(struct table *table, const char *title, enum column_kind kind,
                      size_t least_width);
/* `style` may be NULL. */
void table_add(struct table *table, const char *style, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Each sets a field of the note for the row of the latest cell. table_note needs notes, and takes
 * the value over. */
void table_note(struct table *table, const char *key, json_t *value);
void table_note_number(struct table *table, const char *key, uint64_t value);
void table_note_text(struct table *table, const char *key, const char *value);

static inline size_t table_row_count(const struct table *table)
{
    return table->column_count ? table->cells.count / table->column_count : 0;
}

/* Returns -ENOMEM if anything so far has failed. */
int table_lay_out(struct table *table, const struct terminal *terminal);
void table_put_row(const struct table *table, const struct terminal *terminal, size_t row,
                   struct buffer *out);

/* Lays it out, and prints it after an empty line and the title. */
int table_print(struct table *table, const struct terminal *terminal, const char *title);
