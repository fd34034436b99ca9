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

static void put_profile(struct gzip *gzip, const struct export_job *job, uint64_t to)
{
    CLEANUP(buffer_deinit) struct buffer target = {0};
    export_put_target(job, job->profile.summary.target, &target);
    page_data_put(gzip, &job->profile, buffer_text(&target), to);
}

/* `second` may be NULL. */
static int write_page(const struct export_job *first, const struct export_job *second, uint64_t to,
                      FILE *out)
{
    AUTO_FREE char *data = NULL;
    size_t size = 0;
    AUTO_FCLOSE FILE *memory = open_memstream(&data, &size);
    if (!memory)
        return -ENOMEM;
    CLEANUP(gzip_deinit) struct gzip gzip = {.out = memory};
    buffer_put_uleb(&gzip.pending, first->measure);
    put_profile(&gzip, first, to);
    if (second)
        put_profile(&gzip, second, to);
    if (gzip_finish(&gzip) || fflush(memory) || ferror(memory))
        return -ENOMEM;
    fputs(html_before_data, out);
    put_base64((const uint8_t *)data, size, out);
    fputs(html_after_data, out);
    return 0;
}

int export_html(struct export_job *job, FILE *out)
{
    job->profile.timeline.max_buckets = MAX_BUCKETS;
    job->profile.timeline.max_cells = MAX_CELLS;
    int status = export_read_all(job);
    return status ? status : write_page(job, NULL, job->stream->filter.to, out);
}

int export_html_diff(const struct export_job *before, const struct export_job *after, FILE *out)
{
    return write_page(before, after, 0, out);
}
