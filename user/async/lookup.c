#include "async/lookup.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>

#include "async/cycles.h"
#include "async/marker.h"
#include "base/cleanup.h"

struct async_lookup {
    struct worker_job job;
    atomic_uint references;
    struct workers *workers; /* a reference */
    int procfs;              /* a copy, since the job may outlast the caller's */
    int callers_procfs;
    struct async_marker marker;
    struct async_findings findings;
};

struct async_lookup *async_lookup_hold(struct async_lookup *lookup)
{
    lookup->references++;
    return lookup;
}

static void destroy(struct async_lookup *lookup)
{
    cleanup_close(&lookup->findings.fd);
    namespaces_deinit(&lookup->findings.namespaces);
    cleanup_close(&lookup->procfs);
    workers_release(lookup->workers);
    free(lookup);
}

void async_lookup_release(struct async_lookup *lookup)
{
    if (lookup && atomic_fetch_sub(&lookup->references, 1) == 1)
        destroy(lookup);
}

static void release_job(struct worker_job *job)
{
    async_lookup_release((struct async_lookup *)job);
}

static int open_through(struct async_lookup *lookup, pid_t tid)
{
    const struct async_marker *marker = &lookup->marker;
    struct async_findings *findings = &lookup->findings;
    AUTO_CLOSE int fd =
        async_open_marker(lookup->procfs, tid, marker->start, marker->end, marker->inode);
    if (fd < 0)
        return fd;
    int status = namespaces_init(&findings->namespaces, lookup->procfs, marker->pid, tid);
    if (status)
        return status;
    namespaces_refresh(&findings->namespaces);
    findings->has_steady_cycles = cycles_are_steady();
    findings->fd = TAKE_FD(fd);
    return 0;
}

static int open_through_any_thread(struct async_lookup *lookup)
{
    int status = open_through(lookup, lookup->marker.tid);
    if (status != -ENOENT && status != -ESRCH)
        return status;
    /* A thread that has ended shows no mappings, even if it is the main one. */
    CLEANUP(pid_list_deinit) struct pid_list threads = {0};
    if (procfs_list_threads(lookup->procfs, lookup->marker.pid, &threads) || !threads.pids.count)
        return status;
    return open_through(lookup, threads.pids.items[threads.pids.count - 1]);
}

static void run_marker(struct worker_job *job)
{
    struct async_lookup *lookup = (struct async_lookup *)job;
    lookup->findings.status = open_through_any_thread(lookup);
}

static void run_threads(struct worker_job *job)
{
    struct async_lookup *lookup = (struct async_lookup *)job;
    lookup->findings.namespaces.procfs = lookup->procfs;
    namespaces_refresh(&lookup->findings.namespaces);
}

static struct async_lookup *create(struct workers *workers, int procfs, pid_t pid,
                                   void (*run)(struct worker_job *job))
{
    struct async_lookup *lookup = malloc(sizeof(*lookup));
    if (!lookup)
        return NULL;
    *lookup = (struct async_lookup){
        .job = {.key = workers_process_key(pid), .run = run, .release = release_job},
        .references = 2, /* the caller's and the pool's */
        .workers = workers_hold(workers),
        .procfs = -1,
        .callers_procfs = procfs,
        .findings.fd = -1};
    return lookup;
}

/* Destroys the lookup if it cannot be started. */
static int start(struct async_lookup *lookup, struct async_lookup **result)
{
    lookup->procfs = fcntl(lookup->callers_procfs, F_DUPFD_CLOEXEC, 0);
    int status = lookup->procfs < 0 ? -errno : 0;
    if (status == 0)
        status = workers_submit(lookup->workers, &lookup->job);
    if (status) {
        destroy(lookup);
        /* To callers, -EBUSY would say that another recorder has the process. */
        return status == -EBUSY ? -EAGAIN : status;
    }
    *result = lookup;
    return 0;
}

int async_lookup_marker(struct workers *workers, int procfs, const struct async_marker *marker,
                        struct async_lookup **result)
{
    struct async_lookup *lookup = create(workers, procfs, marker->pid, run_marker);
    if (!lookup)
        return -ENOMEM;
    lookup->marker = *marker;
    return start(lookup, result);
}

int async_lookup_threads(struct workers *workers, const struct namespaces *known,
                         struct async_lookup **result)
{
    struct async_lookup *lookup = create(workers, known->procfs, known->pid, run_threads);
    if (!lookup)
        return -ENOMEM;
    lookup->findings.namespaces = namespaces_copy(known);
    return start(lookup, result);
}

int async_lookup_status(struct async_lookup *lookup)
{
    return workers_status(lookup->workers, &lookup->job);
}

void async_lookup_await(struct async_lookup *lookup)
{
    workers_await(lookup->workers, &lookup->job);
}

struct async_findings async_lookup_finish(struct async_lookup *lookup)
{
    struct async_findings findings = lookup->findings;
    findings.namespaces.procfs = lookup->callers_procfs;
    lookup->findings = (struct async_findings){.fd = -1};
    async_lookup_release(lookup);
    return findings;
}
