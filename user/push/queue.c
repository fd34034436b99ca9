#include "push/queue.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/numbers.h"
#include "base/text.h"
#include "os/file.h"
#include "trace/chunk.h"

struct intake {
    int fd;
    size_t limit;
    size_t size;
    struct buffer trace; /* empty once the size is over the limit */
    uint8_t piece[16 * KIB];
};

/* The last piece stays in `piece`. */
static int take_in(struct intake *in, size_t size)
{
    while (size) {
        size_t wanted = MIN(size, sizeof(in->piece));
        ssize_t got = file_read_all(in->fd, in->piece, wanted);
        in->size += got > 0 ? (size_t)got : 0;
        if (got != (ssize_t)wanted)
            return got < 0 ? (int)got : -ENODATA;
        if (in->size <= in->limit)
            buffer_put(&in->trace, in->piece, wanted);
        else
            buffer_deinit(&in->trace);
        size -= wanted;
    }
    return 0;
}

static int take_trace(struct intake *in)
{
    int status = take_in(in, TRACE_FILE_HEADER_SIZE);
    for (struct trace_chunk chunk = {0}; !status && chunk.kind != TRACE_CHUNK_FOOTER;) {
        status = take_in(in, TRACE_CHUNK_HEADER_SIZE);
        if (!status)
            status = trace_chunk_parse(in->piece, &chunk) ? take_in(in, chunk.body_size) : -EBADMSG;
    }
    if (status == 0)
        status = take_in(in, TRACE_TRAILER_SIZE);
    if (status)
        return status;
    if (in->size > in->limit)
        return -EFBIG;
    return in->trace.failed ? -ENOMEM : 0;
}

int push_item_read(int fd, size_t limit, struct push_item **result)
{
    struct intake in = {.fd = fd, .limit = limit};
    int status = take_trace(&in);
    struct push_item *item = status ? NULL : calloc(1, sizeof(*item));
    if (item && push_item_put_part(item, (struct push_part){0}))
        push_item_destroy(TAKE(item));
    *result = item;
    if (!item) {
        buffer_deinit(&in.trace);
        return !in.size ? 0 : status ? status : -ENOMEM;
    }
    item->trace = in.trace;
    uint8_t *fitted = realloc(in.trace.data, in.trace.size);
    if (fitted)
        item->trace = (struct buffer){.data = fitted, .size = in.size, .capacity = in.size};
    return 0;
}

void push_item_destroy(struct push_item *item)
{
    if (!item)
        return;
    buffer_deinit(&item->trace);
    array_free(&item->parts);
    free(item);
}

struct push_part push_item_take_part(struct push_item *item)
{
    struct push_part *parts = item->parts.items;
    struct push_part first = parts[0];
    memmove(parts, parts + 1, --item->parts.count * sizeof(*parts));
    return first;
}

int push_item_put_part(struct push_item *item, struct push_part part)
{
    if (array_push(&item->parts, part))
        return -ENOMEM;
    if (!part.failed) {
        struct push_part *parts = item->parts.items;
        memmove(parts + 1, parts, (item->parts.count - 1) * sizeof(*parts));
        parts[0] = part;
    }
    return 0;
}

static struct push_item *remove_at(struct push_queue *queue, size_t at)
{
    struct push_item *item = queue->items[at];
    queue->bytes -= item->trace.size;
    for (queue->count--; at < queue->count; at++)
        queue->items[at] = queue->items[at + 1];
    return item;
}

size_t push_queue_put(struct push_queue *queue, struct push_item *item)
{
    if (!item->serial)
        item->serial = ++queue->serials;
    size_t at = queue->count++;
    for (; at > 0 && queue->items[at - 1]->serial > item->serial; at--)
        queue->items[at] = queue->items[at - 1];
    queue->items[at] = item;
    queue->bytes += item->trace.size;
    size_t dropped = 0;
    while (queue->bytes > queue->limit || queue->count > PUSH_QUEUE_MAX_COUNT) {
        struct push_item *oldest = remove_at(queue, 0);
        dropped += oldest->parts.count;
        push_item_destroy(oldest);
    }
    return dropped;
}

struct push_item *push_queue_take(struct push_queue *queue, bool with_failed)
{
    size_t longest = 0;
    for (size_t at = 0; at < queue->count; at++) {
        if (!queue->items[at]->parts.items[0].failed)
            return remove_at(queue, at);
        if (queue->items[at]->tried_at < queue->items[longest]->tried_at)
            longest = at;
    }
    return with_failed && queue->count ? remove_at(queue, longest) : NULL;
}

size_t push_queue_count_parts(const struct push_queue *queue)
{
    size_t count = 0;
    for (size_t at = 0; at < queue->count; at++)
        count += queue->items[at]->parts.count;
    return count;
}
