#include "analysis/stream.h"

#include <errno.h>

#include "analysis/stream_tasks.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "symbols/lines.h"

#define CONTAINER_ID_LENGTH 64
/* So that a container named `db` is not taken for one whose id starts so. */
#define LEAST_ID_LENGTH 6
/* A bound for what a hostile file could otherwise make slow. */
#define MAX_PHASES_IN_A_WAIT 64

/* Reads `paths` or, if there are none, `fd`. */
static int create(struct trace_paths paths, int descriptor, const struct profile_filter *filter,
                  struct stream **result, struct error *error)
{
    AUTO_CLOSE int fd = descriptor;
    struct stream *stream = calloc(1, sizeof(*stream));
    if (!stream)
        return error_system(error, -ENOMEM, "read the trace");
    stream->filter = *filter;
    if (!filter->thread || text_parse_count(filter->thread, &stream->wanted_tid))
        stream->wanted_tid = UINT64_MAX;
    struct series_options options = {.range = {filter->from, filter->to},
                                     .skip = filter->container || filter->pod ? SERIES_SKIP_FILES
                                                                              : filter->skip};
    int status =
        paths.count ? series_init(&stream->series, paths, &options, &stream->summary, error)
                    : series_adopt(&stream->series, TAKE_FD(fd), &options, &stream->summary, error);
    if (status == 0 &&
        (places_init(&stream->places, trace_reader_definitions(stream->series.reader),
                     filter->lines, paths.allowance) ||
         (filter->event && summary_show_event(&stream->summary, filter->event))))
        status = error_system(error, -ENOMEM, "read the trace");
    if (status) {
        stream_close(stream);
        return status;
    }
    *result = stream;
    return 0;
}

int stream_open(struct trace_paths paths, const struct profile_filter *filter,
                struct stream **result, struct error *error)
{
    return create(paths, -1, filter, result, error);
}

int stream_adopt(int fd, const struct profile_filter *filter, struct stream **result,
                 struct error *error)
{
    return create((struct trace_paths){0}, fd, filter, result, error);
}

int stream_follow(int fd, const struct profile_filter *filter, struct stream **result,
                  struct error *error)
{
    int status = stream_adopt(fd, filter, result, error);
    if (status == 0)
        (*result)->live = true;
    return status;
}

void stream_close(struct stream *stream)
{
    if (!stream)
        return;
    summary_deinit(&stream->summary);
    places_deinit(&stream->places);
    array_free(&stream->processes);
    array_free(&stream->threads);
    array_free(&stream->labels);
    map_deinit(&stream->task_threads);
    array_free(&stream->phases);
    series_deinit(&stream->series);
    map_deinit(&stream->thread_index);
    map_deinit(&stream->current_threads);
    map_deinit(&stream->current_processes);
    free(stream);
}

/* The same number on another host, or after a reboot, is another process or thread. */
static uint64_t key_of(const struct stream *stream, uint64_t id)
{
    return id ^ (uint64_t)stream->series.boot << 40;
}

/* NULL after a failure. */
static struct stream_process *process_of(struct stream *stream, uint64_t pid)
{
    struct stream_process unknown = {.pid = pid,
                                     .boot = stream->series.boot,
                                     .file = stream->summary.files,
                                     .selected = !stream->filter.container && !stream->filter.pod};
    uint32_t index = INTERN(stream->places.failed, &stream->current_processes, key_of(stream, pid),
                            &stream->processes, unknown);
    return stream->places.failed ? NULL : &stream->processes.items[index];
}

uint32_t stream_add_thread(struct stream *stream, uint64_t pid, uint64_t tid,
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
    if (name.size && tid && (pid == tid || !process->name))
        process->name = thread.name;
    const struct profile_filter *filter = &stream->filter;
    thread.selected = (!filter->pid || filter->pid == pid) &&
                      (!filter->thread || tid == stream->wanted_tid ||
                       strcmp(filter->thread, places_text(places, thread.name)) == 0);

    uint64_t identity[] = {thread.process, tid, thread.name};
    uint64_t key = names_hash(identity, sizeof(identity));
    uint32_t index = INTERN(places->failed, &stream->thread_index, key, &stream->threads, thread);
    if (!places->failed)
        places->failed = map_put(&stream->current_threads, key_of(stream, tid), index + 1ull);
    return index;
}

bool stream_is_current(const struct stream *stream, const struct stream_thread *thread)
{
    return map_get(&stream->current_processes, key_of(stream, thread->pid)) ==
           thread->process + 1ull;
}

uint32_t stream_thread(struct stream *stream, uint64_t pid, uint64_t tid)
{
    uint64_t current = map_get(&stream->current_threads, key_of(stream, tid));
    return current && stream->threads.items[current - 1].pid == pid
               ? (uint32_t)current - 1
               : stream_add_thread(stream, pid, tid, trace_text(""));
}

