#include "cli/ui/top_screen.h"

#include <curses.h>
#include <errno.h>
#include <sys/ioctl.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "cli/ui/report_tables.h"

#define HEADING_LINES 4 /* two of totals, a title, and the columns' titles */
#define MAX_ROWS 1000
#define LEAST_CALLER 0.005
#define KEY_ESCAPE 27
#define ESCAPE_DELAY_MS 50
#define MAX_TRAIL 64

/*
 * A list of functions, or the callers of one. Functions are held by name, as their numbers change.
 */
struct page {
    char *callers_of; /* NULL for the list */
    char *selected;   /* NULL while the cursor is to stay on the first row */
    size_t cursor;
    size_t first_shown;
};

struct top_screen {
    SCREEN *curses;
    struct terminal terminal;
    struct page trail[MAX_TRAIL];
    struct page *page;
    enum ranking_order order;
    char search[128];
    bool typing;
    bool stale;
    struct table table;
    ARRAY(size_t) labels; /* of the table's rows */
};

int top_screen_create(struct top_screen **result)
{
    AUTO_FREE struct top_screen *screen = calloc(1, sizeof(*screen));
    if (!screen)
        return -ENOMEM;
    *screen =
        (struct top_screen){.terminal = terminal_open(), .page = screen->trail, .stale = true};
    /* Curses would show the tables' escapes as text. */
    screen->terminal.color = false;
    screen->curses = newterm(NULL, stdout, stdin);
    if (!screen->curses)
        return -ENOTSUP;
    if (!tigetstr("cup")) {
        top_screen_destroy(TAKE(screen));
        return -ENOTSUP;
    }
    cbreak();
    noecho();
    nonl();
    curs_set(0);
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(ESCAPE_DELAY_MS);
    *result = TAKE(screen);
    return 0;
}

static void forget_page(struct page *page)
{
    free(page->callers_of);
    free(page->selected);
    *page = (struct page){0};
}

void top_screen_destroy(struct top_screen *screen)
{
    if (!screen)
        return;
    endwin();
    delscreen(screen->curses);
    for (size_t i = 0; i < MAX_TRAIL; i++)
        forget_page(&screen->trail[i]);
    table_deinit(&screen->table);
    array_free(&screen->labels);
    free(screen);
}

void top_screen_invalidate(struct top_screen *screen)
{
    screen->stale = true;
}

void top_screen_resize(struct top_screen *screen)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col)
        resizeterm(size.ws_row, size.ws_col);
    screen->stale = true;
}

static size_t label_of(const struct profile *profile, uint32_t function)
{
    return profile->functions.items[function].label;
}

static int list_functions(struct top_screen *screen, const struct report *report)
{
    const struct profile *profile = report->profile;
    CLEANUP(ranking_deinit) struct ranking ranking = {0};
    if (ranking_init(&ranking, profile))
        return -ENOMEM;
    size_t kept = 0;
    array_for_each(row, &ranking.functions)
        if (row->total &&
            strcasestr(profile_text(profile, label_of(profile, row->function)), screen->search))
            ranking.functions.items[kept++] = *row;
    ranking.functions.count = kept;
    report_ranking(report, &ranking, RANK_FUNCTIONS, screen->order, &screen->table);
    for (size_t i = 0; i < kept && i + 1 < table_row_count(&screen->table); i++)
        if (array_push(&screen->labels, label_of(profile, ranking.functions.items[i].function)))
            return -ENOMEM;
    return 0;
}

static int list_callers(struct top_screen *screen, const struct report *report)
{
    const struct profile *profile = report->profile;
    struct tree_options options = {.kind = TREE_CALLERS, .label = SIZE_MAX, .least = LEAST_CALLER};
    array_for_each(function, &profile->functions)
        if (strcmp(profile_text(profile, function->label), screen->page->callers_of) == 0)
            options.label = function->label;
    CLEANUP(tree_deinit) struct tree tree = {0};
    if (tree_init(&tree, profile, &options))
        return -ENOMEM;
    report_tree(report, &tree, &screen->table);
    array_for_each(row, &tree.rows)
        if (array_push(&screen->labels, label_of(profile, row->function)))
            return -ENOMEM;
    return 0;
}

