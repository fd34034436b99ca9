#include "cli/ui/annotate_view.h"

#include <errno.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "cli/ui/table.h"

/* A listing of up to this many rows is shown whole. */
#define MAX_UNFOLDED 60
/* In a longer one, a row with this share of the self or the total time is shown, with its margin.
 */
#define HOT_SHARE 0.01
#define MARGIN 3
#define LEAST_FOLDED 3
#define RED_SHARE 0.1

/* Rows of a listing, of either kind. */
struct rows {
    const void *items;
    size_t count;
    size_t item_size;
    size_t weight_offset;
};

#define ROWS(array)                                                        \
    ((struct rows){(array)->items, (array)->count, array_item_size(array), \
                   offsetof(__typeof__(*(array)->items), weight)})

static double share_of(uint64_t value, uint64_t whole)
{
    return whole ? (double)value / (double)whole : 0;
}

static bool has_callees(const struct annotate_view *view)
{
    return view->function->weight.total > view->function->weight.self;
}

static double heat_of(const struct annotate_view *view, const struct annotation_weight *weight)
{
    const struct annotation_weight *whole = &view->function->weight;
    /* A function that hardly ever runs itself has a few samples of its own, and none stands out. */
    uint64_t self = MAX(whole->self, whole->total / 10);
    return MAX(share_of(weight->self, self), share_of(weight->total, whole->total));
}

static struct short_text percent_text(const struct annotate_view *view, uint64_t value)
{
    struct short_text result = {0};
    if (value)
        snprintf(result.text, sizeof(result.text), "%.2f%%",
                 100 * share_of(value, view->function->weight.total));
    return result;
}

static struct short_text amount_text(const struct annotate_view *view,
                                     const struct annotation_weight *weight)
{
    const struct measure *measure = &view->profile->measure;
    if (measure_is_sampled(measure))
        return text_count(weight->samples);
    return text_count(measure_is_time(measure) ? (weight->total + NS_PER_MS / 2) / NS_PER_MS
                                               : weight->total);
}

static const char *amount_unit(const struct annotate_view *view)
{
    const struct measure *measure = &view->profile->measure;
    if (measure_is_sampled(measure))
        return "Samples";
    return measure_is_time(measure) ? "ms" : measure->unit;
}

static const char *last_part(const char *path)
{
    return names_path_end(path, 1);
}

static void print_title(const struct annotate_view *view, struct buffer *title)
{
    putchar('\n');
    terminal_print_title(view->terminal, STYLE_BOLD, buffer_text(title));
}

static void print_heading(const struct annotate_view *view)
{
    const struct annotated *function = view->function;
    CLEANUP(buffer_deinit) struct buffer title = {0};
    buffer_printf(&title, "%s in %s", annotate_text(view, function->name),
                  annotate_text(view, annotate_module(view)->name));
    print_title(view, &title);
    uint64_t whole = view->profile->measure.total;
    const char *unit = measure_is_sampled(&view->profile->measure) ? "samples" : amount_unit(view);
    terminal_printf(
        view->terminal, "%.2f%% self, %.2f%% total. The percentages below are of that total, %s %s",
        100 * share_of(function->weight.self, whole), 100 * share_of(function->weight.total, whole),
        amount_text(view, &function->weight).text, unit);
}

static void put_trimmed(const struct source_text *text, uint32_t line, struct buffer *out)
{
    CLEANUP(buffer_deinit) struct buffer whole = {0};
    source_text_put_line(text, line, &whole);
    buffer_put_text(out, buffer_text(&whole) + strspn(buffer_text(&whole), " "));
}

static void add_hot_line(const struct annotate_view *view, struct table *table,
                         const struct annotation_line *line, bool is_inlined)
{
    CLEANUP(buffer_deinit) struct buffer source = {0};
    put_trimmed(excerpt_read_line(view->files, line), line->line, &source);
    table_add(table, NULL, "%s", percent_text(view, line->weight.self).text);
    if (has_callees(view))
        table_add(table, NULL, "%s", percent_text(view, line->weight.total).text);
    table_add(table, NULL, "%s", amount_text(view, &line->weight).text);
    if (is_inlined)
        table_add(table, NULL, "%s", annotate_text(view, line->function));
    if (line->line)
        table_add(table, NULL, "%s:%u", last_part(annotate_text(view, line->file)), line->line);
    else
        table_add(table, NULL, "[no line]");
    table_add(table, NULL, "%s", buffer_text(&source));
}

