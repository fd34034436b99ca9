/* The verbs that act on the daemon itself, and the search among all verbs. */
#include "daemon/verbs.h"

#include <errno.h>

#include "os/clock.h"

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
        if (job_is_stalled(*other))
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

/* requests_finish answers `quit`, once the daemon's loop has ended. */
static int await_quit(struct daemon *daemon UNUSED, struct request *request UNUSED,
                      struct job *job UNUSED, bool late UNUSED)
{
    return VERB_WAITS;
}

static const struct verb daemon_verbs[] = {
    {"status", 0, {NULL}, give_status, NULL},
    {"detach", 0, {"expect"}, detach, await_detach},
    {"attach", 0, {NULL}, attach, await_attach},
    {"quit", 0, {NULL}, quit, await_quit},
    {0},
};

const struct verb *verbs_find(const char *name)
{
    static const struct verb *const lists[] = {daemon_verbs, recording_verbs, process_verbs};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const struct verb *verb = lists[i]; verb->name; verb++)
            if (strcmp(name, verb->name) == 0)
                return verb;
    return NULL;
}
