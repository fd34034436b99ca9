/* A recording's object in the status of docs/control-protocol.md. */
#include <errno.h>

#include "daemon/job.h"
#include "os/clock.h"

static const char *job_state(const struct job *job)
{
    if (!job->recording)
        return job->progress.status ? "failed" : "ended";
    switch (recording_state(job->recording)) {
    case RECORDING_STARTING:
        return "starting";
    case RECORDING_RUNNING:
        return "running";
    case RECORDING_PAUSED:
        return "paused";
    default:
        return "stopping";
    }
}

static void put_counts(json_t *object, const struct job *job)
{
    uint64_t passed = 0;
    uint64_t incomplete = 0;
    json_t *reasons = json_object();
    for (enum rs_stop stop = 0; stop < RS_STOP_COUNT; stop++) {
        uint64_t count = job->counts.by_stop[stop];
        const char *reason = stop_reason(stop);
        passed += count;
        if (!reason || !count)
            continue;
        incomplete += count;
        control_put_number(reasons, reason,
                           count + (uint64_t)json_integer_value(json_object_get(reasons, reason)));
    }
    /* A job with no output of its own is only ever streamed. */
    bool has_output = job->settings.recording.output || job->settings.keep;
    control_put_number(object, "taken", job->counts.taken);
    control_put_number(object, "samples", has_output ? job->progress.totals.samples : passed);
    control_put_number(object, "lost", has_output ? job->progress.known_lost : job->counts.lost);
    control_put_number(object, "incomplete", incomplete);
    json_object_set_new(object, "incomplete_by_reason", reasons);
}

static void put_output(json_t *object, const struct job *job)
{
    const struct queue_progress *progress = &job->progress;
    int trouble = progress->status && (progress->status != -ECANCELED || !job->trouble)
                      ? progress->status
                      : job->trouble;
    json_object_set_new(object, "output", control_text(job->settings.recording.output));
    control_put_number(object, "bytes", job->settings.recording.output ? progress->bytes : 0);
    control_put_number(object, "files", job->settings.recording.output ? progress->traces : 0);
    json_object_set_new(object, "output_error", control_text(trouble ? strerror(-trouble) : NULL));
    json_object_set_new(object, "kept",
                        job->flight_saver ? flight_saver_status(job->flight_saver) : json_null());
    json_object_set_new(object, "streams", readers_status(&job->readers));
}

json_t *job_status(struct job *job)
{
    job_refresh(job);
    json_t *object =
        json_pack("{s:s, s:s, s:s?, s:o}", "name", job->name, "state", job_state(job), "reason",
                  job->reason, "target", control_text(job->settings.recording.slot.description));
    options_put_status(&job_option_table, &job->settings, object);
    control_put_number(object, "elapsed_ns",
                       (job->closing_since ? job->closing_since : clock_now()) - job->started_at);
    put_counts(object, job);
    put_output(object, job);
    return object;
}
