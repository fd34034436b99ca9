#include "export/page_sources.h"

#include <errno.h>

#include "base/error.h"
#include "base/text.h"

/* How much text goes with a line that ran. */
#define LINES_BEFORE 6
#define LINES_AFTER 2

struct sorted_site {
    size_t file;
    uint32_t line;
    uint32_t index;
    uint32_t first; /* the first line of the text that goes with it */
};

/* The sites of one file, by line. */
struct file_sites {
    const struct sorted_site *first;
    const struct sorted_site *end;
};

static int compare_sites(const void *left, const void *right)
{
    const struct sorted_site *a = left;
    const struct sorted_site *b = right;
    return COMPARE(a->file, b->file) ?: COMPARE(a->line, b->line) ?: COMPARE(a->index, b->index);
}

/* What is above a function's start, such as a constant with a password, is left out. */
static struct sorted_site describe_site(const struct stack_lines *lines,
                                        const struct locations *locations, uint32_t index)
{
    const struct location *location = &locations->all.items[lines->sites.items[index].location];
    const struct location_frame *frame = &locations->frames.items[lines->sites.items[index].frame];
    uint64_t start =
        location->kind == TRACE_FRAME_INTERPRETED ? location->function : frame->start_line;
    uint32_t first = frame->line - MIN(frame->line, LINES_BEFORE);
    if (start <= frame->line)
        first = MAX(first, (uint32_t)start);
    return (struct sorted_site){frame->file, frame->line, index, first};
}

static json_t *list_text(const struct source_text *text, struct file_sites sites)
{
    json_t *list = json_array();
    CLEANUP(buffer_deinit) struct buffer words = {0};
    uint64_t line = 1;
    for (const struct sorted_site *site = sites.first; site < sites.end; site++) {
        line = MAX(line, site->first);
        for (; line <= MIN((uint64_t)site->line + LINES_AFTER, source_text_count(text)); line++) {
            words.size = 0;
            source_text_put_line(text, (uint32_t)line, &words);
            json_t *pair = json_pack("[Is]", (json_int_t)line, buffer_text(&words));
            page_json_append(&list, pair);
        }
    }
    if (words.failed)
        json_decref(TAKE(list));
    return list;
}

/* `site` is the file's last. */
static int load(struct source_text *text, const struct source_text_options *options,
                const struct locations *locations, const struct line_site *site)
{
    const struct location *location = &locations->all.items[site->location];
    const struct location_frame *frame = &locations->frames.items[site->frame];
    struct lines_query code = locations_query(locations, location);
    struct source_query query = {.path = locations_text(locations, frame->file),
                                 .line = frame->line};
    if (location->kind == TRACE_FRAME_NATIVE)
        query.code = &code;
    else
        query.function = locations_text(locations, frame->name);
    return source_text_load(text, options, &query);
}

static json_t *describe_file(const struct stack_lines *lines, const struct locations *locations,
                             const struct source_text_options *options, struct file_sites sites)
{
    CLEANUP(source_text_deinit) struct source_text text = {0};
    const struct line_site *last = &lines->sites.items[sites.end[-1].index];
    if (options && load(&text, options, locations, last) == -ENOMEM)
        return NULL;
    json_t *list = json_array();
    for (const struct sorted_site *site = sites.first; site < sites.end; site++)
        page_json_append(&list, json_pack("[III]", (json_int_t)site->index,
                                          (json_int_t)lines->sites.items[site->index].function,
                                          (json_int_t)site->line));
    return json_pack("{ss so so ss}", "path", locations_text(locations, sites.first->file), "sites",
                     list, "text", list_text(&text, sites), "note",
                     source_text_explain(&text) ?: "");
}

static void tell_of_text(const json_t *files)
{
    size_t count = json_array_size(files);
    size_t with_text = 0;
    for (size_t i = 0; i < count; i++)
        with_text += json_array_size(json_object_get(json_array_get(files, i), "text")) > 0;
    if (count == 0)
        log_warning("the page has no source, since no frame has a line; native code needs debug "
                    "info (-g)");
    else
        log_notice("source files with text in the page: %s of %s%s", text_count(with_text).text,
                   text_count(count).text,
                   with_text < count ? "; it says why beside each of the others" : "");
}

json_t *page_sources_describe(const struct stack_lines *lines, const struct locations *locations,
                              const struct source_text_options *options)
{
    AUTO_FREE struct sorted_site *sorted = calloc(lines->sites.count, sizeof(*sorted));
    if (!sorted)
        return NULL;
    for (uint32_t i = 0; i < lines->sites.count; i++)
        sorted[i] = describe_site(lines, locations, i);
    qsort(sorted, lines->sites.count, sizeof(*sorted), compare_sites);
    const struct sorted_site *end = sorted + lines->sites.count;
    json_t *files = json_array();
    for (struct file_sites sites = {sorted + 1, sorted + 1}; sites.first < end;
         sites.first = sites.end) {
        while (sites.end < end && sites.end->file == sites.first->file)
            sites.end++;
        page_json_append(&files, describe_file(lines, locations, options, sites));
    }
    if (options && files)
        tell_of_text(files);
    return files;
}
