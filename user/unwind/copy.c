/* Reads the bytes that follow an rs_copy. */
#include <string.h>

#include "unwind/frame.h"

static bool has_page(const struct rs_copy *copy, uint64_t position)
{
    return copy->readable == RS_COPY_WHOLE || copy->readable >> position / RS_COPY_PAGE & 1;
}

bool frame_read(struct frame *frame, uint64_t address, size_t size, uint64_t *value)
{
    const struct rs_copy *copy = frame->copy;
    uint64_t offset = address - copy->other_start;
    if (offset < copy->other_size && size <= copy->other_size - offset) {
        *value = 0;
        memcpy(value, (const uint8_t *)(copy + 1) + copy->size + offset, size);
        return true;
    }
    offset = address - copy->start;
    if (offset >= copy->size || size > copy->size - offset) {
        frame->fault = copy->size ? RS_STOP_COPY_ENDED : RS_STOP_UNREADABLE;
        return false;
    }
    uint64_t in_pages = copy->start % RS_COPY_PAGE + offset;
    if (!has_page(copy, in_pages) || !has_page(copy, in_pages + size - 1)) {
        frame->fault = RS_STOP_UNREADABLE;
        return false;
    }
    *value = 0;
    memcpy(value, (const uint8_t *)(copy + 1) + offset, size);
    return true;
}
