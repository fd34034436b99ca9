#include "analysis/series.h"

#include <errno.h>
#include <inttypes.h>

#include "analysis/clock_survey.h"
#include "analysis/overlap.h"
#include "base/cleanup.h"

static void prepare(struct series *series, const struct series_options *options,
                    struct summary *summary)
{
    *series = (struct series){.summary = summary, .options = *options, .in_file = true};
    series->range = (struct summary_range){options->range.from, options->range.to};
    summary->range = series->range;
}

int series_adopt(struct series *series, int fd, const struct series_options *options,
                 struct summary *summary, struct error *error)
{
    prepare(series, options, summary);
    int status = trace_reader_adopt(fd, "the recording", &series->reader, error);
    if (status == 0 && !wanted_range_is_plain(&options->range))
        return error_set(error, -EINVAL, "a live recording takes only offsets from its start");
    return status;
}

/* Call once the summary has the clock map. */
static int find_range(struct series *series, struct error *error)
{
    struct summary *summary = series->summary;
    /* A trace with no record is left for reading to explain. */
    if (summary->clocks.spans.count == 0)
        return 0;
    summary->clocks_are_whole = true;
    int status =
        wanted_range_resolve(&series->options.range, &summary->clocks, &series->range, error);
    summary->range = series->range;
    return status;
}

static int open_alone(struct series *series, struct trace_paths paths, struct error *error)
{
    const char *path = paths.items[0];
    if (wanted_range_is_plain(&series->options.range))
        return trace_reader_open(path, paths.limits, &series->reader, error);
    int status = trace_reader_open_for_rewind(path, paths.limits, &series->reader, error);
    if (status)
        return status;
    if (clock_survey_trace(&series->summary->clocks, series->reader))
        return error_system(error, -ENOMEM, "read the trace");
    status = find_range(series, error);
    if (status)
        return status;
    return trace_reader_rewind(series->reader, path, error);
}

/* Offsets count from the first file, so that one stays. */
static bool is_needless_and_unfinished(const struct catalog_file *file, const void *summary)
{
    return file->is_unfinished && file->start != ((const struct summary *)summary)->first_time &&
           !summary_range_meets(summary, file->start, file->end);
}

static int find_range_in_catalog(struct series *series, struct error *error)
{
    if (clock_survey_catalog(&series->summary->clocks, &series->catalog, series->reader))
        return error_system(error, -ENOMEM, "read the trace");
    int status = find_range(series, error);
    catalog_remove(&series->catalog, is_needless_and_unfinished, series->summary);
    return status;
}

int series_init(struct series *series, struct trace_paths paths,
                const struct series_options *options, struct summary *summary, struct error *error)
{
    prepare(series, options, summary);
    if (catalog_is_needless(paths))
        return open_alone(series, paths, error);
    /* A clock time, or one from the end, may well be in the file that is still being written. */
    bool is_plain = wanted_range_is_plain(&options->range);
    struct catalog_options listing = {.with_unfinished = !is_plain};
    series->in_file = false;
    series->limits = paths.limits;
    int status = trace_reader_create(paths.limits, &series->reader)
                     ? error_system(error, -ENOMEM, "read the trace")
                     : catalog_init(&series->catalog, paths, listing, series->reader, error);
    if (status)
        return status;
    summary->listed = true;
    array_for_each(file, &series->catalog.files)
        if (!file->left_out && !summary->first_time)
            summary->first_time = summary->last_time = file->start;
    return is_plain ? 0 : find_range_in_catalog(series, error);
}

void series_deinit(struct series *series)
{
    trace_reader_close(TAKE(series->reader));
    overlap_destroy(TAKE(series->overlap));
    catalog_deinit(&series->catalog);
}

bool series_is_outside_range(const struct series *series, const struct catalog_file *file)
{
    return file->closed && !summary_range_meets(series->summary, file->start, file->end);
}

/* The reader has just opened it. Errors are -ENOMEM. */
static int enter_file(struct series *series, const struct catalog_file *file)
{
    series->in_file = true;
    series->partial = series->needless = series_is_outside_range(series, file);
    series->boot = file->boot;
    series->file_end = file->end;
    series->shift = series->options.verbatim ? 0 : file->shift;
    series->overlaps = file->overlaps && !series->needless && !series->options.verbatim;
    if (!series->overlaps)
        return 0;
    if (!series->overlap &&
        overlap_create(&series->catalog, series->summary, series->limits, &series->overlap))
        return -ENOMEM;
    return overlap_begin_file(series->overlap, file);
}

/* Returns 0 with the next file open, or with the series ended; or -ENOMEM. */
static int open_next(struct series *series)
{
    struct catalog *catalog = &series->catalog;
    while (series->next < catalog->files.count) {
        const struct catalog_file *file = &catalog->files.items[series->next++];
        series->summary->repeats.copies += file->left_out;
        if (file->left_out)
            continue;
        series->outline = (struct trace_outline){.totals = file->totals, .last_time = file->end};
        series->summary->repeats.are_in_totals |=
            file->overlaps && series_is_outside_range(series, file);
        /* The first is opened in any case, for what its start and its clock say. */
        if (series_is_outside_range(series, file) && series->summary->files) {
            series->summary->file.span = catalog_span_of(file);
            series->summary->off_cpu |= file->off_cpu;
            series->summary->async |= file->async;
            if ((file->off_cpu || file->async) &&
                declared_add_standard_waits(&series->summary->declared))
                return -ENOMEM;
            if (summary_end_file(series->summary, &(struct trace_progress){.ending = TRACE_CLOSED},
                                 &series->outline))
                return -ENOMEM;
            continue;
        }
        struct error cause;
        int status = catalog_open_file(series->reader, file->path, &cause);
        if (status == 0)
            return enter_file(series, file);
        if (status == -ENOMEM)
            return status;
        catalog_give_up(catalog, file, status, &cause);
    }
    series->summary->boots = catalog->boots;
    summary_finish(series->summary, catalog->unreadable);
    series->ended = true;
    return 0;
}

