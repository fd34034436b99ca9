#include "daemon/job.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>

#include "base/cleanup.h"
#include "export/trace_name.h"
#include "os/cgroup.h"
#include "os/clock.h"
#include "os/user_file_claim.h"
#include "output/rotation.h"

#define CGROUP_CHECK_NS (500 * NS_PER_MS)

static void aim_destroy(struct aim *aim)
{
    if (!aim)
        return;
    target_deinit(&aim->target);
    free(aim->description);
    json_decref(aim->cgroup);
    free(aim);
}

static int aim_create(const struct job *job, struct settings *settings, struct aim **result,
                      struct error *error)
{
    struct aim *aim = calloc(1, sizeof(*aim));
    if (!aim)
        return error_system(error, -ENOMEM, "watch the target");
    struct target_options options = {settings->scope, settings->pids.pids.items,
                                     settings->pids.pids.count, settings->cgroup,
                                     settings->no_inherit};
    struct error cause;
    int status = target_init(&aim->target, &options, &cause);
    aim->description = strdup(buffer_text(&settings->description));
    aim->cgroup = settings->cgroup ? json_pack("{s:s}", "cgroup", settings->cgroup) : NULL;
    struct epoll_event readable = {.events = EPOLLIN | EPOLLET};
    if (status)
        error_format(error, "%s%s", status == -ESRCH ? "no-such-process: " : "", cause.text);
    else if (!aim->description ||
             epoll_ctl(job->context.poller, EPOLL_CTL_ADD, aim->target.poller, &readable))
        status = error_system(error, -ENOMEM, "watch the target");
    if (status)
        aim_destroy(aim);
    else
        *result = aim;
    return status;
}

static int check_watch(const struct job *job, const struct settings *settings, struct error *error)
{
    return job->plan.triggers.busy_percent && !perf_is_clock(settings->sampling.kind)
               ? error_set(
                     error, -EINVAL,
                     "bad-request: --save-above measures time, so it goes only with -e cpu-clock")
               : 0;
}

static struct slot_options capture_of(struct aim *aim, const struct settings *settings)
{
    return (struct slot_options){
        &aim->target,
        aim->description,
        settings->unwind,
        {{settings->async, settings->async_groups}, {{settings->sampling}, 1}, {settings->waits}}};
}

size_t job_usual_memory(size_t whole, bool keeps)
{
    return MAX(whole / (keeps ? 8 : 32), MIN(keeps ? 8 * MIB : 4 * MIB, whole / 4));
}

static int choose_memory(struct job *job, struct error *error)
{
    size_t whole = engine_budget(job->context.engine)->limit;
    if (job->plan.memory > whole)
        return error_set(error, -EINVAL,
                         "bad-request: a recording's --memory is part of the daemon's, which is %s",
                         text_size(whole).text);
    if (!job->plan.memory)
        job->plan.memory = job_usual_memory(whole, job->plan.keep);
    return 0;
}

/* A flight recorder takes half of the budget, and the outputs share the rest. */
static struct output_options output_limits(const struct plan *plan)
{
    size_t share = !plan->keep ? plan->memory : plan->memory / (plan->output ? 4 : 2);
    return (struct output_options){.queue_limit = share / 2, .intern_limit = share / 2};
}

static int open_storage(const struct job *job, struct storage **result, struct error *error)
{
    const struct plan *plan = &job->plan;
    if (plan_rotates(plan))
        return rotation_create(&(struct rotation_options){plan->output, job->name, false,
                                                          plan->retention, plan->owner},
                               result, error);
    int status = trace_name_check(plan->output, error);
    if (status)
        return status;
    /* The claim's lock also tells recovery that the file is not a leftover. */
    CLEANUP(user_file_claim_deinit) struct user_file_claim claim = {0};
    struct user_file_claim_options options = {plan->owner, .stream_flags = O_NONBLOCK};
    status = user_file_claim_init(&claim, plan->output, &options, error);
    if (status == -ENXIO)
        return error_set(error, status,
                         "nothing reads %s; start its reader first, or use `ringside ctl stream`",
                         plan->output);
    if (status)
        return status;
    user_file_claim_settle(&claim);
    *result = storage_for_fd(TAKE_FD(claim.fd), true);
    return 0;
}

