#include "analysis/profile.h"

#include <errno.h>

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

int profile_load(struct profile *profile, const char *path, const struct profile_filter *filter,
                 struct error *error)
{
    struct stream *stream = NULL;
    struct profile_builder *builder = NULL;
    int status = stream_open(path, filter, &stream, error);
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

const char *profile_explain_empty(const struct profile *profile, enum measure measure)
{
    if (measure != MEASURE_CPU && !profile->summary.off_cpu)
        return "the trace has no waits; record with --off-cpu";
    if (profile->starts_too_late)
        return "the trace ends before --from, which counts from its start";
    if (measure != MEASURE_CPU)
        return profile->summary.waits || profile->summary.partial ? "no wait matches the filters"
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
