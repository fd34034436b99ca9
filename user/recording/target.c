#include "recording/target.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include "base/cleanup.h"
#include "base/shortage.h"
#include "os/cgroup.h"
#include "os/clock.h"

#define THREAD_CHECK_NS (100 * NS_PER_MS)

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

/* A main thread that has exited stays listed for as long as any other thread lives. */
static bool thread_has_ended(int procfs, pid_t tid)
{
    struct procfs_status status;
    int code = procfs_read_status(procfs, tid, &status);
    return code ? !shortage_explains(code) : status.state == 'Z';
}

static int compare_ids(const void *a, const void *b)
{
    return *(const pid_t *)a - *(const pid_t *)b;
}

static int add_threads(struct target *target, const struct target_options *options,
                       struct error *error)
{
    target->threads.procfs = procfs_open(error);
    if (target->threads.procfs < 0)
        return target->threads.procfs;
    for (const pid_t *tid = options->pids; tid < options->pids + options->pid_count; tid++) {
        if (thread_has_ended(target->threads.procfs, *tid))
            return error_set(error, -ESRCH,
                             "there is no thread %d; `ps -eL` lists those that Ringside can see",
                             *tid);
        int status = add_process(target, target->threads.procfs, *tid, error);
        if (status)
            return status;
        if (array_push(&target->threads.ids.pids, *tid))
            return error_system(error, -ENOMEM, "watch the target");
    }
    array_sort(&target->threads.ids.pids, compare_ids);
    target->threads.named_at = clock_now();

    int ticks = target->threads.ticks = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    struct timespec period = clock_timespec(THREAD_CHECK_NS);
    struct epoll_event event = {.events = EPOLLIN, .data.fd = ticks};
    if (ticks < 0 || timerfd_settime(ticks, 0, &(struct itimerspec){period, period}, NULL) ||
        epoll_ctl(target->poller, EPOLL_CTL_ADD, ticks, &event))
        return error_system(error, -errno, "watch the target");
    return 0;
}

int target_init(struct target *target, const struct target_options *options, struct error *error)
{
    *target = TARGET_NONE;
    target->scope = options->scope;
    target->no_inherit = options->no_inherit || options->are_threads;
    target->poller = epoll_create1(EPOLL_CLOEXEC);
    if (options->are_threads)
        return add_threads(target, options, error);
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
    pid_list_deinit(&target->threads.ids);
    cleanup_close(&target->threads.procfs);
    cleanup_close(&target->threads.ticks);
    *target = TARGET_NONE;
}

static void look_for_ended_threads(struct target *target)
{
    uint64_t ticks;
    if (read(target->threads.ticks, &ticks, sizeof(ticks)) < 0)
        return;
    const struct pid_list *ids = &target->threads.ids;
    while (target->threads.ended < ids->pids.count &&
           thread_has_ended(target->threads.procfs, ids->pids.items[target->threads.ended]))
        target->threads.ended++;
}

bool target_has_ended(struct target *target)
{
    for (struct epoll_event event; epoll_wait(target->poller, &event, 1, 0) == 1;) {
        if (event.data.fd == target->threads.ticks) {
            look_for_ended_threads(target);
            continue;
        }
        array_for_each(process, &target->living)
            if (process->pidfd == event.data.fd)
                *process = target->living.items[--target->living.count];
        epoll_ctl(target->poller, EPOLL_CTL_DEL, event.data.fd, NULL);
        close(event.data.fd);
    }
    if (target->threads.ended && target->threads.ended == target->threads.ids.pids.count)
        return true;
    return target->named.pids.count > 0 && target->living.count == 0;
}

bool target_process_has_ended(const struct target_process *process)
{
    return poll(&(struct pollfd){.fd = process->pidfd, .events = POLLIN}, 1, 0) > 0;
}
