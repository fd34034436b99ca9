#include "analysis/summary.h"

#include <errno.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/clock_text.h"
#include "base/text.h"

/* Bounds for what a hostile file could otherwise make slow. */
#define MAX_REASONS 64
#define MAX_REASON_LENGTH 256
#define MAX_CPUS 8192

void summary_deinit(struct summary *summary)
{
    char *texts[] = {summary->event,       summary->unwind,  summary->target,    summary->host,
                     summary->kernel,      summary->machine, summary->recording, summary->file_name,
                     summary->stop_reason, summary->boot,    summary->os};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        free(texts[i]);
    array_for_each(reason, &summary->reasons)
        free(reason->text);
    array_free(&summary->reasons);
    array_free(&summary->counters);
    declared_deinit(&summary->declared);
    marks_deinit(&summary->marks);
    clock_map_deinit(&summary->clocks);
    array_free(&summary->file.counters);
}

static int keep(char **kept, struct trace_bytes text)
{
    CLEANUP(buffer_deinit) struct buffer escaped = {0};
    text_put_escaped(&escaped, text.data, text.size);
    free(*kept);
    *kept = strdup(buffer_text(&escaped));
    return *kept ? 0 : -ENOMEM;
}

static void note_waits(struct summary *summary, bool off_cpu, bool async)
{
    summary->file.off_cpu = off_cpu;
    summary->file.async = async;
    summary->off_cpu |= off_cpu;
    summary->async |= async;
}

static int add_later_start(struct summary *summary, const struct trace_start *start)
{
    AUTO_FREE char *target = NULL;
    AUTO_FREE char *host = NULL;
    if (keep(&target, start->target) || keep(&host, start->host))
        return -ENOMEM;
    if (summary->boot && !trace_text_is(start->boot, summary->boot))
        free(TAKE(summary->boot));
    summary->has_several_targets |= strcmp(target, summary->target) != 0;
    summary->has_several_hosts |= strcmp(host, summary->host) != 0;
    return 0;
}

static int add_start(struct summary *summary, const struct trace_start *start)
{
    note_waits(summary, start->off_cpu, start->async);
    if (summary->target)
        return add_later_start(summary, start);
    summary->frequency = start->frequency;
    summary->period = start->period;
    summary->cpus = start->cpus;
    bool failed = (!summary->event && keep(&summary->event, start->event)) ||
                  keep(&summary->unwind, start->unwind) || keep(&summary->target, start->target) ||
                  keep(&summary->host, start->host) || keep(&summary->kernel, start->kernel) ||
                  keep(&summary->machine, start->machine) || keep(&summary->boot, start->boot) ||
                  keep(&summary->os, start->os) || keep(&summary->recording, start->recording) ||
                  keep(&summary->file_name, start->file);
    return failed ? -ENOMEM : 0;
}

int summary_show_event_by_name(struct summary *summary, const char *name)
{
    return keep(&summary->event, trace_text(name));
}

int summary_show_event(struct summary *summary, uint32_t event)
{
    const struct declared *declared = &summary->declared;
    for (size_t i = 0; i < COUNT_OF(declared->numbers); i++) {
        if (declared->numbers[i].is_known && declared->numbers[i].event == event) {
            summary->frequency = declared->numbers[i].frequency;
            summary->period = declared->numbers[i].period;
        }
    }
    return summary_show_event_by_name(summary, declared->events.items[event].measure.event);
}

bool summary_explain_repeats(const struct summary *summary, struct buffer *out)
{
    const struct summary_repeats *repeats = &summary->repeats;
    if (repeats->samples)
        buffer_printf(out, "%s sample%s", text_count(repeats->samples).text,
                      repeats->samples == 1 ? "" : "s");
    if (repeats->samples && repeats->waiting)
        buffer_put_text(out, repeats->copies ? ", " : " and ");
    if (repeats->waiting)
        buffer_printf(out, "%.3f s of waits", (double)repeats->waiting / NS_PER_SECOND);
    if (repeats->copies)
        buffer_printf(out, "%s%s copied file%s",
                      repeats->samples || repeats->waiting ? " and " : "",
                      text_count(repeats->copies).text, repeats->copies == 1 ? "" : "s");
    return repeats->samples || repeats->waiting || repeats->copies;
}

