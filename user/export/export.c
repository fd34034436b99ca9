#include "export/export.h"

#include <errno.h>
#include <strings.h>

#include "base/cleanup.h"
#include "base/shortage.h"

#define FORMAT_ROW(write, name, binary, for_stores, ...) \
    {name, {__VA_ARGS__}, binary, for_stores, write},
static const struct export_format formats[] = {EACH_FORMAT(FORMAT_ROW)};

const struct export_format *export_find_format(const char *name, struct error *error)
{
    CLEANUP(buffer_deinit) struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (strcmp(name, formats[i].name) == 0)
            return &formats[i];
        buffer_printf(&known, "%s%s", i ? ", " : "", formats[i].name);
    }
    error_format(error, "there is no format '%s'; choose from %s", name, buffer_text(&known));
    return NULL;
}

static bool ends_with(const char *path, const char *ending)
{
    return ending && strlen(path) >= strlen(ending) &&
           strcasecmp(path + strlen(path) - strlen(ending), ending) == 0;
}

const struct export_format *export_format_of_file(const char *path, struct error *error)
{
    CLEANUP(buffer_deinit) struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        for (size_t j = 0; j < COUNT_OF(formats[i].endings); j++)
            if (ends_with(path, formats[i].endings[j]))
                return &formats[i];
        buffer_printf(&known, "%s%s", i ? ", " : "", formats[i].endings[0]);
    }
    error_format(error, "export needs --format, or after -o a name that ends in one of %s",
                 buffer_text(&known));
    return NULL;
}

int export_begin(struct export_job *job)
{
    job->shortages = shortage_count();
    job->measure = &job->stream->choice.measure;
    return profile_builder_create(&job->profile, job->stream, &job->builder);
}

int export_end(struct export_job *job, int status)
{
    if (status == 0 && shortage_count() != job->shortages)
        status = -ENOMEM;
    return status && !job->read_failed ? error_system(job->error, status, "export the trace")
                                       : status;
}

int export_write(const struct export_format *format, struct export_job *job, FILE *out)
{
    int status = export_begin(job);
    if (status == 0)
        status = format->write(job, out);
    return export_end(job, status);
}

void export_job_deinit(struct export_job *job)
{
    profile_builder_destroy(TAKE(job->builder));
    profile_deinit(&job->profile);
    programs_deinit(&job->programs);
    if (job->budget)
        budget_adjust(job->budget, &job->charged, 0);
}

/*
 * Each size covers a table's entry, its index and what a format adds for it. A small job is never
 * refused, so that a large one cannot starve it.
 */
static int charge(struct export_job *job)
{
    const struct locations *locations = &job->stream->locations;
    const struct profile *profile = &job->profile;
    budget_adjust(
        job->budget, &job->charged,
        56 * (locations->paths.count + profile->nodes.count + timeline_size(&profile->timeline)) +
            job->format_bytes + 256 * (locations->all.count + profile->entries.count) +
            2 * locations->text.size);
    return budget_has_room(job->budget, 0) || job->charged <= job->budget->limit / 8 ? 0 : -E2BIG;
}

/*
 * Whether the trace has declared all the measures that it will. That is so before anything is
 * written, unless a daemon or a later file could still add one.
 */
static bool has_all_measures(const struct export_job *job, const struct trace_record *record)
{
    const struct summary *summary = &job->stream->summary;
    if (!record->time || trace_measures_may_follow(record->type))
        return false;
    return job->options.needs_measure_at_once ||
           (!summary->listed && !(summary->recording && *summary->recording));
}

static int read_event(struct export_job *job, struct stream_event *event)
{
    struct stream *stream = job->stream;
    int status = stream_next(stream, event, job->error);
    if (status < 0 || job->has_measure || (status == 1 && !has_all_measures(job, &event->record)))
        return status;
    job->has_measure = true;
    int fault = choice_check(&stream->choice, &stream->summary, job->error);
    return fault ? fault : status;
}

static int finish_profile(struct export_job *job)
{
    int status = profile_builder_finish(job->builder);
    if (status == 0)
        job->measure = &job->profile.measures.items[job->profile.chosen];
    return status;
}

int export_next(struct export_job *job, struct stream_event *event)
{
    int status = read_event(job, event);
    job->read_failed = status < 0;
    if (status < 0)
        return status;
    if (!job->options.arguments)
        programs_follow(&job->programs, job->stream, status ? event : NULL);
    int added = status ? profile_builder_add(job->builder, event) : finish_profile(job);
    if (!added && job->budget)
        added = charge(job);
    return added ? added : status;
}

int export_read_all(struct export_job *job)
{
    struct stream_event event;
    int status;
    while ((status = export_next(job, &event)) == 1)
        continue;
    return status;
}

void export_put_target(const struct export_job *job, const char *target, struct buffer *out)
{
    if (!target)
        return;
    if (job->options.arguments)
        buffer_put_text(out, target);
    else
        programs_put_target(&job->programs, job->stream, target, out);
}

bool export_has_measure(const struct export_job *job, const struct measure *measure)
{
    return !job->options.one_measure || measure == job->measure;
}

bool export_is_same_key(const char *left, const char *right)
{
    while (*left && *right && (*left == *right || (strchr("._", *left) && strchr("._", *right))))
        left++, right++;
    return !*left && !*right;
}

const char *export_label_value(const struct export_job *job, const char *key)
{
    for (size_t i = 0; i < job->options.label_count; i++)
        if (export_is_same_key(job->options.labels[i].key, key))
            return job->options.labels[i].value;
    return NULL;
}

void export_put_type_name(const struct measure *measure, char dash, struct buffer *out)
{
    for (const char *name = measure_type_name(measure); *name; name++)
        buffer_put(out, *name == '-' ? &dash : name, 1);
}
