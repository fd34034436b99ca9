/* A job's outputs: its file or rotating folder, and its flight recorder. */
#include <errno.h>
#include <fcntl.h>

#include "base/cleanup.h"
#include "daemon/job.h"
#include "export/trace_name.h"
#include "os/user_file_claim.h"
#include "output/rotation.h"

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
    file.runs_down_each = true;
    file.syncs_at_end = !job_settings_rotate(settings);
    int status = open_storage(job, &file.storage, error);
    if (status)
        return status;
    status = recording_add_output(job->recording, &file, &job->file);
    if (status)
        return error_system(error, status, "start recording");
    return 0;
}

int job_open_outputs(struct job *job, struct error *error)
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

void job_refresh(struct job *job)
{
    if (!job->recording)
        return;
    const struct output *main = job->file ? job->file : flight_saver_output(job->flight_saver);
    if (main) {
        job->progress = output_progress(main);
        job->trouble = output_storage(main)->trouble;
    }
    /* Read after the progress, so that the count taken is never behind the count written. */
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

bool job_is_stalled(const struct job *job)
{
    return job->file && output_storage(job->file)->stalled_since;
}

void job_abandon(struct job *job)
{
    if (job->file)
        storage_abandon_if_stalled(output_storage(job->file), 0, 0);
    readers_abandon(&job->readers);
    if (job->flight_saver)
        flight_saver_abandon(job->flight_saver);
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

void job_catch_up(struct job *job)
{
    if (job->file)
        output_catch_up(job->file);
}

bool job_has_reached(const struct job *job, struct job_ticket ticket)
{
    const struct output *outputs[] = {job->file, flight_saver_output(job->flight_saver)};
    for (size_t i = 0; i < COUNT_OF(outputs); i++)
        if (outputs[i] && !output_has_reached(outputs[i], ticket.of[i]))
            return false;
    return true;
}
