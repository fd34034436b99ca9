/* The text of `perf script`: a heading for each sample or wait, then its frames from the leaf. */
#include <inttypes.h>

#include "base/text.h"
#include "export/export.h"

/* What perf calls the samples of its own --off-cpu. */
#define WAIT_EVENT "offcpu-time"

struct heading {
    uint32_t thread;
    uint64_t cpu;
    uint64_t time;
    uint64_t period;
    const char *event;
};

static void put_heading(struct stream *stream, struct heading heading, FILE *out)
{
    const struct stream_thread *thread = &stream->threads.items[heading.thread];
    const char *name = places_text(&stream->places, thread->name);
    /* Readers take a line that starts with # for a comment, and with a space for a frame. */
    if (*name == '#' || *name == ' ')
        fprintf(out, "\\x%02x", (unsigned)*name++);
    int size =
        fprintf(out, "%s %" PRIu64 "/%" PRIu64 " [%03" PRIu64 "] %llu.%06llu: %10" PRIu64 " %s: \n",
                name, thread->pid, thread->tid, heading.cpu, heading.time / NS_PER_SECOND,
                heading.time % NS_PER_SECOND / 1000, heading.period, heading.event);
    places_spend(&stream->places, ALLOWANCE_WORK, (uint64_t)MAX(size, 0));
}

static void put_location(struct places *places, const struct place_location *location, FILE *out)
{
    const char *module = places_text(places, places->modules.items[location->module].path);
    if (strcmp(module, "[kernel]") == 0)
        module = "[kernel.kallsyms]";
    for (uint32_t i = location->count; i-- > 0 && !places->failed;) {
        const struct place_frame *frame = &places->frames.items[location->first + i];
        int size = fprintf(out, "\t%16" PRIx64 " %s+0x%" PRIx64 " (%s)\n", location->address,
                           places_text(places, frame->name), location->address - location->function,
                           frame->inlined ? "inlined"
                           : *module      ? module
                                          : "[unknown]");
        places_spend(places, ALLOWANCE_WORK, (uint64_t)MAX(size, 0));
    }
}

static void put_stack(struct places *places, uint64_t stack, FILE *out)
{
    uint32_t locations[TRACE_MAX_DEPTH];
    for (size_t depth = places_stack(places, stack, locations); depth-- > 0;)
        put_location(places, &places->locations.items[locations[depth]], out);
    fputc('\n', out);
}

static void put_wait(struct stream *stream, const struct stream_event *event, bool runnable,
                     FILE *out)
{
    struct stream_span span = runnable ? event->runnable : event->blocked;
    if (!stream_span_length(span))
        return;
    put_heading(
        stream,
        (struct heading){event->thread, 0, span.start, stream_span_length(span), WAIT_EVENT}, out);
    if (runnable)
        fprintf(out, "\t%16x [waiting for a CPU]+0x0 ([kernel.kallsyms])\n", 0);
    put_stack(&stream->places, event->record.wait.stack, out);
}

int export_perf_script(struct export_job *job, FILE *out)
{
    struct stream *stream = job->stream;
    struct stream_event event;
    int status = 0;
    while (!ferror(out) && (status = export_next(job, &event)) == 1) {
        const struct trace_record *record = &event.record;
        if (record->type == TRACE_SAMPLE &&
            (job->measure == MEASURE_CPU || (job->measure == MEASURE_WALL && event.with_waits))) {
            const char *name = stream->summary.event ? stream->summary.event : "cpu-clock";
            put_heading(stream,
                        (struct heading){event.thread, record->sample.cpu, record->time,
                                         record->sample.weight, name},
                        out);
            put_stack(&stream->places, record->sample.stack, out);
        } else if (record->type == TRACE_WAIT && job->measure != MEASURE_CPU) {
            put_wait(stream, &event, false, out);
            put_wait(stream, &event, true, out);
        }
    }
    return MIN(status, 0);
}
