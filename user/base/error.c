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

void log_warning(const char *format, ...)
{
    struct error line;
    va_list arguments;
    va_start(arguments, format);
    format_one_line(&line, format, arguments);
    va_end(arguments);
    /* On a terminal, the progress line may be in the way. */
    fprintf(stderr, "%sringside: warning: %s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "",
            line.text);
}