/* As rows change places, the cursor stays with its function, in the nearest row that has it. */
static void follow_selection(struct top_screen *screen, const struct profile *profile)
{
    struct page *page = screen->page;
    size_t was = page->cursor;
    size_t nearest = SIZE_MAX;
    for (size_t row = 0; page->selected && row < screen->labels.count; row++) {
        size_t distance = MAX(row, was) - MIN(row, was);
        if (distance < nearest &&
            strcmp(profile_text(profile, screen->labels.items[row]), page->selected) == 0) {
            nearest = distance;
            page->cursor = row;
        }
    }
    page->cursor = MIN(page->cursor, MAX(screen->labels.count, 1) - 1);
}

static int refresh_rows(struct top_screen *screen, const struct window *window)
{
    if (!screen->stale)
        return 0;
    table_deinit(&screen->table);
    screen->labels.count = 0;
    screen->terminal.width = (size_t)COLS;
    struct report report = {&window->recent, MAX_ROWS, &screen->terminal, NULL};
    int status = (screen->page->callers_of ? list_callers : list_functions)(screen, &report);
    if (status == 0)
        status = table_lay_out(&screen->table, &screen->terminal);
    follow_selection(screen, &window->recent);
    screen->stale = status != 0;
    return status;
}

static size_t rows_on_screen(void)
{
    return (size_t)MAX(LINES - HEADING_LINES - 1, 1);
}

static char *copy_cursor_label(const struct top_screen *screen, const struct window *window)
{
    size_t cursor = screen->page->cursor;
    return cursor < screen->labels.count
               ? strdup(profile_text(&window->recent, screen->labels.items[cursor]))
               : NULL;
}

static void move_cursor(struct top_screen *screen, const struct window *window, ssize_t rows)
{
    struct page *page = screen->page;
    ssize_t row = MIN((ssize_t)page->cursor + rows, (ssize_t)screen->labels.count - 1);
    page->cursor = (size_t)MAX(row, 0);
    free(page->selected);
    page->selected = page->cursor ? copy_cursor_label(screen, window) : NULL;
}

static void open_callers(struct top_screen *screen, const struct window *window)
{
    bool is_open = screen->page->callers_of && screen->page->cursor == 0;
    if (is_open || screen->page == &screen->trail[MAX_TRAIL - 1])
        return;
    char *label = copy_cursor_label(screen, window);
    if (label)
        *++screen->page = (struct page){.callers_of = label};
    screen->stale = true;
}

static void go_back(struct top_screen *screen)
{
    if (screen->page > screen->trail)
        forget_page(screen->page--);
    else
        screen->search[0] = 0;
    screen->stale = true;
}

static bool is_backspace(int key)
{
    return key == KEY_BACKSPACE || key == '\b' || key == 0x7f;
}

static bool is_enter(int key)
{
    return key == '\r' || key == '\n' || key == KEY_ENTER;
}

static void type_search(struct top_screen *screen, int key)
{
    size_t length = strlen(screen->search);
    screen->typing = !is_enter(key) && key != KEY_ESCAPE;
    if (key == KEY_ESCAPE)
        length = 0;
    else if (is_backspace(key))
        length -= length > 0;
    else if (key >= ' ' && key <= UINT8_MAX && length + 1 < sizeof(screen->search))
        screen->search[length++] = (char)key;
    screen->search[length] = 0;
    forget_page(screen->page);
    screen->stale = true;
}

static ssize_t movement_of(int key)
{
    switch (key) {
    case KEY_UP:
    case 'k':
        return -1;
    case KEY_DOWN:
    case 'j':
        return 1;
    case KEY_PPAGE:
        return -(ssize_t)rows_on_screen();
    case KEY_NPAGE:
        return (ssize_t)rows_on_screen();
    case KEY_HOME:
    case 'g':
        return -INT32_MAX;
    case KEY_END:
    case 'G':
        return INT32_MAX;
    default:
        return 0;
    }
}

enum top_request top_screen_read_keys(struct top_screen *screen, const struct window *window)
{
    for (int key; refresh_rows(screen, window) == 0 && (key = getch()) != ERR;) {
        if (screen->typing) {
            type_search(screen, key);
        } else if (movement_of(key)) {
            move_cursor(screen, window, movement_of(key));
        } else if (is_enter(key) || key == KEY_RIGHT) {
            open_callers(screen, window);
        } else if (key == KEY_ESCAPE || key == KEY_LEFT || is_backspace(key)) {
            go_back(screen);
        } else if (key == 's' && !screen->page->callers_of) {
            screen->order = screen->order == RANK_BY_SELF ? RANK_BY_TOTAL : RANK_BY_SELF;
            forget_page(screen->page);
            screen->stale = true;
        } else if (key == '/') {
            screen->typing = !screen->page->callers_of;
        } else if (key == 'q' || key == 'p' || key == ' ' || key == 'z') {
            return key == 'q' ? TOP_QUIT : key == 'z' ? TOP_CLEAR : TOP_PAUSE;
        }
    }
    return TOP_NOTHING;
}

