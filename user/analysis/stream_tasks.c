#include "analysis/stream_tasks.h"

#include "analysis/labels.h"

static bool is_kept(const struct stream *stream, const struct label *label)
{
    const char *key = stream->filter.split_by;
    return !*key || label_has_key(label, key, strlen(key));
}

static bool has_key(const struct stream_label *labels, size_t count, size_t key)
{
    for (size_t i = 0; i < count; i++)
        if (labels[i].key == key)
            return true;
    return false;
}

static uint32_t thread_with_labels(struct stream *stream, uint32_t plain, struct trace_bytes text)
{
    struct locations *locations = &stream->locations;
    struct stream_label labels[1 + STREAM_MAX_LABELS] = {{.key = plain}};
    struct stream_label *kept = labels + 1;
    size_t count = 0;
    struct cursor in = cursor_over(text.data, text.size);
    for (struct label label; count < STREAM_MAX_LABELS && labels_next(&in, &label);) {
        size_t key = is_kept(stream, &label) ? locations_intern_raw(locations, label.key) : 0;
        if (key && !has_key(kept, count, key))
            kept[count++] =
                (struct stream_label){key, locations_intern_raw(locations, label.value)};
    }
    if (count == 0)
        return plain;
    struct stream_thread thread = stream->threads.items[plain];
    thread.weight_left_out = 0;
    thread.outside = (struct stream_outside){0};
    thread.labels = (struct stream_labels){(uint32_t)stream->labels.count, (uint32_t)count};
    size_t before = stream->threads.count;
    uint64_t key = names_hash(labels, (1 + count) * sizeof(labels[0]));
    uint32_t index =
        INTERN(locations->failed, &stream->thread_index, key, &stream->threads, thread);
    for (size_t i = 0; i < count && stream->threads.count > before; i++)
        locations->failed |= array_push(&stream->labels, kept[i]) != 0;
    return index;
}

bool stream_select_labels(struct stream *stream, struct stream_event *event,
                          struct trace_bytes labels)
{
    const struct profile_filter *filter = &stream->filter;
    if (filter->labels.names.count && !filter_keeps_labels(filter, labels))
        return false;
    if (filter->split_by && labels.size)
        event->thread = thread_with_labels(stream, event->thread, labels);
    return !stream->locations.failed;
}

/* Leaves the event with the thread that stands for a process's tasks. */
static bool select_tasks(struct stream *stream, struct stream_event *event, uint64_t pid)
{
    uint64_t key = names_pair(stream->series.boot, (uint32_t)pid);
    uint64_t known = map_get(&stream->task_threads, key);
    const struct stream_thread *thread = known ? &stream->threads.items[known - 1] : NULL;
    if (!thread || !stream_is_current(stream, thread)) {
        known = stream_add_thread(stream, pid, 0, trace_text(STREAM_TASKS_THREAD)) + 1ull;
        stream->locations.failed |= map_put(&stream->task_threads, key, known) != 0;
    }
    return stream_select_entry(stream, event, (uint32_t)known - 1);
}

/* A task is kept if the filter takes all tasks, or the thread that it was on. */
static bool select_task(struct stream *stream, struct stream_event *event, uint64_t pid,
                        uint64_t tid, bool *by_tasks)
{
    bool by_thread = filter_names_threads(&stream->filter) && tid &&
                     stream_select_thread(stream, event, pid, tid);
    *by_tasks = select_tasks(stream, event, pid);
    return *by_tasks || by_thread;
}

static bool take_span(struct stream *stream, struct stream_event *event)
{
    struct trace_task_span span = event->record.task_span;
    bool waits;
    if (!span.task || !select_task(stream, event, span.pid, span.tid, &waits))
        return false;
    waits &= stream->filter.waits != STREAM_THREADS_WAITS;
    /* What came before the file is in the one before it, or was not recorded. */
    uint64_t end = event->record.time;
    uint64_t first = MIN(stream->summary.file.start, end);
    uint64_t resumed = end - MIN(span.running, end - first);
    uint64_t suspended = resumed - MIN(waits ? span.waited : 0, resumed - first);
    event->span = span;
    event->task_running = stream_clip(stream, (struct stream_span){resumed, end});
    event->blocked = stream_clip(stream, (struct stream_span){suspended, resumed});
    event->running = event->runnable = (struct stream_span){0};
    event->unsampled = 0;
    event->record.type = TRACE_WAIT;
    event->record.wait = (struct trace_wait){.pid = span.pid, .stack = span.stack};
    return (stream_span_length(event->blocked) || stream_span_length(event->task_running)) &&
           focus_keeps(&stream->focus, &stream->locations, span.stack) &&
           stream_select_labels(stream, event, span.labels);
}

bool stream_take_task(struct stream *stream, struct stream_event *event)
{
    const struct trace_record *record = &event->record;
    bool by_tasks;
    if (record->type == TRACE_TASK_SPAN)
        return take_span(stream, event);
    if (!stream_covers(stream, record->time))
        return false;
    if (record->type == TRACE_TASK)
        return select_task(stream, event, record->task.pid, record->task.tid, &by_tasks) &&
               stream->filter.labels.names.count == 0 && !filter_names_stacks(&stream->filter);
    return select_task(stream, event, record->task_end.pid, record->task_end.tid, &by_tasks) &&
           stream_select_labels(stream, event, record->task_end.labels);
}
