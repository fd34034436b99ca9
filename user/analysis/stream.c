#include "analysis/stream.h"

#include <errno.h>

#include "analysis/homes.h"
#include "analysis/stream_processes.h"
#include "analysis/stream_tasks.h"
#include "base/cleanup.h"
#include "symbols/lines.h"

/* Reads `paths` or, if there are none, `fd`. */
static int create(struct trace_paths paths, int descriptor, const struct profile_filter *filter,
                  struct stream **result, struct error *error)
{
    AUTO_CLOSE int fd = descriptor;
    struct stream *stream = calloc(1, sizeof(*stream));
    if (!stream)
        return error_system(error, -ENOMEM, "read the trace");
    stream->filter = *filter;
    choice_init(&stream->choice, &stream->filter);
    struct series_options options = {.range = filter->range,
                                     .skip = filter_names_homes(filter) ? SERIES_SKIP_FILES
                                                                        : filter->skip};
    int status =
        paths.count ? series_init(&stream->series, paths, &options, &stream->summary, error)
                    : series_adopt(&stream->series, TAKE_FD(fd), &options, &stream->summary, error);
    if (status == 0)
        status = focus_init(&stream->focus, filter, error);
    if (status == 0 &&
        (locations_init(&stream->locations, trace_reader_definitions(stream->series.reader),
                        filter->lines, paths.limits) ||
         (filter->event && summary_show_event_by_name(&stream->summary, filter->event)) ||
         (filter_names_homes(filter) &&
          homes_find_wanted(&stream->series, paths, filter, &stream->wanted_containers))))
        status = error_system(error, -ENOMEM, "read the trace");
    if (status) {
        stream_close(stream);
        return status;
    }
    stream->locations.marks_inlined = filter->marks_inlined;
    stream->locations.shown = filter->frames;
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
    locations_deinit(&stream->locations);
    array_free(&stream->processes);
    array_free(&stream->threads);
    array_free(&stream->labels);
    map_deinit(&stream->task_threads);
    choice_deinit(&stream->choice);
    focus_deinit(&stream->focus);
    map_deinit(&stream->stays);
    map_deinit(&stream->wanted_containers);
    array_free(&stream->moves);
    map_deinit(&stream->former_programs);
    array_free(&stream->programs);
    series_deinit(&stream->series);
    map_deinit(&stream->thread_index);
    map_deinit(&stream->current_threads);
    map_deinit(&stream->current_processes);
    free(stream);
}

/* `thread` has no labels. */
static uint32_t intern_thread(struct stream *stream, struct stream_thread thread)
{
    uint64_t identity[] = {thread.stay, thread.tid, thread.name};
    uint64_t key = names_hash(identity, sizeof(identity));
    return INTERN(stream->locations.failed, &stream->thread_index, key, &stream->threads, thread);
}

uint32_t stream_add_thread(struct stream *stream, uint64_t pid, uint64_t tid,
                           struct trace_bytes name)
{
    struct locations *locations = &stream->locations;
    struct stream_process *process = stream_process(stream, pid);
    if (!process)
        return 0;
    struct stream_thread thread = {
        .pid = pid,
        .tid = tid,
        .name = locations_intern_raw(locations, name.size ? name : trace_text("[unnamed]")),
        .process = process->first,
        .stay = process->stay,
        .execs = process->life.execs};
    process->has_own_name |= name.size && pid == tid;
    if (name.size && tid && (!process->name || (pid == tid && stream_is_news(stream, process))))
        process->name = thread.name;
    thread.selected =
        filter_keeps_thread(&stream->filter, pid, tid, locations_text(locations, thread.name));

    uint32_t index = intern_thread(stream, thread);
    if (!locations->failed)
        locations->failed =
            map_put(&stream->current_threads, stream_key(stream, tid), index + 1ull);
    return index;
}

uint64_t stream_thread_identity(const struct stream *stream, uint32_t index)
{
    const struct stream_thread *thread = &stream->threads.items[index];
    uint64_t identity[] = {thread->process, thread->tid, thread->name};
    return names_hash(identity, sizeof(identity));
}

bool stream_is_current(const struct stream *stream, const struct stream_thread *thread)
{
    return map_get(&stream->current_processes, stream_key(stream, thread->pid)) ==
           thread->process + 1ull;
}

