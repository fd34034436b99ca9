#include "recording/recording.h"

#include <errno.h>

#include "os/clock.h"
#include "recording/outputs.h"

#define RUNDOWN_INTERVAL_NS NS_PER_SECOND

struct recording {
    struct engine *engine;
    struct outputs outputs;
    struct slot_state slot_state;
    enum recording_state state;
    uint64_t pauses;
    uint64_t rundown_at;
};

static void release(struct recording *recording)
{
    capture_deinit(&recording->outputs.capture);
    array_free(&recording->outputs.all);
    triggers_deinit(&recording->slot_state.triggers);
    free(recording->slot_state.seen);
    free(recording);
}

int recording_create(struct engine *engine, const struct recording_options *options,
                     struct recording **result, struct error *error)
{
    struct recording *recording = calloc(1, sizeof(*recording));
    if (!recording)
        return error_system(error, -ENOMEM, "start recording");
    recording->engine = engine;
    recording->outputs.name = options->name;
    struct slot_state *slot_state = &recording->slot_state;
    triggers_init(&slot_state->triggers, &options->triggers);
    slot_state->seen = calloc(engine->sizes.cpu_count, sizeof(*slot_state->seen));
    int status = slot_state->seen
                     ? capture_init(&recording->outputs.capture, engine, &options->capture, error)
                     : error_system(error, -ENOMEM, "start recording");
    if (status) {
        release(recording);
        return status;
    }
    slot_state->slot = recording->outputs.capture.slot;
    engine_push(engine, engine_hold(engine), MESSAGE_ATTACH, slot_state->slot, 0, 0)->slot_state =
        slot_state;
    engine_release(engine);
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
    if (!recording->slot_state.wants_rundown)
        return UINT64_MAX;
    if (clock_now() < recording->rundown_at + RUNDOWN_INTERVAL_NS)
        return recording->rundown_at + RUNDOWN_INTERVAL_NS;
    recording->slot_state.wants_rundown = false;
    recording->rundown_at = clock_now();
    outputs_survey(&recording->outputs, SURVEY_LOSS);
    return 0;
}

static void finish_stopping(struct recording *recording)
{
    struct engine *engine = recording->engine;
    capture_close(&recording->outputs.capture, recording->outputs.open);
    outputs_close(&recording->outputs);
    engine_push(engine, engine_hold(engine), MESSAGE_DETACH, recording->slot_state.slot, 0, 0);
    engine_release(engine);
    recording->state = RECORDING_CLOSING;
}

static bool has_closed(const struct recording *recording)
{
    array_for_each(output, &recording->outputs.all)
        if (!output_progress(*output).done)
            return false;
    return recording->slot_state.detached;
}

uint64_t recording_service(struct recording *recording)
{
    struct outputs *outputs = &recording->outputs;
    uint64_t due = outputs_service(outputs, is_live(recording));
    if (outputs_are_surveying(outputs)) {
        recording->rundown_at = clock_now();
    } else if (recording->state == RECORDING_STARTING) {
        capture_enable(&outputs->capture);
        recording->state = RECORDING_RUNNING;
        due = 0;
    } else if (recording->state == RECORDING_STOPPING) {
        finish_stopping(recording);
    }
    if (recording->state == RECORDING_CLOSING && has_closed(recording))
        recording->state = RECORDING_DONE;
    if (!is_live(recording))
        return due;
    capture_service(&outputs->capture);
    uint64_t rundown_due = make_up_for_lost_notices(recording);
    return MIN(due, rundown_due);
}

void recording_pause(struct recording *recording)
{
    if (recording->state != RECORDING_RUNNING)
        return;
    capture_close(&recording->outputs.capture, recording->outputs.open);
    recording->outputs.pause = ++recording->pauses;
    mark(recording, (struct trace_record){.type = TRACE_PAUSE, .pause = {recording->pauses}});
    recording->state = RECORDING_PAUSED;
}

void recording_unpause(struct recording *recording)
{
    if (recording->state != RECORDING_PAUSED)
        return;
    recording->outputs.pause = 0;
    mark(recording, (struct trace_record){.type = TRACE_UNPAUSE, .unpause = {recording->pauses}});
    capture_enable(&recording->outputs.capture);
    recording->state = RECORDING_RUNNING;
}

void recording_run_down(struct recording *recording)
{
    outputs_survey(&recording->outputs, SURVEY_REQUEST);
}

int recording_change(struct recording *recording, const struct slot_options *options,
                     struct error *error)
{
    struct engine *engine = recording->engine;
    struct outputs *outputs = &recording->outputs;
    bool retargets = options->target != outputs->capture.options.target;
    capture_close(&outputs->capture, outputs->open);
    int status = capture_change(&outputs->capture, options, error);
    if (status == 0)
        mark(recording, (struct trace_record){.type = TRACE_SETTINGS,
                                              .settings = capture_settings(&outputs->capture)});
    if (status == 0 && retargets) {
        engine_push(engine, engine_hold(engine), MESSAGE_FORGET, 0, outputs->open, 0);
        engine_release(engine);
        outputs_survey(outputs, SURVEY_SETTINGS);
        outputs_service(outputs, false);
    }
    if (recording->state == RECORDING_RUNNING)
        capture_enable(&outputs->capture);
    return status;
}

void recording_put_snapshot(struct recording *recording, pid_t pid, const struct buffer *trace)
{
    struct engine *engine = recording->engine;
    if (recording->state != RECORDING_RUNNING || !capture_covers(&recording->outputs.capture, pid))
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
    const struct capture *capture = &recording->outputs.capture;
    if (recording->state != RECORDING_RUNNING || !capture->options.sources.tasks.enabled ||
        !capture_covers(capture, pid))
        return false;
    if (listing)
        listing->references++;
    struct message *message =
        engine_push(engine, engine_hold(engine), MESSAGE_TASK_LIST, capture->slot, 0, 0);
    message->task_list.pid = pid;
    message->task_list.listing = listing;
    engine_release(engine);
    return true;
}

void recording_seal(struct recording *recording)
{
    if (recording->state >= RECORDING_SEALED)
        return;
    capture_seal(&recording->outputs.capture);
    recording->state = RECORDING_SEALED;
}

static void stop(struct recording *recording, struct trace_stop fields)
{
    if (recording->state >= RECORDING_STOPPING)
        return;
    capture_disable(&recording->outputs.capture);
    mark(recording, (struct trace_record){.type = TRACE_STOP, .stop = fields});
    outputs_survey(&recording->outputs, SURVEY_STOP);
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

struct recording_counts recording_counts(const struct recording *recording)
{
    struct recording_counts counts = {.lost = recording->slot_state.lost};
    for (size_t i = 0; i < RS_STOP_COUNT; i++)
        counts.by_stop[i] = recording->slot_state.by_stop[i];
    counts.taken = capture_taken(&recording->outputs.capture);
    return counts;
}

bool recording_take_trigger(struct recording *recording, struct trigger *trigger)
{
    return triggers_take(&recording->slot_state.triggers, trigger);
}
