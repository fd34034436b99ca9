/* The verbs that act on one recording. */
#include <errno.h>

#include "base/cleanup.h"
#include "daemon/history.h"
#include "os/clock.h"

#define MAX_READERS 32
#define MIN_EVERY_NS (100 * NS_PER_MS)
/* How long past the deadline of a `stop` the abandoned outputs get to close. */
#define STOP_GRACE_NS (2 * NS_PER_SECOND)

#define UNUSED __attribute__((unused))

static int describe(struct request *request, struct job *job)
{
    json_object_set_new(request->reply, "recording", job_status(job));
    return job_check_output(job, &request->error);
}

static int refuse_swept(struct request *request)
{
    return error_set(&request->error, -ESHUTDOWN, "ended: recording '%s' was stopped meanwhile",
                     request->name);
}

static int start(struct daemon *daemon, struct request *request, struct job *job)
{
    int status = jobs_start(daemon, request->name, request->options,
                            connection_peer(request->connection), &job, &request->error);
    if (status)
        return status;
    request->job_serial = job->serial;
    request->ticket = job_flush(job, false);
    return VERB_WAITS;
}

/* An output that is stalled at the start is no failure, just as a later stall is none. */
static int await_start(struct daemon *daemon UNUSED, struct request *request, struct job *job,
                       bool late)
{
    if (!job)
        return refuse_swept(request);
    bool starting = job->recording && recording_state(job->recording) == RECORDING_STARTING;
    if (starting && late)
        return error_set(
            &request->error, -ETIMEDOUT,
            "timeout: recording '%s' is still in its first rundown, and will start after it",
            job->name);
    if (starting || !(job_has_reached(job, request->ticket) || job_is_stalled(job) || late))
        return VERB_WAITS;
    int status = describe(request, job);
    if (status) {
        job_stop(job, "output failed");
        job->unwanted = true;
    }
    return status && job->recording && !late ? VERB_WAITS : status;
}

static int stop(struct daemon *daemon UNUSED, struct request *request UNUSED, struct job *job)
{
    job_stop(job, "stopped");
    job->unwanted = true;
    /* A job that has settled already is swept before the request is looked at again. */
    return job_has_settled(job) ? describe(request, job) : VERB_WAITS;
}

static int await_stop(struct daemon *daemon UNUSED, struct request *request, struct job *job,
                      bool late)
{
    if (!job)
        return refuse_swept(request);
    if (job_has_settled(job))
        return describe(request, job);
    if (late)
        job_abandon(job);
    if (clock_now() < request->deadline + STOP_GRACE_NS)
        return VERB_WAITS;
    return error_set(&request->error, -ETIMEDOUT,
                     "timeout: recording '%s' has stopped sampling, and is still being written",
                     job->name);
}

static int write_out(struct request *request, struct job *job, bool durable)
{
    request->ticket = job_flush(job, durable);
    return VERB_WAITS;
}

static int await_writing(struct daemon *daemon UNUSED, struct request *request, struct job *job,
                         bool late)
{
    if (!job)
        return refuse_swept(request);
    if (job_has_reached(job, request->ticket))
        return describe(request, job);
    job_refresh(job);
    return !late ? VERB_WAITS
                 : error_set(
                       &request->error, -ETIMEDOUT,
                       "timeout: the %s is done, but the output of '%s' has not taken it all%s%s",
                       request->verb->name, job->name, job->trouble ? ": " : "",
                       job->trouble ? strerror(-job->trouble) : "");
}

static int pause_job(struct daemon *daemon UNUSED, struct request *request, struct job *job)
{
    recording_pause(job->recording);
    return write_out(request, job, false);
}

static int unpause(struct daemon *daemon UNUSED, struct request *request, struct job *job)
{
    recording_unpause(job->recording);
    return describe(request, job);
}

static int flush(struct daemon *daemon UNUSED, struct request *request, struct job *job)
{
    job_catch_up(job);
    return write_out(request, job, true);
}

static int run_down(struct daemon *daemon UNUSED, struct request *request, struct job *job)
{
    recording_run_down(job->recording);
    return write_out(request, job, false);
}

static int set(struct daemon *daemon UNUSED, struct request *request, struct job *job)
{
    int status =
        job_change(job, request->options, connection_peer(request->connection), &request->error);
    if (status)
        return status;
    return describe(request, job);
}

static int stream(struct daemon *daemon, struct request *request, struct job *job)
{
    size_t count = 0;
    array_for_each(other, &daemon->jobs)
        count += (*other)->readers.list.count;
    if (count >= MAX_READERS)
        return error_set(&request->error, -EBUSY, "too-many: there are already %d streams; end one",
                         MAX_READERS);
    if (request->amounts[1] && request->amounts[1] < MIN_EVERY_NS)
        return error_set(&request->error, -EINVAL, "bad-request: 'every' must be at least 100 ms");
    struct reader_options options = {connection_hand_over(TAKE(request->connection)),
                                     request->amounts[0], request->amounts[1],
                                     job_usual_memory(engine_budget(daemon->engine)->limit, false)};
    if (options.socket >= 0)
        readers_add(&job->readers, job->recording, &options);
    return 0;
}

static int save(struct daemon *daemon, struct request *request, struct job *job)
{
    if (request->from || request->to)
        return history_begin(daemon, request, job);
    if (!job->flight_saver)
        return error_set(
            &request->error, -ENODATA,
            "not-kept: recording '%s' keeps nothing in memory; start it with --keep%s", job->name,
            job->settings.recording.output ? ", or give a range of its files, as with --from -5m"
                                           : "");
    int status = flight_saver_check_room(job->flight_saver, &request->error);
    if (status)
        return status;
    int socket = connection_hand_over(TAKE(request->connection));
    if (socket >= 0)
        flight_saver_save(job->flight_saver, (struct flight_times){.last = request->amounts[0]},
                          socket);
    return 0;
}

#define OF_JOB (NEEDS_NAME | NEEDS_JOB)
#define OF_LIVE_JOB (OF_JOB | NEEDS_ENGINE | NEEDS_LIVE_JOB)

const struct verb recording_verbs[] = {
    {"start", NEEDS_NAME | NEEDS_OPTIONS | NEEDS_ENGINE, {NULL}, start, await_start},
    {"stop", OF_JOB, {NULL}, stop, await_stop},
    {"pause", OF_LIVE_JOB, {NULL}, pause_job, await_writing},
    {"unpause", OF_LIVE_JOB, {NULL}, unpause, NULL},
    {"flush", OF_LIVE_JOB, {NULL}, flush, await_writing},
    {"rundown", OF_LIVE_JOB, {NULL}, run_down, await_writing},
    {"set", OF_LIVE_JOB | NEEDS_OPTIONS, {NULL}, set, NULL},
    {"stream", OF_LIVE_JOB, {"duration", "every"}, stream, NULL},
    {"save", OF_JOB | NEEDS_ENGINE | TAKES_RANGE, {"last"}, save, history_resume},
    {"times", OF_JOB | NEEDS_ENGINE, {NULL}, history_begin, history_resume},
    {0},
};