uint32_t stream_thread(struct stream *stream, uint64_t pid, uint64_t tid)
{
    uint64_t current = map_get(&stream->current_threads, stream_key(stream, tid));
    return current && stream->threads.items[current - 1].pid == pid
               ? (uint32_t)current - 1
               : stream_add_thread(stream, pid, tid, trace_text(""));
}

struct stream_span stream_clip(const struct stream *stream, struct stream_span span)
{
    const struct summary_range *range = &stream->series.range;
    uint64_t to = range->to ? MIN(span.end, stream->origin + range->to) : span.end;
    uint64_t from = range->from ? MAX(span.start, stream->origin + range->from) : span.start;
    return (struct stream_span){from, MAX(from, to)};
}

/* What the filter keeps of the span that ends at `*end`. Moves `*end` to the span's start. */
static struct stream_span take_span(const struct stream *stream, uint64_t *end, uint64_t length)
{
    struct stream_span whole = {*end - MIN(length, *end), *end};
    *end = whole.start;
    return stream_clip(stream, whole);
}

static void count_outside(struct stream *stream, const struct stream_event *event)
{
    const struct trace_wait *wait = &event->record.wait;
    uint32_t thread = stream_thread(stream, wait->pid, wait->tid);
    if (stream->locations.failed)
        return;
    struct stream_outside *outside = &stream->threads.items[thread].outside;
    uint64_t running = wait->running - stream_span_length(event->running);
    outside->running += running;
    outside->all += running + wait->blocked - stream_span_length(event->blocked);
}

static bool clip_wait(struct stream *stream, struct stream_event *event)
{
    const struct trace_wait *wait = &event->record.wait;
    uint64_t end = event->record.time - MIN(wait->age, event->record.time);
    event->runnable = take_span(stream, &end, wait->runnable);
    event->blocked = take_span(stream, &end, wait->blocked);
    event->running = take_span(stream, &end, wait->running);
    event->unsampled = choice_unsampled_time(&stream->choice, &stream->summary,
                                             event->running.start, event->running.end);
    event->span.task = 0;
    if (stream->filter.counts_outside)
        count_outside(stream, event);
    if (stream->filter.waits == STREAM_TASKS_WAITS)
        event->blocked = event->runnable = (struct stream_span){0};
    if (!focus_keeps(&stream->focus, &stream->locations, wait->stack)) {
        event->blocked = event->runnable = (struct stream_span){0};
        event->record.wait.count = 0;
    }
    return stream_span_length(event->runnable) || stream_span_length(event->blocked) ||
           stream_span_length(event->running);
}

/* The entry of this thread in the stay of the event's time. It is 0 after a failure. */
static uint32_t follow_moves(struct stream *stream, const struct stream_event *event)
{
    struct stream_thread thread = stream->threads.items[event->thread];
    struct stretch time = {stream->stay_at ? stream->stay_at : event->record.time, UINT64_MAX};
    uint32_t stay = stream_stay_during(stream, thread.process, &time);
    if (stay == thread.stay)
        return event->thread;
    thread.stay = stay;
    thread.weight_left_out = 0;
    thread.outside = (struct stream_outside){0};
    return intern_thread(stream, thread);
}

bool stream_select_entry(struct stream *stream, struct stream_event *event, uint32_t index)
{
    event->thread = index;
    if (stream->moves.count && !stream->locations.failed)
        event->thread = follow_moves(stream, event);
    if (stream->locations.failed)
        return false;
    const struct stream_thread *thread = &stream->threads.items[event->thread];
    return thread->selected && stream->processes.items[thread->stay].selected;
}

bool stream_select_thread(struct stream *stream, struct stream_event *event, uint64_t pid,
                          uint64_t tid)
{
    return stream_select_entry(stream, event, stream_thread(stream, pid, tid));
}

/* A thread that never ran has no other name in the trace. */
static bool select_snapshot_thread(struct stream *stream, struct stream_event *event)
{
    const struct trace_snapshot_thread *thread = &event->record.snapshot_thread;
    if (!map_get(&stream->current_threads, stream_key(stream, thread->tid)))
        stream_add_thread(stream, thread->pid, thread->tid, thread->name);
    return stream_covers(stream, event->record.time) &&
           stream_select_thread(stream, event, thread->pid, thread->tid) &&
           focus_keeps(&stream->focus, &stream->locations, thread->stack);
}

