/*
 * Rows of text in columns that fit a terminal. Add the columns, then the cells row by row; lay it
 * out; and take its lines. A failed allocation is remembered. Zeroed is empty. It owns copies of
 * the cells. One thread at a time.
 */
#pragma once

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
};

void table_deinit(struct table *table);

void table_add_column(struct table *table, const char *title, enum column_kind kind,
                      size_t least_width);
/* `style` may be NULL. */
void table_add(struct table *table, const char *style, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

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
