#include <errno.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "record/describe.h"
#include "record/outlets.h"
#include "record/waits.h"

/* For a trace that begins with a rundown, which alone can be larger than the size to cut at. */
#define MIN_SURVEYED_NS (500 * NS_PER_MS)

struct outlet {
    struct outlets *owner;
    struct outlet_options options;
    uint64_t bit;
    struct sink *sink;
    struct survey survey;
    uint64_t cuts;
    uint64_t cut_due;
    uint64_t may_fill_at;
    bool wants_cut;
    struct sink_sync wanted; /* the last ticket given out */
    uint64_t sent_ticket;
};

static bool is_open(const struct outlet *outlet)
{
    return outlet->owner->open & outlet->bit;
}

static void push_start(const struct outlet *outlet, uint64_t time)
{
    const struct outlets *owner = outlet->owner;
    struct trace_settings now = capture_settings(&owner->capture);
    struct trace_start start = {now.event,          now.frequency,
                                now.period,         now.unwind,
                                now.target,         .off_cpu = now.off_cpu,
                                .async = now.async, .recording = trace_text(owner->name)};
    struct utsname system;
    describe_host(&start, &system);
    struct engine *engine = owner->capture.engine;
    engine_push_record(engine, time, outlet->bit,
                       &(struct trace_record){.type = TRACE_START, .start = start});
    if (owner->pause)
        engine_push_record(engine, time, outlet->bit,
                           &(struct trace_record){.type = TRACE_PAUSE, .pause = {owner->pause}});
}

/*
 * Holds the merge, and reads what a trace's edge needs. All that is pushed at the time returned
 * stays together, so no sample can fall between two traces, or before a start record.
 */
static uint64_t begin_edge(const struct outlet *outlet, struct buffer *waits)
{
    const struct capture *capture = &outlet->owner->capture;
    struct engine *engine = capture->engine;
    engine_hold(engine);
    if (capture->enabled && capture->options.waits)
        waits_read(engine, capture->slot, waits);
    engine_push_counters(engine, engine_control_source(engine), capture->slot, outlet->bit);
    uint64_t time = clock_now();
    if (capture->enabled && capture->options.async)
        engine_push(engine, time, MESSAGE_TASK_EDGE, capture->slot, 0, 0);
    return time;
}

static void survey(struct outlet *outlet, enum survey_reason reason)
{
    survey_begin(&outlet->survey, &outlet->owner->capture, outlet->bit, outlet->sink, reason);
}

static void destroy(struct outlet *outlet)
{
    sink_destroy(outlet->sink);
    destination_destroy(outlet->options.destination);
    free(outlet);
}

int outlets_add(struct outlets *outlets, const struct outlet_options *options,
                struct outlet **result)
{
    struct engine *engine = outlets->capture.engine;
    struct outlet *outlet = options->destination ? malloc(sizeof(*outlet)) : NULL;
    if (!outlet) {
        destination_destroy(options->destination);
        return -ENOMEM;
    }
    *outlet = (struct outlet){.owner = outlets,
                              .options = *options,
                              .bit = ~engine->taken_outlets & (engine->taken_outlets + 1),
                              .cut_due = clock_now() + options->cut_every};
    struct sink_options sink = {.destination = options->destination,
                                .cpu_count = engine->sizes.cpu_count,
                                .budget = &engine->budget,
                                .kallsyms = engine->kallsyms,
                                .queue_limit = options->queue_limit,
                                .intern_limit = options->intern_limit,
                                .full_size = options->cut_size,
                                .bell = engine->bell,
                                .opens_at_once = options->opens_at_once,
                                .syncs_at_end = options->syncs_at_end};
    int status = outlet->bit ? array_reserve(&outlets->all, 1) : -EBUSY;
    status = status ? status : sink_create(&sink, &outlet->sink);
    if (status) {
        destroy(outlet);
        return status;
    }
    outlets->all.items[outlets->all.count++] = outlet;
    engine->taken_outlets |= outlet->bit;
    outlets->open |= outlet->bit;

    CLEANUP(buffer_deinit) struct buffer waits = {0};
    uint64_t time = begin_edge(outlet, &waits);
    engine_push(engine, time, MESSAGE_OPEN, outlets->capture.slot, outlet->bit, 0)->sink =
        outlet->sink;
    waits_push(engine, time, &waits);
    push_start(outlet, time);
    engine_release(engine);
    survey(outlet, SURVEY_START);
    *result = outlet;
    return 0;
}

void outlets_remove(struct outlets *outlets, struct outlet *outlet)
{
    array_for_each(place, &outlets->all)
        if (*place == outlet)
            *place = outlets->all.items[--outlets->all.count];
    outlets->capture.engine->taken_outlets &= ~outlet->bit;
    destroy(outlet);
}

