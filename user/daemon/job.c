#include "daemon/job.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/shares.h"
#include "os/cgroup.h"
#include "os/clock.h"
#include "output/rotation.h"

#define CGROUP_CHECK_NS (500 * NS_PER_MS)

/* Puts the protocol's code in front of a refusal of options. */
static int as_bad_request(int status, struct error *error)
{
    if (status != -EINVAL)
        return status;
    struct error cause = *error;
    return error_set(error, status, "bad-request: %s", cause.text);
}

static int check_triggers(const struct job_settings *settings, struct error *error)
{
    if (!settings->triggers.busy_percent)
        return 0;
    const struct timer_settings *timer = &settings->recording.slot.sources.timer;
    return as_bad_request(timer_settings_need_clock(timer, "--save-above", error), error);
}

static void point_at_target(struct job_settings *settings, struct job_target *target)
{
    slot_options_aim(&settings->recording.slot, &target->target, target->description);
}

size_t job_usual_memory(size_t whole, bool keeps)
{
    /* A flight recorder is half of its recording. The queues' share is enough for two others. */
    size_t usual = keeps ? 2 * share_of(whole, SHARE_FLIGHT) : share_of(whole, SHARE_QUEUES) / 2;
    return MAX(usual, MIN(keeps ? 8 * MIB : 4 * MIB, share_cap(whole, SHARE_QUEUES)));
}

static int choose_memory(struct job *job, struct error *error)
{
    size_t whole = engine_budget(job->context.engine)->limit;
    if (job->settings.recording.memory > whole)
        return error_set(error, -EINVAL,
                         "bad-request: a recording's --memory is part of the daemon's, which is %s",
                         text_size(whole).text);
    if (!job->settings.recording.memory)
        job->settings.recording.memory = job_usual_memory(whole, job->settings.keep);
    return 0;
}

static int take_settings(struct job *job, struct error *error)
{
    int status = job_settings_init(&job->settings, job->options, error);
    if (status)
        return as_bad_request(status, error);
    status = check_triggers(&job->settings, error);
    if (status)
        return status;
    status = choose_memory(job, error);
    if (status || !job->settings.save_dir)
        return status;
    /* Checked at the start, since the first save comes when it matters most. */
    return rotation_check(job->settings.save_dir, error);
}

/* The client becomes the command. */
static int watch_command(struct job *job, pid_t peer, struct error *error)
{
    if (!job->settings.recording.is_timed_by_command)
        return 0;
    CLEANUP(target_settings_deinit) struct target_settings command = {.command = ""};
    return job_target_create(&command, peer, job->context.poller, &job->command, error);
}

static int begin(struct job *job, pid_t peer, struct error *error)
{
    struct recording_settings *settings = &job->settings.recording;
    if (!job->name)
        return error_system(error, -ENOMEM, "start recording");
    int status = take_settings(job, error);
    if (status)
        return status;
    status = job_target_create(&settings->target, peer, job->context.poller, &job->target, error);
    if (status)
        return status;
    status = watch_command(job, peer, error);
    if (status)
        return status;
    target_settings_deinit(&settings->target);
    point_at_target(&job->settings, job->target);
    struct recording_options options = {settings->slot, job->name, job->settings.triggers,
                                        settings->delay};
    job->length = settings->duration ? settings->delay + settings->duration : 0;
    status = recording_create(job->context.engine, &options, &job->recording, error);
    if (status)
        return status;
    return job_open_outputs(job, error);
}

int job_create(const struct job_context *context, const char *name, json_t *options, pid_t peer,
               struct job **result, struct error *error)
{
    struct job *job = *result = malloc(sizeof(*job));
    if (!job)
        return error_system(error, -ENOMEM, "start recording");
    *job = (struct job){.context = *context,
                        .name = strdup(name),
                        .options = json_incref(options),
                        .started_at = clock_now()};
    int status = begin(job, peer, error);
    if (status && job->file) {
        job_stop(job, "failed");
        job->unwanted = true;
    } else if (status) {
        /* The recording has no output yet, so destroying it waits for nothing. */
        recording_destroy(job->recording);
        job_destroy(TAKE(*result));
    }
    return status;
}

void job_destroy(struct job *job)
{
    flight_saver_destroy(job->flight_saver);
    job_target_destroy(job->target);
    job_target_destroy(job->command);
    job_settings_deinit(&job->settings);
    json_decref(job->options);
    free(job->name);
    free(job);
}

bool job_is_live(const struct job *job)
{
    return job->recording && (recording_state(job->recording) == RECORDING_RUNNING ||
                              recording_state(job->recording) == RECORDING_PAUSED);
}

bool job_has_settled(const struct job *job)
{
    return !job->recording && !(job->flight_saver && flight_saver_is_busy(job->flight_saver));
}

void job_stop(struct job *job, const char *reason)
{
    if (job->closing_since)
        return;
    job->closing_since = clock_now();
    job->reason = reason;
    recording_stop(job->recording, reason);
}