uint64_t summary_utc(const struct summary *summary, uint64_t time)
{
    const struct clock_span *open = &summary->file.span;
    if (open->utc_offset && (time >= open->start || !clock_map_has_clock(&summary->clocks)))
        return time + open->utc_offset;
    return clock_map_utc(&summary->clocks, time);
}

bool summary_put_range(const struct summary *summary, struct buffer *out)
{
    if (!summary_utc(summary, summary->first_time))
        return false;
    uint64_t from = summary->range.from <= summary_duration(summary) ? summary->range.from : 0;
    uint64_t to = summary_covered(summary).to;
    /* The end itself is outside the range, and may be past a step of the clock. */
    clock_text_put_range(out, summary_utc(summary, summary->first_time + from),
                         summary_utc(summary, summary->first_time + to - 1) + 1);
    return true;
}

bool summary_range_meets(const struct summary *summary, uint64_t start, uint64_t end)
{
    return end >= summary->first_time + summary->range.from &&
           (!summary->range.to || start < summary->first_time + summary->range.to);
}

static void begin_pause(struct summary_file *file, const struct trace_record *record)
{
    if (file->paused_at)
        return;
    file->paused_at = record->time;
    file->pause_goes_on &= file->pause_number == record->pause.number;
    file->pause_number = record->pause.number;
}

/* `for_good` is false where only the file ends. */
static int end_pause(struct summary *summary, bool for_good)
{
    struct summary_file *file = &summary->file;
    if (file->paused_at && file->paused_at < file->repeats_until) {
        file->pause_goes_on = true;
        file->paused_at = file->end > file->repeats_until ? file->repeats_until : 0;
    }
    uint64_t start = MAX(file->paused_at, summary->first_time + summary->range.from);
    uint64_t end =
        summary->range.to ? MIN(file->end, summary->first_time + summary->range.to) : file->end;
    bool counts = file->paused_at && summary_range_meets(summary, file->paused_at, file->end);
    bool goes_on = file->pause_goes_on;
    file->pause_goes_on = counts && !for_good;
    file->paused_at = 0;
    return counts ? marks_add_pause(&summary->marks, start, MAX(start, end), goes_on) : 0;
}

/* Only a daemon's settings change, but a start may also be what was lost. */
static int add_gap(struct summary *summary, const struct trace_gap *gap)
{
    bool are_known =
        !gap->settings || (summary->target && !*summary->recording && !summary->listed);
    if (end_pause(summary, true))
        return -ENOMEM;
    return are_known ? 0 : declared_forget(&summary->declared);
}

static int add_mark(struct summary *summary, const struct trace_record *record)
{
    return summary_covers(summary, record->time) ? marks_add(&summary->marks, record) : 0;
}

static int add_reason(struct summary *summary, uint64_t stack,
                      const struct trace_definitions *definitions)
{
    const char *text = trace_definitions_text(
        definitions, definitions->strings.items[trace_stack_root(definitions, stack)->name]);
    if (strnlen(text, MAX_REASON_LENGTH) == MAX_REASON_LENGTH)
        return 0;
    array_for_each(reason, &summary->reasons) {
        if (strcmp(reason->text, text) == 0) {
            reason->samples++;
            return 0;
        }
    }
    if (summary->reasons.count == MAX_REASONS)
        return 0;
    AUTO_FREE char *copy = strdup(text);
    if (!copy || array_reserve(&summary->reasons, 1))
        return -ENOMEM;
    summary->reasons.items[summary->reasons.count++] = (struct summary_reason){TAKE(copy), 1};
    return 0;
}

static int add_counters(struct summary *summary, const struct trace_counters *counters)
{
    if (counters->cpu >= MAX_CPUS)
        return 0;
    while (summary->counters.count <= counters->cpu)
        if (array_push(&summary->counters, (struct trace_counters){.cpu = summary->counters.count}))
            return -ENOMEM;
    while (summary->file.counters.count <= counters->cpu)
        if (array_push(&summary->file.counters, (struct trace_counters){0}))
            return -ENOMEM;
    summary->file.counters.items[counters->cpu] = *counters;
    return 0;
}

