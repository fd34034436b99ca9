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

json_t *status_of_daemon(struct daemon *daemon)
{
    struct timespec cpu;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    const char *fault = *daemon->fault.text ? daemon->fault.text : NULL;
    json_t *status = json_object();
    json_object_set_new(status, "state", json_string(state_name(daemon->phase)));
    json_object_set_new(status, "fault", control_text(fault));
    json_object_set_new(status, "pid", json_integer(getpid()));
    json_object_set_new(status, "version", json_string(RINGSIDE_VERSION));
    control_put_number(status, "uptime_ns", clock_now() - daemon->started_at);
    control_put_number(status, "cpu_ns", clock_nanoseconds(cpu));
    json_object_set_new(status, "memory", status_of_memory(daemon));
    json_object_set_new(status, "holds", holds_status(&daemon->holds));
    json_object_set_new(status, "recordings", status_of_recordings(daemon));
    return status;
}
