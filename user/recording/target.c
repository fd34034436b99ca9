#include "recording/target.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/shortage.h"
#include "os/cgroup.h"

static int add_process(struct target *target, int procfs, pid_t asked, struct error *error)
{
    struct procfs_status status;
    int code = procfs_read_status(procfs, asked, &status);
    AUTO_CLOSE int pidfd = code ? -1 : (int)syscall(SYS_pidfd_open, status.pid, 0);
    code = code ? code : -errno;
    if (pidfd < 0 && shortage_explains(code))
        return error_system(error, code, "watch the target");
    if (pidfd < 0)
        return error_set(error, -ESRCH,
                         "there is no process %d; `ps -e` lists those that Ringside can see",
                         asked);
    if (pid_list_has(&target->named, status.pid))
        return 0;
    struct epoll_event event = {.events = EPOLLIN, .data.fd = pidfd};
    if (epoll_ctl(target->poller, EPOLL_CTL_ADD, pidfd, &event))
        return error_system(error, -errno, "watch the target");
    if (array_push(&target->named.pids, status.pid) ||
        array_push(&target->living, (struct target_process){status.pid, pidfd}))
        return error_system(error, -ENOMEM, "watch the target");
    (void)TAKE_FD(pidfd);
    return 0;
}

int target_init(struct target *target, const struct target_options *options, struct error *error)
{
    *target = (struct target){.scope = options->scope,
                              .no_inherit = options->no_inherit,
                              .cgroup = -1,
                              .poller = epoll_create1(EPOLL_CLOEXEC)};
    if (options->scope == RS_SCOPE_CGROUP) {
        target->cgroup = cgroup_open(options->cgroup, error);
        return MIN(target->cgroup, 0);
    }
    AUTO_CLOSE int procfs = procfs_open(error);
    int status = MIN(procfs, 0);
    for (size_t i = 0; status == 0 && i < options->pid_count; i++)
        status = add_process(target, procfs, options->pids[i], error);
    return status;
}

void target_deinit(struct target *target)
{
    array_for_each(process, &target->living)
        close(process->pidfd);
    array_free(&target->living);
    pid_list_deinit(&target->named);
    cleanup_close(&target->cgroup);
    cleanup_close(&target->poller);
    target->cgroup = target->poller = -1;
}

bool target_has_ended(struct target *target)
{
    for (struct epoll_event event; epoll_wait(target->poller, &event, 1, 0) == 1;) {
        array_for_each(process, &target->living)
            if (process->pidfd == event.data.fd)
                *process = target->living.items[--target->living.count];
        epoll_ctl(target->poller, EPOLL_CTL_DEL, event.data.fd, NULL);
        close(event.data.fd);
    }
    return target->named.pids.count > 0 && target->living.count == 0;
}

bool target_process_has_ended(const struct target_process *process)
{
    return poll(&(struct pollfd){.fd = process->pidfd, .events = POLLIN}, 1, 0) > 0;
}
