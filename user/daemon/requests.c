/* Takes each request from its arrival to its reply. One that must wait is polled. */
#include <errno.h>

#include "base/cleanup.h"
#include "daemon/history.h"
#include "os/clock.h"

static void take_needed(struct fields *fields, struct request *request)
{
    const struct verb *verb = request->verb;
    if (verb->needs & NEEDS_NAME) {
        request->name = fields_text(fields, "name");
        struct error wrong;
        if (!request->name)
            fields_fail(fields, "%s needs a 'name'", verb->name);
        else if (job_check_name(request->name, &wrong))
            fields_fail(fields, "%s", wrong.text);
    }
    if (verb->needs & NEEDS_OPTIONS) {
        request->options = fields_take(fields, "options", JSON_OBJECT);
        if (!request->options)
            fields_fail(fields, "%s needs 'options'", verb->name);
    }
    if (verb->needs & NEEDS_PID) {
        request->pid = (pid_t)fields_number(fields, "pid", 1, INT32_MAX, 0);
        if (!request->pid)
            fields_fail(fields, "%s needs a 'pid'", verb->name);
    }
}

static void take_range(struct fields *fields, struct request *request)
{
    request->from = fields_number(fields, "from", 1, INT64_MAX, 0);
    request->to = fields_number(fields, "to", 1, INT64_MAX, 0);
    if (request->to && request->to <= request->from)
        fields_fail(fields, "'to' must be later than 'from'");
    if ((request->from || request->to) && request->amounts[0])
        fields_fail(fields, "give 'last' or a range, not both");
}

int requests_parse(struct request *request)
{
    struct fields fields = fields_over(connection_request(request->connection), &request->error);
    fields_take(&fields, "version", JSON_INTEGER);
    request->deadline = clock_now() + fields_number(&fields, "timeout", 1, CONTROL_MAX_TIMEOUT_NS,
                                                    CONTROL_DEFAULT_TIMEOUT_NS);
    const char *name = fields_text(&fields, "verb");
    const struct verb *verb = request->verb = name ? verbs_find(name) : NULL;
    if (!verb) {
        fields_fail(&fields, "there is no verb '%.64s'", name ? name : "");
        return fields_finish(&fields);
    }
    take_needed(&fields, request);
    for (size_t i = 0; i < COUNT_OF(verb->amounts) && verb->amounts[i]; i++)
        request->amounts[i] = fields_amount(&fields, verb->amounts[i]);
    if (verb->needs & TAKES_TASKS)
        request->lists_tasks = fields_flag(&fields, "tasks");
    if (verb->needs & TAKES_RANGE)
        take_range(&fields, request);
    return fields_finish(&fields);
}

static int find_job(const struct daemon *daemon, struct request *request, struct job **result)
{
    struct job *job = *result = jobs_find(daemon, request->name);
    struct error *error = &request->error;
    if (!job && daemon->phase != PHASE_ACTIVE)
        return verbs_refuse(daemon, error);
    if (!job)
        return error_set(
            error, -ENOENT,
            "no-such-recording: there is no recording '%s'; `ringside ctl status` lists them",
            request->name);
    if (!(request->verb->needs & NEEDS_LIVE_JOB) || job_is_live(job))
        return 0;
    if (job->recording && recording_state(job->recording) == RECORDING_STARTING)
        return VERB_WAITS;
    return error_set(error, -ESHUTDOWN, "ended: recording '%s' has ended (%s); start it again",
                     job->name, job->reason);
}

static int begin(struct daemon *daemon, struct request *request, bool late)
{
    enum verb_needs needs = request->verb->needs;
    struct job *job = NULL;
    int status = 0;
    if (needs & (NEEDS_ENGINE | NEEDS_JOB) && daemon->phase == PHASE_LOADING)
        status = late ? verbs_refuse(daemon, &request->error) : VERB_WAITS;
    else if (needs & NEEDS_ENGINE && (daemon->phase != PHASE_ACTIVE || daemon->quit_by))
        status = verbs_refuse(daemon, &request->error);
    else if (needs & NEEDS_JOB)
        status = find_job(daemon, request, &job);
    if (status == VERB_WAITS && late)
        return error_set(&request->error, -ETIMEDOUT,
                         "timeout: recording '%s' is still starting; try again", request->name);
    if (status)
        return status;
    request->begun = true;
    request->job_serial = job ? job->serial : 0;
    return request->verb->begin(daemon, request, job);
}

static int resume(struct daemon *daemon, struct request *request, bool late)
{
    struct job *job = NULL;
    array_for_each(other, &daemon->jobs)
        job = (*other)->serial == request->job_serial ? *other : job;
    return request->verb->resume(daemon, request, job, late);
}

static void answer(struct request *request, int status)
{
    if (request->connection)
        connection_answer(request->connection,
                          status ? control_failure(&request->error) : json_incref(request->reply));
    hold_task_release(request->hold_task);
    task_listing_release(request->tasks);
    history_destroy(request->history);
    json_decref(request->reply);
    free(request);
}

static void take(struct daemon *daemon, struct connection *connection)
{
    struct request *request = array_reserve(&daemon->requests, 1) ? NULL : malloc(sizeof(*request));
    if (!request) {
        connection_answer(connection, control_failure(&(struct error){"the daemon has no memory"}));
        return;
    }
    *request = (struct request){.connection = connection, .reply = json_pack("{s:b}", "ok", true)};
    int status = requests_parse(request);
    if (status)
        answer(request, status);
    else
        daemon->requests.items[daemon->requests.count++] = request;
}

uint64_t requests_service(struct daemon *daemon)
{
    for (struct connection *connection; (connection = server_next(daemon->server));)
        take(daemon, connection);
    uint64_t due = UINT64_MAX;
    size_t kept = 0;
    array_for_each(entry, &daemon->requests) {
        struct request *request = *entry;
        uint64_t now = clock_now();
        bool late = now >= request->deadline;
        bool had_begun = request->begun;
        int status = (had_begun ? resume : begin)(daemon, request, late);
        /* Work that a request has begun, and a reply that is long, need service at once. */
        if (request->begun != had_begun || status != VERB_WAITS)
            due = 0;
        /* A verb may look at the other requests, while this loop closes up the list. */
        *entry = NULL;
        if (status != VERB_WAITS) {
            answer(request, status);
            continue;
        }
        due = MIN(due, late ? now + READER_CHECK_NS : request->deadline);
        daemon->requests.items[kept++] = request;
    }
    daemon->requests.count = kept;
    return due;
}

void requests_finish(struct daemon *daemon)
{
    array_for_each(entry, &daemon->requests) {
        struct request *request = *entry;
        bool quits = request->verb == verbs_find("quit");
        request->error = daemon->error;
        answer(request,
               quits ? daemon->status
                     : error_set(&request->error, -ESHUTDOWN, "no-daemon: the daemon has quit"));
    }
    array_free(&daemon->requests);
}
