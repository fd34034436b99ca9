#include "analysis/stream.h"

#include <errno.h>

#include "base/text.h"
#include "symbols/lines.h"

static int create(struct trace_reader *reader, const struct profile_filter *filter, bool live,
                  struct stream **result, struct error *error)
{
    struct stream *stream = calloc(1, sizeof(*stream));
    if (!stream) {
        trace_reader_close(reader);
        return error_system(error, -ENOMEM, "read the trace");
    }
    *stream = (struct stream){.reader = reader, .filter = *filter, .live = live};
    if (!filter->thread || text_parse_count(filter->thread, &stream->wanted_tid))
        stream->wanted_tid = UINT64_MAX;
    if (places_init(&stream->places, trace_reader_definitions(reader), filter->lines)) {
        stream_close(stream);
        return error_system(error, -ENOMEM, "read the trace");
    }
    *result = stream;
    return 0;
}

int stream_open(const char *path, const struct profile_filter *filter, struct stream **result,
                struct error *error)
{
    struct trace_reader *reader;
    int status = trace_reader_open(path, &reader, error);
    return status ? status : create(reader, filter, false, result, error);
}

int stream_follow(int fd, const struct profile_filter *filter, struct stream **result,
                  struct error *error)
{
    struct trace_reader *reader;
    int status = trace_reader_adopt(fd, "the recording", &reader, error);
    return status ? status : create(reader, filter, true, result, error);
}

void stream_close(struct stream *stream)
{
    if (!stream)
        return;
    summary_deinit(&stream->summary);
    places_deinit(&stream->places);
    array_free(&stream->processes);
    array_free(&stream->threads);
    trace_reader_close(stream->reader);
    map_deinit(&stream->thread_index);
    map_deinit(&stream->current_threads);
    map_deinit(&stream->current_processes);
    free(stream);
}

/* NULL after a failure. */
static struct stream_process *process_of(struct stream *stream, uint64_t pid)
{
    uint32_t index = INTERN(stream->places.failed, &stream->current_processes, pid,
                            &stream->processes, (struct stream_process){.pid = pid});
    return stream->places.failed ? NULL : &stream->processes.items[index];
}

static uint32_t name_thread(struct stream *stream, uint64_t pid, uint64_t tid,
                            struct trace_bytes name)
{
    struct places *places = &stream->places;
    struct stream_process *process = process_of(stream, pid);
    if (!process)
        return 0;
    struct stream_thread thread = {
        .pid = pid,
        .tid = tid,
        .name = places_intern_raw(places, name.size ? name : trace_text("[unnamed]")),
        .process = (uint32_t)(process - stream->processes.items)};
    if (name.size && (pid == tid || !process->name))
        process->name = thread.name;
    const struct profile_filter *filter = &stream->filter;
    thread.selected = (!filter->pid || filter->pid == pid) &&
                      (!filter->thread || tid == stream->wanted_tid ||
                       strcmp(filter->thread, places_text(places, thread.name)) == 0);

    uint64_t identity[] = {thread.process, tid, thread.name};
    uint64_t key = names_hash(identity, sizeof(identity));
    uint32_t index = INTERN(places->failed, &stream->thread_index, key, &stream->threads, thread);
    if (!places->failed)
        places->failed = map_put(&stream->current_threads, tid, index + 1ull);
    return index;
}

uint32_t stream_thread(struct stream *stream, uint64_t pid, uint64_t tid)
{
    uint64_t current = map_get(&stream->current_threads, tid);
    return current && stream->threads.items[current - 1].pid == pid
               ? (uint32_t)current - 1
               : name_thread(stream, pid, tid, trace_text(""));
}

static void describe_process(struct stream *stream, const struct trace_process *record)
{
    struct stream_process *process = process_of(stream, record->pid);
    if (process && record->command.size)
        process->command = places_intern_raw(&stream->places, record->command);
    if (process && record->cgroup.size)
        process->cgroup = places_intern_raw(&stream->places, record->cgroup);
}

static void fork_process(struct stream *stream, const struct trace_fork *record)
{
    uint64_t parent = map_get(&stream->current_processes, record->parent);
    map_remove(&stream->current_processes, record->pid);
    struct stream_process *child = process_of(stream, record->pid);
    if (child && parent) {
        *child = stream->processes.items[parent - 1];
        child->pid = record->pid;
    }
}

