/* Attach, detach and quit: how the daemon goes into the kernel, and comes out of it. */
#include <errno.h>
#include <sys/epoll.h>

#include "base/cleanup.h"
#include "daemon/crash_notes.h"
#include "daemon/state.h"
#include "os/clock.h"
#include "os/memory_use.h"

#define FIRST_BACKOFF_NS 100000
#define MAX_BACKOFF_NS (100 * NS_PER_MS)

static void load(void *context)
{
    struct daemon *daemon = context;
    crash_notes_recover(&daemon->listener, daemon->notes);
    bool everything = json_is_true(json_object_get(daemon->options.recording, "all"));
    if (kubernetes_check(daemon->options.role, everything, &daemon->load_error))
        return;
    const struct engine_options *options = &daemon->options.engine;
    if (!engine_has_room_to_load(options))
        daemon->in_transit.lister = lister_create();
    if (engine_create(options, &daemon->in_transit.engine, &daemon->load_error))
        lister_destroy(TAKE(daemon->in_transit.lister));
}

void lifecycle_attach(struct daemon *daemon)
{
    daemon->phase = PHASE_LOADING;
    daemon->fault = (struct error){0};
    background_task_start(&daemon->loader, "rs-load", daemon->wakeup, load, daemon);
}

static void report_fault(struct daemon *daemon, const struct error *fault)
{
    daemon->fault = *fault;
    if (daemon->options.stay_up) {
        daemon->options.stay_up(fault);
    } else if (daemon->has_attached) {
        log_warning("%s", fault->text);
    } else {
        daemon->status = -ENOTSUP;
        daemon->error = *fault;
        lifecycle_quit(daemon, clock_now() + CONTROL_DEFAULT_TIMEOUT_NS);
    }
}

static int start_own_recording(struct daemon *daemon, struct error *error)
{
    struct epoll_event readable = {.events = EPOLLIN};
    if (epoll_ctl(daemon->poller, EPOLL_CTL_ADD, engine_fd(daemon->engine), &readable))
        return error_system(error, -errno, "start recording");
    if (!daemon->options.recording || daemon->quit_by)
        return 0;
    struct job *job;
    return jobs_start(daemon, daemon->options.name, daemon->options.recording, 0, &job, error);
}

static void finish_loading(struct daemon *daemon)
{
    daemon->engine = TAKE(daemon->in_transit.engine);
    daemon->holds.snapshots.lister = TAKE(daemon->in_transit.lister);
    daemon->phase = daemon->engine ? PHASE_ACTIVE : PHASE_DETACHED;
    struct error error;
    if (!daemon->engine)
        report_fault(daemon, &daemon->load_error);
    else if (start_own_recording(daemon, &error))
        report_fault(daemon, &error);
    daemon->has_attached = true;
}

void lifecycle_detach(struct daemon *daemon, uint64_t first_look)
{
    array_for_each(job, &daemon->jobs)
        if ((*job)->recording)
            recording_seal((*job)->recording);
    daemon->phase = PHASE_SEALED;
    daemon->look_at = first_look;
    daemon->backoff = FIRST_BACKOFF_NS;
}

void lifecycle_quit(struct daemon *daemon, uint64_t deadline)
{
    if (daemon->quit_by)
        return;
    daemon->quit_since = clock_now();
    daemon->quit_by = deadline;
    daemon->look_at = 0;
    holds_resume_all(&daemon->holds);
}

static void look_at_cpus(struct daemon *daemon)
{
    if (!engine_is_quiet(daemon->engine)) {
        daemon->look_at = clock_now() + daemon->backoff;
        daemon->backoff = MIN(daemon->backoff * 2, MAX_BACKOFF_NS);
        return;
    }
    array_for_each(job, &daemon->jobs) {
        job_stop(*job, daemon->quit_by ? "the daemon quit" : "the daemon detached");
        (*job)->unwanted = true;
    }
    daemon->phase = PHASE_DRAINING;
}

static void unload(void *context)
{
    struct daemon *daemon = context;
    engine_unload(TAKE(daemon->in_transit.engine));
    lister_destroy(TAKE(daemon->in_transit.lister));
    memory_use_now(daemon->procfs, 0);
}

static void begin_unloading(struct daemon *daemon)
{
    epoll_ctl(daemon->poller, EPOLL_CTL_DEL, engine_fd(daemon->engine), NULL);
    daemon->past_workers_cpu_ns += engine_workers_cpu_ns(daemon->engine);
    daemon->in_transit.engine = TAKE(daemon->engine);
    daemon->in_transit.lister = TAKE(daemon->holds.snapshots.lister);
    daemon->phase = PHASE_UNLOADING;
    background_task_start(&daemon->loader, "rs-unload", daemon->wakeup, unload, daemon);
}

/* Returns when the phase may next change, unless the wake-up rings first. */
static uint64_t advance(struct daemon *daemon)
{
    bool no_holds = holds_collect(&daemon->holds);
    switch (daemon->phase) {
    case PHASE_LOADING:
        if (background_task_collect(&daemon->loader))
            finish_loading(daemon);
        break;
    case PHASE_ACTIVE:
        if (daemon->quit_by)
            lifecycle_detach(daemon, 0);
        break;
    case PHASE_SEALED:
        if (clock_now() >= daemon->look_at)
            look_at_cpus(daemon);
        return daemon->look_at;
    case PHASE_DRAINING:
        if (no_holds && daemon->jobs.count == 0)
            begin_unloading(daemon);
        break;
    case PHASE_UNLOADING:
        if (background_task_collect(&daemon->loader))
            daemon->phase = PHASE_DETACHED;
        break;
    case PHASE_DETACHED:
        break;
    }
    return UINT64_MAX;
}

uint64_t lifecycle_service(struct daemon *daemon)
{
    enum daemon_phase before = daemon->phase;
    uint64_t due = advance(daemon);
    if (daemon->phase != before)
        return 0;
    uint64_t now = clock_now();
    if (!daemon->quit_by || now < daemon->quit_by)
        return daemon->quit_by ? MIN(due, daemon->quit_by) : due;
    array_for_each(job, &daemon->jobs)
        job_abandon(*job);
    return MIN(due, now + READER_CHECK_NS);
}
