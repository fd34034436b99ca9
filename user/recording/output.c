#include <errno.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "output/describe.h"
#include "recording/options.h"
#include "recording/outputs.h"

/* For a trace that begins with a rundown, which alone can be larger than the size to cut at. */
#define MIN_TRACE_WITH_RUNDOWN_NS (500 * NS_PER_MS)

struct output {
    struct outputs *owner;
    struct output_options options;
    uint64_t bit;
    struct queue *queue;
    struct rundown_job rundown;
    uint64_t cuts;
    uint64_t cut_due;
    uint64_t may_fill_at;
    bool wants_cut;
    bool wants_present;       /* at the next sync */
    struct queue_sync wanted; /* the last ticket given out */
    uint64_t sent_ticket;
};

static bool is_open(const struct output *output)
{
    return output->owner->open & output->bit;
}

static void push_measures(const struct outputs *outputs, uint64_t time, uint64_t bits)
{
    struct declared_measures measures = sources_measures(&outputs->slot.options.sources);
    for (size_t i = 0; i < measures.count; i++)
        engine_push_record(
            outputs->slot.engine, time, bits,
            &(struct trace_record){.type = TRACE_MEASURE, .measure = measures.items[i]});
}

void outputs_send_settings(const struct outputs *outputs)
{
    struct engine *engine = outputs->slot.engine;
    struct trace_record record = {.type = TRACE_SETTINGS,
                                  .settings = slot_options_describe(&outputs->slot.options)};
    uint64_t time = engine_hold(engine);
    engine_push_record(engine, time, outputs->open, &record);
    push_measures(outputs, time, outputs->open);
    engine_release(engine);
}

static void push_start(const struct output *output, uint64_t time)
{
    const struct outputs *owner = output->owner;
    struct trace_settings now = slot_options_describe(&owner->slot.options);
    struct trace_start start = {now.event,          now.frequency,
                                now.period,         now.unwind,
                                now.target,         .off_cpu = now.off_cpu,
                                .async = now.async, .recording = trace_text(owner->name)};
    struct utsname system;
    describe_host(&start, &system);
    struct engine *engine = owner->slot.engine;
    engine_push_record(engine, time, output->bit,
                       &(struct trace_record){.type = TRACE_START, .start = start});
    push_measures(owner, time, output->bit);
    if (owner->pause)
        engine_push_record(engine, time, output->bit,
                           &(struct trace_record){.type = TRACE_PAUSE, .pause = {owner->pause}});
}

/*
 * Holds the merge, and reads what a trace's edge needs. All that is pushed at the time returned
 * stays together, so no sample can fall between two traces, or before a start record.
 */
static uint64_t begin_edge(const struct output *output)
{
    const struct slot *slot = &output->owner->slot;
    engine_hold(slot->engine);
    slot_read_edge(slot);
    engine_push_counters(slot->engine, slot->number, output->bit);
    return clock_now();
}

static void run_down(struct output *output, enum rundown_reason reason)
{
    rundown_job_begin(&output->rundown, &output->owner->slot, output->bit, output->queue, reason);
}

static void destroy(struct output *output)
{
    queue_destroy(output->queue);
    storage_destroy(output->options.storage);
    engine_free_output(output->owner->slot.engine, output->bit);
    free(output);
}

int outputs_add(struct outputs *outputs, const struct output_options *options,
                struct output **result)
{
    struct engine *engine = outputs->slot.engine;
    struct output *output = options->storage ? malloc(sizeof(*output)) : NULL;
    if (!output) {
        storage_destroy(options->storage);
        return -ENOMEM;
    }
    *output = (struct output){.owner = outputs,
                              .options = *options,
                              .bit = engine_claim_output(engine),
                              .cut_due = clock_now() + options->cut_every};
    const struct engine_resources *resources = engine_resources(engine);
    struct queue_options queue = {.storage = options->storage,
                                  .cpu_count = resources->cpu_count,
                                  .budget = resources->budget,
                                  .kallsyms = resources->kallsyms,
                                  .queue_limit = options->queue_limit,
                                  .intern_limit = options->intern_limit,
                                  .full_size = options->cut_size,
                                  .wakeup = resources->wakeup,
                                  .opens_at_once = options->opens_at_once,
                                  .syncs_at_end = options->syncs_at_end};
    int status = output->bit ? array_reserve(&outputs->all, 1) : -EBUSY;
    if (status == 0)
        status = queue_create(&queue, &output->queue);
    if (status) {
        destroy(output);
        return status;
    }
    outputs->all.items[outputs->all.count++] = output;
    outputs->open |= output->bit;

