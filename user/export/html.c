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
      FILE_OF_PAGE("dom.js") FILE_OF_PAGE("tree.js") FILE_OF_PAGE("data.js")
      FILE_OF_PAGE("flame.js") FILE_OF_PAGE("table.js") FILE_OF_PAGE("strip.js")
      FILE_OF_PAGE("single.js") FILE_OF_PAGE("compare.js") FILE_OF_PAGE("header.js")
      FILE_OF_PAGE("state.js") FILE_OF_PAGE("app.js")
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

int export_html(struct export_job *job, FILE *out)
{
    job->profile.timeline.max_buckets = MAX_BUCKETS;
    job->profile.timeline.max_cells = MAX_CELLS;
    job->stream->filter.all_measures = job->stream->filter.all_events = true;
    int status = export_read_all(job);
    if (status)
        return status;
    CLEANUP(page_deinit) struct page page = {0};
    if (page_begin(&page, job->profile.chosen, false))
        return -ENOMEM;
    CLEANUP(buffer_deinit) struct buffer target = {0};
    export_put_target(job, job->profile.summary.target, &target);
    page_data_put(&page.gzip, &job->profile, buffer_text(&target), job->stream->series.range.to);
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
        page_data_put_side(&page.gzip, &side->profile,
                           options->arguments ? whole : buffer_text(&target));
    }
    page_data_put_changes(&page.gzip, changes);
    return page_write(&page, out);
}
