#include "runtimes/code_pages.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/numbers.h"
#include "os/clock.h"
#include "runtimes/job.h"

#define PAGE 4096
#define MAX_PAGES 128
#define MAX_FETCH 64
#define PAGE_EFFORT 32

struct code_page {
    uint64_t start;
    uint64_t read_at;
    uint64_t tried_at;
    uint64_t used_in; /* the count of uses then */
    bool is_used;     /* since it was read */
    bool is_read;
    uint8_t bytes[PAGE];
};

/* It owns its pages until they are taken. */
struct fetch {
    struct runtime_job job;
    struct runtime_target *target; /* a reference */
    size_t count;
    struct code_page *pages[MAX_FETCH];
};

static void run_fetch(struct runtime_job *job)
{
    struct fetch *fetch = (struct fetch *)job;
    const struct process_handle *process = runtime_target_await(fetch->target);
    for (size_t i = 0; process && i < fetch->count; i++) {
        struct code_page *page = fetch->pages[i];
        page->is_read = process_handle_read(process, page->start, page->bytes, PAGE);
    }
}

static void destroy_fetch(struct runtime_job *job)
{
    struct fetch *fetch = (struct fetch *)job;
    runtime_target_release(fetch->target);
    for (size_t i = 0; i < fetch->count; i++)
        free(fetch->pages[i]);
    free(fetch);
}

void code_pages_deinit(struct code_pages *pages)
{
    map_for_each(entry, &pages->by_start)
        free(entry->pointer);
    map_deinit(&pages->by_start);
}

static bool drop_if_older(struct map_entry *entry, void *used_in)
{
    struct code_page *page = entry->pointer;
    if (page->used_in > *(const uint64_t *)used_in)
        return false;
    free(page);
    return true;
}

size_t code_pages_sweep(struct code_pages *pages)
{
    map_remove_if(&pages->by_start, drop_if_older, &pages->swept_in);
    pages->swept_in = pages->uses;
    return pages->by_start.count * sizeof(struct code_page);
}

/* Drops those that were last used in the older half of the time, which is at least one. */
static void make_room(struct code_pages *pages)
{
    uint64_t oldest = pages->uses;
    map_for_each(entry, &pages->by_start)
        oldest = MIN(oldest, ((struct code_page *)entry->pointer)->used_in);
    uint64_t middle = oldest + (pages->uses - oldest) / 2;
    map_remove_if(&pages->by_start, drop_if_older, &middle);
}

static void add_to_fetch(struct fetch *fetch, uint64_t start, uint64_t used_in, uint64_t now)
{
    struct code_page *page = fetch->count < MAX_FETCH ? malloc(sizeof(*page)) : NULL;
    if (!page)
        return;
    page->start = start;
    page->read_at = page->tried_at = now;
    page->used_in = used_in;
    page->is_read = page->is_used = false;
    fetch->pages[fetch->count++] = page;
}

/* What was read earlier stays if the code is gone now. */
static void keep(struct code_pages *pages, struct code_page *page)
{
    struct code_page *old = map_get_pointer(&pages->by_start, page->start);
    if (old && !page->is_read) {
        old->tried_at = page->tried_at;
        old->is_used = false;
        free(page);
    } else if (map_put_pointer(&pages->by_start, page->start, page)) {
        free(page);
    } else {
        free(old);
    }
}

/*
 * Waiting for the worker costs more than the reading, so the pages that were in use and are as
 * outdated come along.
 */
static void fetch_pages(struct code_pages *pages, const struct code_request *request,
                        uint64_t start)
{
    struct fetch *fetch = calloc(1, sizeof(*fetch));
    if (!fetch)
        return;
    fetch->target = runtime_target_hold(request->target);
    runtime_job_init(&fetch->job, request->workers, run_fetch, destroy_fetch);
    if (pages->by_start.count >= MAX_PAGES)
        make_room(pages);
    uint64_t now = clock_now();
    add_to_fetch(fetch, start, pages->uses, now);
    map_for_each(entry, &pages->by_start) {
        const struct code_page *page = entry->pointer;
        if (page->start != start && page->tried_at < request->time && page->is_used)
            add_to_fetch(fetch, page->start, page->used_in, now);
    }
    *request->effort -= MIN(*request->effort, CODE_FETCH_EFFORT + PAGE_EFFORT * fetch->count);
    if (runtime_job_start(&fetch->job, runtime_target_key(fetch->target), NULL) &&
        runtime_job_await(&fetch->job))
        while (fetch->count)
            keep(pages, fetch->pages[--fetch->count]);
    runtime_job_release(&fetch->job);
}

static const struct code_page *page_at(struct code_pages *pages, const struct code_request *request,
                                       uint64_t start)
{
    struct code_page *page = map_get_pointer(&pages->by_start, start);
    if (!page || page->tried_at < request->time) {
        if (*request->effort == 0)
            return NULL;
        fetch_pages(pages, request, start);
        page = map_get_pointer(&pages->by_start, start);
    }
    if (!page)
        return NULL;
    page->used_in = ++pages->uses;
    page->is_used = true;
    return page->is_read && page->read_at >= request->mapped_at ? page : NULL;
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
