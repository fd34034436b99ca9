#include "analysis/profile.h"

#include <errno.h>
#include <fcntl.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "os/file.h"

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
    measure_list_deinit(&profile->measures);
    buffer_deinit(&profile->omissions);
    buffer_deinit(&profile->too_late);
}

void profile_add_amount(const struct profile *profile, const struct profile_entry *entry,
                        struct profile_amount *amount)
{
    amount->value += profile_value(profile, entry);
    if (entry->column != profile->measure.column)
        return;
    amount->samples += entry->sums.samples;
    amount->squares += entry->squares;
}

struct profile_amount *profile_sum_by_node(const struct profile *profile)
{
    struct profile_amount *sums = calloc(profile->nodes.count, sizeof(*sums));
    if (!sums)
        return NULL;
    array_for_each(entry, &profile->entries)
        profile_add_amount(profile, entry, &sums[entry->node]);
    return sums;
}

int profile_take_measures(struct profile *profile, const struct stream *stream)
{
    const struct choice *choice = &stream->choice;
    profile->measure_status = choice_check(choice, &stream->summary, &profile->measure_error);
    choice_explain_omissions(choice, &stream->summary, &profile->omissions);
    ssize_t chosen = choice_list(choice, &stream->summary, &profile->measures);
    if (chosen < 0 || profile->omissions.failed)
        return -ENOMEM;
    profile->chosen = (size_t)chosen;
    return 0;
}

void profile_add_up_measures(struct profile *profile)
{
    array_for_each(entry, &profile->entries) {
        array_for_each(measure, &profile->measures) {
            measure->total += measure_value(measure, entry->column, &entry->sums);
            measure->samples += measure_samples(measure, entry->column, &entry->sums);
        }
    }
    array_for_each(measure, &profile->measures) {
        if (measure == &profile->measures.items[profile->chosen])
            profile->measure = *measure;
        if (measure_is_sampled(measure) && measure->column == MEASURE_MAIN_COLUMN)
            profile->shown = *measure;
    }
}

int profile_check_range(struct profile *profile)
{
    const struct summary *summary = &profile->summary;
    if (summary->range.from <= summary_duration(summary))
        return 0;
    CLEANUP(buffer_deinit) struct buffer times = {0};
    bool has_clock = summary_put_range(summary, &times);
    buffer_printf(&profile->too_late,
                  "the trace ends before --from, which counts from its start; it covers %.2f s%s%s",
                  (double)summary_duration(summary) / NS_PER_SECOND, has_clock ? ", " : "",
                  buffer_text(&times));
    buffer_put(&profile->too_late, "", 1);
    return profile->too_late.failed ? -ENOMEM : 0;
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
        weight += cell->sums.wall_weight;
        uint64_t due = measure_share(entry->sums.running, weight, entry->sums.wall_weight);
        cell->sums.running += due - given;
        given = due;
    }
}

void profile_warn_of_omissions(const struct profile *profile)
{
    const struct measure *measure = &profile->measure;
    const struct summary *summary = &profile->summary;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    if (!profile->with_heading && (summary->repeats.samples || summary->repeats.waiting) &&
        summary_explain_repeats(summary, &text))
        log_notice("left out, since the traces overlap: %s", buffer_text(&text));
    if ((measure_is_sampled(measure) || measure_has_running(measure)) && profile->omissions.size)
        log_warning("%.*s", (int)profile->omissions.size, (const char *)profile->omissions.data);
    if (measure_has_waits(measure) && summary->off_cpu && summary->waits_are_partial)
        log_warning("--off-cpu was not always on, and %s covers only the time when it was",
                    measure->name);
    if (measure_has_waits(measure) && summary->off_cpu &&
        summary->progress.ending == TRACE_CUT_SHORT)
        log_warning("waits that had not ended where the trace breaks off are missing; for a file "
                    "that a daemon is writing, run `ringside ctl flush` first");
    if (summary->task_records_lost && (measure_has_waits(measure) || profile->with_tasks))
        log_warning("%s records of async tasks found the output's queue full, so their counts and "
                    "waits are too low; raise --memory",
                    text_count(summary->task_records_lost).text);
    if (summary->task_events.lost)
        log_warning("%s events of async tasks were lost, so some samples have no logical stack",
                    text_count(summary->task_events.lost).text);
}

bool profile_put_other_measures(const struct profile *profile, struct buffer *out)
{
    size_t events = 0;
    array_for_each(measure, &profile->measures)
        events += measure_is_sampled(measure);
    if (events < 2)
        return false;
    const char *separator = "";
    for (size_t i = 0; i < profile->measures.count; i++) {
        if (i == profile->chosen)
            continue;
        buffer_printf(out, "%s%s", separator, profile->measures.items[i].name);
        separator = ", ";
    }
    return true;
}

/* False where that is not known. */
static bool was_on_in_range(const struct summary *summary, const struct measure *measure)
{
    return (measure->frequency || measure->period) && !summary->range.from && !summary->range.to;
}

const char *profile_explain_empty(const struct profile *profile, const struct measure *measure)
{
    if (measure_has_waits(measure) && !summary_has_waits(&profile->summary))
        return "the trace has no waits; record with --off-cpu";
    if (profile->too_late.size)
        return (const char *)profile->too_late.data;
    if (measure_has_waits(measure))
        return profile->summary.waits || profile->summary.partial || profile->summary.async
                   ? "no wait matches the filters"
                   : "no thread waited";
    if (profile->summary.totals.samples && !measure->samples_in_range &&
        profile->summary.declared.events.count > 1)
        return was_on_in_range(&profile->summary, measure)
                   ? "that event was never sampled; a lower -c catches rare ones"
                   : "the samples in the range, if any, are of other events";
    if (profile->summary.totals.samples)
        return "no sample matches the filters";
    if (profile->summary.waits)
        return "the trace has no CPU samples, but it has waits; try --measure off-cpu";
    if (profile->summary.totals.lost)
        return "every sample was lost; raise --ring-size";
    if (profile->summary.progress.ending != TRACE_CLOSED)
        return "the trace has no samples before the place where it breaks off; if the target was "
               "nearly idle, raise -F";
    return "the trace has no samples: the target was idle, or ended within one sampling period; "
           "record for longer, or raise -F";
}

bool profile_has_containers(const struct profile *profile)
{
    char own[4096] = "";
    AUTO_CLOSE int fd = open("/proc/self/cgroup", O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        file_read_all(fd, own, sizeof(own) - 1);
    array_for_each(entry, &profile->entries) {
        const struct profile_thread *thread = &profile->threads.items[entry->thread];
        size_t id = profile->processes.items[thread->process].home[HOME_CONTAINER];
        if (id && !strstr(own, profile_text(profile, id)))
            return true;
    }
    return false;
}
