#include "runtimes/dotnet/nettrace.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"

#define MAGIC "Nettrace\x14\0\0\0!FastSerialization.1"
#define MAX_BLOCK_SIZE MIB
#define MAX_TYPE_NAME 64
#define MAX_KINDS 4096
#define MAX_THREADS 16384
#define TRACE_OBJECT_SIZE 48
#define NEWEST_VERSION 5

enum tag {
    TAG_NULL = 1,
    TAG_BEGIN = 5,
    TAG_END = 6,
};

/* Which of an event's fields differ from those of the one before. */
enum header_flag {
    HAS_KIND = 1,
    HAS_SEQUENCE = 2,
    HAS_THREAD = 4,
    HAS_STACK = 8,
    HAS_ACTIVITY = 16,
    HAS_RELATED_ACTIVITY = 32,
    IS_SORTED = 64,
    HAS_SIZE = 128,
};

struct listener {
    void (*take)(void *context, const struct nettrace_event *event);
    void *context;
};

void nettrace_deinit(struct nettrace *stream)
{
    buffer_deinit(&stream->pending);
    map_deinit(&stream->kinds);
    map_deinit(&stream->sequences);
}

void nettrace_take_text(struct cursor *in, struct buffer *out)
{
    for (uint32_t point; (point = (uint32_t)cursor_fixed(in, 2));) {
        struct cursor ahead = *in;
        uint32_t low = (uint32_t)cursor_fixed(&ahead, 2);
        if (point >> 10 == 0x36 && low >> 10 == 0x37) {
            point = 0x10000 + ((point & 0x3ff) << 10 | (low & 0x3ff));
            *in = ahead;
        }
        if (out)
            text_put_code_point(out, point);
    }
}

static void take_metadata(struct nettrace *stream, struct cursor in)
{
    CLEANUP(buffer_deinit) struct buffer storage = {0};
    uint64_t kind = cursor_fixed(&in, 4);
    nettrace_take_text(&in, &storage);
    const char *name = buffer_text(&storage);
    uint64_t provider = strcmp(name, NETTRACE_RUNTIME_NAME) == 0             ? NETTRACE_RUNTIME
                        : strcmp(name, NETTRACE_RUNTIME_NAME "Rundown") == 0 ? NETTRACE_RUNDOWN
                        : strcmp(name, NETTRACE_TASKS_NAME) == 0             ? NETTRACE_TASKS
                                                                             : NETTRACE_OTHER;
    uint64_t id = cursor_fixed(&in, 4);
    if (provider != NETTRACE_OTHER && !in.failed && stream->kinds.count < MAX_KINDS)
        (void)map_put(&stream->kinds, kind, provider << 32 | id);
}

/* A new thread with an old one's id counts from 1 again. */
static uint32_t count_missing(struct nettrace *stream, uint64_t thread, uint32_t sequence)
{
    uint32_t last = (uint32_t)map_get(&stream->sequences, thread);
    if (!last && stream->sequences.count >= MAX_THREADS)
        map_deinit(&stream->sequences);
    (void)map_put(&stream->sequences, thread, 1ull << 32 | sequence);
    return last && sequence > last ? sequence - last - 1 : 0;
}