static int print_hottest(const struct annotate_view *view, bool is_inlined)
{
    const struct annotation_lines *lines =
        is_inlined ? &view->function->inlined_lines : &view->function->lines;
    CLEANUP(table_deinit) struct table table = {0};
    table_add_column(&table, "Self", COLUMN_NUMBER, 7);
    if (has_callees(view))
        table_add_column(&table, "Total", COLUMN_NUMBER, 7);
    table_add_column(&table, amount_unit(view), COLUMN_NUMBER, 9);
    if (is_inlined)
        table_add_column(&table, "Function", COLUMN_ASIDE, 0);
    table_add_column(&table, "Line", COLUMN_PATH, 0);
    table_add_column(&table, "Source", COLUMN_TEXT, 0);
    size_t count = 0;
    array_for_each(line, &lines->heaviest_first) {
        bool is_slight = share_of(line->weight.total, view->function->weight.total) < HOT_SHARE;
        if (count == view->limit || (is_slight && view->folds && (count || is_inlined)))
            break;
        add_hot_line(view, &table, line, is_inlined);
        count++;
    }
    if (count == 0)
        return 0;
    return table_print(&table, view->terminal,
                       is_inlined ? "Hottest lines of the code inlined into it" : "Hottest lines");
}

/* `weight` is NULL for a row that only explains. */
static void print_row(const struct annotate_view *view, const struct annotation_weight *weight,
                      const char *text)
{
    const struct annotation_weight shown = weight ? *weight : (struct annotation_weight){0};
    CLEANUP(buffer_deinit) struct buffer row = {0};
    buffer_printf(&row, "%7s", percent_text(view, shown.self).text);
    if (has_callees(view))
        buffer_printf(&row, " %7s",
                      percent_text(view, shown.total > shown.self ? shown.total : 0).text);
    buffer_printf(&row, "  %s", text);
    while (row.size && row.data[row.size - 1] == ' ')
        row.size--;
    double heat = heat_of(view, &shown);
    const char *style = heat >= RED_SHARE ? STYLE_RED : heat >= HOT_SHARE ? STYLE_YELLOW : NULL;
    terminal_print_title(view->terminal, weight ? style : STYLE_DIM, buffer_text(&row));
}

static void print_columns(const struct annotate_view *view, const char *rest)
{
    char text[80];
    snprintf(text, sizeof(text), "   Self%s  %s", has_callees(view) ? "   Total" : "", rest);
    terminal_print_title(view->terminal, STYLE_DIM, text);
}

static const struct annotation_weight *weight_at(struct rows rows, size_t index)
{
    return (const void *)((const char *)rows.items + index * rows.item_size + rows.weight_offset);
}

/* Where time is spread thinly, the hottest rows are still shown. Returns 0 for no folding. */
static double least_heat(const struct annotate_view *view, struct rows rows)
{
    double most = 0;
    for (size_t i = 0; i < rows.count; i++)
        most = MAX(most, heat_of(view, weight_at(rows, i)));
    /* In a short recording, one stray sample has that share. */
    uint64_t samples = view->function->weight.samples;
    double hot = measure_is_sampled(&view->profile->measure) ? MAX(HOT_SHARE, share_of(2, samples))
                                                             : HOT_SHARE;
    return view->folds && rows.count > MAX_UNFOLDED ? MIN(hot, most / 2) : 0;
}

/* Prints one row for the cold stretch that starts at `first`, if one does. Returns its length. */
static size_t fold(const struct annotate_view *view, struct rows rows, size_t first, double least,
                   const char *noun)
{
    size_t hot = first > MARGIN ? first - MARGIN : 0;
    while (hot < rows.count && heat_of(view, weight_at(rows, hot)) < least)
        hot++;
    size_t end = hot == rows.count ? hot : MAX(hot, MARGIN) - MARGIN;
    if (end < first + LEAST_FOLDED)
        return 0;
    struct annotation_weight sum = {0};
    for (size_t i = first; i < end; i++)
        annotation_add_weight(&sum, weight_at(rows, i));
    char text[96];
    snprintf(text, sizeof(text), "... %s %s%s%s", text_count(end - first).text, noun,
             sum.total ? ", with " : "", percent_text(view, sum.total).text);
    print_row(view, NULL, text);
    return end - first;
}

