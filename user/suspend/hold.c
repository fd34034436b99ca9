#include "suspend/hold.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/shortage.h"
#include "os/clock.h"
#include "os/thread_group.h"
#include "suspend/holder.h"

#define REPLY_TIMEOUT_MS 2000
#define SUSPEND_TIMEOUT_NS (5 * NS_PER_SECOND)
/* A thread that still runs this long after it was told to stop is busy in the kernel. */
#define SETTLE_NS NS_PER_SECOND
#define SETTLE_POLL_NS 200000
#define RESTART_POLL_NS 50000
#define MAX_REFUSALS 8

static int no_such_process(pid_t pid, struct error *error)
{
    return error_set(error, -ESRCH, "no-such-process: there is no process %d, or it has ended",
                     pid);
}

int hold_init(struct hold *hold, int procfs, pid_t pid, uint64_t lease, struct error *error)
{
    *hold = (struct hold){.procfs = procfs, .pidfd = -1, .channel = -1, .lease = lease};
    struct procfs_status status;
    int code = procfs_read_status(procfs, pid, &status);
    if (shortage_explains(code))
        return error_system(error, code, "hold the process");
    if (code)
        return no_such_process(pid, error);
    hold->pid = status.pid;
    if (hold->pid == getpid() || thread_group_is_ours(procfs, hold->pid))
        return error_set(error, -EINVAL, "process %d is Ringside itself, which could never resume",
                         pid);
    if (procfs_is_kernel_thread(procfs, pid))
        return error_set(error, -EINVAL, "process %d is a kernel thread, which cannot be held",
                         pid);
    hold->pidfd = (int)syscall(SYS_pidfd_open, hold->pid, 0);
    if (hold->pidfd < 0 && shortage_explains(-errno))
        return error_system(error, -errno, "hold the process");
    return hold->pidfd < 0 ? no_such_process(pid, error) : 0;
}

/* The kernel releases the threads before it reports the holder's end. */
static void end_holder(struct hold *hold)
{
    if (hold->holder) {
        kill(hold->holder, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(hold->holder, NULL, 0));
        close(hold->channel);
    }
    map_deinit(&hold->stopped);
    array_free(&hold->restarts);
    hold->holder = 0;
    hold->refusals = 0;
    hold->suspended = false;
}

static int exchange(struct hold *hold, struct holder_message *message)
{
    message->lease = hold->lease;
    uint64_t asked_at = clock_now();
    if (send(hold->channel, message, sizeof(*message), MSG_NOSIGNAL) < 0)
        return -EPIPE;
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = hold->channel, .events = POLLIN}, 1,
                                REPLY_TIMEOUT_MS)) != 1)
        return -ETIMEDOUT;
    if (recv(hold->channel, message, sizeof(*message), 0) != sizeof(*message))
        return -EPIPE;
    hold->granted_until = asked_at + hold->lease;
    return 0;
}

/* Releases each thread in `restarts` that has reached its stop, and keeps the others. */
static int restart_stopped(struct hold *hold)
{
    size_t kept = 0;
    for (size_t at = 0; at < hold->restarts.count; at += HOLDER_BATCH) {
        const struct hold_restart *batch = hold->restarts.items + at;
        struct holder_message message = {.verb = HOLDER_RESTART,
                                         .count = MIN(hold->restarts.count - at, HOLDER_BATCH)};
        for (uint32_t i = 0; i < message.count; i++) {
            message.tids[i] = batch[i].tid;
            message.first_arguments[i] = batch[i].first_argument;
        }
        int status = exchange(hold, &message);
        if (status)
            return status;
        for (uint32_t i = 0; i < message.count; i++)
            if (message.tids[i] == EAGAIN)
                hold->restarts.items[kept++] = batch[i];
    }
    hold->restarts.count = kept;
    return 0;
}

