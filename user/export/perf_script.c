/*
 * The text of `perf script`: a heading for each sample or wait, then its frames from the leaf.
 *
 * Readers keep only the events that have the first one's name, and speedscope refuses a thread
 * whose time goes back. Samples come in order, and are written as they come. But a wait comes when
 * it ends, and a sample's part of the running time is known only at the end of the trace. So the
 * events of those measures are kept, and then sorted.
 */
#include <errno.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "export/export.h"
#include "export/perf_script_names.h"

/* What perf calls the samples of its own --off-cpu. */
#define WAIT_EVENT "offcpu-time"
#define ELAPSED_EVENT "wall-clock"
#define NS_PER_US 1000
#define GENERATED_CODE "[anon]"
/* The line of a frame that stands for a state, not for code. */
#define STATE_FRAME(name, module) "\t               0 " name "+0x0 (" module ")\n"

enum state {
    SAMPLED,
    BLOCKED,
    RUNNABLE,
    NEVER_SAMPLED,
};

struct event {
    uint64_t time;
    uint64_t period;
    uint32_t thread;
    uint32_t path;
    uint32_t cpu;
    enum state state;
};

/* The time for which a thread ran, by the profile. All but the weight are nanoseconds. */
struct running {
    uint64_t since;
    uint64_t never_sampled;
    uint64_t time_left;   /* to be shared out over its samples that are not yet written */
    uint64_t weight_left; /* of those samples */
};

struct script {
    struct export_job *job;
    struct locations *locations;
    FILE *out;
    struct buffer heading;
    struct buffer lines;    /* of locations, each with a NUL after its last */
    struct map lines_index; /* an offset in `lines`, plus one */
    ARRAY(struct event) events;
    ARRAY(struct running) threads; /* as in the stream */
};

static void script_deinit(struct script *script)
{
    buffer_deinit(&script->heading);
    buffer_deinit(&script->lines);
    map_deinit(&script->lines_index);
    array_free(&script->events);
    array_free(&script->threads);
}

static void put_text(struct script *script, const char *text)
{
    if (!ferror_unlocked(script->out))
        fputs_unlocked(text, script->out);
}

/* A runtime's function that has no file, as in "[eval]", would pass for a module of the kernel. */
static const char *module_of(struct locations *locations, const struct location *location)
{
    const char *path = locations_text(locations, locations->modules.items[location->module].path);
    return location->kind == TRACE_FRAME_INTERPRETED && *path == '[' ? GENERATED_CODE : path;
}

/* The kernel and generated code get perf's names, by which readers colour them. */
static void format_module(const char *path, uint64_t pid, struct buffer *out)
{
    if (strcmp(path, "[kernel]") == 0)
        buffer_put_text(out, "[kernel.kallsyms]");
    else if (strcmp(path, GENERATED_CODE) == 0)
        buffer_printf(out, "/tmp/perf-%" PRIu64 ".map", pid);
    else
        perf_script_put_module(*path ? path : "[unknown]", out);
}

static void format_location(struct locations *locations, const struct location *location,
                            uint64_t pid, struct buffer *out)
{
    const char *module = module_of(locations, location);
    for (uint32_t i = location->count; i-- > 0 && !locations->failed;) {
        const struct location_frame *frame = &locations->frames.items[location->first + i];
        buffer_printf(out, "\t%16" PRIx64 " ", location->address);
        perf_script_put_function(locations_text(locations, frame->name), out);
        buffer_printf(out, "+0x%" PRIx64 " (", location->address - location->function);
        format_module(frame->inlined ? "inlined" : module, pid, out);
        buffer_put_text(out, ")\n");
    }
    buffer_put(out, "", 1);
}

/* Each location's lines are formatted once; those of generated code, once for each process. */
static void put_location(struct script *script, uint32_t index, uint64_t pid)
{
    struct locations *locations = script->locations;
    const struct location *location = &locations->all.items[index];
    const char *module = module_of(locations, location);
    uint64_t key = names_pair(index, strcmp(module, GENERATED_CODE) == 0 ? (uint32_t)pid : 0);
    uint64_t known = map_get(&script->lines_index, key);
    if (!known) {
        known = script->lines.size + 1;
        format_location(locations, location, pid, &script->lines);
        locations->failed |= map_put(&script->lines_index, key, known) || script->lines.failed;
    }
    if (!locations->failed)
        put_text(script, (const char *)script->lines.data + known - 1);
}

static void put_heading(struct script *script, const struct event *event, const char *name)
{
    const struct stream_thread *thread = &script->job->stream->threads.items[event->thread];
    struct buffer *heading = &script->heading;
    heading->size = 0;
    perf_script_put_thread(locations_text(script->locations, thread->name), heading);
    buffer_printf(heading,
                  " %" PRIu64 "/%" PRIu64 " [%03" PRIu32 "] %llu.%06llu: %10" PRIu64 " %s: \n",
                  thread->pid, thread->tid, event->cpu, event->time / NS_PER_SECOND,
                  event->time % NS_PER_SECOND / NS_PER_US, event->period, name);
    put_text(script, buffer_text(heading));
    script->locations->failed |= heading->failed;
}

static void put_event(struct script *script, const struct event *event, const char *name)
{
    const struct locations *locations = script->locations;
    put_heading(script, event, name);
    if (event->state == RUNNABLE)
        put_text(script, STATE_FRAME("[waiting for a CPU]", "[kernel.kallsyms]"));
    else if (event->state == NEVER_SAMPLED)
        put_text(script, STATE_FRAME("[running, never sampled]", "[unknown]"));
    else if (!event->path) /* inferno and the Firefox Profiler drop an event with no frame */
        put_text(script, STATE_FRAME("[no stack]", "[unknown]"));
    uint64_t pid = script->job->stream->threads.items[event->thread].pid;
    for (uint32_t at = event->path; at && !locations->failed;
         at = locations->paths.items[at].parent)
        put_location(script, locations->paths.items[at].location, pid);
    put_text(script, "\n");
}