static void exec_process(struct stream *stream, const struct trace_exec *record)
{
    struct stream_process *process = process_of(stream, record->pid);
    if (process) {
        process->name = places_intern_raw(&stream->places, record->name);
        process->command = 0;
    }
}

bool stream_covers(const struct stream *stream, uint64_t time)
{
    uint64_t since_start = time - stream->summary.first_time;
    return since_start >= stream->filter.from &&
           (!stream->filter.to || since_start < stream->filter.to);
}

/* What the filter keeps of the span that ends at `*end`. Moves `*end` to the span's start. */
static struct stream_span take_span(const struct stream *stream, uint64_t *end, uint64_t length)
{
    const struct profile_filter *filter = &stream->filter;
    uint64_t origin = stream->summary.first_time;
    uint64_t to = filter->to ? MIN(*end, origin + filter->to) : *end;
    *end -= MIN(length, *end);
    uint64_t from = filter->from ? MAX(*end, origin + filter->from) : *end;
    return (struct stream_span){from, MAX(from, to)};
}

static bool clip_wait(const struct stream *stream, struct stream_event *event)
{
    const struct trace_wait *wait = &event->record.wait;
    uint64_t end = event->record.time - MIN(wait->age, event->record.time);
    event->runnable = take_span(stream, &end, wait->runnable);
    event->blocked = take_span(stream, &end, wait->blocked);
    event->running = take_span(stream, &end, wait->running);
    return stream_span_length(event->runnable) || stream_span_length(event->blocked) ||
           stream_span_length(event->running);
}

static bool select_thread(struct stream *stream, struct stream_event *event, uint64_t pid,
                          uint64_t tid)
{
    event->thread = stream_thread(stream, pid, tid);
    return !stream->places.failed && stream->threads.items[event->thread].selected;
}

static void skip_ahead(struct stream *stream)
{
    const struct profile_filter *filter = &stream->filter;
    if (filter->skip && (filter->from || filter->to) && !stream->summary.partial)
        stream->summary.partial = trace_reader_skip_to(
            stream->reader, stream->summary.first_time + filter->from, &stream->outline);
}

/* Returns whether the record is for the caller. */
static bool take_record(struct stream *stream, struct stream_event *event)
{
    const struct trace_record *record = &event->record;
    switch (record->type) {
    case TRACE_SAMPLE:
        return stream_covers(stream, record->time) &&
               select_thread(stream, event, record->sample.pid, record->sample.tid);
    case TRACE_WAIT:
        return clip_wait(stream, event) &&
               select_thread(stream, event, record->wait.pid, record->wait.tid);
    case TRACE_START:
        skip_ahead(stream);
        break;
    case TRACE_THREAD:
        event->thread =
            name_thread(stream, record->thread.pid, record->thread.tid, record->thread.name);
        break;
    case TRACE_PROCESS:
        describe_process(stream, &record->process);
        break;
    case TRACE_FORK:
        if (record->fork.pid == record->fork.tid)
            fork_process(stream, &record->fork);
        break;
    case TRACE_EXEC:
        exec_process(stream, &record->exec);
        break;
    default:
        break;
    }
    return !stream->places.failed;
}

static bool is_past_range(const struct stream *stream, const struct trace_record *record)
{
    return stream->summary.partial && stream->filter.skip == STREAM_SKIP_OUTSIDE &&
           stream->filter.to && record->time >= stream->summary.first_time + stream->filter.to;
}

static void finish(struct stream *stream, bool early)
{
    struct summary *summary = &stream->summary;
    summary_finish(summary, stream->reader);
    if (early)
        summary->progress.ending = TRACE_CLOSED;
    if (summary->partial) {
        summary->totals = stream->outline.totals;
        summary->last_time = stream->outline.last_time;
    }
    if (stream->places.lines)
        lines_warn_of_missing(stream->places.lines);
    stream->ended = true;
}

int stream_next(struct stream *stream, struct stream_event *event, struct error *error)
{
    while (!stream->places.failed && !stream->ended) {
        if (stream->live && trace_reader_would_wait(stream->reader))
            return -EAGAIN;
        int status = trace_reader_next(stream->reader, &event->record, error);
        if (status < 0)
            return status;
        if (status == 0 || is_past_range(stream, &event->record))
            finish(stream, status != 0);
        else if (summary_add(&stream->summary, &event->record, stream->places.definitions))
            stream->places.failed = true;
        else if (take_record(stream, event))
            return 1;
    }
    return stream->places.failed ? error_system(error, -ENOMEM, "read the trace") : 0;
}
