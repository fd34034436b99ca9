#include "suspend/holder.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/file.h"
#include "suspend/hold.h"
#include "suspend/restart.h"

#define STACK_SIZE (128 * KIB)
#define START_POLL_MS 10

static long trace(int request, pid_t tid, long data)
{
    return syscall(SYS_ptrace, request, tid, 0L, data) ? errno : 0;
}

/* The holder's own, and global for its signal handler. Untouched pages take no memory. */
#define MAX_TRACEES (1 << 22)
static pid_t *tracees;
static volatile sig_atomic_t tracee_count;

/* A dead tracee stays until it is reaped, and an exec in its process waits for that. */
static void reap_the_dead(int number __attribute__((unused)))
{
    int saved = errno;
    for (sig_atomic_t i = 0; i < tracee_count; i++) {
        siginfo_t status = {0};
        int flags = WEXITED | WNOHANG | __WALL;
        if (waitid(P_PID, (id_t)tracees[i], &status, flags | WNOWAIT) == 0 && status.si_pid &&
            status.si_code != CLD_TRAPPED && status.si_code != CLD_STOPPED)
            waitid(P_PID, (id_t)tracees[i], &status, flags);
    }
    errno = saved;
}

static bool start_reaping(void)
{
    tracees = mmap(NULL, MAX_TRACEES * sizeof(*tracees), PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    sigset_t others;
    sigfillset(&others);
    sigdelset(&others, SIGCHLD);
    struct sigaction reaping = {.sa_handler = reap_the_dead, .sa_flags = SA_NOCLDSTOP | SA_RESTART};
    return tracees != MAP_FAILED && sigaction(SIGCHLD, &reaping, NULL) == 0 &&
           sigprocmask(SIG_SETMASK, &others, NULL) == 0;
}

static int stop_thread(pid_t tid)
{
    if (tracee_count < MAX_TRACEES) {
        tracees[tracee_count] = tid;
        atomic_signal_fence(memory_order_seq_cst);
        tracee_count++;
    }
    /* A thread that is already inside clone would otherwise leave a new one running. */
    long seized = trace(PTRACE_SEIZE, tid, PTRACE_O_TRACECLONE);
    /* This succeeds only for our own tracees, which may have become so by that option. */
    long interrupted = trace(PTRACE_INTERRUPT, tid, 0);
    return (int)(interrupted && seized ? seized : interrupted);
}

static int release_thread(const struct holder_message *message, uint32_t index)
{
    pid_t tid = message->tids[index];
    siginfo_t status = {0};
    if (waitid(P_PID, (id_t)tid, &status, WSTOPPED | WNOHANG | WNOWAIT | __WALL))
        return errno;
    if (!status.si_pid)
        return EAGAIN;
    if (message->verb == HOLDER_RESTART)
        restart_call(tid, message->first_arguments[index]);
    bool for_signal = status.si_status >> 8 == 0;
    return (int)trace(PTRACE_DETACH, tid, for_signal ? status.si_status : 0);
}

struct birth {
    pid_t parent;
    int channel;
    bool shares_files; /* with the parent, until the holder has left them */
};

static int fetch_channel(const struct birth *birth)
{
    AUTO_CLOSE int parent = (int)syscall(SYS_pidfd_open, birth->parent, 0);
    return (int)syscall(SYS_pidfd_getfd, parent, birth->channel, 0);
}

static bool can_fetch_channel(const struct birth *birth)
{
    AUTO_CLOSE int channel = fetch_channel(birth);
    return channel >= 0;
}

/*
 * The parent has targets' files open. To close a copy of one, as an exit does before it releases
 * the tracees, would hang with its file system. So the holder never gets copies: this unsharing
 * copies only the lowest descriptors, which file_hide_from_forks keeps free of such files.
 * Returns the channel, or -1.
 */
static int leave_files(const struct birth *birth)
{
    if (!birth->shares_files)
        return birth->channel;
    bool fetches = birth->channel >= FILE_ALWAYS_INHERITED && can_fetch_channel(birth);
    unsigned first = fetches ? 0 : (unsigned)birth->channel + 1;
    if (syscall(SYS_close_range, first, ~0u, CLOSE_RANGE_UNSHARE))
        return -1;
    if (fetches)
        return fetch_channel(birth);
    return birth->channel;
}

/* The parent may have other threads, so only calls that are safe after a fork are made. */
static int serve(void *argument)
{
    const struct birth *birth = argument;
    prctl(PR_SET_NAME, HOLDER_NAME);
    /* SIGKILL works even on a stopped process, as after Ctrl-Z. */
    struct sigevent expiry = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    int timer;
    if (!start_reaping() || prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != birth->parent ||
        syscall(SYS_timer_create, CLOCK_MONOTONIC, &expiry, &timer))
        _exit(1);
    int channel = leave_files(birth);
    if (channel < 0 || dup2(channel, 0) < 0)
        _exit(1);
    closefrom(1);
    send(0, "", 1, MSG_NOSIGNAL);

    for (struct holder_message message;
         TEMP_FAILURE_RETRY(recv(0, &message, sizeof(message), 0)) == sizeof(message);) {
        if (syscall(SYS_timer_settime, timer, 0,
                    &(struct itimerspec){.it_value = clock_timespec(message.lease | 1)}, NULL))
            break;
        for (uint32_t i = 0; i < message.count; i++)
            message.tids[i] = message.verb == HOLDER_STOP ? stop_thread(message.tids[i])
                                                          : release_thread(&message, i);
        send(0, &message, sizeof(message), MSG_NOSIGNAL);
    }
    _exit(0);
}

/* Until the holder says that it has its end of the channel, closing that would take it away. */
static void await_start(pid_t pid, int channel)
{
    for (siginfo_t end = {0}; !end.si_pid;) {
        poll(&(struct pollfd){.fd = channel, .events = POLLIN}, 1, START_POLL_MS);
        char byte;
        if (recv(channel, &byte, 1, MSG_DONTWAIT) == 1 ||
            waitid(P_PID, (id_t)pid, &end, WEXITED | WNOHANG | WNOWAIT))
            return;
    }
}

pid_t holder_spawn(int *channel)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return -errno;
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int theirs = ends[1];
    /* An older seccomp profile refuses close_range. */
    struct birth birth = {getpid(), theirs, syscall(SYS_close_range, ~0u, ~0u, 0) == 0};
    _Alignas(16) char stack[STACK_SIZE];
    pid_t pid = clone(serve, stack + sizeof(stack),
                      SIGCHLD | (birth.shares_files ? CLONE_FILES : 0), &birth, NULL, NULL, NULL);
    if (pid < 0)
        return -errno;
    await_start(pid, ours);
    *channel = TAKE_FD(ours);
    return pid;
}
