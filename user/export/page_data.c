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

static json_t *list_warnings(const struct profile *profile)
{
    const struct summary *summary = &profile->summary;
    json_t *list = json_array();
    if (summary->unreadable)
        append(&list, json_sprintf("%s of the traces could not be read whole.",
                                   text_count(summary->unreadable).text));
    else if (summary->progress.gaps)
        append(&list, json_string("The trace is damaged, so samples and names may be missing."));
    else if (summary->progress.ending == TRACE_DAMAGED)
        append(&list, json_string("The trace is damaged. Only what comes before is shown."));
    if (summary->progress.ending == TRACE_CUT_SHORT)
        append(&list, json_sprintf("%s trace was not closed, so its end may be missing.",
                                   summary->files > 1 ? "A" : "The"));
    if (summary->lost_events)
        append(&list, json_sprintf("Events other than samples were lost (%s); `ringside dump` "
                                   "shows which.",
                                   text_count(summary->lost_events).text));
    if (summary->throttles)
        append(&list, json_sprintf("The kernel throttled sampling for %.3f s of CPU time.",
                                   (double)summary->throttled / NS_PER_SECOND));
    if (summary->rundown_incomplete)
        append(&list, json_string("Not every process could be read, so names may be missing."));
    if (summary->off_cpu && summary->waits_are_partial)
        append(&list,
               json_string("The measures of waits cover only the time when those were recorded."));
    CLEANUP(buffer_deinit) struct buffer repeats = {0};
    if (summary_explain_repeats(summary, &repeats))
        append(&list,
               json_sprintf("Left out, since the traces overlap: %s.", buffer_text(&repeats)));
    if (profile->omissions.size)
        append(&list, json_sprintf("Of several events, %.*s.", (int)profile->omissions.size,
                                   (const char *)profile->omissions.data));
    return list;
}

static json_t *describe_timeline(const struct profile *profile, uint64_t to)
{
    const struct summary *summary = &profile->summary;
    const struct timeline *timeline = &profile->timeline;
    uint64_t length = summary_duration(summary);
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

static json_t *describe_measure(const struct profile *profile, const struct measure *measure)
{
    const struct summary *summary = &profile->summary;
    uint64_t taken =
        summary->declared.events.count < 2 ? summary->totals.samples : measure->samples_in_range;
    /* clang-format off */
    return json_pack("{ss ss ss sb sb sb sf sf sf ss}",
                     "name", measure->name,
                     "unit", measure->unit,
                     "event", measure->event,
                     "sampled", measure_is_sampled(measure),
                     "waits", measure_has_waits(measure),
                     "running", measure_has_running(measure),
                     "frequency", NUMBER(measure->rate_changes ? 0 : measure->frequency),
                     "taken", NUMBER(taken),
                     "total", NUMBER(measure->total),
                     "empty", profile_explain_empty(profile, measure));
    /* clang-format on */
}

/* The names of the standard measures that the trace lacks. */
static json_t *list_absent(const struct profile *profile)
{
    json_t *list = json_array();
    array_for_each(standard, trace_standard_measures()) {
        bool is_present = false;
        array_for_each(measure, &profile->measures)
            is_present |= measure->sum == standard->sum;
        if (!is_present)
            append(&list, json_string(standard->name));
    }
    return list;
}

/* The page gets `count` of the profile's measures, from `first` on. */
static json_t *describe_recording(const struct profile *profile, const char *target,
                                  const struct measure *first, size_t count)
{
    const struct summary *summary = &profile->summary;
    json_t *reasons = json_array();
    array_for_each(reason, &summary->reasons)
        append(&reasons, json_pack("[sf]", reason->text, NUMBER(reason->samples)));
    json_t *measures = json_array();
    for (size_t i = 0; i < count; i++)
        append(&measures, describe_measure(profile, &first[i]));
    uint64_t utc = summary->utc_offset ? summary->utc_offset + summary->first_time : 0;
    uint64_t utc_seconds = utc / NS_PER_SECOND;
    CLEANUP(buffer_deinit) struct buffer marks = {0};
    marks_sum_up(&summary->marks, &marks);
    /* clang-format off */
    return json_pack("{so so so so ss? sf sf sf sf sf ss so so}",
                     "target", json_sprintf(
                         "%s%s", target, summary->has_several_targets ? ", and others" : ""),
                     "measures", measures,
                     "shown", describe_measure(profile, &profile->shown),
                     "absent", list_absent(profile),
                     "host", summary->has_several_hosts ? "several hosts" : summary->host,
                     "utc", NUMBER(utc_seconds),
                     "samples", NUMBER(summary->totals.samples),
                     "lost", NUMBER(summary->totals.lost),
                     "incomplete", NUMBER(summary->totals.incomplete),
                     "files", NUMBER(summary->files),
                     "marks", buffer_text(&marks),
                     "reasons", reasons,
                     "warnings", list_warnings(profile));
    /* clang-format on */
}

static json_t *name_container(const struct profile *profile, const struct stream_process *process)
{
    static const enum stream_home parts[] = {HOME_NAMESPACE, HOME_POD, HOME_CONTAINER_NAME};
    const char *id = profile_text(profile, process->home[HOME_CONTAINER]);
    if (!*id)
        return json_string("[none]");
    CLEANUP(buffer_deinit) struct buffer name = {0};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (process->home[parts[i]])
            buffer_printf(&name, "%s%s", name.size ? "/" : "",
                          profile_text(profile, process->home[parts[i]]));
    int length = container_short_length(id);
    return name.size ? json_sprintf("%s (%.*s)", buffer_text(&name), length, id)
                     : json_stringn(id, (size_t)length);
}

/* Returns the index of the process's container in the list, to which it is added if it is new. */
static size_t list_container(json_t **list, struct map *index, const struct profile *profile,
                             const struct stream_process *process)
{
    uint64_t found = map_get(index, process->home[HOME_CONTAINER]);
    if (found)
        return found - 1;
    append(list, map_put(index, process->home[HOME_CONTAINER], index->count + 1)
                     ? NULL
                     : name_container(profile, process));
    return index->count - 1;
}

static json_t *describe_tables(const struct profile *profile)
{
    json_t *functions = json_array();
    array_for_each(function, &profile->functions)
        append(&functions, json_pack("[ssi]", profile_text(profile, function->label),
                                     profile_text(profile, function->module), function->kind));
    json_t *processes = json_array();
    json_t *containers = json_array();
    CLEANUP(map_deinit) struct map index = {0};
    array_for_each(process, &profile->processes)
        append(&processes,
               json_pack("{sf sf ss sf}", "pid", NUMBER(process->pid), "first",
                         NUMBER(process->first), "name", profile_text(profile, process->name),
                         "container",
                         NUMBER(list_container(&containers, &index, profile, process))));
    json_t *threads = json_array();
    array_for_each(thread, &profile->threads)
        append(&threads,
               json_pack("{sf sf ss}", "process", NUMBER(thread->process), "tid",
                         NUMBER(thread->tid), "name", profile_text(profile, thread->name)));
    return json_pack("{so so so so sf sf sf}", "functions", functions, "containers", containers,
                     "processes", processes, "threads", threads, "nodes",
                     NUMBER(profile->nodes.count), "entries", NUMBER(profile->entries.count),
                     "cells", NUMBER(profile->timeline.cells.count));
}

/* Takes over the object, which is NULL after a failure. */
static void put_json(struct buffer *out, json_t *object)
{
    AUTO_FREE char *text = object ? json_dumps(object, JSON_COMPACT) : NULL;
    json_decref(object);
    out->failed |= !text;
    if (!text)
        return;
    buffer_put_uleb(out, strlen(text));
    buffer_put_text(out, text);
}

/* Takes over `about`, and `more`, which is an object of further members. */
static void put_about(struct buffer *out, const struct profile *profile, uint64_t to, json_t *about,
                      json_t *more)
{
    if (json_object_update_new(about, more) ||
        json_object_set_new(about, "timeline", describe_timeline(profile, to)))
        json_decref(TAKE(about));
    put_json(out, about);
}

static void put_cells(struct buffer *out, const struct profile *profile,
                      const struct timeline_cell *cells, size_t count)
{
    buffer_put_uleb(out, count);
    for (size_t i = 0; i < count; i++) {
        uint32_t column = profile->entries.items[cells[i].entry].column;
        buffer_put_uleb(out, cells[i].bucket - (i ? cells[i - 1].bucket : 0));
        buffer_put_uleb(out, cells[i].sums.samples);
        array_for_each(measure, &profile->measures)
            buffer_put_uleb(out, measure_value(measure, column, &cells[i].sums));
    }
}

void page_data_put(struct gzip *gzip, const struct profile *profile, const char *target,
                   uint64_t to)
{
    struct buffer *out = &gzip->pending;
    put_about(out, profile, to,
              describe_recording(profile, target, profile->measures.items, profile->measures.count),
              describe_tables(profile));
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
        put_cells(out, profile, next > first ? &timeline->cells.items[first] : NULL, next - first);
        gzip_drain(gzip);
    }
}

