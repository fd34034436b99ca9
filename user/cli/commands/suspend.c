/* ringside suspend */
#include <errno.h>
#include <poll.h>
#include <signal.h>

#include "base/cleanup.h"
#include "cli/cli.h"
#include "cli/options/pids.h"
#include "os/clock.h"
#include "suspend/hold.h"

#define RENEW_NS (100 * NS_PER_MS)
/* If we are stopped or stuck for this long, the target goes free. */
#define LEASE_NS (3 * NS_PER_SECOND)
/* Past the time asked for, so that normally it is we who end the hold. */
#define OVERRUN_NS (250 * NS_PER_MS)

struct suspend_options {
    pid_t pid;
    uint64_t duration;
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct suspend_options *options = state->input;
    if (key == 'p')
        options->pid = cli_one_pid("-p", argument, options->pid);
    else if (key == 'd')
        options->duration = cli_positive_duration("-d", argument);
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

static const struct argp_option option_list[] = {
    {"pid", 'p', "PID", 0, "The process", 0},
    {"duration", 'd', "DURATION", 0, "Such as 500ms or 30s; else until Ctrl-C", 0},
    {0},
};

static const struct argp parser = {
    .options = option_list,
    .parser = parse_option,
    .args_doc = "-p PID",
    .doc = "Hold every thread of a process, and then resume them. However Ringside ends, the "
           "process is let go. "
           "Calls such as epoll_wait return EINTR afterwards; `ringside snapshot` avoids "
           "that.\vExample:\n  sudo ringside suspend -p 1234 -d 5s",
};

/* A message that would block is left out: nothing may wait for output while a process is held. */
static bool can_speak(void)
{
    return poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, 0) == 1;
}

static void announce(const struct hold *hold, const struct hold_report *report)
{
    if (!can_speak())
        return;
    char aside[96] = "";
    if (report->in_kernel)
        snprintf(aside, sizeof(aside), "; %zu in the kernel will stop on leaving it",
                 report->in_kernel);
    fprintf(stderr, "Suspended process %d (%zu thread%s%s). Ctrl-C resumes it.\n", hold->pid,
            report->threads, report->threads == 1 ? "" : "s", aside);
}

static uint64_t lease_for(uint64_t left)
{
    return MIN(left, LEASE_NS) + OVERRUN_NS;
}

static int keep_holding(struct hold *hold, uint64_t deadline, const sigset_t *endings,
                        struct error *error)
{
    int status = 0;
    for (uint64_t now; (now = clock_now()) < deadline;) {
        status = hold_renew(hold, lease_for(deadline - now), error);
        struct timespec pause = clock_timespec(MIN(deadline - now, RENEW_NS));
        if (status || sigtimedwait(endings, NULL, &pause) > 0)
            break;
    }
    if (status == 0)
        status = hold_resume(hold, error);
    /* If the last lease reached past the time asked for, its running out is no failure. */
    bool covered = MIN(hold->granted_until, clock_now()) >= deadline;
    return status == -ENOENT && covered ? 0 : status;
}

int cli_suspend(int argc, char **argv)
{
    struct suspend_options options = {0};
    cli_parse(&parser, argc, argv, &options);
    if (!options.pid)
        cli_usage_error("suspend needs a process; give -p PID");
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGHUP);
    sigprocmask(SIG_BLOCK, &endings, NULL);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);

    struct error error;
    AUTO_CLOSE int procfs = procfs_open(&error);
    CLEANUP(hold_deinit) struct hold hold = {0};
    struct hold_report report;
    if (procfs < 0 ||
        hold_init(&hold, procfs, options.pid,
                  lease_for(options.duration ? options.duration : LEASE_NS), &error) ||
        hold_suspend(&hold, &report, &error))
        return cli_fail(&error);
    uint64_t start = clock_now();
    announce(&hold, &report);
    if (keep_holding(&hold, options.duration ? start + options.duration : UINT64_MAX, &endings,
                     &error))
        return can_speak() ? cli_fail(&error) : EXIT_FAILED;
    if (can_speak())
        fprintf(stderr, "Resumed process %d after %.3f s.\n", hold.pid,
                (double)(clock_now() - start) / NS_PER_SECOND);
    return EXIT_DONE;
}
