#include "recording/recording.h"

#include <errno.h>

#include "os/clock.h"
#include "recording/outputs.h"
#include "sources/tasks/source.h"

#define RUNDOWN_INTERVAL_NS NS_PER_SECOND
/* The longest that a change of target waits for the new processes to be met. */
#define MEETING_NS (100 * NS_PER_MS)

struct recording {
    struct engine *engine;
    struct outputs outputs;
    struct triggers triggers;
    struct slot_observer observer;
    enum recording_state state;
    bool awaits_dispatch;      /* a barrier has been sent behind the first rundowns */
    atomic_bool is_dispatched; /* the dispatch thread has reached that barrier */
    uint64_t pauses;
    uint64_t first_delay;
    uint64_t unpause_due; /* UINT64_MAX unless it is in a delay */
    uint64_t rundown_at;
};

static unsigned slot_number(const struct recording *recording)
{
    return recording->outputs.slot.number;
}

static void release(struct recording *recording)
{
    slot_deinit(&recording->outputs.slot);
    array_free(&recording->outputs.all);
    triggers_deinit(&recording->triggers);
    free(recording);
}

/* The default measure is a clock's whenever a trigger on busy processes is allowed. */
static void aim_triggers(struct recording *recording)
{
    recording->triggers.event =
        (unsigned)sources_measures(&recording->outputs.slot.options.sources).items[0].event;
}

int recording_create(struct engine *engine, const struct recording_options *options,
                     struct recording **result, struct error *error)
{
    struct recording *recording = calloc(1, sizeof(*recording));
    if (!recording)
        return error_system(error, -ENOMEM, "start recording");
    recording->engine = engine;
    recording->first_delay = options->delay;
    recording->unpause_due = UINT64_MAX;
    recording->outputs.name = options->name;
    triggers_init(&recording->triggers, &options->triggers);
    recording->observer = triggers_observer(&recording->triggers);
    int status =
        slot_init(&recording->outputs.slot, engine, &options->slot, &recording->observer, error);
    if (status) {
        release(recording);
        return status;
    }
    aim_triggers(recording);
    *result = recording;
    return 0;
}

void recording_destroy(struct recording *recording)
{
    if (!recording)
        return;
    recording_stop(recording, "failed");
    for (recording_service(recording); recording->state != RECORDING_DONE;
         recording_service(recording))
        clock_sleep(NS_PER_MS);
    while (recording->outputs.all.count)
        outputs_remove(&recording->outputs, recording->outputs.all.items[0]);
    release(recording);
}

int recording_add_output(struct recording *recording, const struct output_options *options,
                         struct output **result)
{
    return outputs_add(&recording->outputs, options, result);
}

void recording_remove_output(struct recording *recording, struct output *output)
{
    outputs_remove(&recording->outputs, output);
}

static void mark(const struct recording *recording, struct trace_record record)
{
    engine_send_record(recording->engine, recording->outputs.open, &record);
}

static bool is_live(const struct recording *recording)
{
    return recording->state == RECORDING_RUNNING || recording->state == RECORDING_PAUSED;
}

/* Returns when to look again. */
static uint64_t make_up_for_lost_notices(struct recording *recording)
{
    if (!engine_has_lost_notices(recording->engine, slot_number(recording)))
        return UINT64_MAX;
    if (clock_now() < recording->rundown_at + RUNDOWN_INTERVAL_NS)
        return recording->rundown_at + RUNDOWN_INTERVAL_NS;
    engine_clear_lost_notices(recording->engine, slot_number(recording));
    recording->rundown_at = clock_now();
    outputs_run_down(&recording->outputs, RUNDOWN_LOSS);
    return 0;
}

static void finish_stopping(struct recording *recording)
{
    struct engine *engine = recording->engine;
    slot_close(&recording->outputs.slot, recording->outputs.open);
    outputs_close(&recording->outputs);
    engine_detach_slot(engine, slot_number(recording));
    recording->state = RECORDING_CLOSING;
}

static bool has_closed(const struct recording *recording)
{
    array_for_each(output, &recording->outputs.all)
        if (!output_progress(*output).done)
            return false;
    return engine_slot_is_detached(recording->engine, slot_number(recording));
}

static void send_barrier(struct recording *recording)
{
    struct engine *engine = recording->engine;
    recording->is_dispatched = false;
    engine_push(engine, engine_hold(engine), MESSAGE_BARRIER, 0, 0, 0)->has_passed =
        &recording->is_dispatched;
    engine_release(engine);
}

/*
 * The first rundowns have been sent. Sampling waits until they are dispatched, so that BPF knows of
 * the targets' runtimes and the sources of their tasks. Returns when to look again.
 */
static uint64_t start_when_ready(struct recording *recording)
{
    struct slot *slot = &recording->outputs.slot;
    /* A command has run nothing yet, so its rundown has nothing to tell. */
    bool must_wait = slot->options.target->scope != RS_SCOPE_COMMAND;
    if (must_wait && !recording->awaits_dispatch) {
        recording->awaits_dispatch = true;
        send_barrier(recording);
    }
    if (must_wait && !recording->is_dispatched)
        return clock_now() + NS_PER_MS;
    outputs_mark_start(&recording->outputs);
    slot->has_run = true;
    recording->state = RECORDING_RUNNING;
    if (recording->first_delay)
        recording_delay(recording, recording->first_delay);
    else
        slot_enable(slot);
    return 0;
}

