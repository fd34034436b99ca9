#include "daemon/job_target.h"

#include <errno.h>
#include <sys/epoll.h>

static int open_target(struct job_target *target, struct target_settings *settings, pid_t peer,
                       int poller, struct error *error)
{
    struct target_options options = target_settings_options(settings, &peer);
    /* The client becomes the command, so to the daemon it is a process that is running. */
    if (options.scope == RS_SCOPE_COMMAND)
        options.scope = RS_SCOPE_PROCESSES;
    struct error cause;
    int status = target_init(&target->target, &options, &cause);
    if (status)
        return error_set(error, status, "%s%s", status == -ESRCH ? "no-such-process: " : "",
                         cause.text);
    target->description = strdup(buffer_text(&settings->description));
    if (settings->cgroup)
        target->cgroup_options = json_pack("{s:s}", "cgroup", settings->cgroup);
    if (!target->description || (settings->cgroup && !target->cgroup_options))
        return error_system(error, -ENOMEM, "watch the target");
    struct epoll_event readable = {.events = EPOLLIN | EPOLLET};
    if (epoll_ctl(poller, EPOLL_CTL_ADD, target->target.poller, &readable))
        return error_system(error, -errno, "watch the target");
    return 0;
}

int job_target_create(struct target_settings *settings, pid_t peer, int poller,
                      struct job_target **result, struct error *error)
{
    if (settings->command && peer < 1)
        return error_set(error, -EINVAL,
                         "bad-request: the target must be processes that the daemon can see");
    struct job_target *target = calloc(1, sizeof(*target));
    if (!target)
        return error_system(error, -ENOMEM, "watch the target");
    int status = open_target(target, settings, peer, poller, error);
    if (status) {
        job_target_destroy(target);
        return status;
    }
    *result = target;
    return 0;
}

void job_target_destroy(struct job_target *target)
{
    if (!target)
        return;
    target_deinit(&target->target);
    free(target->description);
    json_decref(target->cgroup_options);
    free(target);
}
