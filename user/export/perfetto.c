/* A Perfetto trace: a track for each thread, with its states, wake-ups and samples. */
#include <string.h>

#include "analysis/wait_site.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "export/export.h"
#include "export/perfetto_tracks.h"
#include "export/protobuf.h"

/* From protos/perfetto/trace/perfetto_trace.proto in Perfetto's source. */
/* clang-format off */
enum { PACKET_CLOCKS = 6, PACKET_DEFAULTS = 59, PACKET_SAMPLE = 66 };
enum { CLOCKS_CLOCK = 1, CLOCKS_PRIMARY };
enum { CLOCK_ID = 1, CLOCK_TIME };
enum { CLOCK_OF_UTC = 1, CLOCK_OF_TRACE = 3 };
enum { DEFAULTS_SAMPLES = 12, DEFAULTS_CLOCK = 58 };
enum { SAMPLES_TIMEBASE = 1 };
enum { TIMEBASE_PERIOD = 1, TIMEBASE_FREQUENCY, TIMEBASE_NAME = 10 };
enum { SAMPLE_CPU = 1, SAMPLE_PID, SAMPLE_TID, SAMPLE_STACK, SAMPLE_MODE, SAMPLE_COUNT,
       SAMPLE_LOST = 17 };
enum { MODE_KERNEL = 1, MODE_USER };
/* clang-format on */

/* Other tracks have their process's index, plus one, in the high half, and a thread's id below. */
#define LOSS_TRACK 1
#define PAUSE_TRACK 2
#define MARK_TRACK 3

static void put_clock(struct buffer *out, unsigned id, uint64_t time)
{
    size_t clock = protobuf_begin(out, CLOCKS_CLOCK);
    protobuf_number(out, CLOCK_ID, id);
    protobuf_number(out, CLOCK_TIME, time);
    protobuf_end(out, clock);
}

static void put_clocks(struct perfetto *perfetto, uint64_t monotonic, uint64_t utc)
{
    /* Where files overlap, the clocks would go back. */
    if (monotonic < perfetto->last_clock)
        return;
    perfetto->last_clock = monotonic;
    size_t clocks = perfetto_begin_message(perfetto, 0, PACKET_CLOCKS);
    put_clock(&perfetto->packets.out, CLOCK_OF_TRACE, monotonic);
    if (utc)
        put_clock(&perfetto->packets.out, CLOCK_OF_UTC, utc);
    protobuf_number(&perfetto->packets.out, CLOCKS_PRIMARY, CLOCK_OF_TRACE);
    perfetto_end_message(perfetto, clocks);
}

/* The first sample can be of another event or rate than the trace starts with. */
static void put_defaults_if_new(struct perfetto *perfetto)
{
    struct buffer *out = &perfetto->packets.out;
    const struct summary *summary = &perfetto->stream->summary;
    const char *event = summary->event ? summary->event : "cpu-clock";
    uint64_t identity[] = {names_hash(event, strlen(event)), summary->frequency, summary->period};
    if (perfetto->timebase == names_hash(identity, sizeof(identity)))
        return;
    perfetto->timebase = names_hash(identity, sizeof(identity));
    size_t defaults = perfetto_begin_message(perfetto, 0, PACKET_DEFAULTS);
    protobuf_number(out, DEFAULTS_CLOCK, CLOCK_OF_TRACE);
    size_t samples = protobuf_begin(out, DEFAULTS_SAMPLES);
    size_t timebase = protobuf_begin(out, SAMPLES_TIMEBASE);
    protobuf_number(out, summary->frequency ? TIMEBASE_FREQUENCY : TIMEBASE_PERIOD,
                    summary->frequency ? summary->frequency : summary->period);
    protobuf_text(out, TIMEBASE_NAME, event);
    protobuf_end(out, timebase);
    protobuf_end(out, samples);
    perfetto_end_message(perfetto, defaults);
}

/*
 * A sample's weight is the rise of its CPU's counter, and Perfetto sorts counts by time. So a file
 * that overlaps the one before needs counters of its own, which each sequence of packets has.
 */
static void begin_file(struct perfetto *perfetto, uint64_t start)
{
    if (start >= perfetto->last_sample)
        return;
    perfetto_packets_next_sequence(&perfetto->packets);
    map_deinit(&perfetto->weights);
    perfetto->timebase = perfetto->last_sample = 0;
    put_defaults_if_new(perfetto);
}

