#include "async/event.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "abi/hash.h"

struct task_frame *task_frame_hold(struct task_frame *frame)
{
    if (frame)
        atomic_fetch_add_explicit(&frame->references, 1, memory_order_relaxed);
    return frame;
}

void task_frame_release(struct task_frame *frame)
{
    while (frame && atomic_fetch_sub_explicit(&frame->references, 1, memory_order_acq_rel) == 1) {
        struct task_frame *caller = frame->caller;
        free(frame);
        frame = caller;
    }
}

void task_frames_deinit(struct task_frames *frames)
{
    map_for_each(entry, &frames->by_path)
        task_frame_release(entry->pointer);
    map_deinit(&frames->by_path);
    frames->bytes = 0;
}

static size_t frame_size(const char *function, const char *file)
{
    return sizeof(struct task_frame) + strlen(function) + strlen(file) + 2;
}

static struct task_frame *find(struct task_frames *frames, struct task_frame *caller, uint64_t site,
                               const char *function, const char *file, uint32_t line)
{
    uint64_t path =
        caller ? (caller->path ^ caller->path >> 29) * 0xbf58476d1ce4e5b9ull + site : site;
    struct task_frame *frame = map_get_pointer(&frames->by_path, path);
    if (frame)
        return frame;
    size_t size = frame_size(function, file);
    uint32_t depth = caller ? caller->depth + 1 : 1;
    if (depth > TASK_MAX_DEPTH ||
        frames->bytes + map_bytes(&frames->by_path) + size > frames->limit)
        return NULL;
    frame = malloc(size);
    if (!frame || map_put_pointer(&frames->by_path, path, frame)) {
        free(frame);
        return NULL;
    }
    *frame = (struct task_frame){.references = 1,
                                 .depth = depth,
                                 .line = line,
                                 .caller = task_frame_hold(caller),
                                 .site = site,
                                 .path = path};
    frame->file = strcpy(stpcpy(frame->function, function) + 1, file);
    frames->bytes += size;
    return frame;
}

struct task_frame *task_frames_get(struct task_frames *frames, struct task_frame *caller,
                                   const char *function, const char *file, uint32_t line)
{
    file = line ? file : "";
    uint64_t site = XXH3_64bits_withSeed(function, strlen(function),
                                         hash_mix(XXH3_64bits(file, strlen(file)), line));
    return find(frames, caller, site, function, file, line);
}

struct task_frame *task_frames_again(struct task_frames *frames, struct task_frame *caller,
                                     const struct task_frame *place)
{
    return find(frames, caller, place->site, place->function, place->file, place->line);
}

static bool drop_if_unused(struct map_entry *entry, void *context)
{
    struct task_frames *frames = context;
    struct task_frame *frame = entry->pointer;
    if (atomic_load_explicit(&frame->references, memory_order_acquire) > 1)
        return false;
    frames->bytes -= frame_size(frame->function, frame->file);
    task_frame_release(frame);
    return true;
}

void task_frames_sweep(struct task_frames *frames)
{
    /* A caller becomes unused only once its callees have gone. The next sweep gets the rest. */
    for (int pass = 0; pass < 8; pass++) {
        size_t before = frames->by_path.count;
        map_remove_if(&frames->by_path, drop_if_unused, frames);
        if (frames->by_path.count == before)
            break;
    }
}

struct task_labels *task_labels_create(const void *text, size_t size)
{
    struct task_labels *labels = size ? malloc(sizeof(*labels) + size) : NULL;
    if (!labels)
        return NULL;
    *labels = (struct task_labels){.references = 1, .size = (uint32_t)size};
    memcpy(labels->text, text, size);
    return labels;
}

struct task_labels *task_labels_hold(struct task_labels *labels)
{
    if (labels)
        atomic_fetch_add_explicit(&labels->references, 1, memory_order_relaxed);
    return labels;
}

void task_labels_release(struct task_labels *labels)
{
    if (labels && atomic_fetch_sub_explicit(&labels->references, 1, memory_order_acq_rel) == 1)
        free(labels);
}

struct task_names task_names_hold(struct task_names names)
{
    return (struct task_names){task_frame_hold(names.kind), task_frame_hold(names.stack),
                               task_labels_hold(names.labels)};
}

void task_names_release(struct task_names names)
{
    task_frame_release(names.kind);
    task_frame_release(names.stack);
    task_labels_release(names.labels);
}