/* Shows the text on a whole line, and empties it. */
static void show(const struct top_screen *screen, int line, attr_t style, struct buffer *text)
{
    CLEANUP(buffer_deinit) struct buffer fitted = {0};
    size_t used =
        terminal_put_fitted(&screen->terminal, &fitted, buffer_text(text), (size_t)COLS, false);
    if (style == A_REVERSE)
        buffer_printf(&fitted, "%*s", COLS - (int)used, "");
    attrset(style);
    mvaddstr(line, 0, buffer_text(&fitted));
    text->size = 0;
}

static void draw_heading(const struct top_screen *screen, const struct window *window,
                         const struct summary *summary, bool paused)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    buffer_printf(&text, "ringside top%s: %s", paused ? " (paused)" : "",
                  summary->target ? summary->target : "starting");
    CLEANUP(buffer_deinit) struct buffer programs = {0};
    if (report_put_programs(&window->recent, NULL, &programs))
        buffer_printf(&text, " (%s)", buffer_text(&programs));
    buffer_put_text(&text, "  ");
    filter_describe(&window->stream->filter, &text);
    show(screen, 0, A_BOLD, &text);
    buffer_printf(&text, "%s samples of %s in the last %.1f s; so far %s lost, %s incomplete",
                  text_count(window->recent.measure.samples).text,
                  summary->event ? summary->event : "the event",
                  (double)window->span / NS_PER_SECOND, text_count(summary->totals.lost).text,
                  text_count(summary->totals.incomplete).text);
    show(screen, 1, A_NORMAL, &text);
    if (screen->page->callers_of)
        buffer_printf(&text, "Callers of %s", screen->page->callers_of);
    else
        buffer_printf(&text, "By %s time", screen->order == RANK_BY_SELF ? "self" : "total");
    if (!screen->page->callers_of && (*screen->search || screen->typing)) {
        buffer_put_text(&text, ", matching /");
        text_put_escaped(&text, screen->search, strlen(screen->search));
    }
    show(screen, 2, A_BOLD, &text);
}

static const char *explain_no_rows(const struct window *window)
{
    const struct profile_filter *filter = &window->stream->filter;
    if (window->recent.measure.samples)
        return "No recent sample matches.";
    if (!window->span)
        return "Waiting for the first samples.";
    return filter_splits_processes(filter) || filter_names_homes(filter)
               ? "No recent sample passes the filters."
               : "No samples: the target is idle.";
}

static const char *help_of(const struct top_screen *screen)
{
    if (screen->typing)
        return "Type part of a name  Enter keep  Esc cancel";
    return screen->page->callers_of
               ? "Enter callers  Esc back  p pause  z zero  q quit"
               : "Enter callers  s self/total  / search  p pause  z zero  q quit";
}

int top_screen_draw(struct top_screen *screen, const struct window *window,
                    const struct summary *summary, bool paused)
{
    if (refresh_rows(screen, window))
        return -ENOMEM;
    erase();
    draw_heading(screen, window, summary, paused);
    CLEANUP(buffer_deinit) struct buffer text = {0};
    table_put_row(&screen->table, &screen->terminal, 0, &text);
    show(screen, HEADING_LINES - 1, A_DIM, &text);

    struct page *page = screen->page;
    size_t room = rows_on_screen();
    page->first_shown = MIN(page->first_shown, page->cursor);
    page->first_shown =
        page->cursor < page->first_shown + room ? page->first_shown : page->cursor + 1 - room;
    for (size_t i = 0; i < room && page->first_shown + i < screen->labels.count; i++) {
        table_put_row(&screen->table, &screen->terminal, page->first_shown + i + 1, &text);
        show(screen, HEADING_LINES + (int)i,
             page->first_shown + i == page->cursor ? A_REVERSE : A_NORMAL, &text);
    }
    if (screen->labels.count == 0) {
        buffer_put_text(&text, explain_no_rows(window));
        show(screen, HEADING_LINES + 1, A_NORMAL, &text);
    }
    buffer_put_text(&text, help_of(screen));
    if (LINES > HEADING_LINES + 1)
        show(screen, LINES - 1, A_DIM, &text);
    refresh();
    return 0;
}