/* Names a block after the last function before the kernel that tells what it waits for. */
static const char *name_block(struct perfetto *perfetto, uint32_t path)
{
    const struct locations *locations = &perfetto->stream->locations;
    for (; path; path = locations->paths.items[path].parent) {
        const struct location *location =
            &locations->all.items[locations->paths.items[path].location];
        if (location->kind == TRACE_FRAME_KERNEL || location->kind == TRACE_FRAME_INCOMPLETE)
            continue;
        const char *function =
            locations_text(locations, locations->frames.items[location->first].name);
        if (wait_site_tells_nothing(function))
            continue;
        perfetto->name.size = 0;
        buffer_printf(&perfetto->name, "blocked in %s", function);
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
    /* Of a wait that was cut, only the part in which the block ends has a count. */
    if (!wait->count || !wait->blocked || !(wait->interrupt || wait->waker_tid) ||
        !stream_covers(stream, time))
        return;
    struct track_event woken = {.type = INSTANT, .track = track, .name = "woken by an interrupt"};
    if (!wait->interrupt) {
        uint32_t waker = stream_thread(stream, wait->waker_pid, wait->waker_tid);
        if (stream->locations.failed)
            return;
        woken.name = "woken";
        woken.flow_end = ++perfetto->flows;
        woken.arguments[0] = (struct argument){"by_tid", wait->waker_tid};
        perfetto_put_event(perfetto, time,
                           &(struct track_event){.type = INSTANT,
                                                 .track = perfetto_track_of(perfetto, waker),
                                                 .name = "wakes",
                                                 .flow = perfetto->flows,
                                                 .arguments = {{"tid", wait->tid}}});
    }
    perfetto_put_event(perfetto, time, &woken);
}

/* Waits that were added together have lengths but no positions in time, so they make one slice. */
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
    perfetto_put_slice(perfetto, whole, slice);
}

static void put_wait(struct perfetto *perfetto, const struct stream_event *event)
{
    const struct trace_wait *wait = &event->record.wait;
    struct track_event slice = {.track = perfetto_track_of(perfetto, event->thread),
                                .path = locations_path(&perfetto->stream->locations, wait->stack)};
    if (wait->count > 1) {
        put_brief_waits(perfetto, event, slice);
        return;
    }
    perfetto_put_slice(perfetto, event->running,
                       (struct track_event){.track = slice.track, .name = "running"});
    slice.name = name_block(perfetto, slice.path);
    perfetto_put_slice(perfetto, event->blocked, slice);
    put_wakeup(perfetto, event, slice.track);
    slice.name = "waiting for a CPU";
    perfetto_put_slice(perfetto, event->runnable, slice);
}

static void put_sample(struct perfetto *perfetto, const struct stream_event *event)
{
    struct buffer *out = &perfetto->packets.out;
    struct locations *locations = &perfetto->stream->locations;
    const struct trace_sample *sample = &event->record.sample;
    if (!perfetto->last_sample)
        put_defaults_if_new(perfetto);
    perfetto->last_sample = event->record.time;
    perfetto_track_of(perfetto, event->thread);
    uint32_t path = locations_path(locations, sample->stack);
    uint64_t stack = perfetto_intern_stack(&perfetto->packets, path);
    uint64_t weight = map_get(&perfetto->weights, sample->cpu) + sample->weight;
    perfetto_remember(perfetto, &perfetto->weights, sample->cpu, weight);
    bool kernel =
        locations->all.items[locations->paths.items[path].location].kind == TRACE_FRAME_KERNEL;

    size_t message = perfetto_begin_message(perfetto, event->record.time, PACKET_SAMPLE);
    protobuf_number(out, SAMPLE_CPU, sample->cpu);
    protobuf_number(out, SAMPLE_PID, perfetto_shown_id(perfetto, sample->pid));
    protobuf_number(out, SAMPLE_TID, perfetto_shown_id(perfetto, sample->tid));
    if (stack)
        protobuf_number(out, SAMPLE_STACK, stack);
    protobuf_number(out, SAMPLE_MODE, kernel ? MODE_KERNEL : MODE_USER);
    protobuf_number(out, SAMPLE_COUNT, weight);
    perfetto_end_message(perfetto, message);
}

/* Once for Perfetto's own count of losses, and once to be seen on the timeline. */
static void put_loss(struct perfetto *perfetto, const struct trace_record *record)
{
    perfetto_named_track(perfetto, LOSS_TRACK, "Lost samples");
    size_t message = perfetto_begin_message(perfetto, record->time, PACKET_SAMPLE);
    protobuf_number(&perfetto->packets.out, SAMPLE_CPU, record->lost.cpu);
    protobuf_number(&perfetto->packets.out, SAMPLE_LOST, record->lost.count);
    perfetto_end_message(perfetto, message);
    perfetto_put_event(perfetto, record->time,
                       &(struct track_event){.type = INSTANT,
                                             .track = LOSS_TRACK,
                                             .name = "lost",
                                             .arguments = {{"count", record->lost.count},
                                                           {"cpu", record->lost.cpu}}});
}

/* A pause that is still on ends with the last record that was read. */
static void end_pause(struct perfetto *perfetto)
{
    struct stream_span span = {perfetto->paused_at, perfetto->last_time};
    perfetto->paused_at = 0;
    if (!span.start || span.end <= span.start)
        return;
    span = stream_clip(perfetto->stream, span);
    if (stream_span_length(span))
        perfetto_put_slice(
            perfetto, span,
            (struct track_event){.track = perfetto_named_track(perfetto, PAUSE_TRACK, "Pauses"),
                                 .name = "paused"});
}

