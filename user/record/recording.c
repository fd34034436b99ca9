#include "record/recording.h"

#include <errno.h>

#include "os/clock.h"
#include "record/outlets.h"

#define RUNDOWN_INTERVAL_NS NS_PER_SECOND

struct recording {
    struct engine *engine;
    struct outlets outlets;
    struct subscriber subscriber;
    enum recording_state state;
    uint64_t pauses;
    uint64_t rundown_at;
};

static void release(struct recording *recording)
{
    capture_deinit(&recording->outlets.capture);
    array_free(&recording->outlets.all);
    watch_deinit(&recording->subscriber.watch);
    free(recording->subscriber.seen);
    free(recording);
}

int recording_create(struct engine *engine, const struct recording_options *options,
                     struct recording **result, struct error *error)
{
    struct recording *recording = calloc(1, sizeof(*recording));
    if (!recording)
        return error_system(error, -ENOMEM, "start recording");
    recording->engine = engine;
    recording->outlets.name = options->name;
    struct subscriber *subscriber = &recording->subscriber;
    watch_init(&subscriber->watch, &options->watch);
    subscriber->seen = calloc(engine->sizes.cpu_count, sizeof(*subscriber->seen));
    int status = subscriber->seen
                     ? capture_init(&recording->outlets.capture, engine, &options->capture, error)
                     : error_system(error, -ENOMEM, "start recording");
    if (status) {
        release(recording);
        return status;
    }
    subscriber->slot = recording->outlets.capture.slot;
    engine_push(engine, engine_hold(engine), MESSAGE_ATTACH, subscriber->slot, 0, 0)->subscriber =
        subscriber;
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
    while (recording->outlets.all.count)
        outlets_remove(&recording->outlets, recording->outlets.all.items[0]);
    release(recording);
}

int recording_add_outlet(struct recording *recording, const struct outlet_options *options,
                         struct outlet **result)
{
    return outlets_add(&recording->outlets, options, result);
}

void recording_remove_outlet(struct recording *recording, struct outlet *outlet)
{
    outlets_remove(&recording->outlets, outlet);
}

static void mark(const struct recording *recording, struct trace_record record)
{
    engine_send_record(recording->engine, recording->outlets.open, &record);
}

static bool is_live(const struct recording *recording)
{
    return recording->state == RECORDING_RUNNING || recording->state == RECORDING_PAUSED;
}

/* Returns when to look again. */
static uint64_t make_up_for_lost_notices(struct recording *recording)
{
    if (!recording->subscriber.wants_rundown)
        return UINT64_MAX;
    if (clock_now() < recording->rundown_at + RUNDOWN_INTERVAL_NS)
        return recording->rundown_at + RUNDOWN_INTERVAL_NS;
    recording->subscriber.wants_rundown = false;
    recording->rundown_at = clock_now();
    outlets_survey(&recording->outlets, SURVEY_LOSS);
    return 0;
}

static void finish_stopping(struct recording *recording)
{
    struct engine *engine = recording->engine;
    capture_close(&recording->outlets.capture, recording->outlets.open);
    outlets_close(&recording->outlets);
    engine_push(engine, engine_hold(engine), MESSAGE_DETACH, recording->subscriber.slot, 0, 0);
    engine_release(engine);
    recording->state = RECORDING_CLOSING;
}

static bool has_closed(const struct recording *recording)
{
    array_for_each(outlet, &recording->outlets.all)
        if (!outlet_progress(*outlet).done)
            return false;
    return recording->subscriber.detached;
}

