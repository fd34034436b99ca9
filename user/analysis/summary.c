#include "analysis/summary.h"

#include <errno.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"

/* Bounds for what a hostile file could otherwise make slow. */
#define MAX_REASONS 64
#define MAX_CPUS 8192

void summary_deinit(struct summary *summary)
{
    char *texts[] = {summary->event,  summary->unwind,  summary->target,     summary->host,
                     summary->kernel, summary->machine, summary->stop_reason};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        free(texts[i]);
    array_for_each(reason, &summary->reasons)
        free(reason->text);
    array_free(&summary->reasons);
    array_free(&summary->counters);
}

static int keep(char **place, struct trace_bytes text)
{
    CLEANUP(buffer_deinit) struct buffer escaped = {0};
    text_put_escaped(&escaped, text.data, text.size);
    free(*place);
    *place = strdup(buffer_text(&escaped));
    return *place ? 0 : -ENOMEM;
}

static int add_start(struct summary *summary, const struct trace_start *start)
{
    summary->frequency = start->frequency;
    summary->period = start->period;
    summary->cpus = start->cpus;
    summary->off_cpu = start->off_cpu;
    bool failed = keep(&summary->event, start->event) || keep(&summary->unwind, start->unwind) ||
                  keep(&summary->target, start->target) || keep(&summary->host, start->host) ||
                  keep(&summary->kernel, start->kernel) || keep(&summary->machine, start->machine);
    return failed ? -ENOMEM : 0;
}

static int add_reason(struct summary *summary, uint64_t stack,
                      const struct trace_definitions *definitions)
{
    const struct trace_node *root = &definitions->stacks.items[stack];
    while (root->parent)
        root = &definitions->stacks.items[root->parent];
    const char *text = trace_definitions_text(
        definitions, definitions->strings.items[definitions->frames.items[root->frame].name]);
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
    summary->counters.items[counters->cpu] = *counters;
    return 0;
}

int summary_add(struct summary *summary, const struct trace_record *record,
                const struct trace_definitions *definitions)
{
    if (record->time) {
        summary->first_time = summary->first_time ? summary->first_time : record->time;
        summary->last_time = record->time;
        summary->totals.late += record->late > 0;
    }
    switch (record->type) {
    case TRACE_SAMPLE:
        summary->totals.samples++;
        if (record->sample.unwinder < COUNT_OF(summary->by_unwinder))
            summary->by_unwinder[record->sample.unwinder]++;
        summary->totals.incomplete += record->sample.incomplete != 0;
        return record->sample.incomplete ? add_reason(summary, record->sample.stack, definitions)
                                         : 0;
    case TRACE_WAIT:
        summary->waits += record->wait.count;
        summary->blocked += record->wait.blocked;
        summary->runnable += record->wait.runnable;
        return 0;
    case TRACE_LOST:
        summary->totals.lost += record->lost.count;
        return 0;
    case TRACE_COUNTERS:
        return add_counters(summary, &record->counters);
    case TRACE_LOST_EVENTS:
        summary->lost_events += MAX(record->lost_events.count, 1);
        return 0;
    case TRACE_RUNDOWN:
        summary->rundown_incomplete |= record->rundown.end && !record->rundown.complete;
        return 0;
    case TRACE_CLOCK:
        summary->utc_offset =
            summary->utc_offset ? summary->utc_offset : record->clock.utc - record->clock.monotonic;
        return 0;
    case TRACE_START:
        return add_start(summary, &record->start);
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

void summary_finish(struct summary *summary, const struct trace_reader *reader)
{
    summary->progress = *trace_reader_progress(reader);
    array_sort(&summary->reasons, compare_reasons);
    struct trace_totals *totals = &summary->totals;
    array_for_each(counters, &summary->counters)
        totals->taken += counters->taken;
    /* Without the last counters, the samples' own numbers are the kernel's latest word. */
    if (summary->progress.ending != TRACE_CLOSED)
        totals->taken = MAX(totals->taken, totals->samples + totals->lost);
}

int summary_load(struct summary *summary, const char *path, struct error *error)
{
    struct trace_reader *reader = NULL;
    int status = trace_reader_open(path, &reader, error);
    struct trace_record record;
    while (status == 0 && (status = trace_reader_next(reader, &record, error)) == 1)
        status = summary_add(summary, &record, trace_reader_definitions(reader))
                     ? error_system(error, -ENOMEM, "read the trace")
                     : 0;
    if (status == 0)
        summary_finish(summary, reader);
    trace_reader_close(reader);
    return status;
}

int summary_check_ending(const struct trace_progress *progress, struct error *error)
{
    if (progress->ending == TRACE_DAMAGED)
        return error_set(error, -EBADMSG,
                         "the trace is damaged after byte %" PRIu64
                         "; only what comes before was read",
                         progress->bytes);
    if (progress->ending == TRACE_CUT_SHORT)
        log_warning("the trace was not closed; it was read up to its last whole chunk");
    return 0;
}