static void print_excerpt(const struct annotate_view *view, const struct excerpt *excerpt)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    const char *path = annotate_text(view, excerpt->file);
    const struct buffer *found_at = &excerpt->text->found_at;
    buffer_printf(&text, "%s: %s", excerpt->text->fault ? "Lines" : "Source", path);
    if (!excerpt->text->fault &&
        (found_at->size != strlen(path) || memcmp(found_at->data, path, found_at->size) != 0))
        buffer_printf(&text, ", from %.*s", (int)found_at->size, (const char *)found_at->data);
    print_title(view, &text);
    if (!excerpt->text->fault && excerpt->text->doubt)
        terminal_printf(view->terminal, "This file %s", source_text_explain(excerpt->text));
    print_columns(view, "  Line");
    struct rows rows = ROWS(&excerpt->lines);
    double least = least_heat(view, rows);
    for (size_t i = 0; i < rows.count; i++) {
        /* The first line is the function's heading. */
        i += i ? fold(view, rows, i, least, "lines") : 0;
        if (i == rows.count)
            break;
        const struct annotation_line *line = &excerpt->lines.items[i];
        text.size = 0;
        buffer_printf(&text, "%6u  ", line->line);
        source_text_put_line(excerpt->text, line->line, &text);
        print_row(view, &line->weight, buffer_text(&text));
    }
}

static void print_line_of(const struct annotate_view *view, const struct listing_part *part,
                          const struct listing_row *row)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    struct annotation_line line = {
        .file = row->file, .line = row->line, .location = part->location};
    buffer_printf(&text, "%s:%u", last_part(annotate_text(view, row->file)), row->line);
    if (row->inlined) {
        buffer_put_text(&text, " (");
        terminal_put_fitted(view->terminal, &text, annotate_text(view, row->inlined), 32, true);
        buffer_printf(&text, ", inlined at %u)", row->own_line);
    }
    buffer_put_text(&text, "  ");
    put_trimmed(excerpt_read(view->files, &line, row->start), row->line, &text);
    print_row(view, NULL, buffer_text(&text));
}

static void print_instruction(const struct annotate_view *view, const struct listing_part *part,
                              const struct listing_row *row)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    uint64_t start = view->files->locations->all.items[part->location].function;
    if (view->function->kind == TRACE_FRAME_NATIVE)
        buffer_printf(&text, "  %8" PRIx64 "  %s", row->start, annotate_text(view, row->text));
    else
        buffer_printf(&text, "  %s+0x%" PRIx64, annotate_text(view, part->name),
                      row->start - start);
    if (row->callee)
        buffer_printf(&text, "  -> %s", annotate_text(view, row->callee));
    print_row(view, &row->weight, buffer_text(&text));
}

static void print_part(const struct annotate_view *view, const struct listing_part *part)
{
    CLEANUP(buffer_deinit) struct buffer title = {0};
    buffer_printf(&title, "%s %s %s", part->is_partial ? "Sampled addresses" : "Instructions",
                  part->is_host ? "inlined into" : "of", annotate_text(view, part->name));
    if (view->listing->parts.count > 1)
        buffer_printf(&title, ": %s", percent_text(view, part->weight.total).text);
    print_title(view, &title);
    print_columns(view, "   Address");
    struct rows rows = ROWS(&part->rows);
    double least = least_heat(view, rows);
    const struct listing_row *previous = NULL;
    for (size_t i = 0; i < rows.count; i++) {
        size_t folded = fold(view, rows, i, least, part->is_partial ? "addresses" : "instructions");
        i += folded;
        if (i == rows.count)
            break;
        const struct listing_row *row = &part->rows.items[i];
        if (row->line && (folded || !previous || row->file != previous->file ||
                          row->line != previous->line || row->own_line != previous->own_line))
            print_line_of(view, part, row);
        print_instruction(view, part, row);
        previous = row;
    }
}

static void print_listing(const struct annotate_view *view)
{
    size_t left_out = 0;
    uint64_t value = 0;
    array_for_each(part, &view->listing->parts) {
        if (part->rows.count)
            print_part(view, part);
        left_out += !part->rows.count;
        value += part->rows.count ? 0 : part->weight.total;
    }
    if (!left_out)
        return;
    putchar('\n');
    terminal_printf(view->terminal, "It also has code in %zu more function%s, with %s; see --all",
                    left_out, left_out == 1 ? "" : "s", percent_text(view, value).text);
}

int annotate_print(const struct annotate_view *view)
{
    print_heading(view);
    if (view->excerpts->of.count && (print_hottest(view, false) || print_hottest(view, true)))
        return -ENOMEM;
    array_for_each(excerpt, &view->excerpts->of)
        print_excerpt(view, excerpt);
    print_listing(view);
    return 0;
}