static int open_outputs(struct job *job, struct error *error)
{
    const struct plan *plan = &job->plan;
    struct output_options file = output_limits(plan);
    file.cut_every = plan->rotate;
    file.cut_size = plan->rotate_size;
    file.surveys_each = true;
    file.syncs_at_end = !plan_rotates(plan);
    int status = plan->output ? open_storage(job, &file.storage, error) : 0;
    if (status == 0 && plan->output &&
        (status = recording_add_output(job->recording, &file, &job->file)))
        error_system(error, status, "start recording");
    struct flight_saver_options flight_saver = {job->name, plan, engine_budget(job->context.engine),
                                                job->context.kept, job->context.wakeup};
    return status || !plan->keep
               ? status
               : flight_saver_create(&flight_saver, job->recording, output_limits(plan),
                                     &job->flight_saver, error);
}

static int begin(struct job *job, pid_t peer, struct error *error)
{
    CLEANUP(settings_deinit) struct settings settings = {0};
    int status = settings_parse(&settings, &job->plan, job->options, peer, error);
    status = status ? status : check_watch(job, &settings, error);
    status = status ? status : choose_memory(job, error);
    /* Now, since the first save comes when it matters most. */
    if (status == 0 && job->plan.save_dir)
        status = rotation_check(job->plan.save_dir, error);
    status = status ? status : aim_create(job, &settings, &job->aim, error);
    if (status)
        return status;
    job->capture = capture_of(job->aim, &settings);
    struct recording_options options = {job->capture, job->name, job->plan.triggers};
    status = recording_create(job->context.engine, &options, &job->recording, error);
    return status ? status : open_outputs(job, error);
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
    int status =
        job->name ? begin(job, peer, error) : error_system(error, -ENOMEM, "start recording");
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
    aim_destroy(job->aim);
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
    const char *output = job->plan.output ? job->plan.output : "the flight recorder";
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
    return job->plan.duration ? job->started_at + job->plan.duration : UINT64_MAX;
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
    } else if (target_has_ended(&job->aim->target)) {
        job_stop(job, "targets ended");
    } else if (clock_now() >= end_time(job)) {
        job_stop(job, "time was up");
    }
}

/* A service that is restarted gets a new cgroup, of the same name. Returns when to look again. */
static uint64_t follow_cgroup(struct job *job)
{
    if (!job_is_live(job) || !job->aim->cgroup)
        return UINT64_MAX;
    if (clock_now() < job->aim->check_due)
        return job->aim->check_due;
    AUTO_JSON json_t *same = json_incref(job->aim->cgroup);
    struct error absent;
    if (cgroup_is_removed(job->aim->target.cgroup))
        job_change(job, same, 0, &absent);
    return job->aim->check_due = clock_now() + CGROUP_CHECK_NS;
}

static void take_triggers(struct job *job)
{
    for (struct trigger trigger;
         job->flight_saver && recording_take_trigger(job->recording, &trigger);)
        flight_saver_trigger(job->flight_saver, &trigger,
                             pid_list_has(&job->aim->target.named, trigger.pid));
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
    target_deinit(&job->aim->target);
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

int job_change(struct job *job, json_t *options, pid_t peer, struct error *error)
{
    CLEANUP(settings_deinit)
    struct settings settings = {.sampling = job->capture.sources.timer.events[0],
                                .unwind = job->capture.unwind,
                                .waits = job->capture.sources.offcpu.enabled,
                                .async = job->capture.sources.tasks.enabled,
                                .async_groups = job->capture.sources.tasks.groups};
    struct aim *aim = job->aim;
    int status = settings_parse(&settings, NULL, options, peer, error);
    status = status ? status : check_watch(job, &settings, error);
    if (status == 0 && settings.has_target)
        status = aim_create(job, &settings, &aim, error);
    if (status)
        return status;
    struct slot_options capture = capture_of(aim, &settings);
    status = recording_change(job->recording, &capture, error);
    if (aim != job->aim)
        aim_destroy(status ? aim : job->aim);
    if (status)
        return status;
    job->aim = aim;
    job->capture = capture;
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
