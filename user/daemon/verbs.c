#include "daemon/verbs.h"

#include <errno.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "snapshot/report.h"

#define MAX_READERS 32
#define MIN_EVERY_NS (100 * NS_PER_MS)
#define DEFAULT_LEASE_NS (30 * NS_PER_SECOND)
/* After the deadline of a `stop`, for the outputs that were given up to let go. */
#define STOP_GRACE_NS (2 * NS_PER_SECOND)

#define UNUSED __attribute__((unused))

int verbs_refuse(const struct daemon *daemon, struct error *error)
{
    if (daemon->phase == PHASE_LOADING)
        return error_set(error, -EAGAIN,
                         "initializing: the daemon is loading its programs; try again");
    if (daemon->phase != PHASE_DETACHED)
        return error_set(error, -EALREADY,
                         "already-detaching: the daemon is leaving the kernel; wait for that");
    if (*daemon->fault.text)
        return error_set(error, -ENODEV, "detached: the daemon could not attach: %s",
                         daemon->fault.text);
    return error_set(
        error, -ENODEV,
        "detached: the daemon is out of the kernel; `ringside ctl attach` brings it back");
}

static int give_status(struct daemon *daemon, struct request *request, struct job *job UNUSED)
{
    json_object_set_new(request->reply, "status", status_of_daemon(daemon));
    return 0;
}

static int describe(struct request *request, struct job *job)
{
    json_object_set_new(request->reply, "recording", status_of_job(job));
    return job_check_output(job, &request->error);
}

static int gone(struct request *request)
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

static bool is_stalled(const struct job *job)
{
    return job->file && output_storage(job->file)->stalled_since;
}

/* An output that is stalled from the first is no failure, any more than it would be later. */
static int await_start(struct daemon *daemon UNUSED, struct request *request, struct job *job,
                       bool late)
{
    if (!job)
        return gone(request);
    bool starting = job->recording && recording_state(job->recording) == RECORDING_STARTING;
    if (starting && late)
        return error_set(
            &request->error, -ETIMEDOUT,
            "timeout: recording '%s' is still in its first rundown, and will start after it",
            job->name);
    if (starting || !(job_has_reached(job, request->ticket) || is_stalled(job) || late))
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
    /* If it had settled, this is the last that is seen of it. */
    return job_has_settled(job) ? describe(request, job) : VERB_WAITS;
}

