/* A track for each async task, with its waits and runs, and a flow from where it was created. */
#include <inttypes.h>

#include "export/perfetto_tracks.h"

/* No other track, and no other flow, has this bit. A task's flow has the id of its track. */
#define TASK_TRACK (1ull << 63)

static uint64_t track_id(const struct perfetto *perfetto, const struct stream_event *event,
                         uint64_t task)
{
    uint64_t identity[] = {perfetto->stream->threads.items[event->thread].process, task};
    return names_hash(identity, sizeof(identity)) | TASK_TRACK;
}

static const char *name_kind(const struct perfetto *perfetto, uint64_t kind)
{
    const struct trace_definitions *definitions = perfetto->stream->locations.definitions;
    return kind ? trace_definitions_text(definitions, definitions->strings.items[kind]) : "task";
}

static uint64_t task_track(struct perfetto *perfetto, const struct stream_event *event,
                           uint64_t task, uint64_t kind)
{
    uint64_t track = track_id(perfetto, event, task);
    if (map_get(&perfetto->track_names, track))
        return track;
    uint64_t process = perfetto_process_track(perfetto, event->thread);
    perfetto->name.size = 0;
    buffer_printf(&perfetto->name, "%s #%" PRIu64, name_kind(perfetto, kind), task);
    perfetto_child_track(perfetto, track, process, buffer_text(&perfetto->name));
    return track;
}

/* The flow starts on the parent's track, or else on that of the thread. */
static void put_creation(struct perfetto *perfetto, const struct stream_event *event)
{
    const struct trace_task *task = &event->record.task;
    uint64_t track = task_track(perfetto, event, task->task, task->kind);
    uint64_t from = track_id(perfetto, event, task->parent);
    if (!map_get(&perfetto->track_names, from)) {
        uint32_t thread = task->tid ? stream_thread(perfetto->stream, task->pid, task->tid) : 0;
        if (!task->tid || perfetto->stream->locations.failed)
            return;
        from = perfetto_track_of(perfetto, thread);
    }
    perfetto->name.size = 0;
    buffer_printf(&perfetto->name, "creates %s", name_kind(perfetto, task->kind));
    perfetto_remember(perfetto, &perfetto->unstarted, track, 1);
    perfetto_put_event(perfetto, event->record.time,
                       &(struct track_event){.type = INSTANT,
                                             .track = from,
                                             .name = buffer_text(&perfetto->name),
                                             .flow = track,
                                             .arguments = {{"task", task->task}}});
}

static uint64_t take_flow(struct perfetto *perfetto, uint64_t track)
{
    if (!map_get(&perfetto->unstarted, track))
        return 0;
    map_remove(&perfetto->unstarted, track);
    return track;
}

/* After the last function, since a leaf in brackets is its await point. */
static const char *name_wait(struct perfetto *perfetto, uint32_t path)
{
    const struct locations *locations = &perfetto->stream->locations;
    for (; path; path = locations->paths.items[path].parent) {
        uint32_t frame = locations->all.items[locations->paths.items[path].location].first;
        const char *name = locations_text(locations, locations->frames.items[frame].name);
        if (*name == '[')
            continue;
        perfetto->name.size = 0;
        buffer_printf(&perfetto->name, "waiting in %s", name);
        return buffer_text(&perfetto->name);
    }
    return "waiting";
}

static void put_span(struct perfetto *perfetto, const struct stream_event *event)
{
    const struct trace_task_span *span = &event->span;
    struct track_event slice = {.track = task_track(perfetto, event, span->task, span->kind),
                                .path = locations_path(&perfetto->stream->locations, span->stack)};
    slice.name = name_wait(perfetto, slice.path);
    perfetto_put_slice(perfetto, event->blocked, slice);
    if (stream_span_length(event->task_running))
        perfetto_put_slice(perfetto, event->task_running,
                           (struct track_event){.track = slice.track,
                                                .name = "running",
                                                .flow_end = take_flow(perfetto, slice.track),
                                                .arguments = {{"tid", span->tid}}});
}

static void put_end(struct perfetto *perfetto, const struct stream_event *event)
{
    const struct trace_task_end *end = &event->record.task_end;
    uint64_t track = task_track(perfetto, event, end->task, end->kind);
    const char *name = end->outcome == TRACE_TASK_FAILED      ? "failed"
                       : end->outcome == TRACE_TASK_CANCELLED ? "cancelled"
                                                              : "done";
    perfetto_put_event(
        perfetto, event->record.time,
        &(struct track_event){
            .type = INSTANT, .track = track, .name = name, .flow_end = take_flow(perfetto, track)});
    map_remove(&perfetto->track_names, track);
    map_remove(&perfetto->track_ends, track);
}

void perfetto_put_task(struct perfetto *perfetto, const struct stream_event *event)
{
    if (event->record.type == TRACE_TASK)
        put_creation(perfetto, event);
    else if (event->record.type == TRACE_TASK_END)
        put_end(perfetto, event);
    else
        put_span(perfetto, event);
}
