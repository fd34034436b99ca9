/*
 * One page that needs nothing else. The files of page/ are built in. The data is gzip in base64, so
 * none of the target's text is ever seen by the browser's parser of markup.
 */
#include <errno.h>

#include "base/cleanup.h"
#include "export/export.h"
#include "export/page_data.h"

#define MAX_BUCKETS 1024
/* About what a browser can unpack in half a second. */
#define MAX_CELLS 3000000
/* Enough for one busy thread's every millisecond over eight minutes. */
#define FINE_CELLS 500000
#define MAX_RUNS 100000
/* Fine cells and runs, which a page can do without, each get one item for this much of a budget. */
#define BUDGET_FOR_DETAIL 1024

/* clang-format off */
#define TEXT(text) ".ascii \"" text "\\n\"\n"
#define FILE_OF_PAGE(name) ".incbin \"user/export/page/" name "\"\n"
#define EMBED(name, parts) \
    __asm__(".pushsection .rodata\n.globl " name "\n" name ":\n" parts ".byte 0\n.popsection")

extern const char html_before_data[];
extern const char html_after_data[];

EMBED("html_before_data",
      FILE_OF_PAGE("head.html")
      TEXT("<style>") FILE_OF_PAGE("page.css") TEXT("</style></head><body>")
      FILE_OF_PAGE("body.html")
      TEXT("<script id=data type=application/octet-stream>"));
EMBED("html_after_data",
      TEXT("</script><script>'use strict';")
      FILE_OF_PAGE("dom.js") FILE_OF_PAGE("clock.js") FILE_OF_PAGE("tree.js")
      FILE_OF_PAGE("data.js") FILE_OF_PAGE("search.js") FILE_OF_PAGE("flame.js")
      FILE_OF_PAGE("table.js") FILE_OF_PAGE("lines.js") FILE_OF_PAGE("activity.js")
      FILE_OF_PAGE("frames.js") FILE_OF_PAGE("ranking.js") FILE_OF_PAGE("steps.js")
      FILE_OF_PAGE("rhythm.js") FILE_OF_PAGE("stalls.js") FILE_OF_PAGE("cause.js")
      FILE_OF_PAGE("scale.js")
      FILE_OF_PAGE("strip.js") FILE_OF_PAGE("lanes.js")
      FILE_OF_PAGE("timeline.js") FILE_OF_PAGE("single.js") FILE_OF_PAGE("compare.js")
      FILE_OF_PAGE("header.js") FILE_OF_PAGE("state.js") FILE_OF_PAGE("keys.js")
      FILE_OF_PAGE("app.js")
      TEXT("</script></body></html>"));
/* clang-format on */

static void put_base64(const uint8_t *data, size_t size, FILE *out)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < size; at += 3) {
        size_t count = MIN(size - at, 3);
        uint32_t bits = 0;
        for (size_t i = 0; i < count; i++)
            bits |= (uint32_t)data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            putc_unlocked(i <= count ? digits[bits >> (18 - 6 * i) & 63] : '=', out);
    }
}

/* The page's data, as it is packed in memory. */
struct page {
    char *data;
    size_t size;
    struct gzip gzip;
};

static void page_deinit(struct page *page)
{
    gzip_deinit(&page->gzip);
    if (page->gzip.out)
        fclose(page->gzip.out);
    free(page->data);
}

/* `measure` is the index of the one to open with. */
static int page_begin(struct page *page, size_t measure, bool is_comparison)
{
    page->gzip.out = open_memstream(&page->data, &page->size);
    buffer_put_uleb(&page->gzip.pending, measure);
    buffer_put_uleb(&page->gzip.pending, is_comparison);
    return page->gzip.out ? 0 : -ENOMEM;
}

static int page_write(struct page *page, FILE *out)
{
    if (gzip_finish(&page->gzip) || fflush(page->gzip.out) || ferror(page->gzip.out))
        return -ENOMEM;
    fputs(html_before_data, out);
    put_base64((const uint8_t *)page->data, page->size, out);
    fputs(html_after_data, out);
    return 0;
}

/* What a page has besides the profile. */
struct details {
    struct runs runs;
    struct stack_lines lines;
};

static void details_deinit(struct details *details)
{
    runs_deinit(&details->runs);
    stack_lines_deinit(&details->lines);
}

static int read_details(struct export_job *job, struct details *details)
{
    size_t room = job->budget ? job->budget->limit / BUDGET_FOR_DETAIL : SIZE_MAX;
    job->profile.timeline = (struct timeline){
        .max_buckets = MAX_BUCKETS, .fine_cells = MIN(FINE_CELLS, room), .max_cells = MAX_CELLS};
    details->runs.max_runs = MIN(MAX_RUNS, room);
    stack_lines_init(&details->lines, job->stream, job->builder, &job->profile);
    job->stream->filter.all_measures = job->stream->filter.all_events = true;
    struct stream_event event;
    int status;
    while ((status = export_next(job, &event)) == 1) {
        runs_add(&details->runs, job->stream, job->builder, &job->profile, &event);
        job->format_bytes = runs_bytes(&details->runs) + array_bytes(&details->lines.paths) +
                            map_bytes(&details->lines.path_index);
    }
    runs_finish(&details->runs, &job->profile);
    return status == 0 && (details->runs.failed || details->lines.failed) ? -ENOMEM : status;
}

int export_html(struct export_job *job, FILE *out)
{
    CLEANUP(details_deinit) struct details details = {0};
    int status = read_details(job, &details);
    if (status)
        return status;
    CLEANUP(page_deinit) struct page page = {0};
    if (page_begin(&page, job->profile.chosen, false))
        return -ENOMEM;
    const struct summary *summary = &job->profile.summary;
    CLEANUP(buffer_deinit) struct buffer target = {0};
    export_put_target(job, summary->target, &target);
    struct source_text_options source = {.folders = job->options.source_folders,
                                         .folder_count = job->options.source_folder_count,
                                         .lines = job->stream->locations.lines,
                                         .recorded_at = summary_utc(summary, summary->first_time),
                                         .in_container = profile_has_containers(&job->profile),
                                         .is_passed_on = true,
                                         .boot = summary->boot};
    page_data_put(&page.gzip,
                  &(struct page_subject){.profile = &job->profile,
                                         .stream = job->stream,
                                         .target = buffer_text(&target),
                                         .with_arguments = job->options.arguments,
                                         .runs = &details.runs,
                                         .lines = &details.lines,
                                         .source = job->options.source ? &source : NULL});
    return page_write(&page, out);
}

int export_html_diff(const struct side sides[2], const struct changes *changes,
                     const struct export_options *options, FILE *out)
{
    CLEANUP(page_deinit) struct page page = {0};
    if (page_begin(&page, 0, true))
        return -ENOMEM;
    for (const struct side *side = sides; side < sides + 2; side++) {
        const char *whole = side->profile.summary.target ? side->profile.summary.target : "";
        CLEANUP(buffer_deinit) struct buffer target = {0};
        programs_put_target(&side->programs, side->stream, whole, &target);
        const char *shown = options->arguments ? whole : buffer_text(&target);
        page_data_put_side(&page.gzip, &(struct page_subject){.profile = &side->profile,
                                                              .stream = side->stream,
                                                              .target = shown});
    }
    page_data_put_changes(&page.gzip, changes);
    return page_write(&page, out);
}