static void name_change(struct perfetto *perfetto, struct trace_record record)
{
    CLEANUP(buffer_deinit) struct buffer whole = {0};
    CLEANUP(buffer_deinit) struct buffer shown = {0};
    text_put_escaped(&whole, record.settings.target.data, record.settings.target.size);
    export_put_target(perfetto->job, buffer_text(&whole), &shown);
    record.settings.target = trace_text(buffer_text(&shown));
    buffer_put_text(&perfetto->name, "changed to ");
    marks_describe(&record, &perfetto->name);
}

static void put_mark(struct perfetto *perfetto, const struct trace_record *record, uint64_t time)
{
    if (!stream_covers(perfetto->stream, record->time))
        return;
    perfetto->name.size = 0;
    if (record->type == TRACE_SETTINGS)
        name_change(perfetto, *record);
    else
        marks_describe(record, &perfetto->name);
    struct track_event mark = {.type = INSTANT,
                               .track = perfetto_named_track(perfetto, MARK_TRACK, "Recording"),
                               .name = buffer_text(&perfetto->name)};
    if (record->type == TRACE_SNAPSHOT)
        mark.arguments[0] = (struct argument){"paused_ns", record->snapshot.paused};
    perfetto_put_event(perfetto, time, &mark);
}

static void put_snapshot_thread(struct perfetto *perfetto, const struct stream_event *event)
{
    const struct trace_snapshot_thread *thread = &event->record.snapshot_thread;
    struct buffer *name = &perfetto->name;
    name->size = 0;
    buffer_put_text(name, "snapshot: ");
    text_put_escaped(name, thread->state.data, thread->state.size);
    buffer_put_text(name, thread->syscall.size ? " in " : "");
    text_put_escaped(name, thread->syscall.data, thread->syscall.size);
    perfetto_put_event(
        perfetto, perfetto->snapshot_at ? perfetto->snapshot_at : event->record.time,
        &(struct track_event){.type = INSTANT,
                              .track = perfetto_track_of(perfetto, event->thread),
                              .name = buffer_text(name),
                              .path = locations_path(&perfetto->stream->locations, thread->stack)});
}

static void put_record(struct perfetto *perfetto, const struct stream_event *event)
{
    const struct trace_record *record = &event->record;
    if (record->type == TRACE_START) {
        end_pause(perfetto);
        begin_file(perfetto, record->time);
    }
    perfetto->last_time = record->time;
    switch (record->type) {
    case TRACE_SAMPLE:
        if (event->column == MEASURE_MAIN_COLUMN)
            put_sample(perfetto, event);
        break;
    case TRACE_WAIT:
        (event->span.task ? perfetto_put_task : put_wait)(perfetto, event);
        break;
    case TRACE_TASK:
    case TRACE_TASK_END:
        perfetto_put_task(perfetto, event);
        break;
    case TRACE_PROCESS:
        perfetto_update_process(perfetto, record->process.pid);
        break;
    case TRACE_CLOCK:
        put_clocks(perfetto, record->clock.monotonic, record->clock.utc);
        break;
    case TRACE_LOST:
        if (record->lost.count && stream_covers(perfetto->stream, record->time))
            put_loss(perfetto, record);
        break;
    case TRACE_PAUSE:
        perfetto->paused_at = perfetto->paused_at ? perfetto->paused_at : record->time;
        break;
    case TRACE_UNPAUSE:
        end_pause(perfetto);
        break;
    case TRACE_SETTINGS:
    case TRACE_KILLED:
        put_mark(perfetto, record, record->time);
        break;
    case TRACE_SNAPSHOT:
        perfetto->snapshot_at =
            record->snapshot.taken_at ? record->snapshot.taken_at : record->time;
        put_mark(perfetto, record, perfetto->snapshot_at);
        break;
    case TRACE_SNAPSHOT_THREAD:
        put_snapshot_thread(perfetto, event);
        break;
    default:
        break;
    }
}

int export_perfetto(struct export_job *job, FILE *out)
{
    CLEANUP(perfetto_deinit)
    struct perfetto perfetto = {.job = job,
                                .stream = job->stream,
                                .packets = {.file = out, .locations = &job->stream->locations}};
    struct stream_event event;
    int status = 0;
    while (!ferror(out) && (status = export_next(job, &event)) == 1) {
        if (!event.record.time)
            continue;
        if (!perfetto.packets.started) {
            put_defaults_if_new(&perfetto);
            put_clocks(&perfetto, job->stream->summary.first_time, 0);
        }
        put_record(&perfetto, &event);
    }
    if (status < 0)
        return status;
    end_pause(&perfetto);
    return perfetto_packets_finish(&perfetto.packets);
}
