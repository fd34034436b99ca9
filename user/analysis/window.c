#include "analysis/window.h"

#include <errno.h>

#include "base/cleanup.h"

/* Stacks that left the window long ago are let go by starting again at this many nodes. */
#define MAX_NODES (2u << 20)

int window_init(struct window *window, struct stream *stream, uint64_t length)
{
    *window = (struct window){.stream = stream, .length = length};
    int status = profile_builder_create(&window->all, stream, &window->builder);
    if (status)
        return status;
    return window_advance(window, 0);
}

void window_deinit(struct window *window)
{
    profile_builder_destroy(TAKE(window->builder));
    profile_deinit(&window->all);
    array_free(&window->recent.entries);
    array_free(&window->slices);
}

int window_clear(struct window *window, uint64_t now)
{
    window_deinit(window);
    int status = window_init(window, window->stream, window->length);
    window->slice_start = now;
    return status;
}

int window_add(struct window *window, const struct stream_event *event)
{
    const struct trace_record *record = &event->record;
    if (window->slice_start == 0)
        window->slice_start = record->time;
    if (record->type != TRACE_SAMPLE)
        return 0;
    if (window->all.nodes.count > MAX_NODES && window_clear(window, record->time))
        return -ENOMEM;
    return profile_builder_add(window->builder, event);
}

static int close_slice(struct window *window, uint64_t now)
{
    if (window->slice_start == 0)
        return 0;
    size_t earlier = window->recent.entries.count;
    if (profile_builder_move_entries(window->builder, &window->recent))
        return -ENOMEM;
    struct window_slice slice = {window->slice_start, MAX(now, window->slice_start),
                                 window->recent.entries.count - earlier};
    window->slice_start = slice.end;
    return array_push(&window->slices, slice);
}

static void drop_old_slices(struct window *window)
{
    const struct window_slice *slices = window->slices.items;
    size_t old = 0;
    size_t entries = 0;
    /* A slice goes once most of it is too old; the newest always stays. */
    while (old + 1 < window->slices.count &&
           window->slice_start - (slices[old].start + slices[old].end) / 2 > window->length)
        entries += slices[old++].entries;
    window->span = window->slices.count ? window->slice_start - slices[old].start : 0;
    window->slices.count -= old;
    window->recent.entries.count -= entries;
    if (old)
        memmove(window->slices.items, slices + old, window->slices.count * sizeof(*slices));
    if (entries)
        memmove(window->recent.entries.items, window->recent.entries.items + entries,
                window->recent.entries.count * sizeof(struct profile_entry));
}

int window_advance(struct window *window, uint64_t now)
{
    if (close_slice(window, now) || profile_builder_name_threads(window->builder))
        return -ENOMEM;
    drop_old_slices(window);
    struct profile *recent = &window->recent;
    recent->text = window->all.text;
    recent->functions = window->all.functions;
    recent->nodes = window->all.nodes;
    recent->threads = window->all.threads;
    recent->processes = window->all.processes;
    recent->measure = window->stream->choice.measure;
    array_for_each(entry, &recent->entries) {
        recent->measure.samples += entry->sums.samples;
        recent->measure.total += profile_value(recent, entry);
    }
    return 0;
}