static void add_time(struct summary *summary, const struct trace_record *record)
{
    summary->first_time = summary->first_time ? summary->first_time : record->time;
    summary->last_time = MAX(summary->last_time, record->time);
    summary->file.start = summary->file.start ? summary->file.start : record->time;
    summary->file.end = record->time;
    summary->totals.late += record->late > 0;
}

static int add_sample(struct summary *summary, const struct trace_record *record,
                      const struct trace_reader *reader)
{
    const struct trace_sample *sample = &record->sample;
    summary->totals.samples++;
    struct summary_file *file = &summary->file;
    bool in_range = summary_covers(summary, record->time);
    summary->waits_are_partial |= in_range && !file->off_cpu && !file->others_have_waits;
    if (declared_take_sample(&summary->declared, sample->event, in_range, &file->event))
        return -ENOMEM;
    if (sample->unwinder < COUNT_OF(summary->by_unwinder))
        summary->by_unwinder[sample->unwinder]++;
    summary->totals.incomplete += sample->incomplete != 0;
    return sample->incomplete ? add_reason(summary, sample->stack, trace_reader_definitions(reader))
                              : 0;
}

static void add_lost_events(struct summary *summary, const struct trace_lost_events *lost)
{
    summary->lost_events += MAX(lost->count, 1);
    if (trace_text_is(lost->what, "tasks"))
        summary->task_records_lost += lost->count;
}

static int add_clock(struct summary *summary, const struct trace_record *record)
{
    uint64_t utc_offset = record->clock.utc - record->clock.monotonic;
    /* A save starts with all of the readings from before its range, of which the last holds. */
    if (!summary->utc_offset || (!summary->files && record->time == summary->first_time))
        summary->utc_offset = utc_offset;
    if (summary->clocks_are_whole)
        return 0;
    struct clock_span *open = &summary->file.span;
    open->start = open->start ? open->start : summary->file.start;
    return clock_map_follow(&summary->clocks, open, record->time, utc_offset);
}

static int end_span(struct summary *summary, const struct trace_outline *outline)
{
    struct clock_span span = summary->file.span;
    summary->file.span = (struct clock_span){0};
    span.start = span.start ? span.start : summary->file.start;
    span.end = MAX(span.start, outline ? outline->last_time : summary->file.end);
    return span.start && !summary->clocks_are_whole ? clock_map_add(&summary->clocks, span) : 0;
}

int summary_add(struct summary *summary, const struct trace_record *record,
                const struct trace_reader *reader)
{
    if (record->time)
        add_time(summary, record);
    if (trace_declares_measures(record->type) &&
        declared_adopt(&summary->declared, trace_reader_measures(reader)))
        return -ENOMEM;
    switch (record->type) {
    case TRACE_SAMPLE:
        return add_sample(summary, record, reader);
    case TRACE_WAIT:
        summary->waits += record->wait.count;
        summary->blocked += record->wait.blocked;
        summary->runnable += record->wait.runnable;
        return 0;
    case TRACE_TASK_EVENTS:
        summary->task_events.events += record->task_events.events;
        summary->task_events.lost += record->task_events.lost;
        summary->task_events.forgotten += record->task_events.forgotten;
        return 0;
    case TRACE_LOST:
        summary->totals.lost += record->lost.count;
        return 0;
    case TRACE_COUNTERS:
        return add_counters(summary, &record->counters);
    case TRACE_LOST_EVENTS:
        add_lost_events(summary, &record->lost_events);
        return 0;
    case TRACE_THROTTLED:
        summary->throttles++;
        summary->throttled += record->throttled.duration;
        return 0;
    case TRACE_RUNDOWN:
        summary->rundown_incomplete |= record->rundown.end && !record->rundown.complete;
        return 0;
    case TRACE_CLOCK:
        return add_clock(summary, record);
    case TRACE_START:
        return add_start(summary, &record->start);
    case TRACE_SETTINGS:
        note_waits(summary, record->settings.off_cpu, record->settings.async);
        return record->time < summary->file.repeats_until ? 0 : add_mark(summary, record);
    case TRACE_MEASURE:
        return marks_add_event(&summary->marks, record);
    case TRACE_KILLED:
    case TRACE_SNAPSHOT:
        return add_mark(summary, record);
    case TRACE_PAUSE:
        begin_pause(&summary->file, record);
        return 0;
    case TRACE_UNPAUSE:
        return end_pause(summary, true);
    case TRACE_GAP:
        return add_gap(summary, &record->gap);
    case TRACE_STOP:
        return keep(&summary->stop_reason, record->stop.reason);
    default:
        return 0;
    }
}