/* With no listener, the events are metadata. */
static bool take_events(struct nettrace *stream, struct cursor in, const struct listener *listener)
{
    uint64_t header_size = cursor_fixed(&in, 2);
    bool compressed = cursor_fixed(&in, 2) & 1;
    cursor_take(&in, header_size - 4);
    struct nettrace_event event = {0};
    uint64_t kind = 0;
    uint64_t size = 0;
    uint64_t writer = 0;
    uint32_t sequence = 0;
    while (compressed && cursor_left(&in)) {
        uint8_t flags = cursor_byte(&in);
        kind = flags & HAS_KIND ? cursor_uleb(&in) : kind;
        sequence += kind != 0;
        if (flags & HAS_SEQUENCE) {
            sequence += (uint32_t)cursor_uleb(&in);
            writer = cursor_uleb(&in);
            cursor_uleb(&in);
        }
        event.thread = flags & HAS_THREAD ? cursor_uleb(&in) : event.thread;
        if (flags & HAS_STACK)
            cursor_uleb(&in);
        event.time += cursor_uleb(&in);
        cursor_take(&in, (flags & HAS_ACTIVITY ? 16 : 0) + (flags & HAS_RELATED_ACTIVITY ? 16 : 0));
        size = flags & HAS_SIZE ? cursor_uleb(&in) : size;
        event.payload = cursor_split(&in, size);
        uint64_t known = map_get(&stream->kinds, kind);
        event.provider = known >> 32;
        event.id = (uint32_t)known;
        event.is_sorted = flags & IS_SORTED;
        event.lost_before = listener ? count_missing(stream, writer, sequence) : 0;
        if (!in.failed && !listener)
            take_metadata(stream, event.payload);
        else if (!in.failed && (known || event.lost_before))
            listener->take(listener->context, &event);
    }
    return compressed && !in.failed;
}

static bool is_type(struct cursor name, const char *expected)
{
    return cursor_match(&name, expected, strlen(expected)) && !cursor_left(&name);
}

/* Returns -EAGAIN if it has not all come yet. */
static int take_object(struct nettrace *stream, struct cursor *in, const struct listener *listener)
{
    uint8_t tag = cursor_byte(in);
    stream->ended = tag == TAG_NULL;
    if (in->failed || stream->ended)
        return -EAGAIN;
    uint64_t type_tags = cursor_fixed(in, 2);
    cursor_take(in, 4);
    uint64_t needed_version = cursor_fixed(in, 4);
    uint64_t name_size = cursor_fixed(in, 4);
    if (!in->failed && (tag != TAG_BEGIN || type_tags != (TAG_NULL << 8 | TAG_BEGIN) ||
                        name_size > MAX_TYPE_NAME || needed_version > NEWEST_VERSION))
        return -EBADMSG;
    struct cursor name = cursor_split(in, name_size);
    cursor_take(in, 1);
    bool is_block = !is_type(name, "Trace");
    uint64_t size = is_block ? cursor_fixed(in, 4) : TRACE_OBJECT_SIZE;
    if (size > MAX_BLOCK_SIZE)
        return -EBADMSG;
    if (is_block)
        cursor_take(in, (0 - stream->position - (uint64_t)(in->at - stream->pending.data)) % 4);
    struct cursor body = cursor_split(in, size);
    tag = cursor_byte(in);
    if (in->failed)
        return -EAGAIN;
    bool good = tag == TAG_END;
    if (good && is_type(name, "MetadataBlock"))
        good = take_events(stream, body, NULL);
    else if (good && is_type(name, "EventBlock"))
        good = take_events(stream, body, listener);
    return good ? 0 : -EBADMSG;
}

int nettrace_feed(struct nettrace *stream, const void *data, size_t size,
                  void (*take)(void *context, const struct nettrace_event *event), void *context)
{
    struct buffer *pending = &stream->pending;
    if (stream->ended || size == 0)
        return 0;
    buffer_put(pending, data, size);
    if (pending->failed)
        return -ENOMEM;
    struct cursor in = cursor_over(pending->data, pending->size);
    if (stream->position == 0 && !cursor_match_literal(&in, MAGIC))
        return pending->size < sizeof(MAGIC) - 1 ? 0 : -EBADMSG;
    int status = 0;
    size_t used = 0;
    while (status == 0) {
        used = (size_t)(in.at - pending->data);
        status = take_object(stream, &in, &(struct listener){take, context});
    }
    pending->size -= used;
    stream->position += used;
    memmove(pending->data, pending->data + used, pending->size);
    return status == -EAGAIN ? 0 : status;
}