static int await_stop(struct daemon *daemon UNUSED, struct request *request, struct job *job,
                      bool late)
{
    if (!job)
        return gone(request);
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
        return gone(request);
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
    return status ? status : describe(request, job);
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

static int save(struct daemon *daemon UNUSED, struct request *request, struct job *job)
{
    if (!job->flight_saver)
        return error_set(&request->error, -ENODATA,
                         "not-kept: recording '%s' keeps nothing in memory; start it with --keep",
                         job->name);
    int status = flight_saver_check_room(job->flight_saver, &request->error);
    int socket = status ? -1 : connection_hand_over(TAKE(request->connection));
    if (socket >= 0)
        flight_saver_save(job->flight_saver, request->amounts[0], socket);
    return status;
}

static int order(struct daemon *daemon, struct request *request, enum order_kind kind)
{
    uint64_t lease = request->amounts[0] ? request->amounts[0] : DEFAULT_LEASE_NS;
    int status =
        holds_order(&daemon->holds, request->pid, kind, lease, &request->order, &request->error);
    return status ? status : VERB_WAITS;
}

static int suspend(struct daemon *daemon, struct request *request, struct job *job UNUSED)
{
    return order(daemon, request, ORDER_SUSPEND);
}

static int resume(struct daemon *daemon, struct request *request, struct job *job UNUSED)
{
    return order(daemon, request, ORDER_RESUME);
}

static int take_snapshot(struct daemon *daemon, struct request *request, struct job *job UNUSED)
{
    return order(daemon, request, ORDER_SNAPSHOT);
}

static void share_snapshot(const struct daemon *daemon, struct request *request,
                           const struct snapshot *snapshot)
{
    struct task_listing *unused = task_listing_create();
    array_for_each(job, &daemon->jobs) {
        if (!(*job)->recording)
            continue;
        recording_put_snapshot((*job)->recording, snapshot->pid, &snapshot->trace);
        if (recording_list_tasks((*job)->recording, snapshot->pid, unused) && unused)
            request->tasks = TAKE(unused);
    }
    task_listing_release(unused);
}

static int finish_snapshot(const struct daemon *daemon, struct request *request, bool late)
{
    const struct snapshot *snapshot = &request->order->snapshot;
    if (!request->tasks)
        share_snapshot(daemon, request, snapshot);
    struct task_listing *tasks = request->tasks && request->tasks->done ? request->tasks : NULL;
    if (request->tasks && !tasks && !late)
        return VERB_WAITS;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    json_t *json = snapshot_json(snapshot);
    snapshot_put_text(&text, snapshot);
    if (tasks) {
        task_listing_put_json(tasks, json);
        task_listing_put_text(tasks, &text);
    }
    json_object_set_new(request->reply, "snapshot", json);
    json_object_set_new(request->reply, "text", json_string(buffer_text(&text)));
    return 0;
}

static int await_order(struct daemon *daemon, struct request *request, struct job *job UNUSED,
                       bool late)
{
    const struct order *done = request->order->done ? request->order : NULL;
    if (!done)
        return !late ? VERB_WAITS
                     : error_set(&request->error, -ETIMEDOUT,
                                 "timeout: the %s of process %d is still under way; one of its "
                                 "threads may be stuck in the kernel",
                                 request->verb->name, request->pid);
    request->error = done->error;
    json_object_set_new(request->reply, "pid", json_integer(done->pid));
    if (done->status == 0 && done->kind == ORDER_SUSPEND)
        json_object_set_new(request->reply, "threads",
                            json_integer((json_int_t)done->report.threads));
    if (done->status == 0 && done->kind == ORDER_SNAPSHOT)
        return finish_snapshot(daemon, request, late);
    return done->status;
}

static int detach(struct daemon *daemon, struct request *request, struct job *job UNUSED)
{
    if (daemon->phase != PHASE_ACTIVE)
        return verbs_refuse(daemon, &request->error);
    pid_t held = holds_find_held(&daemon->holds);
    if (held)
        return error_set(&request->error, -EBUSY,
                         "holding-process: process %d is suspended; resume it first", held);
    lifecycle_detach(daemon, MIN(clock_now() + request->amounts[0], request->deadline));
    return VERB_WAITS;
}

static int await_detach(struct daemon *daemon, struct request *request, struct job *job UNUSED,
                        bool late)
{
    /* Another client may have attached again already. */
    if (daemon->phase == PHASE_DETACHED || daemon->phase <= PHASE_ACTIVE)
        return 0;
    if (!late)
        return VERB_WAITS;
    array_for_each(other, &daemon->jobs)
        if (is_stalled(*other))
            return error_set(&request->error, -ETIMEDOUT,
                             "timeout: still detaching, because the output of '%s' is stalled; "
                             "`ringside ctl stop %s` gives it up",
                             (*other)->name, (*other)->name);
    return error_set(&request->error, -ETIMEDOUT,
                     "timeout: still detaching; `ringside ctl status` shows when that is done");
}

static int attach(struct daemon *daemon, struct request *request, struct job *job UNUSED)
{
    if (daemon->phase == PHASE_ACTIVE)
        return 0;
    if (daemon->phase != PHASE_DETACHED || daemon->quit_by)
        return verbs_refuse(daemon, &request->error);
    lifecycle_attach(daemon);
    return VERB_WAITS;
}

static int await_attach(struct daemon *daemon, struct request *request, struct job *job UNUSED,
                        bool late)
{
    if (daemon->phase != PHASE_LOADING)
        return *daemon->fault.text ? error_set(&request->error, -ENOTSUP, "%s", daemon->fault.text)
                                   : 0;
    return late ? error_set(&request->error, -ETIMEDOUT,
                            "timeout: the daemon is still loading its programs")
                : VERB_WAITS;
}

static int quit(struct daemon *daemon, struct request *request, struct job *job UNUSED)
{
    lifecycle_quit(daemon, request->deadline);
    return VERB_WAITS;
}

/* It is answered when the loop has ended. */
static int await_quit(struct daemon *daemon UNUSED, struct request *request UNUSED,
                      struct job *job UNUSED, bool late UNUSED)
{
    return VERB_WAITS;
}

#define OF_JOB (NEEDS_NAME | NEEDS_JOB)
#define OF_LIVE_JOB (OF_JOB | NEEDS_ENGINE | NEEDS_LIVE_JOB)
#define OF_PROCESS (NEEDS_PID | NEEDS_ENGINE)

static const struct verb verbs[] = {
    {"status", 0, {NULL}, give_status, NULL},
    {"start", NEEDS_NAME | NEEDS_OPTIONS | NEEDS_ENGINE, {NULL}, start, await_start},
    {"stop", OF_JOB, {NULL}, stop, await_stop},
    {"pause", OF_LIVE_JOB, {NULL}, pause_job, await_writing},
    {"unpause", OF_LIVE_JOB, {NULL}, unpause, NULL},
    {"flush", OF_LIVE_JOB, {NULL}, flush, await_writing},
    {"rundown", OF_LIVE_JOB, {NULL}, run_down, await_writing},
    {"set", OF_LIVE_JOB | NEEDS_OPTIONS, {NULL}, set, NULL},
    {"stream", OF_LIVE_JOB, {"duration", "every"}, stream, NULL},
    {"save", OF_JOB | NEEDS_ENGINE, {"last"}, save, NULL},
    {"suspend", OF_PROCESS, {"lease"}, suspend, await_order},
    {"resume", OF_PROCESS, {NULL}, resume, await_order},
    {"snapshot", OF_PROCESS, {NULL}, take_snapshot, await_order},
    {"detach", 0, {"expect"}, detach, await_detach},
    {"attach", 0, {NULL}, attach, await_attach},
    {"quit", 0, {NULL}, quit, await_quit},
};

const struct verb *verbs_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        if (strcmp(name, verbs[i].name) == 0)
            return &verbs[i];
    return NULL;
}
