#include "daemon/job.h"

#include <errno.h>
#include <fcntl.h>

#include "base/cleanup.h"
#include "export/trace_name.h"
#include "os/cgroup.h"
#include "os/clock.h"
#include "os/user_file_claim.h"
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
    settings->recording.slot.target = &target->target;
    settings->recording.slot.description = target->description;
}

size_t job_usual_memory(size_t whole, bool keeps)
{
    return MAX(whole / (keeps ? 8 : 32), MIN(keeps ? 8 * MIB : 4 * MIB, whole / 4));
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

/* A flight recorder takes half of the budget, and the outputs share the rest. */
static struct output_options output_limits(const struct job_settings *settings)
{
    size_t share = !settings->keep
                       ? settings->recording.memory
                       : settings->recording.memory / (settings->recording.output ? 4 : 2);
    return (struct output_options){.queue_limit = share / 2, .intern_limit = share / 2};
}

static int open_storage(const struct job *job, struct storage **result, struct error *error)
{
    const struct job_settings *settings = &job->settings;
    if (job_settings_rotate(settings))
        return rotation_create(&(struct rotation_options){settings->recording.output, job->name,
                                                          false, settings->retention,
                                                          settings->owner},
                               result, error);
    int status = trace_name_check(settings->recording.output, error);
    if (status)
        return status;
    /* The claim's lock also tells recovery that the file is not a leftover. */
    CLEANUP(user_file_claim_deinit) struct user_file_claim claim = {0};
    struct user_file_claim_options options = {settings->owner, .stream_flags = O_NONBLOCK};
    status = user_file_claim_init(&claim, settings->recording.output, &options, error);
    if (status == -ENXIO)
        return error_set(error, status,
                         "nothing reads %s; start its reader first, or use `ringside ctl stream`",
                         settings->recording.output);
    if (status)
        return status;
    user_file_claim_settle(&claim);
    *result = storage_for_fd(TAKE_FD(claim.fd), true);
    return 0;
}

static int open_file(struct job *job, struct error *error)
{
    const struct job_settings *settings = &job->settings;
    struct output_options file = output_limits(settings);
    file.cut_every = settings->rotate;
    file.cut_size = settings->rotate_size;
    file.surveys_each = true;
    file.syncs_at_end = !job_settings_rotate(settings);
    int status = open_storage(job, &file.storage, error);
    if (status)
        return status;
    status = recording_add_output(job->recording, &file, &job->file);
    if (status)
        return error_system(error, status, "start recording");
    return 0;
}

static int open_outputs(struct job *job, struct error *error)
{
    const struct job_settings *settings = &job->settings;
    if (settings->recording.output) {
        int status = open_file(job, error);
        if (status)
            return status;
    }
    if (!settings->keep)
        return 0;
    struct flight_saver_options options = {job->name, settings, engine_budget(job->context.engine),
                                           job->context.kept, job->context.wakeup};
    return flight_saver_create(&options, job->recording, output_limits(settings),
                               &job->flight_saver, error);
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
    /* Now, since the first save comes when it matters most. */
    return rotation_check(job->settings.save_dir, error);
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
    target_settings_deinit(&settings->target);
    point_at_target(&job->settings, job->target);
    struct recording_options options = {settings->slot, job->name, job->settings.triggers};
    status = recording_create(job->context.engine, &options, &job->recording, error);
    if (status)
        return status;
    return open_outputs(job, error);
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
        /* With no output, there is no output to wait for. */
        recording_destroy(job->recording);
        job_destroy(TAKE(*result));
    }
    return status;
}

void job_destroy(struct job *job)
{
    flight_saver_destroy(job->flight_saver);
    job_target_destroy(job->target);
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

void job_refresh(struct job *job)
{
    if (!job->recording)
        return;
    const struct output *main = job->file ? job->file : flight_saver_output(job->flight_saver);
    if (main) {
        job->progress = output_progress(main);
        job->trouble = output_storage(main)->trouble;
    }
    /* After the progress, so that what is taken is never behind it. */
    job->counts = recording_counts(job->recording);
}

int job_check_output(struct job *job, struct error *error)
{
    job_refresh(job);
    int status = job->progress.status;
    const char *output =
        job->settings.recording.output ? job->settings.recording.output : "the flight recorder";
    if (status == -ECANCELED)
        return error_set(
            error, status,
            "timeout: %s did not take all of the trace in time%s%s, and is left unfinished", output,
            job->trouble ? ": " : "", job->trouble ? strerror(-job->trouble) : "");
    return status ? error_set(error, status, "cannot write %s: %s", output, strerror(-status)) : 0;
}

void job_stop(struct job *job, const char *reason)
{
    if (job->closing_since)
        return;
    job->closing_since = clock_now();
    job->reason = reason;
    recording_stop(job->recording, reason);
}

void job_abandon(struct job *job)
{
    if (job->file)
        storage_abandon_if_stalled(output_storage(job->file), 0, 0);
    readers_abandon(&job->readers);
    if (job->flight_saver)
        flight_saver_abandon(job->flight_saver);
}

static uint64_t end_time(const struct job *job)
{
    return job->settings.recording.duration ? job->started_at + job->settings.recording.duration
                                            : UINT64_MAX;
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
    AUTO_JSON json_t *same = json_incref(job->target->cgroup_options);
    struct error absent;
    if (cgroup_is_removed(job->target->target.cgroup))
        job_change(job, same, 0, &absent);
    return job->target->check_due = clock_now() + CGROUP_CHECK_NS;
}

static void take_triggers(struct job *job)
{
    for (struct trigger trigger;
         job->flight_saver && recording_take_trigger(job->recording, &trigger);)
        flight_saver_trigger(job->flight_saver, &trigger,
                             pid_list_has(&job->target->target.named, trigger.pid));
}

static void let_go(struct job *job)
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
        let_go(job);
    due = MIN(due, MIN(readers_due, cgroup_due));
    return job_is_live(job) ? MIN(due, end_time(job)) : due;
}

uint64_t job_service(struct job *job)
{
    uint64_t due = job->recording ? service_recording(job) : UINT64_MAX;
    uint64_t flight_saver_due =
        job->flight_saver
            ? flight_saver_service(job->flight_saver, job->unwanted ? job->closing_since : 0)
            : UINT64_MAX;
    return MIN(due, flight_saver_due);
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
        point_at_target(settings, opened);
    }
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

struct job_ticket job_flush(struct job *job, bool durable)
{
    struct output *outputs[] = {job->file, flight_saver_output(job->flight_saver)};
    struct job_ticket ticket = {0};
    for (size_t i = 0; i < COUNT_OF(outputs); i++)
        ticket.of[i] = outputs[i] ? output_flush(outputs[i], durable) : 0;
    array_for_each(reader, &job->readers.list)
        output_flush(reader->output, false);
    return ticket;
}

bool job_has_reached(const struct job *job, struct job_ticket ticket)
{
    const struct output *outputs[] = {job->file, flight_saver_output(job->flight_saver)};
    for (size_t i = 0; i < COUNT_OF(outputs); i++)
        if (outputs[i] && !output_has_reached(outputs[i], ticket.of[i]))
            return false;
    return true;
}
