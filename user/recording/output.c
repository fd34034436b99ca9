#include <errno.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "output/describe.h"
#include "recording/outputs.h"
#include "sources/offcpu/waits.h"

/* For a trace that begins with a rundown, which alone can be larger than the size to cut at. */
#define MIN_SURVEYED_NS (500 * NS_PER_MS)

struct output {
    struct outputs *owner;
    struct output_options options;
    uint64_t bit;
    struct queue *queue;
    struct survey survey;
    uint64_t cuts;
    uint64_t cut_due;
    uint64_t may_fill_at;
    bool wants_cut;
    struct queue_sync wanted; /* the last ticket given out */
    uint64_t sent_ticket;
};

static bool is_open(const struct output *output)
{
    return output->owner->open & output->bit;
}

static void push_start(const struct output *output, uint64_t time)
{
    const struct outputs *owner = output->owner;
    struct trace_settings now = capture_settings(&owner->capture);
    struct trace_start start = {now.event,          now.frequency,
                                now.period,         now.unwind,
                                now.target,         .off_cpu = now.off_cpu,
                                .async = now.async, .recording = trace_text(owner->name)};
    struct utsname system;
    describe_host(&start, &system);
    struct engine *engine = owner->capture.engine;
    engine_push_record(engine, time, output->bit,
                       &(struct trace_record){.type = TRACE_START, .start = start});
    if (owner->pause)
        engine_push_record(engine, time, output->bit,
                           &(struct trace_record){.type = TRACE_PAUSE, .pause = {owner->pause}});
}

/*
 * Holds the merge, and reads what a trace's edge needs. All that is pushed at the time returned
 * stays together, so no sample can fall between two traces, or before a start record.
 */
static uint64_t begin_edge(const struct output *output, struct buffer *waits)
{
    const struct capture *capture = &output->owner->capture;
    struct engine *engine = capture->engine;
    engine_hold(engine);
    if (capture->enabled && capture->options.sources.offcpu.enabled)
        waits_read(engine, capture->slot, waits);
    engine_push_counters(engine, engine_control_source(engine), capture->slot, output->bit);
    uint64_t time = clock_now();
    if (capture->enabled && capture->options.sources.tasks.enabled)
        engine_push(engine, time, MESSAGE_TASK_EDGE, capture->slot, 0, 0);
    return time;
}

static void survey(struct output *output, enum survey_reason reason)
{
    survey_begin(&output->survey, &output->owner->capture, output->bit, output->queue, reason);
}

static void destroy(struct output *output)
{
    queue_destroy(output->queue);
    storage_destroy(output->options.storage);
    free(output);
}

int outputs_add(struct outputs *outputs, const struct output_options *options,
                struct output **result)
{
    struct engine *engine = outputs->capture.engine;
    struct output *output = options->storage ? malloc(sizeof(*output)) : NULL;
    if (!output) {
        storage_destroy(options->storage);
        return -ENOMEM;
    }
    *output = (struct output){.owner = outputs,
                              .options = *options,
                              .bit = ~engine->taken_outputs & (engine->taken_outputs + 1),
                              .cut_due = clock_now() + options->cut_every};
    struct queue_options queue = {.storage = options->storage,
                                  .cpu_count = engine->sizes.cpu_count,
                                  .budget = &engine->budget,
                                  .kallsyms = engine->kallsyms,
                                  .queue_limit = options->queue_limit,
                                  .intern_limit = options->intern_limit,
                                  .full_size = options->cut_size,
                                  .wakeup = engine->wakeup,
                                  .opens_at_once = options->opens_at_once,
                                  .syncs_at_end = options->syncs_at_end};
    int status = output->bit ? array_reserve(&outputs->all, 1) : -EBUSY;
    status = status ? status : queue_create(&queue, &output->queue);
    if (status) {
        destroy(output);
        return status;
    }
    outputs->all.items[outputs->all.count++] = output;
    engine->taken_outputs |= output->bit;
    outputs->open |= output->bit;

    CLEANUP(buffer_deinit) struct buffer waits = {0};
    uint64_t time = begin_edge(output, &waits);
    engine_push(engine, time, MESSAGE_OPEN, outputs->capture.slot, output->bit, 0)->queue =
        output->queue;
    waits_push(engine, time, &waits);
    push_start(output, time);
    engine_release(engine);
    survey(output, SURVEY_START);
    *result = output;
    return 0;
}

void outputs_remove(struct outputs *outputs, struct output *output)
{
    array_for_each(place, &outputs->all)
        if (*place == output)
            *place = outputs->all.items[--outputs->all.count];
    outputs->capture.engine->taken_outputs &= ~output->bit;
    destroy(output);
}

