#include "export/page_data.h"

#include <time.h>

#include "analysis/unnamed.h"
#include "analysis/wait_site.h"
#include "base/text.h"
#include "export/export.h"

/* Of the measure: from this much in code with no names, `report` names the remedy. */
#define LEAST_UNNAMED 0.05

static json_t *list_warnings(const struct profile *profile)
{
    const struct summary *summary = &profile->summary;
    json_t *list = json_array();
    if (summary->unreadable)
        page_json_append(&list, json_sprintf("%s of the traces could not be read whole.",
                                             text_count(summary->unreadable).text));
    else if (summary->progress.gaps)
        page_json_append(&list,
                         json_string("The trace is damaged, so samples and names may be missing."));
    else if (summary->progress.ending == TRACE_DAMAGED)
        page_json_append(&list,
                         json_string("The trace is damaged. Only what comes before is shown."));
    if (summary->progress.ending == TRACE_CUT_SHORT)
        page_json_append(&list, json_sprintf("%s trace was not closed, so its end may be missing.",
                                             summary->files > 1 ? "A" : "The"));
    if (summary->lost_events)
        page_json_append(&list,
                         json_sprintf("Events other than samples were lost (%s); `ringside dump` "
                                      "shows which.",
                                      text_count(summary->lost_events).text));
    if (summary->throttles)
        page_json_append(&list,
                         json_sprintf("The kernel throttled sampling for %.3f s of CPU time.",
                                      (double)summary->throttled / NS_PER_SECOND));
    if (summary->rundown_incomplete)
        page_json_append(&list,
                         json_string("Not every process could be read, so names may be missing."));
    if (summary->off_cpu && summary->waits_are_partial)
        page_json_append(
            &list,
            json_string("The measures of waits cover only the time when those were recorded."));
    CLEANUP(buffer_deinit) struct buffer repeats = {0};
    if (summary_explain_repeats(summary, &repeats))
        page_json_append(
            &list, json_sprintf("Left out, since the traces overlap: %s.", buffer_text(&repeats)));
    if (profile->omissions.size)
        page_json_append(&list,
                         json_sprintf("Of several events, %.*s.", (int)profile->omissions.size,
                                      (const char *)profile->omissions.data));
    return list;
}

/* Each later time at which the clock was set, with how far it then is from where it would be. */
static json_t *list_clock_steps(const struct summary *summary, uint64_t origin)
{
    json_t *steps = json_array();
    uint64_t offset = summary_utc(summary, origin) - origin;
    array_for_each(span, &summary->clocks.spans) {
        if (span->start <= origin || !span->utc_offset)
            continue;
        int64_t shift = (int64_t)(span->utc_offset - offset);
        page_json_append(&steps, json_pack("[ff]", NUMBER(span->start - origin), NUMBER(shift)));
    }
    return steps;
}

/* The clock at the start of the page, in the zone that --from would be read in here. */
static json_t *describe_clock(const struct summary *summary, uint64_t start)
{
    uint64_t utc = summary_utc(summary, summary->first_time + start);
    time_t seconds = (time_t)(utc / NS_PER_SECOND);
    struct tm local;
    tzset();
    if (!utc || !localtime_r(&seconds, &local))
        return json_null();
    CLEANUP(buffer_deinit) struct buffer zone = {0};
    text_put_escaped(&zone, local.tm_zone, strlen(local.tm_zone));
    return json_pack("{sf sf sf ss so}", "seconds", NUMBER(seconds), "nanoseconds",
                     NUMBER(utc % NS_PER_SECOND), "offset", NUMBER(local.tm_gmtoff), "zone",
                     buffer_text(&zone), "steps",
                     list_clock_steps(summary, summary->first_time + start));
}

/* The nanoseconds that a sample stands for; 0 if its event says nothing of time. */
static double period_of(const struct profile *profile)
{
    const struct summary *summary = &profile->summary;
    if (summary->frequency)
        return NUMBER(NS_PER_SECOND) / NUMBER(summary->frequency);
    return measure_is_time(&profile->shown) ? NUMBER(summary->period) : 0;
}

