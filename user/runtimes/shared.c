#include "runtimes/shared.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "os/clock.h"
#include "os/thread.h"

#define MAX_WARNINGS 256
#define MAX_LONG_JOBS 512
#define STOP_NS NS_PER_SECOND

struct runtime_shared *runtime_shared_create(const struct runtime_shared_options *options)
{
    AUTO_CLOSE int cancel = wakeup_create();
    AUTO_CLOSE int procfs = fcntl(options->procfs, F_DUPFD_CLOEXEC, 0);
    if (cancel < 0 || (procfs < 0 && options->procfs >= 0))
        return NULL;
    struct runtime_shared *shared = malloc(sizeof(*shared));
    if (!shared)
        return NULL;
    *shared = (struct runtime_shared){.references = 1,
                                      .procfs = TAKE_FD(procfs),
                                      .limit = options->limit,
                                      .cancel = TAKE_FD(cancel),
                                      .warned_lock = PTHREAD_MUTEX_INITIALIZER};
    if (options->workers)
        shared->workers = workers_hold(options->workers);
    return shared;
}

struct runtime_shared *runtime_shared_hold(struct runtime_shared *shared)
{
    shared->references++;
    return shared;
}

void runtime_shared_release(struct runtime_shared *shared)
{
    if (!shared || atomic_fetch_sub(&shared->references, 1) != 1)
        return;
    close(shared->cancel);
    cleanup_close(&shared->procfs);
    workers_release(shared->workers);
    map_deinit(&shared->warned);
    free(shared);
}

void runtime_shared_stop(struct runtime_shared *shared)
{
    shared->stopping = true;
    wakeup_ring(shared->cancel);
    /* A job that is stuck in a file system holds only its own references. */
    for (uint64_t deadline = clock_now() + STOP_NS; shared->long_jobs && clock_now() < deadline;)
        clock_sleep(NS_PER_MS / 5);
}

struct long_job {
    struct worker_job job;
    struct runtime_shared *shared;
    void (*run)(void *argument);
    void *argument;
};

static void run_long(struct worker_job *job)
{
    const struct long_job *own = (struct long_job *)job;
    own->run(own->argument);
}

static void end_long(struct worker_job *job)
{
    struct runtime_shared *shared = ((struct long_job *)job)->shared;
    free(job);
    shared->long_jobs--;
    runtime_shared_release(shared);
}

int runtime_shared_start_long(struct runtime_shared *shared, void (*run)(void *argument),
                              void *argument)
{
    struct long_job *own = malloc(sizeof(*own));
    if (!own)
        return -ENOMEM;
    *own = (struct long_job){
        {.run = run_long, .release = end_long}, runtime_shared_hold(shared), run, argument};
    int status = -EBUSY;
    if (atomic_fetch_add(&shared->long_jobs, 1) < MAX_LONG_JOBS)
        status = workers_start_long(shared->workers, &own->job);
    if (status)
        end_long(&own->job);
    return status;
}

void runtime_shared_charge(struct runtime_shared *shared, size_t *charged, size_t bytes)
{
    shared->bytes += bytes - *charged;
    *charged = bytes;
}

bool runtime_shared_has_room(struct runtime_shared *shared, size_t held)
{
    /* The more a process holds, the sooner it is refused; so none can take it all. */
    if (shared->bytes + held / 8 < shared->limit)
        return true;
    runtime_shared_warn(shared, 0,
                        "no room for all the names of JIT and interpreted code; raise --memory");
    return false;
}

bool runtime_shared_is_tight(const struct runtime_shared *shared)
{
    return shared->bytes > shared->limit / 4 * 3;
}

void runtime_shared_warn(struct runtime_shared *shared, pid_t pid, const char *problem)
{
    uint64_t key = XXH3_64bits(problem, strlen(problem));
    pthread_mutex_lock(&shared->warned_lock);
    bool is_new = shared->warned.count < MAX_WARNINGS && !map_get(&shared->warned, key) &&
                  map_put(&shared->warned, key, true) == 0;
    pthread_mutex_unlock(&shared->warned_lock);
    if (is_new && pid)
        log_warning("process %d: %s", pid, problem);
    else if (is_new)
        log_warning("%s", problem);
}