static int compare_reasons(const void *left, const void *right)
{
    const struct summary_reason *a = left;
    const struct summary_reason *b = right;
    return COMPARE(b->samples, a->samples);
}

/* Returns how many samples they say were taken. */
static uint64_t add_up_counters(struct summary *summary)
{
    uint64_t taken = 0;
    for (size_t cpu = 0; cpu < summary->file.counters.count; cpu++) {
        const struct trace_counters *own = &summary->file.counters.items[cpu];
        struct trace_counters *sum = &summary->counters.items[cpu];
        sum->taken += own->taken;
        sum->ring_full += own->ring_full;
        sum->queue_full += own->queue_full;
        taken += own->taken;
    }
    summary->file.counters.count = 0;
    return taken;
}

int summary_end_file(struct summary *summary, const struct trace_progress *progress,
                     const struct trace_outline *outline)
{
    struct summary_file *file = &summary->file;
    struct trace_totals *totals = &summary->totals;
    const struct trace_totals *earlier = &file->earlier;
    uint64_t taken = add_up_counters(summary);
    /* Without the last counters, the samples' own numbers are the kernel's latest word. */
    if (progress->ending != TRACE_CLOSED)
        taken = MAX(taken, totals->samples - earlier->samples + totals->lost - earlier->lost);
    totals->taken += taken;
    if (outline) {
        const struct trace_totals *own = &outline->totals;
        *totals = (struct trace_totals){
            earlier->taken + own->taken, earlier->samples + own->samples, earlier->lost + own->lost,
            earlier->late + own->late, earlier->incomplete + own->incomplete};
        summary->last_time = MAX(summary->last_time, outline->last_time);
        summary->partial = true;
    }
    summary->files++;
    summary->progress.ending = MAX(summary->progress.ending, progress->ending);
    summary->progress.version = MAX(summary->progress.version, progress->version);
    summary->progress.chunks += progress->chunks;
    summary->progress.bytes += progress->bytes;
    summary->progress.damaged_at = progress->damaged_at;
    summary->progress.gaps += progress->gaps;
    summary->progress.passed_over += progress->passed_over;

    int status = end_pause(summary, false);
    if (status == 0)
        status = end_span(summary, outline);
    file->earlier = *totals;
    file->start = file->repeats_until = 0;
    file->others_have_waits = false;
    return status;
}

void summary_finish(struct summary *summary, size_t unreadable)
{
    array_sort(&summary->reasons, compare_reasons);
    summary->unreadable = unreadable;
    if (unreadable)
        summary->progress.ending = TRACE_DAMAGED;
}

int summary_check_ending(const struct summary *summary, struct error *error)
{
    const struct trace_progress *progress = &summary->progress;
    if (summary->unreadable)
        return error_set(error, -EBADMSG,
                         "%s of the traces could not be read whole; the results are of the rest",
                         text_count(summary->unreadable).text);
    if (progress->gaps)
        return error_set(error, -EBADMSG,
                         "the trace is damaged after byte %" PRIu64
                         "; reading went on after %s gap%s, of %s in all",
                         progress->damaged_at, text_count(progress->gaps).text,
                         progress->gaps == 1 ? "" : "s", text_size(progress->passed_over).text);
    if (progress->ending == TRACE_DAMAGED)
        return error_set(error, -EBADMSG,
                         "the trace is damaged after byte %" PRIu64
                         "; only what comes before was read",
                         progress->damaged_at);
    if (progress->ending == TRACE_CUT_SHORT && !summary->listed)
        log_warning("the trace was not closed; it was read up to its last whole chunk");
    return 0;
}
