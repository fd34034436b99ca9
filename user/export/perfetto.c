/* A Perfetto trace: a track for each thread, with its states, wake-ups and samples. */
#include "base/cleanup.h"
#include "export/export.h"
#include "export/perfetto_packets.h"
#include "export/protobuf.h"

/* From protos/perfetto/trace/perfetto_trace.proto in Perfetto's source. */
/* clang-format off */
enum { PACKET_CLOCKS = 6, PACKET_EVENT = 11, PACKET_DEFAULTS = 59, PACKET_TRACK, PACKET_SAMPLE = 66 };
enum { CLOCKS_CLOCK = 1, CLOCKS_PRIMARY };
enum { CLOCK_ID = 1, CLOCK_TIME };
enum { CLOCK_OF_UTC = 1, CLOCK_OF_TRACE = 3 };
enum { DEFAULTS_SAMPLES = 12, DEFAULTS_CLOCK = 58 };
enum { SAMPLES_TIMEBASE = 1 };
enum { TIMEBASE_PERIOD = 1, TIMEBASE_FREQUENCY, TIMEBASE_NAME = 10 };
enum { TRACK_UUID = 1, TRACK_NAME, TRACK_PROCESS, TRACK_THREAD };
enum { PROCESS_PID = 1, PROCESS_COMMAND, PROCESS_NAME = 6 };
enum { THREAD_PID = 1, THREAD_TID, THREAD_NAME = 5 };
enum { EVENT_ARGUMENT = 4, EVENT_TYPE = 9, EVENT_NAME, EVENT_TRACK, EVENT_FLOW = 47, EVENT_FLOW_END,
       EVENT_STACK = 56 };
enum { SLICE_BEGIN = 1, SLICE_END, INSTANT };
enum { ARGUMENT_NUMBER = 3, ARGUMENT_NAME = 10 };
enum { SAMPLE_CPU = 1, SAMPLE_PID, SAMPLE_TID, SAMPLE_STACK, SAMPLE_MODE, SAMPLE_COUNT,
       SAMPLE_LOST = 17 };
enum { MODE_KERNEL = 1, MODE_USER };
/* clang-format on */

/* Other tracks have their process's index, plus one, in the high half, and a thread's id below. */
#define LOSS_TRACK 1

struct perfetto {
    struct stream *stream;
    struct perfetto_packets packets;
    struct map track_names; /* by track: the offset of the name last written, plus one */
    struct map track_ends;  /* by track: when its last slice ended */
    struct map weights;     /* by CPU: of its samples so far */
    struct buffer name;
    uint64_t flows;
};

struct argument {
    const char *name;
    uint64_t value;
};

struct track_event {
    unsigned type;
    uint64_t track;
    const char *name;
    uint32_t path;
    uint64_t flow;     /* that starts here */
    uint64_t flow_end; /* that ends here */
    struct argument arguments[4];
};

static void perfetto_deinit(struct perfetto *perfetto)
{
    perfetto_packets_deinit(&perfetto->packets);
    map_deinit(&perfetto->track_names);
    map_deinit(&perfetto->track_ends);
    map_deinit(&perfetto->weights);
    buffer_deinit(&perfetto->name);
}

static void remember(struct perfetto *perfetto, struct map *map, uint64_t key, uint64_t value)
{
    if (value)
        perfetto->packets.out.failed |= map_put(map, key, value) != 0;
}

/* Begins a packet that holds one message. */
static size_t begin_message(struct perfetto *perfetto, uint64_t time, unsigned field)
{
    perfetto_packet_begin(&perfetto->packets, time);
    return protobuf_begin(&perfetto->packets.out, field);
}

static void end_message(struct perfetto *perfetto, size_t mark)
{
    protobuf_end(&perfetto->packets.out, mark);
    perfetto_packet_end(&perfetto->packets);
}

static void put_clock(struct buffer *out, unsigned id, uint64_t time)
{
    size_t clock = protobuf_begin(out, CLOCKS_CLOCK);
    protobuf_number(out, CLOCK_ID, id);
    protobuf_number(out, CLOCK_TIME, time);
    protobuf_end(out, clock);
}

static void put_clocks(struct perfetto *perfetto, uint64_t monotonic, uint64_t utc)
{
    size_t clocks = begin_message(perfetto, 0, PACKET_CLOCKS);
    put_clock(&perfetto->packets.out, CLOCK_OF_TRACE, monotonic);
    if (utc)
        put_clock(&perfetto->packets.out, CLOCK_OF_UTC, utc);
    protobuf_number(&perfetto->packets.out, CLOCKS_PRIMARY, CLOCK_OF_TRACE);
    end_message(perfetto, clocks);
}