static json_t *describe_timeline(const struct profile *profile)
{
    const struct summary *summary = &profile->summary;
    const struct timeline *timeline = &profile->timeline;
    uint64_t end = summary_covered(summary).to;
    uint64_t start = MIN(end, summary->range.from);
    json_t *lost = json_array();
    array_for_each(loss, &timeline->losses)
        page_json_append(&lost, json_pack("[ff]", NUMBER(loss->bucket), NUMBER(loss->samples)));
    /* clang-format off */
    return json_pack("{sf sf sf sf sf so so}",
                     "start", NUMBER(start),
                     "duration", NUMBER(end - start),
                     "step", NUMBER(timeline->width),
                     "count", NUMBER(MAX(timeline->buckets, 1)),
                     "period", period_of(profile),
                     "clock", describe_clock(summary, start),
                     "lost", lost);
    /* clang-format on */
}

static json_t *describe_measure(const struct profile *profile, const struct measure *measure)
{
    /* clang-format off */
    return json_pack("{ss ss ss sb sb sb sf sf sf ss}",
                     "name", measure->name,
                     "unit", measure->unit,
                     "event", measure->event,
                     "sampled", measure_is_sampled(measure),
                     "waits", measure_has_waits(measure),
                     "running", measure_has_running(measure),
                     "frequency", NUMBER(measure->rate_changes ? 0 : measure->frequency),
                     "taken", NUMBER(measure->samples),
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
            page_json_append(&list, json_string(standard->name));
    }
    return list;
}

/* Each reason for an incomplete stack, with its samples among those that passed the filter. */
static json_t *list_reasons(const struct profile *profile, uint64_t *samples)
{
    AUTO_FREE uint64_t *totals = calloc(profile->nodes.count, sizeof(*totals));
    if (!totals)
        return NULL;
    array_for_each(entry, &profile->entries)
        totals[entry->node] += entry->sums.samples;
    json_t *reasons = json_array();
    for (size_t index = profile->nodes.count; index-- > 1;) {
        const struct profile_node *node = &profile->nodes.items[index];
        const struct profile_function *function = &profile->functions.items[node->function];
        totals[node->parent] += totals[index];
        if (!node->parent && function->kind == TRACE_FRAME_INCOMPLETE && totals[index])
            page_json_append(&reasons, json_pack("[sf]", profile_text(profile, function->label),
                                                 NUMBER(totals[index])));
    }
    *samples = totals[0];
    return reasons;
}

/* The page gets `count` of the profile's measures, from `first` on. */
static json_t *describe_recording(const struct page_subject *subject, const struct measure *first,
                                  size_t count)
{
    const struct profile *profile = subject->profile;
    const struct summary *summary = &profile->summary;
    uint64_t samples = 0;
    json_t *reasons = list_reasons(profile, &samples);
    json_t *measures = json_array();
    for (size_t i = 0; i < count; i++)
        page_json_append(&measures, describe_measure(profile, &first[i]));
    CLEANUP(buffer_deinit) struct buffer marks = {0};
    marks_sum_up(&summary->marks, &marks);
    CLEANUP(buffer_deinit) struct buffer filter = {0};
    filter_describe(&subject->stream->filter, &filter);
    CLEANUP(buffer_deinit) struct buffer when = {0};
    summary_put_range(summary, &when);
    bool is_ranged = summary->range.from || summary->range.to;
    uint64_t lost = summary->totals.lost;
    uint64_t kept = summary->totals.samples;
    if (is_ranged && profile->timeline.buckets) {
        lost = 0;
        kept = profile->shown.samples_in_range;
        array_for_each(loss, &profile->timeline.losses)
            lost += loss->samples;
    }
    const char *others = summary->has_several_targets ? ", and others" : "";
    /* clang-format off */
    return json_pack("{so so so so ss? ss ss sb sf sf sf sf ss so so so}",
                     "target", json_sprintf("%s%s", subject->target, others),
                     "measures", measures,
                     "shown", describe_measure(profile, &profile->shown),
                     "absent", list_absent(profile),
                     "host", summary->has_several_hosts ? "several hosts" : summary->host,
                     "when", buffer_text(&when),
                     "filter", buffer_text(&filter),
                     "ranged", is_ranged,
                     "samples", NUMBER(samples),
                     "taken", NUMBER(kept + lost),
                     "lost", NUMBER(lost),
                     "files", NUMBER(summary->files),
                     "marks", buffer_text(&marks),
                     "reasons", reasons,
                     "warnings", list_warnings(profile),
                     "timeline", describe_timeline(profile));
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
    page_json_append(list, map_put(index, process->home[HOME_CONTAINER], index->count + 1)
                               ? NULL
                               : name_container(profile, process));
    return index->count - 1;
}