void page_data_put_side(struct gzip *gzip, const struct profile *profile, const char *target)
{
    put_about(&gzip->pending, profile, 0, describe_recording(profile, target, &profile->measure, 1),
              json_pack("{s[] s[] s[]}", "containers", "processes", "threads"));
}

static json_t *describe_changes(const struct changes *changes)
{
    const struct matching *matching = &changes->matching;
    json_t *functions = json_array();
    array_for_each(function, &matching->functions)
        append(&functions, json_pack("[ssi]", matching_text(matching, function->label),
                                     matching_text(matching, function->module), function->kind));
    const struct noise_rule *rule = &changes->rule;
    /* clang-format off */
    return json_pack("{so sf s[ff] s{sb sb s[ff] sf si sf}}",
                     "functions", functions,
                     "nodes", NUMBER(changes->nodes.count),
                     "runs", NUMBER(changes->runs[0]), NUMBER(changes->runs[1]),
                     "rule", "absolute", rule->absolute,
                             "allSampled", rule->all_sampled,
                             "step", rule->step[0], rule->step[1],
                             "variation", rule->variation,
                             "errors", CHANGES_NOISE_ERRORS,
                             "rounding", CHANGES_ROUNDING);
    /* clang-format on */
}

static void put_double(struct buffer *out, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof(bits));
    buffer_put_fixed(out, bits, sizeof(bits));
}

void page_data_put_changes(struct gzip *gzip, const struct changes *changes)
{
    struct buffer *out = &gzip->pending;
    put_json(out, describe_changes(changes));
    for (size_t index = 0; index < changes->nodes.count; index++) {
        const struct change_node *node = &changes->nodes.items[index];
        buffer_put_uleb(out, index - node->parent);
        buffer_put_uleb(out, node->function);
        for (size_t side = 0; side < 2; side++) {
            put_double(out, node->own.share[side]);
            put_double(out, node->own.squares[side]);
        }
        gzip_drain(gzip);
    }
}
