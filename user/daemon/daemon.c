/* The daemon's loop. */
#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <sys/epoll.h>

#include "base/cleanup.h"
#include "base/shares.h"
#include "control/server.h"
#include "daemon/state.h"
#include "os/clock.h"

/* How long past the deadline for quitting the abandoned outputs get to close. */
#define QUIT_GRACE_NS (3 * NS_PER_SECOND)
#define TRIM_EVERY_NS (10 * NS_PER_SECOND)

static int start(struct daemon *daemon, struct error *error)
{
    daemon->procfs = procfs_open(error);
    if (daemon->procfs < 0)
        return daemon->procfs;
    clock_init(daemon->procfs);
    int status = listener_init(&daemon->listener, daemon->options.socket, error);
    if (status)
        return status;
    daemon->poller = epoll_create1(EPOLL_CLOEXEC);
    daemon->wakeup = wakeup_create();
    daemon->notes = listener_read_notes(&daemon->listener);
    struct epoll_event readable = {.events = EPOLLIN};
    struct epoll_event once = {.events = EPOLLIN | EPOLLONESHOT};
    if (epoll_ctl(daemon->poller, EPOLL_CTL_ADD, daemon->wakeup, &readable))
        return error_system(error, -errno, "start the daemon");
    if (epoll_ctl(daemon->poller, EPOLL_CTL_ADD, daemon->options.quit_fd, &once))
        return error_system(error, -errno, "start the daemon");
    status = server_create(daemon->listener.fd, daemon->poller, &daemon->server);
    if (status)
        return error_system(error, status, "start the daemon");
    return 0;
}

int daemon_create(const struct daemon_options *options, struct daemon **result, struct error *error)
{
    struct daemon *daemon = malloc(sizeof(*daemon));
    if (!daemon)
        return error_system(error, -ENOMEM, "start the daemon");
    *daemon =
        (struct daemon){.options = *options, .poller = -1, .wakeup = -1, .phase = PHASE_DETACHED};
    int status = start(daemon, error);
    if (status) {
        daemon_destroy(daemon);
        return status;
    }
    daemon->holds = (struct holds){.procfs = daemon->procfs,
                                   .wakeup = daemon->wakeup,
                                   .snapshots.no_runtimes = options->engine.no_runtimes,
                                   .snapshots.memory = options->engine.memory / 4};
    daemon->kept.limit = share_cap(options->engine.memory, SHARE_FLIGHT);
    daemon->started_at = clock_now();
    *result = daemon;
    return 0;
}

void daemon_destroy(struct daemon *daemon)
{
    if (!daemon || daemon->phase != PHASE_DETACHED)
        return;
    server_destroy(daemon->server);
    listener_deinit(&daemon->listener);
    json_decref(daemon->notes);
    array_free(&daemon->jobs);
    cleanup_close(&daemon->wakeup);
    cleanup_close(&daemon->poller);
    cleanup_close(&daemon->procfs);
    free(daemon);
}

/* The events are ignored: servicing everything after each costs little, and misses nothing. */
static void sleep_until(const struct daemon *daemon, uint64_t due)
{
    uint64_t left = MIN(due - MIN(due, clock_now()), TRIM_EVERY_NS);
    struct epoll_event events[64];
    epoll_wait(daemon->poller, events, COUNT_OF(events), (int)howmany(left, NS_PER_MS));
    wakeup_clear(daemon->wakeup);
}

/* Returns when to call it again. */
static uint64_t service(struct daemon *daemon)
{
    if (poll(&(struct pollfd){.fd = daemon->options.quit_fd, .events = POLLIN}, 1, 0) == 1)
        lifecycle_quit(daemon, clock_now() + CONTROL_DEFAULT_TIMEOUT_NS);
    uint64_t due[4];
    due[0] = jobs_service(daemon);
    due[1] = lifecycle_service(daemon);
    due[2] = server_service(daemon->server);
    due[3] = requests_service(daemon);
    /* The sweep is last, so that a request sees the end of the job that it waits for. */
    return jobs_sweep(daemon) ? 0 : MIN(MIN(due[0], due[1]), MIN(due[2], due[3]));
}

int daemon_run(struct daemon *daemon, struct error *error)
{
    lifecycle_attach(daemon);
    uint64_t trimmed_at = clock_now();
    for (uint64_t due = 0; !daemon->quit_by || daemon->phase != PHASE_DETACHED;
         due = service(daemon)) {
        bool overdue = daemon->quit_by && clock_now() > daemon->quit_by + QUIT_GRACE_NS;
        if (overdue && daemon->phase != PHASE_LOADING && daemon->phase != PHASE_UNLOADING) {
            daemon->status = error_set(&daemon->error, -ETIMEDOUT,
                                       "timeout: an output or a process is stuck in the kernel, so "
                                       "some traces are left unfinished");
            break;
        }
        /* Unasked, malloc keeps the pages of a backlog as long as anything lies above them. */
        if (clock_now() - trimmed_at >= TRIM_EVERY_NS) {
            malloc_trim(0);
            trimmed_at = clock_now();
        }
        sleep_until(daemon, due);
    }
    /* The socket goes before the reply to `quit`, so that the next daemon can start at once. */
    listener_deinit(&daemon->listener);
    requests_finish(daemon);
    server_destroy(TAKE(daemon->server));
    *error = daemon->error;
    return daemon->status;
}