static uint64_t end_time(const struct job *job)
{
    return job->length ? job->started_at + job->length : UINT64_MAX;
}

static void stop_if_due(struct job *job)
{
    struct error error;
    const struct output *kept = flight_saver_output(job->flight_saver);
    if (job_check_output(job, &error)) {
        log_warning("recording '%s' has failed: %s", job->name, error.text);
        job_stop(job, "output failed");
    } else if (kept && output_progress(kept).status) {
        job_stop(job, "output failed");
    } else if (target_has_ended(&job->target->target)) {
        job_stop(job, "targets ended");
    } else if (job->command && target_has_ended(&job->command->target)) {
        job_stop(job, RECORDING_TIMING_ENDED);
    } else if (clock_now() >= end_time(job)) {
        job_stop(job, "time was up");
    }
}

/* A service that is restarted gets a new cgroup, of the same name. Returns when to look again. */
static uint64_t follow_cgroup(struct job *job)
{
    if (!job_is_live(job) || !job->target->cgroup_options)
        return UINT64_MAX;
    if (clock_now() < job->target->check_due)
        return job->target->check_due;
    /* The change destroys the old target, and the target's reference to these options. */
    AUTO_JSON json_t *same = json_incref(job->target->cgroup_options);
    struct error absent;
    if (cgroup_is_removed(job->target->target.cgroup))
        job_change(job, same, 0, &absent);
    job->target->check_due = clock_now() + CGROUP_CHECK_NS;
    return job->target->check_due;
}

static void take_triggers(struct job *job)
{
    if (!job->flight_saver)
        return;
    struct trigger trigger;
    while (recording_take_trigger(job->recording, &trigger))
        flight_saver_trigger(job->flight_saver, &trigger,
                             pid_list_has(&job->target->target.named, trigger.pid));
}

static void release_recording(struct job *job)
{
    take_triggers(job);
    job_refresh(job);
    job->ended_at = clock_now();
    job->file = NULL;
    if (job->flight_saver)
        flight_saver_recording_ended(job->flight_saver);
    readers_deinit(&job->readers);
    recording_destroy(TAKE(job->recording));
    target_deinit(&job->target->target);
    job_target_destroy(TAKE(job->command));
}

static uint64_t service_recording(struct job *job)
{
    if (job_is_live(job))
        stop_if_due(job);
    uint64_t cgroup_due = follow_cgroup(job);
    take_triggers(job);
    uint64_t readers_due = readers_service(&job->readers, job->recording, job->closing_since);
    bool starting = recording_state(job->recording) == RECORDING_STARTING;
    uint64_t due = recording_service(job->recording);
    if (starting)
        job->started_at = clock_now();
    if (recording_state(job->recording) == RECORDING_DONE)
        release_recording(job);
    due = MIN(due, MIN(readers_due, cgroup_due));
    return job_is_live(job) ? MIN(due, end_time(job)) : due;
}

uint64_t job_service(struct job *job)
{
    uint64_t due = UINT64_MAX;
    if (job->recording)
        due = service_recording(job);
    if (!job->flight_saver)
        return due;
    uint64_t saver_due =
        flight_saver_service(job->flight_saver, job->unwanted ? job->closing_since : 0);
    return MIN(due, saver_due);
}

/* After a failure nothing has changed. */
static int apply_change(struct job *job, struct job_settings *settings, pid_t peer,
                        struct error *error)
{
    struct target_settings *wanted = &settings->recording.target;
    struct job_target *opened = NULL;
    if (target_settings_are_set(wanted)) {
        int status = job_target_create(wanted, peer, job->context.poller, &opened, error);
        if (status)
            return status;
    }
    point_at_target(settings, opened ? opened : job->target);
    target_settings_deinit(wanted);
    int status = recording_change(job->recording, &settings->recording.slot, error);
    if (status) {
        job_target_destroy(opened);
        return status;
    }
    if (opened) {
        job_target_destroy(job->target);
        job->target = opened;
    }
    job->settings = *settings;
    if (settings->recording.delay)
        recording_delay(job->recording, settings->recording.delay);
    return 0;
}

int job_change(struct job *job, json_t *options, pid_t peer, struct error *error)
{
    CLEANUP(job_settings_deinit) struct job_settings settings;
    int status = job_settings_init_changed(&settings, &job->settings, options, error);
    if (status)
        return as_bad_request(status, error);
    status = check_triggers(&settings, error);
    if (status)
        return status;
    /* The new settings may point into the text of both the old options and the new. */
    AUTO_JSON json_t *all = json_object();
    if (json_object_update(all, job->options) || json_object_update(all, options))
        return error_system(error, -ENOMEM, "change the recording");
    status = apply_change(job, &settings, peer, error);
    if (status)
        return status;
    json_decref(job->options);
    job->options = TAKE(all);
    /* So that a save of what follows has the new settings in its start record. */
    if (job->flight_saver)
        output_cut(flight_saver_output(job->flight_saver));
    return 0;
}
