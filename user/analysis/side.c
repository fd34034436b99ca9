#include "analysis/side.h"

#include <errno.h>

#include "base/cleanup.h"

/* The trace that is being read. */
struct run {
    bool is_open;
    char target[64]; /* enough of it to tell a command */
    bool has_start;  /* of the command */
    bool has_end;
    bool has_hole;
    uint64_t first_pid;
    double total;
};

static int close_run(struct side *side, const struct run *run)
{
    if (!run->is_open)
        return 0;
    bool is_command = programs_is_command(&side->programs, run->target);
    side->has_commands |= is_command;
    side->has_others |= !is_command;
    if (!is_command || !run->has_start || run->has_hole)
        side->kind = SIDE_PERIOD;
    else if (!run->has_end)
        side->kind = MAX(side->kind, SIDE_CUT_RUNS);
    return array_push(&side->runs, run->total);
}

static uint64_t amount_of(const struct stream_event *event, const struct measure *measure)
{
    if (event->record.type == TRACE_SAMPLE)
        return measure_value(measure, event->column,
                             &(struct sums){.weight = event->record.sample.weight});
    if (event->record.type != TRACE_WAIT)
        return 0;
    struct sums time = {.waited = stream_span_length(event->blocked) +
                                  stream_span_length(event->runnable),
                        .running = stream_span_length(event->running)};
    return measure_value(measure, MEASURE_MAIN_COLUMN, &time);
}

static void note_status(struct side *side, uint64_t status)
{
    if (side->status_count == 0 || (side->status_count == 1 && status != side->statuses[0]))
        side->statuses[side->status_count++] = status;
}

static int follow_run(struct side *side, struct run *run, const struct trace_record *record)
{
    switch (record->type) {
    case TRACE_START:
        if (close_run(side, run))
            return -ENOMEM;
        /* A daemon's trace can begin at any time; it has the start if it has the command's exec. */
        *run = (struct run){.is_open = !trace_text_is(record->start.event, "snapshot"),
                            .has_start = !record->start.recording.size};
        if (record->start.target.size)
            memcpy(run->target, record->start.target.data,
                   MIN(record->start.target.size, sizeof(run->target) - 1));
        break;
    case TRACE_PROCESS:
        run->first_pid = run->first_pid ? run->first_pid : record->process.pid;
        break;
    case TRACE_EXEC:
        run->has_start |= record->exec.pid == run->first_pid;
        break;
    case TRACE_PAUSE:
    case TRACE_SETTINGS:
        run->has_hole = true;
        break;
    case TRACE_STOP:
        run->has_end = trace_text_is(record->stop.reason, "command ended") ||
                       trace_text_is(record->stop.reason, "targets ended");
        if (run->has_end && record->stop.has_status)
            note_status(side, record->stop.status);
        break;
    default:
        break;
    }
    return 0;
}

static int read_events(struct side *side, struct profile_builder *builder, struct error *error)
{
    struct run run = {0};
    struct stream_event event;
    int status;
    while ((status = stream_next(side->stream, &event, error)) == 1) {
        programs_follow(&side->programs, side->stream, &event);
        if (follow_run(side, &run, &event.record) || profile_builder_add(builder, &event))
            return error_system(error, -ENOMEM, "read the trace");
        run.total += (double)amount_of(&event, &side->stream->choice.measure);
    }
    if (status)
        return status;
    programs_follow(&side->programs, side->stream, NULL);
    if (close_run(side, &run) || profile_builder_finish(builder))
        return error_system(error, -ENOMEM, "read the trace");
    return 0;
}

int side_load(struct side *side, struct trace_paths paths, const struct profile_filter *filter,
              struct error *error)
{
    int status = stream_open(paths, filter, &side->stream, error);
    if (status)
        return status;
    struct profile_builder *builder;
    if (profile_builder_create(&side->profile, side->stream, &builder))
        return error_system(error, -ENOMEM, "read the trace");
    status = read_events(side, builder, error);
    profile_builder_destroy(builder);
    if (!side->has_commands || !wanted_range_is_all(&filter->range))
        side->kind = SIDE_PERIOD;
    return status;
}

void side_deinit(struct side *side)
{
    profile_deinit(&side->profile);
    stream_close(TAKE(side->stream));
    programs_deinit(&side->programs);
    array_free(&side->runs);
}
