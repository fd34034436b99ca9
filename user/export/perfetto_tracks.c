#include "export/perfetto_tracks.h"

#include <string.h>

#include "export/protobuf.h"

/* From protos/perfetto/trace/perfetto_trace.proto in Perfetto's source. */
/* clang-format off */
enum { PACKET_PROCESS_TREE = 2, PACKET_EVENT = 11, PACKET_TRACK = 60 };
enum { TRACK_UUID = 1, TRACK_NAME, TRACK_PROCESS, TRACK_THREAD, TRACK_PARENT };
enum { PROCESS_PID = 1, PROCESS_NAME = 6 };
enum { TREE_PROCESS = 1 };
enum { TREE_PROCESS_PID = 1, TREE_PROCESS_WORD = 3 };
enum { THREAD_PID = 1, THREAD_TID, THREAD_NAME = 5 };
enum { EVENT_ARGUMENT = 4, EVENT_TYPE = 9, EVENT_NAME, EVENT_TRACK, EVENT_FLOW = 47, EVENT_FLOW_END,
       EVENT_STACK = 56 };
enum { ARGUMENT_NUMBER = 3, ARGUMENT_NAME = 10 };
/* clang-format on */

/* Perfetto knows a thread by its id alone, so those of other boots and hosts are moved apart. */
#define IDS_IN_A_BOOT 10000000
#define MAX_BOOTS (INT32_MAX / IDS_IN_A_BOOT)

void perfetto_deinit(struct perfetto *perfetto)
{
    perfetto_packets_deinit(&perfetto->packets);
    map_deinit(&perfetto->track_names);
    map_deinit(&perfetto->track_ends);
    map_deinit(&perfetto->weights);
    map_deinit(&perfetto->unstarted);
    buffer_deinit(&perfetto->name);
}

void perfetto_remember(struct perfetto *perfetto, struct map *map, uint64_t key, uint64_t value)
{
    if (value)
        perfetto->packets.out.failed |= map_put(map, key, value) != 0;
}

size_t perfetto_begin_message(struct perfetto *perfetto, uint64_t time, unsigned field)
{
    perfetto_packet_begin(&perfetto->packets, time);
    return protobuf_begin(&perfetto->packets.out, field);
}

void perfetto_end_message(struct perfetto *perfetto, size_t mark)
{
    protobuf_end(&perfetto->packets.out, mark);
    perfetto_packet_end(&perfetto->packets);
}

uint64_t perfetto_shown_id(const struct perfetto *perfetto, uint64_t id)
{
    return id + (uint64_t)(perfetto->stream->series.boot % MAX_BOOTS) * IDS_IN_A_BOOT;
}

/* Begins a track's description, unless it was already given under this name. */
static bool begin_track(struct perfetto *perfetto, uint64_t track, uint64_t name, size_t *mark)
{
    if (map_get(&perfetto->track_names, track) == name + 1)
        return false;
    perfetto_remember(perfetto, &perfetto->track_names, track, name + 1);
    *mark = perfetto_begin_message(perfetto, 0, PACKET_TRACK);
    protobuf_number(&perfetto->packets.out, TRACK_UUID, track);
    return true;
}

/*
 * Perfetto takes a command line only from a process tree, and calls the process after its first
 * word. That is also the only way to rename a process after an exec, in versions such as v47.
 */
static void put_process_tree(struct perfetto *perfetto, const struct stream_process *process,
                             size_t command)
{
    struct buffer *out = &perfetto->packets.out;
    const char *text =
        locations_text(&perfetto->stream->locations, command ? command : process->name);
    if (!*text)
        return;
    size_t tree = perfetto_begin_message(perfetto, 0, PACKET_PROCESS_TREE);
    size_t entry = protobuf_begin(out, TREE_PROCESS);
    protobuf_number(out, TREE_PROCESS_PID, perfetto_shown_id(perfetto, process->pid));
    protobuf_text(out, TREE_PROCESS_WORD, text);
    /* A lone word is cut at its first space, which suits a command line and not a name. */
    if (!command && strchr(text, ' '))
        protobuf_text(out, TREE_PROCESS_WORD, "");
    protobuf_end(out, entry);
    perfetto_end_message(perfetto, tree);
}

static uint64_t process_track_id(const struct perfetto *perfetto, uint32_t thread)
{
    return (perfetto->stream->threads.items[thread].process + 1ull) << 32 | UINT32_MAX;
}

