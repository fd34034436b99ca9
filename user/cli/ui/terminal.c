#include "cli/ui/terminal.h"

#include <langinfo.h>
#include <locale.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <wchar.h>

#include "base/cleanup.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "base/text.h"

#define USUAL_WIDTH 80
#define LEAST_WIDTH 20

static size_t find_width(void)
{
    const char *columns = getenv("COLUMNS");
    uint64_t width;
    if (columns && text_parse_count(columns, &width) == 0 && width)
        return MAX(width, LEAST_WIDTH);
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size))
        return SIZE_MAX;
    return size.ws_col ? MAX(size.ws_col, LEAST_WIDTH) : USUAL_WIDTH;
}

struct terminal terminal_open(void)
{
    signal(SIGPIPE, SIG_DFL);
    const char *no_color = getenv("NO_COLOR");
    const char *type = getenv("TERM");
    struct terminal terminal = {.width = find_width(),
                                .color = isatty(STDOUT_FILENO) && !(no_color && *no_color) &&
                                         !(type && strcmp(type, "dumb") == 0),
                                .unicode = setlocale(LC_CTYPE, "") &&
                                           strcmp(nl_langinfo(CODESET), "UTF-8") == 0};
    /* Names are UTF-8 whatever the locale is. */
    if (!terminal.unicode)
        setlocale(LC_CTYPE, "C.UTF-8");
    return terminal;
}

/* Moves past one character, and returns its columns. */
static size_t step(const char **text)
{
    wchar_t character;
    size_t size = mbrtowc(&character, *text, strnlen(*text, MB_CUR_MAX), &(mbstate_t){0});
    bool valid = size > 0 && size <= MB_CUR_MAX;
    *text += valid ? size : 1;
    int columns = valid ? wcwidth(character) : 1;
    return columns < 0 ? 1 : (size_t)columns;
}

size_t terminal_measure(const char *text)
{
    size_t width = 0;
    while (*text)
        width += step(&text);
    return width;
}

/* The end of the longest start of `text` that fits. */
static const char *end_of_fit(const char *text, size_t width, size_t *used)
{
    *used = 0;
    for (const char *next = text; *text; text = next) {
        size_t columns = step(&next);
        if (*used + columns > width)
            break;
        *used += columns;
    }
    return text;
}

size_t terminal_put_fitted(const struct terminal *terminal, struct buffer *out, const char *text,
                           size_t width, bool keep_end)
{
    size_t used = terminal_measure(text);
    if (used <= width) {
        buffer_put_text(out, text);
        return used;
    }
    const char *mark = terminal->unicode ? "…" : "..";
    mark = terminal_measure(mark) < width ? mark : "";
    size_t room = width - terminal_measure(mark);
    if (keep_end) {
        while (used > room)
            used -= step(&text);
        buffer_printf(out, "%s%s", mark, text);
    } else {
        buffer_printf(out, "%.*s%s", (int)(end_of_fit(text, room, &used) - text), text, mark);
    }
    return used + terminal_measure(mark);
}

void terminal_print_title(const struct terminal *terminal, const char *style, const char *text)
{
    CLEANUP(buffer_deinit) struct buffer line = {0};
    terminal_put_fitted(terminal, &line, text, terminal->width, false);
    bool styled = style && terminal->color;
    printf("%s%s%s\n", styled ? style : "", buffer_text(&line), styled ? STYLE_PLAIN : "");
}

void terminal_printf(const struct terminal *terminal, const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0) {
        text = NULL;
        shortage_note();
    }
    va_end(arguments);
    for (const char *line = text; line && *line;) {
        size_t used;
        const char *end = end_of_fit(line, terminal->width, &used);
        const char *space = *end ? memrchr(line, ' ', (size_t)(end - line) + 1) : NULL;
        printf("%.*s\n", (int)((space ? space : end) - line), line);
        line = space ? space + 1 : end;
    }
}