static bool select_sample(struct stream *stream, struct stream_event *event)
{
    const struct trace_sample *sample = &event->record.sample;
    struct summary *summary = &stream->summary;
    if (!stream_covers(stream, event->record.time))
        return false;
    bool shares_running = false;
    int status = choice_take_sample(&stream->choice, summary, &event->column, &shares_running);
    stream->locations.failed |= status < 0;
    if (status <= 0)
        return false;
    const struct summary_file *file = &summary->file;
    bool has_switches = file->off_cpu || file->others_have_waits;
    event->as_running = shares_running && file->async && !has_switches &&
                        measure_is_time(&summary->declared.events.items[file->event].measure);
    event->with_waits = event->as_running || (shares_running && has_switches);
    if (!stream_select_thread(stream, event, sample->pid, sample->tid) ||
        !stream_select_labels(stream, event, sample->labels))
        return false;
    if (focus_keeps(&stream->focus, &stream->locations, sample->stack))
        return true;
    if (event->with_waits && !event->as_running)
        stream->threads.items[event->thread].weight_left_out += sample->weight;
    return false;
}

/* Returns whether the record is for the caller. */
static bool take_record(struct stream *stream, struct stream_event *event)
{
    const struct trace_record *record = &event->record;
    switch (record->type) {
    case TRACE_SAMPLE:
        return select_sample(stream, event);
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
    case TRACE_MEASURE:
        stream->locations.failed |=
            choice_follow(&stream->choice, &stream->summary,
                          trace_reader_measures(stream->series.reader), record) != 0;
        break;
    case TRACE_THREAD:
        event->thread =
            stream_add_thread(stream, record->thread.pid, record->thread.tid, record->thread.name);
        break;
    case TRACE_PROCESS:
        stream_describe_process(stream, &record->process);
        break;
    case TRACE_FORK:
        if (record->fork.pid == record->fork.tid)
            stream_fork_process(stream, &record->fork);
        else
            stream_start_thread(stream, &record->fork);
        break;
    case TRACE_EXIT:
        stream_end_thread(stream, &record->exit);
        break;
    case TRACE_GAP:
        /* Any of them may have got another name there, or have become another process. */
        if (record->gap.names) {
            map_deinit(&stream->current_threads);
            map_deinit(&stream->current_processes);
        }
        break;
    case TRACE_MAPPING:
        stream->locations.failed |=
            regions_note(&stream->locations.regions, stream->locations.definitions,
                         &record->mapping) != 0;
        if (record->mapping.program)
            stream_map_program(stream, &record->mapping);
        break;
    case TRACE_EXEC:
        stream_exec_process(stream, &record->exec);
        break;
    default:
        break;
    }
    return !stream->locations.failed;
}

/* Gives the next part of `being_cut`: up to its process's next move. */
static void cut_at_move(struct stream *stream, struct trace_record *record)
{
    *record = stream->being_cut;
    uint64_t pid = record->type == TRACE_WAIT ? record->wait.pid : record->task_span.pid;
    uint64_t process = map_get(&stream->current_processes, stream_key(stream, pid));
    struct stretch part = stream->rest;
    if (process)
        stream_stay_during(stream, (uint32_t)process - 1, &part);
    stretch_cut(record, part);
    stream->stay_at = MAX(part.start, 1);
    stream->rest.start = part.end;
}

/* As series_next, but no wait or task's span goes on across a move between cgroups. */
static int next_record(struct stream *stream, struct trace_record *record, struct error *error)
{
    if (stretch_is_empty(stream->rest)) {
        stream->stay_at = 0;
        int status = series_next(&stream->series, record, error);
        if (status != 1 || !stream->moves.count || !stretch_is_of(record->type))
            return status;
        stream->being_cut = *record;
        stream->rest = stretch_of(record);
    }
    if (!stretch_is_empty(stream->rest))
        cut_at_move(stream, record);
    return 1;
}

int stream_next(struct stream *stream, struct stream_event *event, struct error *error)
{
    while (!stream->locations.failed && !stream->ended) {
        if (stream->focus.refused)
            return error_set(error, -EINVAL, "'%.60s' is too intricate to match; make it simpler",
                             stream->focus.refused);
        if (stream->live && trace_reader_would_wait(stream->series.reader))
            return -EAGAIN;
        int status = next_record(stream, &event->record, error);
        stream->origin = stream->summary.first_time;
        if (status < 0 || (status == 1 && take_record(stream, event)))
            return status;
        stream->ended = status == 0;
        if (stream->ended && stream->locations.lines)
            lines_warn_of_missing(stream->locations.lines);
    }
    return stream->locations.failed ? error_system(error, -ENOMEM, "read the trace") : 0;
}
