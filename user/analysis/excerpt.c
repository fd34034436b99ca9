#include "analysis/excerpt.h"

#include <errno.h>

#include "base/cleanup.h"

/* Lines that are shown beyond those with weight, where the function's own ends are not known. */
#define MARGIN 3
/* How far its heading and its end are looked for. */
#define MAX_HEAD 20
#define MAX_TAIL 10000

void excerpt_files_deinit(struct excerpt_files *files)
{
    for (size_t i = 0; i < files->count; i++)
        source_text_deinit(&files->of[i].text);
}

const struct source_text *excerpt_read(struct excerpt_files *files,
                                       const struct annotation_line *line, uint64_t address)
{
    static const struct source_text none = {.fault = SOURCE_MISSING};
    for (size_t i = 0; i < files->count; i++)
        if (files->of[i].path == line->file)
            return &files->of[i].text;
    if (!line->file || files->count == EXCERPT_MAX_FILES)
        return &none;
    struct locations *locations = files->locations;
    const struct location *location = &locations->all.items[line->location];
    struct lines_query code = locations_query(locations, location);
    code.address = address;
    bool is_native = location->kind == TRACE_FRAME_NATIVE;
    struct source_query query = {.path = locations_text(locations, line->file),
                                 .line = line->line,
                                 .function =
                                     is_native ? NULL : locations_text(locations, line->function),
                                 .code = is_native ? &code : NULL};
    struct excerpt_file *file = &files->of[files->count++];
    file->path = line->file;
    read_limits_note_debug_info(locations->limits, true);
    locations->failed |= source_text_load(&file->text, &files->options, &query) == -ENOMEM;
    read_limits_note_debug_info(locations->limits, false);
    return &file->text;
}

const struct source_text *excerpt_read_line(struct excerpt_files *files,
                                            const struct annotation_line *line)
{
    return excerpt_read(files, line, files->locations->all.items[line->location].address);
}

void excerpts_deinit(struct excerpts *excerpts)
{
    array_for_each(excerpt, &excerpts->of)
        array_free(&excerpt->lines);
    array_free(&excerpts->of);
}

static const char *line_text(const struct source_text *text, uint32_t line, struct buffer *scratch)
{
    scratch->size = 0;
    source_text_put_line(text, line, scratch);
    return buffer_text(scratch);
}

/* A blank line, a label, a directive, or what goes on with a function's heading. */
static bool is_neutral(const char *start)
{
    size_t length = strlen(start);
    return length == 0 || strchr("#{)", *start) ||
           (start[length - 1] == ':' && !strchr(start, ' '));
}

/* Some runtimes know only a function's first statement. Its heading is then a little above. */
static uint32_t find_start(const struct source_text *text, uint32_t start, const char *function)
{
    CLEANUP(buffer_deinit) struct buffer scratch = {0};
    const char *name = function + strlen(function);
    while (name > function && !strchr(".:#", name[-1]))
        name--;
    const char *whole = line_text(text, start, &scratch);
    size_t inner = strstr(whole, name) ? 0 : strspn(whole, " ");
    for (uint32_t line = start - 1; inner && line && start - line <= MAX_HEAD; line--) {
        whole = line_text(text, line, &scratch);
        size_t indent = strspn(whole, " ");
        if (indent < inner && !is_neutral(whole + indent))
            return strstr(whole, name) ? line : start;
    }
    return start;
}

/* Nothing records where a function ends. In any language, its indentation shows that. */
static uint32_t find_end(const struct source_text *text, uint32_t start, uint32_t last_hot)
{
    CLEANUP(buffer_deinit) struct buffer scratch = {0};
    size_t outer = strspn(line_text(text, start, &scratch), " ");
    uint32_t end = last_hot;
    for (uint32_t line = last_hot; line <= source_text_count(text) && line - end < MAX_TAIL;
         line++) {
        const char *whole = line_text(text, line, &scratch);
        const char *words = whole + strspn(whole, " ");
        if (is_neutral(words))
            continue;
        if ((size_t)(words - whole) > outer)
            end = line;
        else if (*words == '}' || strcmp(words, "end") == 0)
            return line;
        else if (line > last_hot)
            return end;
    }
    return end;
}

static int compare_lines(const void *left, const void *right)
{
    return COMPARE(((const struct annotation_line *)left)->line,
                   ((const struct annotation_line *)right)->line);
}

/* Adds the lines that have no weight. `start` is 0 unless the function starts in this file. */
static int fill(struct excerpt *excerpt, uint32_t start, const char *function)
{
    size_t count = excerpt->lines.count;
    uint32_t first = excerpt->lines.items[0].line;
    uint32_t last = excerpt->lines.items[count - 1].line;
    if (start && start <= first) {
        first = find_start(excerpt->text, start, function);
        last = find_end(excerpt->text, first, last);
    } else {
        first = first > MARGIN ? first - MARGIN : 1;
        last = MAX(last, last + MARGIN);
    }
    size_t hot = 0;
    for (uint32_t line = first; line <= MIN(last, source_text_count(excerpt->text)); line++) {
        if (hot < count && excerpt->lines.items[hot].line == line)
            hot++;
        else if (array_push(&excerpt->lines,
                            (struct annotation_line){.file = excerpt->file, .line = line}))
            return -ENOMEM;
    }
    array_sort(&excerpt->lines, compare_lines);
    return 0;
}

int excerpts_init(struct excerpts *excerpts, struct excerpt_files *files,
                  const struct annotated *function)
{
    CLEANUP(map_deinit) struct map index = {0};
    bool failed = false;
    array_for_each(line, &function->lines.heaviest_first) {
        if (!line->file || !line->line)
            continue;
        uint32_t at = INTERN(failed, &index, line->file, &excerpts->of,
                             (struct excerpt){line->file, excerpt_read_line(files, line), {0}});
        if (failed || array_push(&excerpts->of.items[at].lines, *line))
            return -ENOMEM;
    }
    array_for_each(excerpt, &excerpts->of) {
        array_sort(&excerpt->lines, compare_lines);
        if (fill(excerpt, excerpts->of.count == 1 ? function->start_line : 0,
                 locations_text(files->locations, function->name)))
            return -ENOMEM;
    }
    return 0;
}
