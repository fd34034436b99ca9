#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void format_one_line(struct error *error, const char *format, va_list arguments)
{
    vsnprintf(error->text, sizeof(error->text), format, arguments);
    for (char *at = error->text; *at; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7f)
            *at = '?';
}

void error_format(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    format_one_line(error, format, arguments);
    va_end(arguments);
}

int error_system(struct error *error, int code, const char *action)
{
    return error_set(error, code, "cannot %s: %s", action, strerror(-code));
}

static void log_line(const char *kind, const char *format, va_list arguments)
{
    struct error line;
    format_one_line(&line, format, arguments);
    /* On a terminal, the progress line may be in the way. */
    fprintf(stderr, "%sringside: %s%s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "", kind, line.text);
}

void log_warning(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_line("warning: ", format, arguments);
    va_end(arguments);
}

void log_notice(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_line("", format, arguments);
    va_end(arguments);
}
