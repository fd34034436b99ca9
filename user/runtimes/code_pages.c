#include "runtimes/code_pages.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/numbers.h"
#include "os/clock.h"
#include "runtimes/job.h"

#define PAGE 4096

struct code_page {
    struct runtime_job job;
    struct runtime_target *target; /* a reference */
    uint64_t start;
    uint64_t read_at;
    uint64_t tried_at;
    bool is_read;     /* the job's to set */
    uint64_t used_in; /* the count of uses then */
    uint8_t bytes[PAGE];
};

static void read_page(struct runtime_job *job)
{
    struct code_page *page = (struct code_page *)job;
    const struct process_handle *process = runtime_target_await(page->target);
    page->is_read = process && process_handle_read(process, page->start, page->bytes, PAGE);
}

static void destroy_page(struct runtime_job *job)
{
    struct code_page *page = (struct code_page *)job;
    runtime_target_release(page->target);
    free(page);
}

static void drop(struct code_page **place)
{
    if (*place)
        runtime_job_release(&TAKE(*place)->job);
}

void code_pages_deinit(struct code_pages *pages)
{
    for (size_t i = 0; i < CODE_PAGES; i++)
        drop(&pages->pages[i]);
}

size_t code_pages_sweep(struct code_pages *pages)
{
    size_t bytes = 0;
    for (size_t i = 0; i < CODE_PAGES; i++) {
        if (pages->pages[i] && pages->pages[i]->used_in <= pages->swept_in)
            drop(&pages->pages[i]);
        bytes += pages->pages[i] ? sizeof(struct code_page) : 0;
    }
    pages->swept_in = pages->uses;
    return bytes;
}

/* NULL unless the job has ended. */
static struct code_page *fetch(const struct code_request *request, uint64_t start)
{
    struct code_page *page = calloc(1, sizeof(*page));
    if (!page)
        return NULL;
    page->target = runtime_target_hold(request->target);
    page->start = start;
    page->read_at = page->tried_at = clock_now();
    runtime_job_init(&page->job, request->workers, read_page, destroy_page);
    if (!runtime_job_start(&page->job, runtime_target_key(page->target), NULL) ||
        !runtime_job_await(&page->job))
        drop(&page);
    return page;
}

/* That of the page itself, or else a free one, or else that of the page that was used longest ago.
 */
static struct code_page **place_for(struct code_pages *pages, uint64_t start)
{
    struct code_page **oldest = pages->pages;
    for (struct code_page **place = oldest; place < pages->pages + CODE_PAGES; place++) {
        if (*place && (*place)->start == start)
            return place;
        if (*oldest && (!*place || (*place)->used_in < (*oldest)->used_in))
            oldest = place;
    }
    return oldest;
}

static const struct code_page *page_at(struct code_pages *pages, const struct code_request *request,
                                       uint64_t start)
{
    struct code_page **place = place_for(pages, start);
    bool has_old = *place && (*place)->start == start && (*place)->read_at >= request->mapped_at;
    if (!has_old || (*place)->tried_at < request->time) {
        if (*request->effort == 0)
            return NULL;
        *request->effort -= MIN(*request->effort, (uint32_t)CODE_FETCH_EFFORT);
        struct code_page *page = fetch(request, start);
        if (has_old && !(page && page->is_read)) {
            (*place)->tried_at = clock_now();
            drop(&page);
        } else {
            drop(place);
            *place = page;
        }
    }
    if (!*place)
        return NULL;
    (*place)->used_in = ++pages->uses;
    return (*place)->is_read ? *place : NULL;
}

bool code_pages_read(struct code_pages *pages, const struct code_request *request, uint64_t address,
                     void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        size_t inside = (address + done) % PAGE;
        const struct code_page *page = page_at(pages, request, address + done - inside);
        if (!page)
            return false;
        size_t length = MIN(size - done, PAGE - inside);
        memcpy((uint8_t *)bytes + done, page->bytes + inside, length);
        done += length;
    }
    return true;
}