/* `kind` is MESSAGE_CUT or MESSAGE_CLOSE. */
static void end_trace(struct output *output, enum message_kind kind, const char *reason)
{
    struct capture *capture = &output->owner->capture;
    struct engine *engine = capture->engine;
    survey_end(&output->survey);
    capture_admit_losses(capture, output->owner->open);
    CLEANUP(buffer_deinit) struct buffer waits = {0};
    uint64_t time = begin_edge(output, &waits);
    waits_push(engine, time, &waits);
    if (reason)
        engine_push_record(
            engine, time, output->bit,
            &(struct trace_record){.type = TRACE_STOP, .stop = {.reason = trace_text(reason)}});
    engine_push(engine, time, kind, capture->slot, output->bit, 0);
    if (kind == MESSAGE_CUT)
        push_start(output, time);
    else
        output->owner->open &= ~output->bit;
    engine_release(engine);
}

void output_close(struct output *output, const char *reason)
{
    if (is_open(output))
        end_trace(output, MESSAGE_CLOSE, reason);
}

void outputs_close(struct outputs *outputs)
{
    array_for_each(output, &outputs->all)
        output_close(*output, NULL);
}

/* Returns when a cut is next due. */
static uint64_t cut_if_due(struct output *output)
{
    const struct output_options *options = &output->options;
    struct queue_progress progress = queue_progress(output->queue);
    /* While the last one is still in the queue, as behind a stalled output, there is no other. */
    if (progress.traces < output->cuts)
        return UINT64_MAX;
    uint64_t now = clock_now();
    bool timely = options->cut_every && now >= output->cut_due;
    bool full = options->cut_size && progress.trace_bytes >= options->cut_size;
    if (timely || output->wants_cut || (full && now >= output->may_fill_at)) {
        end_trace(output, MESSAGE_CUT, "rotated");
        output->cuts++;
        output->wants_cut = false;
        bool on_time = timely && now - output->cut_due < options->cut_every / 2;
        output->cut_due = (on_time ? output->cut_due : now) + options->cut_every;
        if (options->surveys_each)
            survey(output, SURVEY_START);
    }
    uint64_t due = options->cut_every ? output->cut_due : UINT64_MAX;
    return full && now < output->may_fill_at ? MIN(due, output->may_fill_at) : due;
}

static void sync_if_wanted(struct output *output)
{
    if (output->survey.capture || output->wants_cut || output->sent_ticket == output->wanted.ticket)
        return;
    const struct capture *capture = &output->owner->capture;
    struct engine *engine = capture->engine;
    engine_hold(engine);
    engine_push_counters(engine, engine_control_source(engine), capture->slot, output->bit);
    engine_push(engine, clock_now(), MESSAGE_SYNC, 0, output->bit, 0)->sync = output->wanted;
    engine_release(engine);
    output->sent_ticket = output->wanted.ticket;
    output->wanted.durable = false;
}

static uint64_t service(struct output *output, bool may_cut)
{
    if (!is_open(output))
        return UINT64_MAX;
    bool describes_trace = output->survey.capture && output->survey.reason == SURVEY_START;
    uint64_t due = survey_step(&output->survey);
    if (describes_trace && output->options.surveys_each)
        output->may_fill_at = clock_now() + MIN_SURVEYED_NS;
    /* Before a cut too, or rundowns that outlast their files would never leave it a turn. */
    sync_if_wanted(output);
    if (!output->survey.capture && may_cut)
        due = cut_if_due(output);
    sync_if_wanted(output);
    return output->survey.capture && !output->survey.blocked_since ? 0 : due;
}

uint64_t outputs_service(struct outputs *outputs, bool may_cut)
{
    uint64_t due = UINT64_MAX;
    array_for_each(output, &outputs->all) {
        uint64_t wanted = service(*output, may_cut);
        due = MIN(due, wanted);
    }
    return due;
}

void outputs_survey(struct outputs *outputs, enum survey_reason reason)
{
    array_for_each(output, &outputs->all)
        if (is_open(*output))
            survey(*output, reason);
}

bool outputs_are_surveying(const struct outputs *outputs)
{
    array_for_each(output, &outputs->all)
        if ((*output)->survey.capture)
            return true;
    return false;
}

struct queue_progress output_progress(const struct output *output)
{
    return queue_progress(output->queue);
}

struct storage *output_storage(const struct output *output)
{
    return output->options.storage;
}

uint64_t output_flush(struct output *output, bool durable)
{
    output->wanted.durable |= durable;
    return ++output->wanted.ticket;
}

uint64_t output_cut(struct output *output)
{
    output->wants_cut = true;
    return output_flush(output, false);
}

bool output_has_reached(const struct output *output, uint64_t ticket)
{
    struct queue_progress progress = queue_progress(output->queue);
    return progress.done || progress.ticket >= ticket;
}
