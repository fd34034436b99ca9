#include "daemon/push_queue.h"

#include <errno.h>
#include <sys/param.h>

#include "base/cleanup.h"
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
    status = status ? status : take_in(in, TRACE_TRAILER_SIZE);
    return status ? status : in->size > in->limit ? -EFBIG : in->trace.failed ? -ENOMEM : 0;
}

int push_item_read(int fd, size_t limit, struct push_item **result)
{
    struct intake in = {.fd = fd, .limit = limit};
    int status = take_trace(&in);
    struct push_item *item = status ? NULL : calloc(1, sizeof(*item));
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
    if (item)
        buffer_deinit(&item->trace);
    free(item);
}

size_t push_queue_put(struct push_queue *queue, struct push_item *item, bool as_oldest)
{
    if (as_oldest || !queue->count)
        STAILQ_INSERT_HEAD(&queue->items, item, link);
    else
        STAILQ_INSERT_TAIL(&queue->items, item, link);
    queue->count++;
    queue->bytes += item->trace.size;
    size_t dropped = 0;
    for (; queue->bytes > queue->limit || queue->count > PUSH_QUEUE_MAX_COUNT; dropped++)
        push_item_destroy(push_queue_take(queue));
    return dropped;
}

struct push_item *push_queue_take(struct push_queue *queue)
{
    struct push_item *item = STAILQ_FIRST(&queue->items);
    if (item) {
        STAILQ_REMOVE_HEAD(&queue->items, link);
        queue->count--;
        queue->bytes -= item->trace.size;
    }
    return item;
}
