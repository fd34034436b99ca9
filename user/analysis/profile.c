#include "analysis/profile.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"

static int add_events(struct profile_builder *builder, struct stream *stream, struct error *error)
{
    struct stream_event event;
    int status;
    while ((status = stream_next(stream, &event, error)) == 1)
        if (profile_builder_add(builder, &event))
            return error_system(error, -ENOMEM, "read the trace");
    if (status == 0 && profile_builder_finish(builder))
        return error_system(error, -ENOMEM, "read the trace");
    return status;
}

int profile_load(struct profile *profile, struct trace_paths paths,
                 const struct profile_filter *filter, struct error *error)
{
    struct stream *stream = NULL;
    struct profile_builder *builder = NULL;
    int status = stream_open(paths, filter, &stream, error);
    if (status == 0)
        status = profile_builder_create(profile, stream, &builder)
                     ? error_system(error, -ENOMEM, "read the trace")
                     : add_events(builder, stream, error);
    profile_builder_destroy(builder);
    stream_close(stream);
    return status;
}

void profile_deinit(struct profile *profile)
{
    timeline_deinit(&profile->timeline);
    summary_deinit(&profile->summary);
    buffer_deinit(&profile->text);
    array_free(&profile->functions);
    array_free(&profile->nodes);
    array_free(&profile->processes);
    array_free(&profile->threads);
    array_free(&profile->lines);
    array_free(&profile->entries);
    array_free(&profile->wakeups);
    array_free(&profile->labels);
    task_kinds_deinit(&profile->tasks);
}

struct profile_amount *profile_sum_by_node(const struct profile *profile, enum measure measure)
{
    struct profile_amount *sums = calloc(profile->nodes.count, sizeof(*sums));
    if (!sums)
        return NULL;
    array_for_each(entry, &profile->entries) {
        sums[entry->node].value += entry->value[measure];
        sums[entry->node].samples += entry->samples;
        sums[entry->node].squares += entry->squares;
    }
    return sums;
}

void profile_share_out_over_time(struct profile *profile)
{
    const struct profile_entry *entry = NULL;
    uint64_t weight = 0;
    uint64_t given = 0;
    array_for_each(cell, &profile->timeline.cells) {
        if (entry != &profile->entries.items[cell->entry])
            weight = given = 0;
        entry = &profile->entries.items[cell->entry];
        weight += cell->wall_weight;
        uint64_t due = measure_share(entry->value[MEASURE_WALL] - entry->value[MEASURE_OFF_CPU],
                                     weight, entry->wall_weight);
        cell->value[MEASURE_WALL] += cell->value[MEASURE_OFF_CPU] + due - given;
        given = due;
    }
}

void profile_warn_of_omissions(const struct profile *profile, enum measure measure)
{
    const struct summary *summary = &profile->summary;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    if (!profile->with_heading && (summary->repeats.samples || summary->repeats.waiting) &&
        summary_explain_repeats(summary, &text))
        log_notice("left out, since the traces overlap: %s", buffer_text(&text));
    text.size = 0;
    if (measure != MEASURE_OFF_CPU && summary_explain_events(summary, &text))
        log_warning("%s", buffer_text(&text));
    if (measure != MEASURE_CPU && summary->off_cpu && summary->waits_are_partial)
        log_warning("--off-cpu was not always on, and %s covers only the time when it was",
                    measure_name(measure));
    if (summary->task_records_lost && (measure != MEASURE_CPU || profile->with_tasks))
        log_warning("%s records of async tasks found the output's queue full, so their counts and "
                    "waits are too low; raise --memory",
                    text_count(summary->task_records_lost).text);
    if (summary->task_events.lost)
        log_warning("%s events of async tasks were lost, so some samples have no logical stack",
                    text_count(summary->task_events.lost).text);
}

const char *profile_explain_empty(const struct profile *profile, enum measure measure)
{
    if (measure != MEASURE_CPU && !summary_has_waits(&profile->summary))
        return "the trace has no waits; record with --off-cpu";
    if (profile->starts_too_late)
        return "the trace ends before --from, which counts from its start";
    if (measure != MEASURE_CPU)
        return profile->summary.waits || profile->summary.partial || profile->summary.async
                   ? "no wait matches the filters"
                   : "no thread waited";
    if (profile->summary.totals.samples)
        return "no sample matches the filters";
    if (profile->summary.waits)
        return "the trace has no CPU samples, but it has waits; try --measure off-cpu";
    if (profile->summary.totals.lost)
        return "every sample was lost; raise --ring-size";
    return "the trace has no samples: the target was idle, or ended within one sampling period; "
           "record for longer, or raise -F";
}
