#include "cli/commands/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text.h"

#define TICK_US 10000

struct usage {
    uint64_t memory;
    uint64_t time;
};

static struct {
    struct read_limits *limits;
    int exit_status;
    uint64_t most_memory; /* whatever the size of the trace */
    bool has_proc;
    uint64_t page_size;
    struct usage last;
} watchdog;

static uint64_t nanoseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_usec * 1000;
}

/* The second number of statm, which is in pages. 0 if it cannot be read. Async-signal-safe. */
static uint64_t resident_memory(void)
{
    char text[128] = "";
    int fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    (void)!read(fd, text, sizeof(text) - 1);
    close(fd);
    uint64_t pages = 0;
    for (const char *at = strchr(text, ' '); at && at[1] >= '0' && at[1] <= '9'; at++)
        pages = 10 * pages + (uint64_t)(at[1] - '0');
    return pages * watchdog.page_size;
}

static struct usage read_usage(void)
{
    struct rusage usage = {0};
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): on Linux it is a bare system call. */
    getrusage(RUSAGE_SELF, &usage);
    /* The peak is second best: it starts at that of the process that ran us, and hides as much. */
    uint64_t memory = watchdog.has_proc ? resident_memory() : (uint64_t)usage.ru_maxrss * KIB;
    return (struct usage){memory ? memory : watchdog.last.memory,
                          nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime)};
}

static _Noreturn void refuse(enum read_limit limit)
{
    const char *reason = read_limits_refusal(limit);
    struct iovec line[] = {{(char *)"ringside: ", strlen("ringside: ")},
                           {(char *)reason, strlen(reason)},
                           {(char *)"\n", 1}};
    (void)!writev(STDERR_FILENO, line, 3);
    _exit(watchdog.exit_status);
}

/* All that was used since the last tick is put down to what the command is doing at this one. */
static void on_tick(int signal __attribute__((unused)))
{
    struct read_limits *limits = watchdog.limits;
    struct usage before = watchdog.last;
    int saved_errno = errno;
    watchdog.last = read_usage();
    errno = saved_errno;
    if (limits->in_debug_info)
        return;
    uint64_t memory = limits->used[READ_LIMIT_MEMORY] + watchdog.last.memory;
    limits->used[READ_LIMIT_MEMORY] = memory - MIN(before.memory, memory);
    limits->used[READ_LIMIT_TIME] += watchdog.last.time - MIN(before.time, watchdog.last.time);
    if (limits->used[READ_LIMIT_MEMORY] >
        MIN(read_limits_get(limits, READ_LIMIT_MEMORY), watchdog.most_memory))
        refuse(READ_LIMIT_MEMORY);
    if (limits->used[READ_LIMIT_TIME] > read_limits_get(limits, READ_LIMIT_TIME))
        refuse(READ_LIMIT_TIME);
}

void watchdog_start(struct read_limits *limits, int exit_status)
{
    watchdog.limits = limits;
    watchdog.exit_status = exit_status;
    watchdog.page_size = (uint64_t)getpagesize();
    watchdog.most_memory = (uint64_t)sysconf(_SC_PHYS_PAGES) / 4 * 3 * watchdog.page_size;
    watchdog.has_proc = resident_memory() != 0;
    watchdog.last = read_usage();
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = on_tick, .sa_flags = SA_RESTART}, NULL);
    sigset_t tick;
    sigemptyset(&tick);
    sigaddset(&tick, SIGPROF);
    sigprocmask(SIG_UNBLOCK, &tick, NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, TICK_US}, {0, TICK_US}}, NULL);
}

static ssize_t pass_on(void *cookie, const char *data, size_t size)
{
    struct limited_output *output = cookie;
    if (!read_limits_count(output->limits, READ_LIMIT_OUTPUT, size))
        return 0;
    return (ssize_t)fwrite_unlocked(data, 1, size, output->out);
}

FILE *watchdog_limit_output(struct limited_output *output)
{
    return fopencookie(output, "w", (cookie_io_functions_t){.write = pass_on});
}