uint64_t perfetto_process_track(struct perfetto *perfetto, uint32_t index)
{
    struct buffer *out = &perfetto->packets.out;
    const struct locations *locations = &perfetto->stream->locations;
    const struct stream_thread *thread = &perfetto->stream->threads.items[index];
    const struct stream_process *process = &perfetto->stream->processes.items[thread->process];
    size_t command = perfetto->job->options.arguments ? process->command : 0;
    uint64_t id = process_track_id(perfetto, index);
    size_t track;
    if (!begin_track(perfetto, id, (uint64_t)command << 32 | process->name, &track))
        return id;
    size_t inner = protobuf_begin(out, TRACK_PROCESS);
    protobuf_number(out, PROCESS_PID, perfetto_shown_id(perfetto, process->pid));
    protobuf_text(out, PROCESS_NAME, locations_text(locations, process->name));
    protobuf_end(out, inner);
    perfetto_end_message(perfetto, track);
    put_process_tree(perfetto, process, command);
    return id;
}

void perfetto_update_process(struct perfetto *perfetto, uint64_t pid)
{
    if (!perfetto->job->options.arguments)
        return;
    uint32_t thread = stream_thread(perfetto->stream, pid, pid);
    if (!perfetto->stream->locations.failed &&
        map_get(&perfetto->track_names, process_track_id(perfetto, thread)))
        perfetto_process_track(perfetto, thread);
}

uint64_t perfetto_track_of(struct perfetto *perfetto, uint32_t index)
{
    struct buffer *out = &perfetto->packets.out;
    const struct locations *locations = &perfetto->stream->locations;
    const struct stream_thread *thread = &perfetto->stream->threads.items[index];
    uint64_t high = perfetto_process_track(perfetto, index) & ~(uint64_t)UINT32_MAX;
    size_t track;
    if (begin_track(perfetto, high | (uint32_t)thread->tid, thread->name, &track)) {
        size_t inner = protobuf_begin(out, TRACK_THREAD);
        protobuf_number(out, THREAD_PID, perfetto_shown_id(perfetto, thread->pid));
        protobuf_number(out, THREAD_TID, perfetto_shown_id(perfetto, thread->tid));
        protobuf_text(out, THREAD_NAME, locations_text(locations, thread->name));
        protobuf_end(out, inner);
        perfetto_end_message(perfetto, track);
    }
    return high | (uint32_t)thread->tid;
}

void perfetto_put_event(struct perfetto *perfetto, uint64_t time, const struct track_event *event)
{
    struct buffer *out = &perfetto->packets.out;
    uint64_t name = event->name ? perfetto_intern_name(&perfetto->packets, event->name) : 0;
    uint64_t stack = perfetto_intern_stack(&perfetto->packets, event->path);
    size_t message = perfetto_begin_message(perfetto, time, PACKET_EVENT);
    protobuf_number(out, EVENT_TYPE, event->type);
    protobuf_number(out, EVENT_TRACK, event->track);
    if (name)
        protobuf_number(out, EVENT_NAME, name);
    if (stack)
        protobuf_number(out, EVENT_STACK, stack);
    if (event->flow)
        protobuf_fixed64(out, EVENT_FLOW, event->flow);
    if (event->flow_end)
        protobuf_fixed64(out, EVENT_FLOW_END, event->flow_end);
    for (size_t i = 0; i < COUNT_OF(event->arguments) && event->arguments[i].name; i++) {
        size_t argument = protobuf_begin(out, EVENT_ARGUMENT);
        protobuf_text(out, ARGUMENT_NAME, event->arguments[i].name);
        protobuf_number(out, ARGUMENT_NUMBER, event->arguments[i].value);
        protobuf_end(out, argument);
    }
    perfetto_end_message(perfetto, message);
}

void perfetto_put_slice(struct perfetto *perfetto, struct stream_span span,
                        struct track_event slice)
{
    uint64_t start = MAX(span.start, map_get(&perfetto->track_ends, slice.track));
    if (start >= span.end)
        return;
    perfetto_remember(perfetto, &perfetto->track_ends, slice.track, span.end);
    slice.type = SLICE_BEGIN;
    perfetto_put_event(perfetto, start, &slice);
    perfetto_put_event(perfetto, span.end,
                       &(struct track_event){.type = SLICE_END, .track = slice.track});
}

uint64_t perfetto_named_track(struct perfetto *perfetto, uint64_t track, const char *name)
{
    size_t message;
    if (begin_track(perfetto, track, 0, &message)) {
        protobuf_text(&perfetto->packets.out, TRACK_NAME, name);
        perfetto_end_message(perfetto, message);
    }
    return track;
}

void perfetto_child_track(struct perfetto *perfetto, uint64_t track, uint64_t parent,
                          const char *name)
{
    size_t message;
    if (!begin_track(perfetto, track, 0, &message))
        return;
    protobuf_text(&perfetto->packets.out, TRACK_NAME, name);
    protobuf_number(&perfetto->packets.out, TRACK_PARENT, parent);
    perfetto_end_message(perfetto, message);
}