static void put_heading(struct perfetto *perfetto)
{
    struct buffer *out = &perfetto->packets.out;
    const struct summary *summary = &perfetto->stream->summary;
    size_t defaults = begin_message(perfetto, 0, PACKET_DEFAULTS);
    protobuf_number(out, DEFAULTS_CLOCK, CLOCK_OF_TRACE);
    size_t samples = protobuf_begin(out, DEFAULTS_SAMPLES);
    size_t timebase = protobuf_begin(out, SAMPLES_TIMEBASE);
    protobuf_number(out, summary->frequency ? TIMEBASE_FREQUENCY : TIMEBASE_PERIOD,
                    summary->frequency ? summary->frequency : summary->period);
    protobuf_text(out, TIMEBASE_NAME, summary->event ? summary->event : "cpu-clock");
    protobuf_end(out, timebase);
    protobuf_end(out, samples);
    end_message(perfetto, defaults);
    put_clocks(perfetto, summary->first_time, 0);
}

/* Begins a track's description, unless it was already given under this name. */
static bool begin_track(struct perfetto *perfetto, uint64_t track, size_t name, size_t *mark)
{
    if (map_get(&perfetto->track_names, track) == name + 1)
        return false;
    remember(perfetto, &perfetto->track_names, track, name + 1);
    *mark = begin_message(perfetto, 0, PACKET_TRACK);
    protobuf_number(&perfetto->packets.out, TRACK_UUID, track);
    return true;
}

static uint64_t track_of(struct perfetto *perfetto, uint32_t index)
{
    struct buffer *out = &perfetto->packets.out;
    const struct places *places = &perfetto->stream->places;
    const struct stream_thread *thread = &perfetto->stream->threads.items[index];
    const struct stream_process *process = &perfetto->stream->processes.items[thread->process];
    uint64_t high = (thread->process + 1ull) << 32;
    size_t track;
    if (begin_track(perfetto, high | UINT32_MAX, process->name, &track)) {
        size_t inner = protobuf_begin(out, TRACK_PROCESS);
        protobuf_number(out, PROCESS_PID, process->pid);
        if (process->command)
            protobuf_text(out, PROCESS_COMMAND, places_text(places, process->command));
        protobuf_text(out, PROCESS_NAME, places_text(places, process->name));
        protobuf_end(out, inner);
        end_message(perfetto, track);
    }
    if (begin_track(perfetto, high | (uint32_t)thread->tid, thread->name, &track)) {
        size_t inner = protobuf_begin(out, TRACK_THREAD);
        protobuf_number(out, THREAD_PID, thread->pid);
        protobuf_number(out, THREAD_TID, thread->tid);
        protobuf_text(out, THREAD_NAME, places_text(places, thread->name));
        protobuf_end(out, inner);
        end_message(perfetto, track);
    }
    return high | (uint32_t)thread->tid;
}

static void put_event(struct perfetto *perfetto, uint64_t time, const struct track_event *event)
{
    struct buffer *out = &perfetto->packets.out;
    uint64_t name = event->name ? perfetto_intern_name(&perfetto->packets, event->name) : 0;
    uint64_t stack = perfetto_intern_stack(&perfetto->packets, event->path);
    size_t message = begin_message(perfetto, time, PACKET_EVENT);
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
    end_message(perfetto, message);
}

/* Slices that overlapped would be read as nested, so none starts before the last one's end. */
static void put_slice(struct perfetto *perfetto, struct stream_span span, struct track_event slice)
{
    uint64_t start = MAX(span.start, map_get(&perfetto->track_ends, slice.track));
    if (start >= span.end)
        return;
    remember(perfetto, &perfetto->track_ends, slice.track, span.end);
    slice.type = SLICE_BEGIN;
    put_event(perfetto, start, &slice);
    put_event(perfetto, span.end, &(struct track_event){.type = SLICE_END, .track = slice.track});
}

/* Names a block after the last function before the kernel. */
static const char *name_block(struct perfetto *perfetto, uint32_t path)
{
    const struct places *places = &perfetto->stream->places;
    for (; path; path = places->paths.items[path].parent) {
        const struct place_location *location =
            &places->locations.items[places->paths.items[path].location];
        if (location->kind == TRACE_FRAME_KERNEL || location->kind == TRACE_FRAME_INCOMPLETE)
            continue;
        perfetto->name.size = 0;
        buffer_printf(&perfetto->name, "blocked in %s",
                      places_text(places, places->frames.items[location->first].name));
        return buffer_text(&perfetto->name);
    }
    return "blocked";
}

/* An arrow from the waker to the thread, at the instant when the block ended. */
static void put_wakeup(struct perfetto *perfetto, const struct stream_event *event, uint64_t track)
{
    const struct trace_wait *wait = &event->record.wait;
    struct stream *stream = perfetto->stream;
    uint64_t time = event->record.time - wait->age - wait->runnable;
    if (!wait->blocked || !(wait->interrupt || wait->waker_tid) || !stream_covers(stream, time))
        return;
    struct track_event woken = {.type = INSTANT, .track = track, .name = "woken by an interrupt"};
    if (!wait->interrupt) {
        uint32_t waker = stream_thread(stream, wait->waker_pid, wait->waker_tid);
        if (stream->places.failed)
            return;
        woken.name = "woken";
        woken.flow_end = ++perfetto->flows;
        woken.arguments[0] = (struct argument){"by_tid", wait->waker_tid};
        put_event(perfetto, time,
                  &(struct track_event){.type = INSTANT,
                                        .track = track_of(perfetto, waker),
                                        .name = "wakes",
                                        .flow = perfetto->flows,
                                        .arguments = {{"tid", wait->tid}}});
    }
    put_event(perfetto, time, &woken);
}

