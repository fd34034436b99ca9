#include "analysis/clock_survey.h"

#include <errno.h>

#include "base/text.h"

/* A recorder reads the clocks once a minute. */
#define LAST_READING_NS (65 * NS_PER_SECOND)
/* Saves and other recordings can lie between a rotated file and the next. */
#define LOOK_AHEAD 8

/* Returns 1 with the next clock record's offset, or 0, or -ENOMEM. Extends the span up to there. */
static int next_offset(struct trace_reader *reader, uint64_t shift, struct clock_span *span,
                       uint64_t *utc_offset)
{
    struct trace_record record;
    struct error unused;
    int status;
    while ((status = trace_reader_next(reader, &record, &unused)) == 1) {
        if (!record.time)
            continue;
        span->start = span->start ? span->start : record.time + shift;
        span->end = MAX(span->end, record.time + shift);
        if (record.type == TRACE_CLOCK) {
            *utc_offset = record.clock.utc - record.clock.monotonic - shift;
            return 1;
        }
    }
    return status == -ENOMEM ? status : 0;
}

static int read_all(struct clock_map *map, struct trace_reader *reader, uint64_t shift)
{
    trace_reader_pass_samples(reader, 0, 0);
    struct clock_span span = {0};
    uint64_t utc_offset;
    int status;
    while ((status = next_offset(reader, shift, &span, &utc_offset)) == 1)
        if (clock_map_follow(map, &span, span.end, utc_offset))
            return -ENOMEM;
    return status || !span.start ? status : clock_map_add(map, span);
}

static int survey(struct clock_map *map, struct trace_reader *reader, uint64_t shift)
{
    struct trace_outline outline;
    if (!trace_reader_skip_to(reader, 0, &outline))
        return read_all(map, reader, shift);
    trace_reader_pass_samples(reader, 0, 0);
    struct clock_span span = {0};
    int status = next_offset(reader, shift, &span, &span.utc_offset);
    trace_reader_skim_from(reader, outline.last_time - MIN(outline.last_time, LAST_READING_NS));
    uint64_t later = span.utc_offset;
    while (status == 1 && !clock_map_is_step(span.utc_offset, later))
        status = next_offset(reader, shift, &span, &later);
    span.end = MAX(span.end, outline.last_time + shift);
    if (status != 1)
        return status || !span.start ? status : clock_map_add(map, span);
    struct error unused;
    status = trace_reader_rewind(reader, "the trace", &unused);
    if (status)
        return status == -ENOMEM ? status : 0;
    return read_all(map, reader, shift);
}

int clock_survey_trace(struct clock_map *map, struct trace_reader *reader)
{
    return survey(map, reader, 0);
}

/* A later file of the same boot that starts with the same offset vouches for this one. */
static bool is_steady(const struct catalog *catalog, const struct catalog_file *file)
{
    if (file->clock_steps || file->was_read_whole)
        return !file->clock_steps;
    size_t left = (size_t)(catalog->files.items + catalog->files.count - file);
    for (const struct catalog_file *later = file + 1; later < file + MIN(left, LOOK_AHEAD); later++)
        if (later->boot == file->boot && later->start >= file->end)
            return !clock_map_is_step(file->utc_offset, later->utc_offset);
    return false;
}

int clock_survey_catalog(struct clock_map *map, const struct catalog *catalog,
                         struct trace_reader *reader)
{
    array_for_each(file, &catalog->files) {
        if (file->left_out)
            continue;
        struct error unused;
        bool is_open =
            !is_steady(catalog, file) && catalog_open_file(reader, file->path, &unused) == 0;
        int status =
            is_open ? survey(map, reader, file->shift) : clock_map_add(map, catalog_span_of(file));
        if (status)
            return status;
    }
    return 0;
}
