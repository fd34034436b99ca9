/* Reads the bytes of an rs_copy. */
#include <string.h>

#include "unwind/stack_pages.h"
#include "unwind/uprobes.h"

static bool has_page(const struct rs_copy *copy, uint64_t position)
{
    return copy->readable == RS_COPY_WHOLE || copy->readable >> position / RS_COPY_PAGE & 1;
}

/* `position` counts from the start of the copy's first page. */
static bool read_pages(struct frame *frame, uint64_t position, size_t size, uint64_t *value)
{
    const struct paged_copy *paged = (const struct paged_copy *)frame->copy;
    uint64_t word = 0;
    for (size_t done = 0; done < size;) {
        uint64_t key = paged->keys[(position + done) / RS_COPY_PAGE];
        const uint8_t *page = paged->pages ? stack_pages_get(paged->pages, key) : NULL;
        if (!page) {
            frame->fault = key == RS_NO_PAGE ? RS_STOP_UNREADABLE : RS_STOP_COPY_ENDED;
            return false;
        }
        size_t offset = (position + done) % RS_COPY_PAGE;
        size_t part = MIN(size - done, RS_COPY_PAGE - offset);
        memcpy((uint8_t *)&word + done, page + offset, part);
        done += part;
    }
    *value = word;
    return true;
}

static bool read_bytes(struct frame *frame, uint64_t address, size_t size, uint64_t *value)
{
    const struct rs_copy *copy = frame->copy;
    uint64_t offset = address - copy->other_start;
    if (offset < copy->other_size && size <= copy->other_size - offset) {
        *value = 0;
        memcpy(value, (const uint8_t *)(copy + 1) + rs_copy_other_offset(copy) + offset, size);
        return true;
    }
    offset = address - copy->start;
    if (offset >= copy->size || size > copy->size - offset) {
        frame->fault = copy->size ? RS_STOP_COPY_ENDED : RS_STOP_UNREADABLE;
        return false;
    }
    uint64_t in_pages = copy->start % RS_COPY_PAGE + offset;
    if (copy->readable == RS_COPY_PAGED)
        return read_pages(frame, in_pages, size, value);
    if (!has_page(copy, in_pages) || !has_page(copy, in_pages + size - 1)) {
        frame->fault = RS_STOP_UNREADABLE;
        return false;
    }
    *value = 0;
    memcpy(value, (const uint8_t *)(copy + 1) + offset, size);
    return true;
}

bool frame_read(struct frame *frame, uint64_t address, size_t size, uint64_t *value)
{
    if (!read_bytes(frame, address, size, value))
        return false;
    *value = uprobes_true_word(frame, address, *value);
    return true;
}