static struct event event_of_sample(struct script *script, const struct stream_event *event)
{
    const struct trace_sample *sample = &event->record.sample;
    return (struct event){.time = event->record.time,
                          .period = sample->weight,
                          .thread = event->thread,
                          .path = locations_path(script->locations, sample->stack),
                          .cpu = (uint32_t)sample->cpu};
}

static void put_sample(struct script *script, const struct stream_event *event)
{
    struct event sample = event_of_sample(script, event);
    put_event(script, &sample, stream_sampled_event(script->job->stream));
}

static void keep(struct script *script, struct event event)
{
    if (event.period)
        script->locations->failed |= array_push(&script->events, event) != 0;
}

/*
 * speedscope ignores periods, and gives an event half of the time to each of its neighbours. So a
 * thread's long wait among samples is two events, one at each end. Tasks' waits overlap anyway.
 */
static void keep_wait(struct script *script, const struct stream_event *event, enum state state)
{
    struct stream_span span = state == RUNNABLE ? event->runnable : event->blocked;
    uint64_t length = stream_span_length(span);
    if (!length)
        return;
    bool is_two =
        measure_has_running(script->job->measure) && length > NS_PER_MS && !event->span.task;
    uint64_t later = is_two ? length / 2 : 0;
    uint32_t path = locations_path(script->locations, event->record.wait.stack);
    keep(script, (struct event){span.start, length - later, event->thread, path, 0, state});
    keep(script, (struct event){span.end - 1, later, event->thread, path, 0, state});
}

static void note_thread(struct script *script, uint32_t thread, uint64_t time)
{
    while (script->threads.count <= thread && !script->locations->failed)
        script->locations->failed = array_push(&script->threads, (struct running){0}) != 0;
    if (!script->locations->failed && !script->threads.items[thread].since)
        script->threads.items[thread].since = time;
}

static void keep_event(struct script *script, const struct stream_event *event)
{
    if (event->record.type == TRACE_WAIT) {
        note_thread(script, event->thread, event->running.start);
        keep_wait(script, event, BLOCKED);
        keep_wait(script, event, RUNNABLE);
    } else if (event->record.type == TRACE_SAMPLE) {
        note_thread(script, event->thread, event->record.time);
        if (measure_has_running(script->job->measure) && event->with_waits)
            keep(script, event_of_sample(script, event));
    }
}

/* Takes each thread's running time from the profile, so that the totals are those of a report. */
static void add_running_time(struct script *script)
{
    array_for_each(entry, &script->job->profile.entries) {
        struct running *thread = &script->threads.items[entry->thread];
        uint64_t time = entry->sums.running;
        thread->weight_left += entry->sums.wall_weight;
        *(entry->sums.wall_weight ? &thread->time_left : &thread->never_sampled) += time;
    }
    array_for_each(event, &script->events) {
        if (event->state != SAMPLED)
            continue;
        struct running *thread = &script->threads.items[event->thread];
        uint64_t weight = event->period;
        event->period = measure_share(thread->time_left, weight, thread->weight_left);
        thread->time_left -= event->period;
        thread->weight_left -= weight;
    }
    for (uint32_t i = 0; i < script->threads.count; i++)
        keep(script, (struct event){.time = script->threads.items[i].since,
                                    .period = script->threads.items[i].never_sampled,
                                    .thread = i,
                                    .state = NEVER_SAMPLED});
}

static int compare_events(const void *left, const void *right)
{
    const struct event *a = left;
    const struct event *b = right;
    if (a->time != b->time)
        return COMPARE(a->time, b->time);
    return a->thread != b->thread ? COMPARE(a->thread, b->thread) : COMPARE(a->path, b->path);
}

static int write_sorted(struct script *script)
{
    bool has_running = measure_has_running(script->job->measure);
    if (has_running && script->threads.count && !script->locations->failed)
        add_running_time(script);
    array_sort(&script->events, compare_events);
    array_for_each(event, &script->events) {
        if (ferror(script->out) || script->locations->failed)
            break;
        /* FlameGraph counts a period of 0 as 1. */
        if (event->period)
            put_event(script, event, has_running ? ELAPSED_EVENT : WAIT_EVENT);
    }
    return script->locations->failed ? -ENOMEM : 0;
}

static int finish(struct script *script)
{
    const struct export_job *job = script->job;
    if (!measure_is_sampled(job->measure))
        return write_sorted(script);
    size_t events = 0;
    array_for_each(measure, &job->profile.measures)
        events += measure_is_sampled(measure) && measure->samples;
    if (events > 1)
        log_notice("the samples are of several events, and most readers keep only the first; "
                   "--measure chooses one");
    return 0;
}

int export_perf_script(struct export_job *job, FILE *out)
{
    CLEANUP(script_deinit)
    struct script script = {.job = job, .locations = &job->stream->locations, .out = out};
    struct profile_filter *filter = &job->stream->filter;
    filter->all_measures = !filter->measure && !filter->event;
    while (!ferror(out)) {
        struct stream_event event;
        int status = export_next(job, &event);
        if (status < 0)
            return status;
        if (status == 0)
            return finish(&script);
        if (!measure_is_sampled(job->measure))
            keep_event(&script, &event);
        else if (event.record.type == TRACE_SAMPLE)
            put_sample(&script, &event);
    }
    return 0;
}