/* Docker, containerd, CRI-O and Podman all name a container's cgroup after its hexadecimal id. */
static struct trace_bytes container_in(struct trace_bytes cgroup)
{
    const char *text = cgroup.data;
    struct trace_bytes id = {0};
    for (size_t at = 0, length = 0; at <= cgroup.size; at++) {
        bool is_digit = at < cgroup.size && text[at] && strchr("0123456789abcdef", text[at]);
        if (!is_digit && length == CONTAINER_ID_LENGTH)
            id = (struct trace_bytes){text + at - length, length};
        length = is_digit ? length + 1 : 0;
    }
    return id;
}

static bool is_wanted(const struct stream *stream, const struct stream_process *process)
{
    const char *home[HOME_COUNT];
    for (size_t i = 0; i < HOME_COUNT; i++)
        home[i] = places_text(&stream->places, process->home[i]);
    const char *container = stream->filter.container;
    if (container && strcmp(container, home[HOME_CONTAINER_NAME]) != 0 &&
        strncmp(container, home[HOME_CONTAINER], MAX(strlen(container), LEAST_ID_LENGTH)) != 0)
        return false;
    const char *pod = stream->filter.pod;
    const char *slash = pod ? strchr(pod, '/') : NULL;
    if (slash && (strnlen(home[HOME_NAMESPACE], strlen(pod)) != (size_t)(slash - pod) ||
                  strncmp(pod, home[HOME_NAMESPACE], (size_t)(slash - pod)) != 0))
        return false;
    return !pod || strcmp(slash ? slash + 1 : pod, home[HOME_POD]) == 0;
}

static void describe_process(struct stream *stream, const struct trace_process *record)
{
    struct places *places = &stream->places;
    size_t command = places_intern_raw(places, record->command);
    struct stream_process *process = process_of(stream, record->pid);
    /* Between two files, a PID can be used again with no fork to say so. */
    if (process && process->file != stream->summary.files && command && process->command &&
        command != process->command) {
        map_remove(&stream->current_processes, key_of(stream, record->pid));
        process = process_of(stream, record->pid);
    }
    if (!process)
        return;
    process->file = stream->summary.files;
    process->command = command ? command : process->command;
    if (record->cgroup.size)
        process->cgroup = places_intern_raw(places, record->cgroup);

    const struct trace_bytes home[HOME_COUNT] = {
        record->container.size ? record->container : container_in(record->cgroup),
        record->container_name, record->pod, record->namespace, record->node};
    bool moved = (record->cgroup.size || record->container.size) &&
                 places_intern_raw(places, home[HOME_CONTAINER]) != process->home[HOME_CONTAINER];
    for (size_t i = 0; i < HOME_COUNT; i++)
        if (moved || home[i].size)
            process->home[i] = places_intern_raw(places, home[i]);
    process->selected = is_wanted(stream, process);
}

