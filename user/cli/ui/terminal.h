/*
 * What standard output can show, and text fitted to it. Text must be escaped already. A terminal is
 * a plain value. The main thread's.
 */
#pragma once

#include "base/buffer.h"

#define STYLE_BOLD "\033[1m"
#define STYLE_DIM "\033[2m"
#define STYLE_RED "\033[31m"
#define STYLE_YELLOW "\033[33m"
#define STYLE_BLUE "\033[94m"
#define STYLE_PLAIN "\033[0m"

struct terminal {
    size_t width; /* COLUMNS, else the terminal's; SIZE_MAX for a file or a pipe */
    bool color;
    bool unicode; /* whether lines may be drawn with more than ASCII */
};

/* Also sets the locale that widths are measured in, and lets a closed pipe end us quietly. */
struct terminal terminal_open(void);

/* In columns. */
size_t terminal_measure(const char *text);

/* Appends as much as fits, with a mark where the rest was cut. Returns the columns used. */
size_t terminal_put_fitted(const struct terminal *terminal, struct buffer *out, const char *text,
                           size_t width, bool keep_end);

/* Prints one line, cut to the width. `style` may be NULL. */
void terminal_print_title(const struct terminal *terminal, const char *style, const char *text);
/* Prints a sentence, on as many lines as it takes. */
void terminal_printf(const struct terminal *terminal, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