/* `fault` is NULL unless reading failed. Errors are -ENOMEM. */
static int close_file(struct series *series, bool early, const struct error *fault)
{
    struct trace_progress progress = *trace_reader_progress(series->reader);
    if (fault && !progress.gaps)
        progress.damaged_at = progress.bytes;
    progress.ending = fault || progress.gaps ? TRACE_DAMAGED
                      : early                ? TRACE_CLOSED
                                             : progress.ending;
    int status =
        summary_end_file(series->summary, &progress, series->partial ? &series->outline : NULL);
    series->in_file = series->partial = series->may_skip = false;

    struct catalog *catalog = &series->catalog;
    if (!series->summary->listed || progress.ending == TRACE_CLOSED)
        return status;
    const char *path = catalog->files.items[series->next - 1].path;
    catalog->unreadable += progress.ending == TRACE_DAMAGED;
    if (fault)
        catalog_warn(catalog, "%s: %s", path, fault->text);
    else if (progress.ending == TRACE_DAMAGED)
        catalog_warn(catalog, "%s is damaged after byte %" PRIu64, path, progress.damaged_at);
    else
        catalog_warn(catalog, "%s was not closed; it was read up to its last whole chunk", path);
    return status;
}

static void move_to_first_clock(struct trace_record *record, uint64_t shift)
{
    record->time += record->time ? shift : 0;
    if (record->type == TRACE_CLOCK)
        record->clock.monotonic += shift;
    else if (record->type == TRACE_SNAPSHOT)
        record->snapshot.taken_at += shift;
}

static void skip_ahead(struct series *series)
{
    series->may_skip = false;
    const struct summary_range *range = &series->range;
    if (!series->options.skip || !(range->from || range->to) || series->partial || series->overlaps)
        return;
    uint64_t from = series->summary->first_time + range->from;
    uint64_t own = from > series->summary->file.start ? from - series->shift : 0;
    series->partial =
        trace_reader_skip_to(series->reader, series->may_jump ? own : 0, &series->outline);
    series->outline.last_time += series->shift;
    uint64_t to = series->summary->first_time + range->to;
    if (series->partial)
        trace_reader_pass_samples(series->reader, own,
                                  range->to && to > series->summary->file.start ? to - series->shift
                                                                                : UINT64_MAX);
}

static bool is_past_range(const struct series *series, const struct trace_record *record)
{
    uint64_t to = series->range.to;
    return series->partial && series->may_jump && series->options.skip == SERIES_SKIP_OUTSIDE &&
           to && record->time >= series->summary->first_time + to;
}

/* Returns 1 and the current file's next record that is not left out, or 0, or an error. */
static int read_record(struct series *series, struct trace_record *record, struct error *error)
{
    if (series->overlaps && overlap_take_rest(series->overlap, record))
        return 1;
    for (;;) {
        int status = trace_reader_next(series->reader, record, error);
        if (status == 1 && series->shift)
            move_to_first_clock(record, series->shift);
        if (status != 1 || !series->overlaps)
            return status;
        status = overlap_take(series->overlap, record);
        if (status)
            return status < 0 ? error_system(error, status, "read the trace") : 1;
    }
}

int series_next(struct series *series, struct trace_record *record, struct error *error)
{
    while (!series->ended) {
        if (!series->in_file) {
            if (open_next(series))
                return error_system(error, -ENOMEM, "read the trace");
            continue;
        }
        bool has_enough = series->needless && series->summary->utc_offset;
        int status = has_enough ? 0 : read_record(series, record, error);
        if (status == -ENOMEM || (status < 0 && !series->summary->listed))
            return status;
        if (status <= 0 || is_past_range(series, record)) {
            if (close_file(series, has_enough || status == 1, status < 0 ? error : NULL))
                return error_system(error, -ENOMEM, "read the trace");
            continue;
        }
        if (summary_add(series->summary, record, series->reader))
            return error_system(error, -ENOMEM, "read the trace");
        if (record->type == TRACE_START) {
            series->may_skip = true;
            series->may_jump = !record->start.recording.size;
        } else if (series->may_skip && !trace_measures_may_follow(record->type)) {
            skip_ahead(series);
        }
        return 1;
    }
    return 0;
}

int series_summarize(struct summary *summary, struct trace_paths paths, struct error *error)
{
    CLEANUP(series_deinit) struct series series;
    int status = series_init(&series, paths, &(struct series_options){0}, summary, error);
    if (status)
        return status;
    struct trace_record record;
    while ((status = series_next(&series, &record, error)) == 1)
        continue;
    return status;
}