/* A sentence, or "" if little of the measure is in such code. */
static json_t *explain_unnamed(const struct profile *profile)
{
    static const char *const causes[] = {
        [UNNAMED_STRIPPED] = "is stripped of its symbols",
        [UNNAMED_NO_BUILD_ID] = "is stripped of its symbols",
        [UNNAMED_GENERATED] = "is generated code",
        [UNNAMED_KERNEL_HIDDEN] = "hid its names",
    };
    CLEANUP(unnamed_deinit) struct unnamed unnamed = {0};
    if (unnamed_init(&unnamed, profile))
        return NULL;
    double share = NUMBER(unnamed.value) / NUMBER(MAX(profile->measure.total, 1));
    array_for_each(module, &unnamed.modules)
        if (share >= LEAST_UNNAMED && module->cause != UNNAMED_OTHER)
            return json_sprintf("%.0f%% is in code with no names, as in %s, which %s. "
                                "`ringside report` prints the remedy.",
                                100 * share, profile_text(profile, module->function->module),
                                causes[module->cause]);
    return json_string("");
}

static json_t *describe_tables(const struct page_subject *subject)
{
    const struct profile *profile = subject->profile;
    json_t *functions = json_array();
    array_for_each(function, &profile->functions)
        page_json_append(&functions,
                         json_pack("[ssiii]", profile_text(profile, function->label),
                                   profile_text(profile, function->module), function->kind,
                                   function->is_library, wait_site_can_bear(profile, function)));
    json_t *processes = json_array();
    json_t *containers = json_array();
    CLEANUP(map_deinit) struct map index = {0};
    array_for_each(process, &profile->processes)
        page_json_append(
            &processes,
            json_pack("{sf sf ss ss sf}", "pid", NUMBER(process->pid), "first",
                      NUMBER(process->first), "name", profile_text(profile, process->name),
                      "arguments",
                      subject->with_arguments ? profile_text(profile, process->arguments) : "",
                      "container", NUMBER(list_container(&containers, &index, profile, process))));
    json_t *threads = json_array();
    array_for_each(thread, &profile->threads)
        page_json_append(&threads, json_pack("{sf sf ss}", "process", NUMBER(thread->process),
                                             "tid", NUMBER(thread->tid), "name",
                                             profile_text(profile, thread->name)));
    json_t *sources =
        page_sources_describe(subject->lines, &subject->stream->locations, subject->source);
    const struct profile_filter *filter = &subject->stream->filter;
    /* clang-format off */
    return json_pack("{si so so so so so so sf sf sf sf sf sf}",
                     "frames", filter->has_frames || filter->frames ? (int)filter->frames : -1,
                     "unnamed", explain_unnamed(profile),
                     "functions", functions,
                     "containers", containers,
                     "processes", processes,
                     "threads", threads,
                     "sources", sources,
                     "nodes", NUMBER(profile->nodes.count),
                     "linePaths", NUMBER(subject->lines->paths.count),
                     "entries", NUMBER(profile->entries.count),
                     "cells", NUMBER(profile->timeline.cells.count),
                     "spans", NUMBER(profile->timeline.spans.count),
                     "runs", NUMBER(subject->runs->all.count));
    /* clang-format on */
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
static void put_about(struct buffer *out, json_t *about, json_t *more)
{
    if (json_object_update_new(about, more))
        json_decref(TAKE(about));
    put_json(out, about);
}

static void put_values(struct buffer *out, const struct profile *profile, size_t entry,
                       const struct sums *sums)
{
    array_for_each(measure, &profile->measures)
        buffer_put_uleb(out, measure_value(measure, profile->entries.items[entry].column, sums));
}

static void put_when(struct buffer *out, const struct profile *profile, struct stream_span when)
{
    uint64_t start = MAX(when.start, profile->timeline.origin);
    buffer_put_uleb(out, start - profile->timeline.origin);
    buffer_put_uleb(out, when.end - MIN(when.end, start));
}

/* Writes an entry's cells, which start at `first`, and returns where the next entry's do. */
static size_t put_cells(struct buffer *out, const struct profile *profile, size_t entry,
                        size_t first)
{
    const struct timeline_cell *cells = profile->timeline.cells.items;
    size_t end = first;
    while (end < profile->timeline.cells.count && cells[end].entry == entry)
        end++;
    buffer_put_uleb(out, end - first);
    for (size_t i = first; i < end; i++) {
        buffer_put_uleb(out, cells[i].bucket - (i > first ? cells[i - 1].bucket : 0));
        buffer_put_uleb(out, cells[i].sums.samples);
        put_values(out, profile, entry, &cells[i].sums);
    }
    return end;
}

/* As put_cells. */
static size_t put_spans(struct buffer *out, const struct profile *profile, size_t entry,
                        size_t first)
{
    const struct timeline_span *spans = profile->timeline.spans.items;
    size_t end = first;
    while (end < profile->timeline.spans.count && spans[end].entry == entry)
        end++;
    buffer_put_uleb(out, end - first);
    for (size_t i = first; i < end; i++) {
        put_when(out, profile, spans[i].when);
        put_values(out, profile, entry,
                   &(struct sums){.waited = spans[i].waited, .running = spans[i].running});
    }
    return end;
}

static void put_entries(struct gzip *gzip, const struct profile *profile)
{
    size_t cell = 0;
    size_t span = 0;
    for (size_t index = 0; index < profile->entries.count; index++) {
        const struct profile_entry *entry = &profile->entries.items[index];
        buffer_put_uleb(&gzip->pending, entry->thread);
        buffer_put_uleb(&gzip->pending, entry->node);
        buffer_put_uleb(&gzip->pending, entry->line);
        cell = put_cells(&gzip->pending, profile, index, cell);
        span = put_spans(&gzip->pending, profile, index, span);
        gzip_drain(gzip);
    }
}

void page_data_put(struct gzip *gzip, const struct page_subject *subject)
{
    const struct profile *profile = subject->profile;
    struct buffer *out = &gzip->pending;
    put_about(out, describe_recording(subject, profile->measures.items, profile->measures.count),
              describe_tables(subject));
    for (size_t node = 1; node < profile->nodes.count; node++) {
        buffer_put_uleb(out, node - profile->nodes.items[node].parent);
        buffer_put_uleb(out, profile->nodes.items[node].function);
        gzip_drain(gzip);
    }
    for (size_t path = 1; path < subject->lines->paths.count; path++) {
        buffer_put_uleb(out, path - subject->lines->paths.items[path].parent);
        buffer_put_uleb(out, subject->lines->paths.items[path].site);
        gzip_drain(gzip);
    }
    put_entries(gzip, profile);
    array_for_each(run, &subject->runs->all) {
        buffer_put_uleb(out, run->thread);
        buffer_put_uleb(out, run->node);
        put_when(out, profile, run->when);
        buffer_put_uleb(out, run->seen);
        buffer_put_uleb(out, run->dropped);
        gzip_drain(gzip);
    }
}

void page_data_put_side(struct gzip *gzip, const struct page_subject *subject)
{
    put_about(&gzip->pending, describe_recording(subject, &subject->profile->measure, 1),
              json_pack("{s[] s[] s[]}", "containers", "processes", "threads"));
}

static json_t *describe_changes(const struct changes *changes)
{
    const struct matching *matching = &changes->matching;
    json_t *functions = json_array();
    array_for_each(function, &matching->functions)
        page_json_append(&functions,
                         json_pack("[ssi]", matching_text(matching, function->label),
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