uint64_t recording_service(struct recording *recording)
{
    struct outputs *outputs = &recording->outputs;
    uint64_t due = outputs_service(outputs, is_live(recording));
    if (outputs_are_in_rundown(outputs)) {
        recording->rundown_at = clock_now();
    } else if (recording->state == RECORDING_STARTING) {
        due = start_when_ready(recording);
    } else if (recording->state == RECORDING_SEALED) {
        outputs_mark_start(outputs); /* in case it was sealed before it started */
    } else if (recording->state == RECORDING_STOPPING) {
        finish_stopping(recording);
    }
    if (recording->state == RECORDING_CLOSING && has_closed(recording))
        recording->state = RECORDING_DONE;
    if (!is_live(recording))
        return due;
    slot_service(&outputs->slot);
    if (clock_now() >= recording->unpause_due)
        recording_unpause(recording);
    uint64_t rundown_due = make_up_for_lost_notices(recording);
    return MIN(MIN(due, recording->unpause_due), rundown_due);
}

void recording_pause(struct recording *recording)
{
    recording->unpause_due = UINT64_MAX;
    if (recording->state != RECORDING_RUNNING)
        return;
    slot_close(&recording->outputs.slot, recording->outputs.open);
    recording->outputs.pause = ++recording->pauses;
    mark(recording, (struct trace_record){.type = TRACE_PAUSE, .pause = {recording->pauses}});
    recording->state = RECORDING_PAUSED;
}

void recording_delay(struct recording *recording, uint64_t length)
{
    recording_pause(recording);
    recording->unpause_due = clock_now() + length;
}

void recording_unpause(struct recording *recording)
{
    recording->unpause_due = UINT64_MAX;
    if (recording->state != RECORDING_PAUSED)
        return;
    recording->outputs.pause = 0;
    mark(recording, (struct trace_record){.type = TRACE_UNPAUSE, .unpause = {recording->pauses}});
    slot_enable(&recording->outputs.slot);
    recording->state = RECORDING_RUNNING;
}

void recording_run_down(struct recording *recording)
{
    outputs_run_down(&recording->outputs, RUNDOWN_REQUEST);
}

/*
 * A wait keeps the stack that it began with, so BPF should know of their runtimes before any does.
 */
static void meet_new_targets(struct recording *recording)
{
    uint64_t deadline = clock_now() + MEETING_NS;
    outputs_service(&recording->outputs, false);
    send_barrier(recording);
    while (!recording->is_dispatched && clock_now() < deadline)
        clock_sleep(NS_PER_MS);
}

int recording_change(struct recording *recording, const struct slot_options *options,
                     struct error *error)
{
    struct engine *engine = recording->engine;
    struct outputs *outputs = &recording->outputs;
    const struct slot_options *old = &outputs->slot.options;
    bool retargets = options->target != old->target ||
                     options->narrowing.has_user != old->narrowing.has_user ||
                     options->narrowing.uid != old->narrowing.uid;
    slot_close(&outputs->slot, outputs->open);
    int status = slot_change(&outputs->slot, options, error);
    if (status == 0) {
        aim_triggers(recording);
        outputs_send_settings(outputs);
    }
    if (status == 0 && retargets) {
        engine_push(engine, engine_hold(engine), MESSAGE_FORGET, 0, outputs->open, 0);
        engine_release(engine);
        outputs_run_down(outputs, RUNDOWN_SETTINGS);
        meet_new_targets(recording);
    }
    if (recording->state == RECORDING_RUNNING)
        slot_enable(&outputs->slot);
    return status;
}

void recording_put_snapshot(struct recording *recording, pid_t pid, const struct buffer *trace)
{
    struct engine *engine = recording->engine;
    if (recording->state != RECORDING_RUNNING || !slot_covers(&recording->outputs.slot, pid))
        return;
    struct message *message = engine_push(engine, engine_hold(engine), MESSAGE_SNAPSHOT, 0,
                                          recording->outputs.open, trace->size);
    message->size = trace->size;
    memcpy(message + 1, trace->data, trace->size);
    engine_release(engine);
}

bool recording_list_tasks(struct recording *recording, pid_t pid, struct task_listing *listing)
{
    struct engine *engine = recording->engine;
    const struct slot *slot = &recording->outputs.slot;
    if (recording->state != RECORDING_RUNNING || !slot->options.sources.tasks.enabled ||
        !slot_covers(slot, pid))
        return false;
    tasks_source_list(engine_plugin(engine, SOURCE_tasks), slot->number, pid, listing);
    return true;
}

void recording_seal(struct recording *recording)
{
    if (recording->state >= RECORDING_SEALED)
        return;
    slot_seal(&recording->outputs.slot);
    recording->state = RECORDING_SEALED;
}

static void stop(struct recording *recording, struct trace_stop fields)
{
    if (recording->state >= RECORDING_STOPPING)
        return;
    slot_disable(&recording->outputs.slot);
    mark(recording, (struct trace_record){.type = TRACE_STOP, .stop = fields});
    outputs_run_down(&recording->outputs, RUNDOWN_STOP);
    recording->state = RECORDING_STOPPING;
}

void recording_stop(struct recording *recording, const char *reason)
{
    stop(recording, (struct trace_stop){.reason = trace_text(reason)});
}

void recording_stop_after_command(struct recording *recording, const char *reason, int status)
{
    stop(recording, (struct trace_stop){trace_text(reason), true, (uint64_t)status});
}

enum recording_state recording_state(const struct recording *recording)
{
    return recording->state;
}

struct slot_counts recording_counts(const struct recording *recording)
{
    return engine_slot_counts(recording->engine, slot_number(recording));
}

bool recording_take_trigger(struct recording *recording, struct trigger *trigger)
{
    return triggers_take(&recording->triggers, trigger);
}
