#include "export/page_data.h"

#include <jansson.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "export/export.h"

/* A script's numbers are doubles anyway. */
#define NUMBER(value) ((double)(value))

/* jansson takes NULL for a failure and passes it on, so only the outermost value is checked. */
static void append(json_t **list, json_t *item)
{
    if (json_array_append_new(*list, item))
        json_decref(TAKE(*list));
}

static json_t *list_warnings(const struct summary *summary)
{
    json_t *list = json_array();
    if (summary->progress.ending == TRACE_DAMAGED)
        append(&list, json_string("The trace is damaged. Only what comes before is shown."));
    if (summary->progress.ending == TRACE_CUT_SHORT)
        append(&list, json_string("The trace was not closed, so its end may be missing."));
    if (summary->lost_events)
        append(&list, json_sprintf("Events other than samples were lost (%s); `ringside dump` "
                                   "shows which.",
                                   text_count(summary->lost_events).text));
    if (summary->rundown_incomplete)
        append(&list, json_string("Not every process could be read, so names may be missing."));
    return list;
}

static json_t *describe_timeline(const struct profile *profile, uint64_t to)
{
    const struct summary *summary = &profile->summary;
    const struct timeline *timeline = &profile->timeline;
    uint64_t length = summary->last_time - summary->first_time;
    uint64_t end = to ? MIN(to, length) : length;
    uint64_t start = MIN(end, timeline->origin - MIN(timeline->origin, summary->first_time));
    json_t *lost = json_array();
    array_for_each(count, &timeline->lost)
        append(&lost, json_real(NUMBER(*count)));
    return json_pack("{sf sf sf sf sf so}", "start", NUMBER(start), "duration", NUMBER(end - start),
                     "step", NUMBER(timeline->width), "count", NUMBER(MAX(timeline->lost.count, 1)),
                     "period", summary->frequency ? 1e9 / NUMBER(summary->frequency) : 0.0, "lost",
                     lost);
}

static json_t *describe_recording(const struct profile *profile)
{
    const struct summary *summary = &profile->summary;
    json_t *reasons = json_array();
    array_for_each(reason, &summary->reasons)
        append(&reasons, json_pack("[sf]", reason->text, NUMBER(reason->samples)));
    json_t *empty = json_array();
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
        append(&empty, json_string(profile_explain_empty(profile, measure)));
    uint64_t utc = summary->utc_offset ? summary->utc_offset + summary->first_time : 0;
    uint64_t utc_seconds = utc / NS_PER_SECOND;
    /* clang-format off */
    return json_pack("{ss? ss? sb ss? sf sf sb sf sf sf so so so}",
                     "target", summary->target,
                     "event", summary->event,
                     "timed", export_is_timed(summary),
                     "host", summary->host,
                     "utc", NUMBER(utc_seconds),
                     "frequency", NUMBER(summary->frequency),
                     "waits", summary->off_cpu,
                     "samples", NUMBER(summary->totals.samples),
                     "lost", NUMBER(summary->totals.lost),
                     "incomplete", NUMBER(summary->totals.incomplete),
                     "reasons", reasons,
                     "warnings", list_warnings(summary),
                     "empty", empty);
    /* clang-format on */
}

static json_t *describe_tables(const struct profile *profile)
{
    json_t *functions = json_array();
    array_for_each(function, &profile->functions)
        append(&functions, json_pack("[ssi]", profile_text(profile, function->label),
                                     profile_text(profile, function->module), function->kind));
    json_t *processes = json_array();
    array_for_each(process, &profile->processes)
        append(&processes, json_pack("{sf ss}", "pid", NUMBER(process->pid), "name",
                                     profile_text(profile, process->name)));
    json_t *threads = json_array();
    array_for_each(thread, &profile->threads)
        append(&threads,
               json_pack("{sf sf ss}", "process", NUMBER(thread->process), "tid",
                         NUMBER(thread->tid), "name", profile_text(profile, thread->name)));
    size_t cells =
        profile->timeline.max_buckets ? profile->timeline.cells.count : profile->entries.count;
    return json_pack("{so so so sf sf sf}", "functions", functions, "processes", processes,
                     "threads", threads, "nodes", NUMBER(profile->nodes.count), "entries",
                     NUMBER(profile->entries.count), "cells", NUMBER(cells));
}

static void put_about(struct buffer *out, const struct profile *profile, uint64_t to)
{
    json_t *about = describe_recording(profile);
    bool failed = json_object_update_new(about, describe_tables(profile)) ||
                  json_object_set_new(about, "timeline", describe_timeline(profile, to));
    AUTO_FREE char *text = failed ? NULL : json_dumps(about, JSON_COMPACT);
    json_decref(about);
    out->failed |= !text;
    if (!text)
        return;
    buffer_put_uleb(out, strlen(text));
    buffer_put_text(out, text);
}

static void put_cells(struct buffer *out, const struct timeline_cell *cells, size_t count,
                      bool waits)
{
    buffer_put_uleb(out, count);
    for (size_t i = 0; i < count; i++) {
        buffer_put_uleb(out, cells[i].bucket - (i ? cells[i - 1].bucket : 0));
        buffer_put_uleb(out, cells[i].samples);
        for (size_t measure = 0; measure < (waits ? MEASURE_COUNT : 1); measure++)
            buffer_put_uleb(out, cells[i].value[measure]);
    }
}

void page_data_put(struct gzip *gzip, const struct profile *profile, uint64_t to)
{
    struct buffer *out = &gzip->pending;
    put_about(out, profile, to);
    for (size_t node = 1; node < profile->nodes.count; node++) {
        buffer_put_uleb(out, node - profile->nodes.items[node].parent);
        buffer_put_uleb(out, profile->nodes.items[node].function);
        gzip_drain(gzip);
    }
    const struct timeline *timeline = &profile->timeline;
    size_t next = 0;
    for (size_t index = 0; index < profile->entries.count; index++) {
        const struct profile_entry *entry = &profile->entries.items[index];
        buffer_put_uleb(out, entry->thread);
        buffer_put_uleb(out, entry->node);
        size_t first = next;
        while (next < timeline->cells.count && timeline->cells.items[next].entry == index)
            next++;
        struct timeline_cell whole = {.samples = entry->samples};
        memcpy(whole.value, entry->value, sizeof(whole.value));
        put_cells(out, next > first ? &timeline->cells.items[first] : &whole,
                  timeline->max_buckets ? next - first : 1, profile->summary.off_cpu);
        gzip_drain(gzip);
    }
}