static void release(struct hold *hold)
{
    array_for_each(restart, &hold->restarts)
        map_remove(&hold->stopped, (uint64_t)restart->tid);
    struct holder_message message = {.verb = HOLDER_RELEASE};
    size_t left = hold->stopped.count;
    map_for_each(entry, &hold->stopped) {
        message.tids[message.count++] = (pid_t)entry->key;
        if (--left > 0 && message.count < HOLDER_BATCH)
            continue;
        if (exchange(hold, &message))
            break;
        message.count = 0;
    }
    /* A thread that waits for a CPU has yet to fail its call, which can be mended only then. */
    uint64_t deadline = clock_now() + SETTLE_NS;
    while (restart_stopped(hold) == 0 && hold->restarts.count && clock_now() < deadline)
        clock_sleep(RESTART_POLL_NS);
    end_holder(hold);
}

void hold_deinit(struct hold *hold)
{
    release(hold);
    if (hold->pid)
        cleanup_close(&hold->pidfd);
    hold->pid = 0;
}

int hold_prepare(struct hold *hold, struct error *error)
{
    if (hold->holder)
        return 0;
    pid_t holder = holder_spawn(&hold->channel);
    if (holder < 0)
        return error_system(error, holder, "start the process that holds the threads");
    hold->holder = holder;
    return 0;
}

static bool has_ended(char state)
{
    return state == 'Z' || state == 'X';
}

static int explain_refusal(struct hold *hold, pid_t tid, int code, struct error *error)
{
    struct procfs_status status;
    if (code == ESRCH || procfs_read_status(hold->procfs, tid, &status) || has_ended(status.state))
        return 0;
    /*
     * An exec gives a dead thread's id to a live one, so a refusal may have been for the dead one.
     */
    if (!status.tracer && ++hold->refusals <= MAX_REFUSALS)
        return 0;
    if (!status.tracer)
        return error_set(error, -EPERM,
                         "not allowed to hold process %d; run with sudo, or grant CAP_SYS_PTRACE",
                         hold->pid);
    CLEANUP(buffer_deinit) struct buffer text = {0};
    procfs_load(hold->procfs, status.tracer, "comm", &text);
    text.size -= text.size > 0;
    const char *name = buffer_text(&text);
    if (strcmp(name, HOLDER_NAME) == 0)
        return error_set(error, -EALREADY, "already-suspended: another Ringside holds process %d",
                         hold->pid);
    return error_set(error, -EBUSY,
                     "already-traced: process %d is being traced by %s (%d); detach that first",
                     hold->pid, name, status.tracer);
}

static int timed_out(const struct hold *hold, struct error *error)
{
    return error_set(error, -ETIMEDOUT,
                     "timeout: the threads of process %d could not be stopped in time, and were "
                     "let go; try again",
                     hold->pid);
}

static int stop_batch(struct hold *hold, const pid_t *tids, size_t count, struct error *error)
{
    struct holder_message message = {.verb = HOLDER_STOP, .count = (uint32_t)count};
    memcpy(message.tids, tids, count * sizeof(*tids));
    if (exchange(hold, &message))
        return timed_out(hold, error);
    int status = 0;
    for (size_t i = 0; i < count; i++) {
        if (message.tids[i] == 0 && map_put(&hold->stopped, (uint64_t)tids[i], true))
            status = error_system(error, -ENOMEM, "hold the threads");
        if (message.tids[i] && status == 0)
            status = explain_refusal(hold, tids[i], message.tids[i], error);
    }
    return status;
}

int hold_stop_threads(struct hold *hold, const struct pid_list *threads, struct error *error)
{
    int status = threads->pids.count ? hold_prepare(hold, error) : 0;
    for (size_t at = 0; status == 0 && at < threads->pids.count; at += HOLDER_BATCH)
        status = stop_batch(hold, threads->pids.items + at,
                            MIN(threads->pids.count - at, HOLDER_BATCH), error);
    if (status)
        end_holder(hold);
    return status;
}

int hold_restart_call(struct hold *hold, struct hold_restart restart)
{
    return hold->suspended ? 0 : array_push(&hold->restarts, restart);
}

void hold_release_threads(struct hold *hold)
{
    if (!hold->suspended)
        release(hold);
}

struct census {
    struct pid_list fresh; /* alive, and not yet told to stop */
    struct hold_report report;
    size_t unsettled;
    size_t vanished;
    int shortage; /* why the count could not be taken, or 0 */
};