    uint64_t time = begin_edge(output);
    engine_push(engine, time, MESSAGE_OPEN, outputs->slot.number, output->bit, 0)->queue =
        output->queue;
    slot_push_edge(&outputs->slot, time);
    push_start(output, time);
    engine_release(engine);
    run_down(output, RUNDOWN_START);
    *result = output;
    return 0;
}

void outputs_remove(struct outputs *outputs, struct output *output)
{
    array_for_each(entry, &outputs->all)
        if (*entry == output)
            *entry = outputs->all.items[--outputs->all.count];
    destroy(output);
}

/* `kind` is MESSAGE_CUT or MESSAGE_CLOSE. */
static void end_trace(struct output *output, enum message_type kind, const char *reason)
{
    struct slot *slot = &output->owner->slot;
    struct engine *engine = slot->engine;
    rundown_job_end(&output->rundown);
    slot_report_losses(slot, output->owner->open);
    uint64_t time = begin_edge(output);
    slot_push_edge(slot, time);
    if (reason)
        engine_push_record(
            engine, time, output->bit,
            &(struct trace_record){.type = TRACE_STOP, .stop = {.reason = trace_text(reason)}});
    engine_push(engine, time, kind, slot->number, output->bit, 0);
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
        if (options->runs_down_each)
            run_down(output, RUNDOWN_START);
    }
    uint64_t due = options->cut_every ? output->cut_due : UINT64_MAX;
    return full && now < output->may_fill_at ? MIN(due, output->may_fill_at) : due;
}

/* A wait is written when it ends, and a quiet target writes nothing that shows time passing. */
static void push_present(const struct output *output)
{
    const struct slot *slot = &output->owner->slot;
    uint64_t time = begin_edge(output);
    slot_push_edge(slot, time);
    struct clock_pair now = clock_read_pair();
    engine_push_record(slot->engine, time, output->bit,
                       &(struct trace_record){.type = TRACE_CLOCK,
                                              .clock = {now.monotonic, now.utc, now.uncertainty}});
    engine_release(slot->engine);
}

static void sync_if_wanted(struct output *output)
{
    if (output->rundown.slot || output->wants_cut || output->sent_ticket == output->wanted.ticket)
        return;
    const struct slot *slot = &output->owner->slot;
    struct engine *engine = slot->engine;
    if (output->wants_present)
        push_present(output);
    output->wants_present = false;
    engine_hold(engine);
    engine_push_counters(engine, slot->number, output->bit);
    engine_push(engine, clock_now(), MESSAGE_SYNC, 0, output->bit, 0)->sync = output->wanted;
    engine_release(engine);
    output->sent_ticket = output->wanted.ticket;
    output->wanted.durable = false;
}

static uint64_t service(struct output *output, bool may_cut)
{
    if (!is_open(output))
        return UINT64_MAX;
    bool describes_trace = output->rundown.slot && output->rundown.reason == RUNDOWN_START;
    uint64_t due = rundown_job_step(&output->rundown);
    if (describes_trace && output->options.runs_down_each)
        output->may_fill_at = clock_now() + MIN_TRACE_WITH_RUNDOWN_NS;
    /* Before a cut too, or rundowns that outlast their files would never leave it a turn. */
    sync_if_wanted(output);
    if (!output->rundown.slot && may_cut)
        due = cut_if_due(output);
    sync_if_wanted(output);
    return output->rundown.slot && !output->rundown.is_resting ? 0 : due;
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

void outputs_run_down(struct outputs *outputs, enum rundown_reason reason)
{
    array_for_each(output, &outputs->all)
        if (is_open(*output))
            run_down(*output, reason);
}

bool outputs_are_in_rundown(const struct outputs *outputs)
{
    array_for_each(output, &outputs->all)
        if ((*output)->rundown.slot && !(*output)->rundown.awaits_start)
            return true;
    return false;
}

void outputs_mark_start(struct outputs *outputs)
{
    array_for_each(output, &outputs->all)
        rundown_job_end(&(*output)->rundown);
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

void output_catch_up(struct output *output)
{
    output->wants_present = true;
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
