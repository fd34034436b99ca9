/* The status object of docs/control-protocol.md. */
#include <unistd.h>

#include "daemon/state.h"
#include "os/clock.h"

static const char *state_name(enum daemon_phase phase)
{
    switch (phase) {
    case PHASE_LOADING:
        return "initializing";
    case PHASE_ACTIVE:
        return "active";
    case PHASE_DETACHED:
        return "detached";
    default:
        return "detaching";
    }
}

static json_t *status_of_recordings(const struct daemon *daemon)
{
    json_t *recordings = json_array();
    array_for_each(job, &daemon->jobs)
        if (jobs_find(daemon, (*job)->name) == *job)
            json_array_append_new(recordings, job_status(*job));
    return recordings;
}

static json_t *status_of_stalls(const struct daemon *daemon)
{
    struct engine_stall stalls[ENGINE_MAX_STALLS];
    size_t count = daemon->engine ? engine_list_stalls(daemon->engine, stalls) : 0;
    json_t *all = json_array();
    for (size_t i = 0; i < count; i++) {
        json_t *stall = json_object();
        json_object_set_new(stall, "what", control_text(stalls[i].what));
        control_put_number(stall, "duration_ns", stalls[i].duration);
        json_object_set_new(stall, "pipeline", json_boolean(stalls[i].stops_all));
        json_array_append_new(all, stall);
    }
    return all;
}

static uint64_t cpu_time(const struct daemon *daemon)
{
    struct timespec own;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &own);
    return clock_nanoseconds(own) + daemon->past_workers_cpu_ns +
           (daemon->engine ? engine_workers_cpu_ns(daemon->engine) : 0);
}

json_t *status_of_daemon(struct daemon *daemon)
{
    const char *fault = *daemon->fault.text ? daemon->fault.text : NULL;
    json_t *status = json_object();
    json_object_set_new(status, "state", json_string(state_name(daemon->phase)));
    json_object_set_new(status, "fault", control_text(fault));
    json_object_set_new(status, "pid", json_integer(getpid()));
    json_object_set_new(status, "version", json_string(RINGSIDE_VERSION));
    control_put_number(status, "uptime_ns", clock_now() - daemon->started_at);
    control_put_number(status, "cpu_ns", cpu_time(daemon));
    json_object_set_new(status, "memory", status_of_memory(daemon));
    json_object_set_new(status, "stalls", status_of_stalls(daemon));
    json_object_set_new(status, "holds", holds_status(&daemon->holds));
    json_object_set_new(status, "recordings", status_of_recordings(daemon));
    return status;
}