static bool has_failed(struct census *census, int status)
{
    census->shortage = shortage_explains(status) ? status : census->shortage;
    return status != 0;
}

static void take_census(const struct hold *hold, struct census *census)
{
    CLEANUP(pid_list_deinit) struct pid_list threads = {0};
    if (has_failed(census, procfs_list_threads(hold->procfs, hold->pid, &threads)))
        return;
    array_for_each(tid, &threads.pids) {
        struct procfs_status status = {0};
        bool told = map_get(&hold->stopped, (uint64_t)*tid);
        /* Reading a status takes longer than stopping a thread, so new ones are simply tried. */
        if (!told && *tid != hold->pid) {
            census->vanished += array_push(&census->fresh.pids, *tid) != 0;
        } else if (has_failed(census, procfs_read_status(hold->procfs, *tid, &status))) {
            census->vanished++;
        } else if (!has_ended(status.state)) {
            /* After an exec, the main thread's id is that of whichever thread made it. */
            told &= status.tracer == hold->holder;
            census->vanished += !told && array_push(&census->fresh.pids, *tid);
            census->report.threads += told;
            census->report.in_kernel += told && status.state != 't';
            census->unsettled += told && (status.state == 'R' || status.state == 'S');
        }
    }
}

bool hold_target_is_gone(const struct hold *hold)
{
    return poll(&(struct pollfd){.fd = hold->pidfd, .events = POLLIN}, 1, 0) == 1;
}

/* Returns 1 while there is more to do. */
static int suspend_round(struct hold *hold, uint64_t elapsed, struct hold_report *report,
                         struct error *error)
{
    struct census census = {0};
    take_census(hold, &census);
    CLEANUP(pid_list_deinit) struct pid_list fresh = census.fresh;
    /* The pidfd shows that the number still means the same process. */
    if (hold_target_is_gone(hold))
        return no_such_process(hold->pid, error);
    if (census.shortage)
        return error_system(error, census.shortage, "hold the process");
    size_t before = hold->stopped.count;
    int status = hold_stop_threads(hold, &fresh, error);
    if (status)
        return status;
    /* A listing can skip threads while others leave it, so only an undisturbed one counts. */
    bool disturbed = hold->stopped.count != before || census.vanished ||
                     (fresh.pids.count && elapsed < SETTLE_NS);
    *report = census.report;
    if (!disturbed && census.report.threads && (census.unsettled == 0 || elapsed > SETTLE_NS))
        return 0;
    if (hold->stopped.count == before)
        clock_sleep(SETTLE_POLL_NS);
    return elapsed > SUSPEND_TIMEOUT_NS ? timed_out(hold, error) : 1;
}

int hold_suspend(struct hold *hold, struct hold_report *report, struct error *error)
{
    if (hold->suspended)
        return error_set(error, -EALREADY, "already-suspended: process %d is already held",
                         hold->pid);
    uint64_t lease = hold->lease;
    uint64_t start = clock_now();
    hold->lease = MAX(lease, SETTLE_NS + REPLY_TIMEOUT_MS * NS_PER_MS);
    int status = 1;
    while (status == 1)
        status = suspend_round(hold, clock_now() - start, report, error);
    hold->suspended = status == 0;
    hold->lease = lease;
    if (status == 0 && exchange(hold, &(struct holder_message){0}))
        status = timed_out(hold, error);
    if (status)
        release(hold);
    return status;
}

static int not_suspended(const struct hold *hold, const char *why, struct error *error)
{
    return error_set(error, -ENOENT, "not-suspended: process %d %s", hold->pid, why);
}

int hold_renew(struct hold *hold, uint64_t lease, struct error *error)
{
    if (!hold->suspended)
        return not_suspended(hold, "is not held", error);
    hold->lease = lease;
    int status = hold_target_is_gone(hold) ? no_such_process(hold->pid, error) : 0;
    if (status == 0 && exchange(hold, &(struct holder_message){0}))
        status = not_suspended(hold, "was resumed early, because the hold was not renewed in time",
                               error);
    if (status)
        end_holder(hold);
    return status;
}

int hold_resume(struct hold *hold, struct error *error)
{
    int status = hold_renew(hold, hold->lease, error);
    release(hold);
    return status;
}