/* Waits that were added together have lengths but no places in time, so they make one slice. */
static void put_brief_waits(struct perfetto *perfetto, const struct stream_event *event,
                            struct track_event slice)
{
    const struct stream_span parts[] = {event->running, event->blocked, event->runnable};
    const char *const names[] = {"running_ns", "blocked_ns", "runnable_ns"};
    struct stream_span whole = {UINT64_MAX, 0};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        slice.arguments[i] = (struct argument){names[i], stream_span_length(parts[i])};
        if (stream_span_length(parts[i]))
            whole = (struct stream_span){MIN(whole.start, parts[i].start), parts[i].end};
    }
    slice.arguments[COUNT_OF(parts)] = (struct argument){"waits", event->record.wait.count};
    slice.name = "running, with brief waits";
    put_slice(perfetto, whole, slice);
}

static void put_wait(struct perfetto *perfetto, const struct stream_event *event)
{
    const struct trace_wait *wait = &event->record.wait;
    struct track_event slice = {.track = track_of(perfetto, event->thread),
                                .path = places_path(&perfetto->stream->places, wait->stack)};
    if (wait->count > 1) {
        put_brief_waits(perfetto, event, slice);
        return;
    }
    put_slice(perfetto, event->running,
              (struct track_event){.track = slice.track, .name = "running"});
    slice.name = name_block(perfetto, slice.path);
    put_slice(perfetto, event->blocked, slice);
    put_wakeup(perfetto, event, slice.track);
    slice.name = "waiting for a CPU";
    put_slice(perfetto, event->runnable, slice);
}

static void put_sample(struct perfetto *perfetto, const struct stream_event *event)
{
    struct buffer *out = &perfetto->packets.out;
    struct places *places = &perfetto->stream->places;
    const struct trace_sample *sample = &event->record.sample;
    track_of(perfetto, event->thread);
    uint32_t path = places_path(places, sample->stack);
    uint64_t stack = perfetto_intern_stack(&perfetto->packets, path);
    uint64_t weight = map_get(&perfetto->weights, sample->cpu) + sample->weight;
    remember(perfetto, &perfetto->weights, sample->cpu, weight);
    bool kernel =
        places->locations.items[places->paths.items[path].location].kind == TRACE_FRAME_KERNEL;

    size_t message = begin_message(perfetto, event->record.time, PACKET_SAMPLE);
    protobuf_number(out, SAMPLE_CPU, sample->cpu);
    protobuf_number(out, SAMPLE_PID, sample->pid);
    protobuf_number(out, SAMPLE_TID, sample->tid);
    if (stack)
        protobuf_number(out, SAMPLE_STACK, stack);
    protobuf_number(out, SAMPLE_MODE, kernel ? MODE_KERNEL : MODE_USER);
    protobuf_number(out, SAMPLE_COUNT, weight);
    end_message(perfetto, message);
}

/* Once for Perfetto's own count of losses, and once to be seen on the timeline. */
static void put_loss(struct perfetto *perfetto, const struct trace_record *record)
{
    size_t message;
    if (begin_track(perfetto, LOSS_TRACK, 0, &message)) {
        protobuf_text(&perfetto->packets.out, TRACK_NAME, "Lost samples");
        end_message(perfetto, message);
    }
    message = begin_message(perfetto, record->time, PACKET_SAMPLE);
    protobuf_number(&perfetto->packets.out, SAMPLE_CPU, record->lost.cpu);
    protobuf_number(&perfetto->packets.out, SAMPLE_LOST, record->lost.count);
    end_message(perfetto, message);
    put_event(perfetto, record->time,
              &(struct track_event){
                  .type = INSTANT,
                  .track = LOSS_TRACK,
                  .name = "lost",
                  .arguments = {{"count", record->lost.count}, {"cpu", record->lost.cpu}}});
}

int export_perfetto(struct export_job *job, FILE *out)
{
    CLEANUP(perfetto_deinit)
    struct perfetto perfetto = {.stream = job->stream,
                                .packets = {.file = out, .places = &job->stream->places}};
    struct stream_event event;
    int status = 0;
    while (!ferror(out) && (status = export_next(job, &event)) == 1) {
        const struct trace_record *record = &event.record;
        if (record->time && !perfetto.packets.started)
            put_heading(&perfetto);
        if (record->type == TRACE_SAMPLE)
            put_sample(&perfetto, &event);
        else if (record->type == TRACE_WAIT)
            put_wait(&perfetto, &event);
        else if (record->type == TRACE_CLOCK)
            put_clocks(&perfetto, record->clock.monotonic, record->clock.utc);
        else if (record->type == TRACE_LOST && record->lost.count &&
                 stream_covers(job->stream, record->time))
            put_loss(&perfetto, record);
    }
    return status < 0 ? status : perfetto_packets_finish(&perfetto.packets);
}
