/* The verbs that act on one process: suspend, resume and snapshot. */
#include <errno.h>

#include "base/cleanup.h"
#include "daemon/verbs.h"
#include "snapshot/report.h"

#define DEFAULT_LEASE_NS (30 * NS_PER_SECOND)

#define UNUSED __attribute__((unused))

static int submit(struct daemon *daemon, struct request *request, enum hold_action action)
{
    uint64_t lease = request->amounts[0] ? request->amounts[0] : DEFAULT_LEASE_NS;
    int status = holds_submit(&daemon->holds, request->pid, action, lease, &request->hold_task,
                              &request->error);
    if (status)
        return status;
    return VERB_WAITS;
}

static int suspend(struct daemon *daemon, struct request *request, struct job *job UNUSED)
{
    return submit(daemon, request, HOLD_TASK_SUSPEND);
}

static int resume(struct daemon *daemon, struct request *request, struct job *job UNUSED)
{
    return submit(daemon, request, HOLD_TASK_RESUME);
}

static int take_snapshot(struct daemon *daemon, struct request *request, struct job *job UNUSED)
{
    return submit(daemon, request,
                  request->lists_tasks ? HOLD_TASK_SNAPSHOT_WITH_TASKS : HOLD_TASK_SNAPSHOT);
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
    const struct snapshot *snapshot = &request->hold_task->snapshot;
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

static int await_task(struct daemon *daemon, struct request *request, struct job *job UNUSED,
                      bool late)
{
    const struct hold_task *done = request->hold_task->done ? request->hold_task : NULL;
    if (!done)
        return !late ? VERB_WAITS
                     : error_set(&request->error, -ETIMEDOUT,
                                 "timeout: the %s of process %d is still under way; one of its "
                                 "threads may be stuck in the kernel",
                                 request->verb->name, request->pid);
    request->error = done->error;
    json_object_set_new(request->reply, "pid", json_integer(done->pid));
    if (done->status == 0 && done->action == HOLD_TASK_SUSPEND)
        json_object_set_new(request->reply, "threads",
                            json_integer((json_int_t)done->report.threads));
    if (done->status == 0 && done->action >= HOLD_TASK_SNAPSHOT)
        return finish_snapshot(daemon, request, late);
    return done->status;
}

#define OF_PROCESS (NEEDS_PID | NEEDS_ENGINE)

const struct verb process_verbs[] = {
    {"suspend", OF_PROCESS, {"lease"}, suspend, await_task},
    {"resume", OF_PROCESS, {NULL}, resume, await_task},
    {"snapshot", OF_PROCESS | TAKES_TASKS, {NULL}, take_snapshot, await_task},
    {0},
};