static void fork_process(struct stream *stream, const struct trace_fork *record)
{
    uint64_t parent = map_get(&stream->current_processes, key_of(stream, record->parent));
    map_remove(&stream->current_processes, key_of(stream, record->pid));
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

static bool is_shown(const struct stream *stream, uint32_t event)
{
    const struct summary *summary = &stream->summary;
    if (stream->has_event)
        return event == stream->event;
    return !stream->filter.event ||
           (event < summary->events.count &&
            strcmp(summary->events.items[event].name, stream->filter.event) == 0);
}

static bool select_event(struct stream *stream)
{
    struct summary *summary = &stream->summary;
    uint32_t event = summary->file.event;
    if (!is_shown(stream, event))
        return false;
    if (!stream->has_event && event < summary->events.count)
        stream->places.failed |=
            summary_show_event(summary, summary->events.items[event].name) != 0;
    stream->event = event;
    stream->has_event = true;
    return true;
}

static void begin_phase(struct stream *stream, const struct trace_record *record)
{
    struct stream_phase phase = {record->time, stream->summary.file.event};
    if (record->type == TRACE_START)
        stream->phases.count = 0;
    size_t count = stream->phases.count;
    if (count == 0 || stream->phases.items[count - 1].event != phase.event)
        stream->places.failed |= array_push(&stream->phases, phase) != 0;
}

static uint64_t unsampled_part(const struct stream *stream, struct stream_span span)
{
    uint64_t sum = 0;
    size_t oldest = stream->phases.count - MIN(stream->phases.count, MAX_PHASES_IN_A_WAIT);
    for (size_t i = stream->phases.count; i-- > oldest && stream_span_length(span);) {
        const struct stream_phase *phase = &stream->phases.items[i];
        uint64_t start = i == oldest ? span.start : MIN(MAX(phase->start, span.start), span.end);
        sum += is_shown(stream, phase->event) ? 0 : span.end - start;
        span.end = start;
    }
    return sum;
}

struct stream_span stream_clip(const struct stream *stream, struct stream_span span)
{
    const struct profile_filter *filter = &stream->filter;
    uint64_t to = filter->to ? MIN(span.end, stream->origin + filter->to) : span.end;
    uint64_t from = filter->from ? MAX(span.start, stream->origin + filter->from) : span.start;
    return (struct stream_span){from, MAX(from, to)};
}

/* What the filter keeps of the span that ends at `*end`. Moves `*end` to the span's start. */
static struct stream_span take_span(const struct stream *stream, uint64_t *end, uint64_t length)
{
    struct stream_span whole = {*end - MIN(length, *end), *end};
    *end = whole.start;
    return stream_clip(stream, whole);
}

static bool clip_wait(const struct stream *stream, struct stream_event *event)
{
    const struct trace_wait *wait = &event->record.wait;
    uint64_t end = event->record.time - MIN(wait->age, event->record.time);
    event->runnable = take_span(stream, &end, wait->runnable);
    event->blocked = take_span(stream, &end, wait->blocked);
    event->running = take_span(stream, &end, wait->running);
    event->unsampled = unsampled_part(stream, event->running);
    event->span.task = 0;
    if (stream->filter.waits == STREAM_TASKS_WAITS)
        event->blocked = event->runnable = (struct stream_span){0};
    return stream_span_length(event->runnable) || stream_span_length(event->blocked) ||
           stream_span_length(event->running);
}

bool stream_select_thread(struct stream *stream, struct stream_event *event, uint64_t pid,
                          uint64_t tid)
{
    event->thread = stream_thread(stream, pid, tid);
    if (stream->places.failed)
        return false;
    const struct stream_thread *thread = &stream->threads.items[event->thread];
    return thread->selected && stream->processes.items[thread->process].selected;
}

/* A thread that never ran has no other name in the trace. */
static bool select_snapshot_thread(struct stream *stream, struct stream_event *event)
{
    const struct trace_snapshot_thread *thread = &event->record.snapshot_thread;
    if (!map_get(&stream->current_threads, key_of(stream, thread->tid)))
        stream_add_thread(stream, thread->pid, thread->tid, thread->name);
    return stream_covers(stream, event->record.time) &&
           stream_select_thread(stream, event, thread->pid, thread->tid);
}

/* Returns whether the record is for the caller. */
static bool take_record(struct stream *stream, struct stream_event *event)
{
    const struct trace_record *record = &event->record;
    switch (record->type) {
    case TRACE_SAMPLE:
        event->as_running = stream->summary.file.async && !stream->summary.file.off_cpu &&
                            stream->summary.file.is_timed;
        event->with_waits = stream->summary.file.off_cpu || event->as_running;
        return stream_covers(stream, record->time) && select_event(stream) &&
               stream_select_thread(stream, event, record->sample.pid, record->sample.tid) &&
               stream_select_labels(stream, event, record->sample.labels);
    case TRACE_WAIT:
        return clip_wait(stream, event) &&
               stream_select_thread(stream, event, record->wait.pid, record->wait.tid) &&
               stream_select_labels(stream, event, record->wait.labels);
    case TRACE_TASK:
    case TRACE_TASK_SPAN:
    case TRACE_TASK_END:
        return stream_take_task(stream, event);
    case TRACE_SNAPSHOT_THREAD:
        return select_snapshot_thread(stream, event);
    case TRACE_START:
    case TRACE_SETTINGS:
        begin_phase(stream, record);
        break;
    case TRACE_THREAD:
        event->thread =
            stream_add_thread(stream, record->thread.pid, record->thread.tid, record->thread.name);
        break;
    case TRACE_PROCESS:
        describe_process(stream, &record->process);
        break;
    case TRACE_FORK:
        if (record->fork.pid == record->fork.tid)
            fork_process(stream, &record->fork);
        break;
    case TRACE_GAP:
        /* Any of them may have got another name there, or have become another process. */
        if (record->gap.names) {
            map_deinit(&stream->current_threads);
            map_deinit(&stream->current_processes);
        }
        break;
    case TRACE_EXEC:
        exec_process(stream, &record->exec);
        break;
    default:
        break;
    }
    return !stream->places.failed;
}

int stream_next(struct stream *stream, struct stream_event *event, struct error *error)
{
    while (!stream->places.failed && !stream->ended) {
        if (stream->live && trace_reader_would_wait(stream->series.reader))
            return -EAGAIN;
        int status = series_next(&stream->series, &event->record, error);
        stream->origin = stream->summary.first_time;
        if (status < 0 || (status == 1 && take_record(stream, event)))
            return status;
        stream->ended = status == 0;
        if (stream->ended && stream->places.lines)
            lines_warn_of_missing(stream->places.lines);
    }
    return stream->places.failed ? error_system(error, -ENOMEM, "read the trace") : 0;
}