/* `kind` is MESSAGE_CUT or MESSAGE_CLOSE. */
static void end_trace(struct outlet *outlet, enum message_kind kind, const char *reason)
{
    struct capture *capture = &outlet->owner->capture;
    struct engine *engine = capture->engine;
    survey_end(&outlet->survey);
    capture_admit_losses(capture, outlet->owner->open);
    CLEANUP(buffer_deinit) struct buffer waits = {0};
    uint64_t time = begin_edge(outlet, &waits);
    waits_push(engine, time, &waits);
    if (reason)
        engine_push_record(
            engine, time, outlet->bit,
            &(struct trace_record){.type = TRACE_STOP, .stop = {.reason = trace_text(reason)}});
    engine_push(engine, time, kind, capture->slot, outlet->bit, 0);
    if (kind == MESSAGE_CUT)
        push_start(outlet, time);
    else
        outlet->owner->open &= ~outlet->bit;
    engine_release(engine);
}

void outlet_close(struct outlet *outlet, const char *reason)
{
    if (is_open(outlet))
        end_trace(outlet, MESSAGE_CLOSE, reason);
}

void outlets_close(struct outlets *outlets)
{
    array_for_each(outlet, &outlets->all)
        outlet_close(*outlet, NULL);
}

/* Returns when a cut is next due. */
static uint64_t cut_if_due(struct outlet *outlet)
{
    const struct outlet_options *options = &outlet->options;
    struct sink_progress progress = sink_progress(outlet->sink);
    /* While the last one is still in the queue, as behind a stalled output, there is no other. */
    if (progress.traces < outlet->cuts)
        return UINT64_MAX;
    uint64_t now = clock_now();
    bool timely = options->cut_every && now >= outlet->cut_due;
    bool full = options->cut_size && progress.trace_bytes >= options->cut_size;
    if (timely || outlet->wants_cut || (full && now >= outlet->may_fill_at)) {
        end_trace(outlet, MESSAGE_CUT, "rotated");
        outlet->cuts++;
        outlet->wants_cut = false;
        bool on_time = timely && now - outlet->cut_due < options->cut_every / 2;
        outlet->cut_due = (on_time ? outlet->cut_due : now) + options->cut_every;
        if (options->surveys_each)
            survey(outlet, SURVEY_START);
    }
    uint64_t due = options->cut_every ? outlet->cut_due : UINT64_MAX;
    return full && now < outlet->may_fill_at ? MIN(due, outlet->may_fill_at) : due;
}

static void sync_if_wanted(struct outlet *outlet)
{
    if (outlet->survey.capture || outlet->wants_cut || outlet->sent_ticket == outlet->wanted.ticket)
        return;
    const struct capture *capture = &outlet->owner->capture;
    struct engine *engine = capture->engine;
    engine_hold(engine);
    engine_push_counters(engine, engine_control_source(engine), capture->slot, outlet->bit);
    engine_push(engine, clock_now(), MESSAGE_SYNC, 0, outlet->bit, 0)->sync = outlet->wanted;
    engine_release(engine);
    outlet->sent_ticket = outlet->wanted.ticket;
    outlet->wanted.durable = false;
}

static uint64_t service(struct outlet *outlet, bool may_cut)
{
    if (!is_open(outlet))
        return UINT64_MAX;
    bool describes_trace = outlet->survey.capture && outlet->survey.reason == SURVEY_START;
    uint64_t due = survey_step(&outlet->survey);
    if (describes_trace && outlet->options.surveys_each)
        outlet->may_fill_at = clock_now() + MIN_SURVEYED_NS;
    /* Before a cut too, or rundowns that outlast their files would never leave it a turn. */
    sync_if_wanted(outlet);
    if (!outlet->survey.capture && may_cut)
        due = cut_if_due(outlet);
    sync_if_wanted(outlet);
    return outlet->survey.capture && !outlet->survey.blocked_since ? 0 : due;
}

uint64_t outlets_service(struct outlets *outlets, bool may_cut)
{
    uint64_t due = UINT64_MAX;
    array_for_each(outlet, &outlets->all) {
        uint64_t wanted = service(*outlet, may_cut);
        due = MIN(due, wanted);
    }
    return due;
}

void outlets_survey(struct outlets *outlets, enum survey_reason reason)
{
    array_for_each(outlet, &outlets->all)
        if (is_open(*outlet))
            survey(*outlet, reason);
}

bool outlets_are_surveying(const struct outlets *outlets)
{
    array_for_each(outlet, &outlets->all)
        if ((*outlet)->survey.capture)
            return true;
    return false;
}

struct sink_progress outlet_progress(const struct outlet *outlet)
{
    return sink_progress(outlet->sink);
}

struct destination *outlet_destination(const struct outlet *outlet)
{
    return outlet->options.destination;
}

uint64_t outlet_flush(struct outlet *outlet, bool durable)
{
    outlet->wanted.durable |= durable;
    return ++outlet->wanted.ticket;
}

uint64_t outlet_cut(struct outlet *outlet)
{
    outlet->wants_cut = true;
    return outlet_flush(outlet, false);
}

bool outlet_has_reached(const struct outlet *outlet, uint64_t ticket)
{
    struct sink_progress progress = sink_progress(outlet->sink);
    return progress.done || progress.ticket >= ticket;
}