uint64_t recording_service(struct recording *recording)
{
    struct outlets *outlets = &recording->outlets;
    uint64_t due = outlets_service(outlets, is_live(recording));
    if (outlets_are_surveying(outlets)) {
        recording->rundown_at = clock_now();
    } else if (recording->state == RECORDING_STARTING) {
        capture_enable(&outlets->capture);
        recording->state = RECORDING_RUNNING;
        due = 0;
    } else if (recording->state == RECORDING_STOPPING) {
        finish_stopping(recording);
    }
    if (recording->state == RECORDING_CLOSING && has_closed(recording))
        recording->state = RECORDING_DONE;
    if (!is_live(recording))
        return due;
    capture_service(&outlets->capture);
    uint64_t rundown_due = make_up_for_lost_notices(recording);
    return MIN(due, rundown_due);
}

void recording_pause(struct recording *recording)
{
    if (recording->state != RECORDING_RUNNING)
        return;
    capture_close(&recording->outlets.capture, recording->outlets.open);
    recording->outlets.pause = ++recording->pauses;
    mark(recording, (struct trace_record){.type = TRACE_PAUSE, .pause = {recording->pauses}});
    recording->state = RECORDING_PAUSED;
}

void recording_unpause(struct recording *recording)
{
    if (recording->state != RECORDING_PAUSED)
        return;
    recording->outlets.pause = 0;
    mark(recording, (struct trace_record){.type = TRACE_UNPAUSE, .unpause = {recording->pauses}});
    capture_enable(&recording->outlets.capture);
    recording->state = RECORDING_RUNNING;
}

void recording_run_down(struct recording *recording)
{
    outlets_survey(&recording->outlets, SURVEY_REQUEST);
}

int recording_change(struct recording *recording, const struct capture_options *options,
                     struct error *error)
{
    struct engine *engine = recording->engine;
    struct outlets *outlets = &recording->outlets;
    bool retargets = options->target != outlets->capture.options.target;
    capture_close(&outlets->capture, outlets->open);
    int status = capture_change(&outlets->capture, options, error);
    if (status == 0)
        mark(recording, (struct trace_record){.type = TRACE_SETTINGS,
                                              .settings = capture_settings(&outlets->capture)});
    if (status == 0 && retargets) {
        engine_push(engine, engine_hold(engine), MESSAGE_FORGET, 0, outlets->open, 0);
        engine_release(engine);
        outlets_survey(outlets, SURVEY_SETTINGS);
        outlets_service(outlets, false);
    }
    if (recording->state == RECORDING_RUNNING)
        capture_enable(&outlets->capture);
    return status;
}

void recording_put_snapshot(struct recording *recording, pid_t pid, const struct buffer *trace)
{
    struct engine *engine = recording->engine;
    if (recording->state != RECORDING_RUNNING || !capture_covers(&recording->outlets.capture, pid))
        return;
    struct message *message = engine_push(engine, engine_hold(engine), MESSAGE_SNAPSHOT, 0,
                                          recording->outlets.open, trace->size);
    message->size = trace->size;
    memcpy(message + 1, trace->data, trace->size);
    engine_release(engine);
}

bool recording_list_tasks(struct recording *recording, pid_t pid, struct task_listing *listing)
{
    struct engine *engine = recording->engine;
    const struct capture *capture = &recording->outlets.capture;
    if (recording->state != RECORDING_RUNNING || !capture->options.async ||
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
    capture_seal(&recording->outlets.capture);
    recording->state = RECORDING_SEALED;
}

static void stop(struct recording *recording, struct trace_stop fields)
{
    if (recording->state >= RECORDING_STOPPING)
        return;
    capture_disable(&recording->outlets.capture);
    mark(recording, (struct trace_record){.type = TRACE_STOP, .stop = fields});
    outlets_survey(&recording->outlets, SURVEY_STOP);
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
    struct recording_counts counts = {.lost = recording->subscriber.lost};
    for (size_t i = 0; i < RS_STOP_COUNT; i++)
        counts.by_stop[i] = recording->subscriber.by_stop[i];
    counts.taken = capture_taken(&recording->outlets.capture);
    return counts;
}

bool recording_take_alarm(struct recording *recording, struct alarm *alarm)
{
    return watch_take_alarm(&recording->subscriber.watch, alarm);
}
