#include "rundown/reading.h"

#include <errno.h>

#include "os/clock.h"
#include "rundown/rundown.h"

struct process_reading {
    struct worker_job job;
    atomic_uint references; /* the worker has one */
    struct module_cache *modules;
    bool is_submitted;        /* else it was done, or refused, at once */
    atomic_bool is_abandoned; /* whoever awaited it has gone on without its facts */
    pid_t pid;
    /* Written by the job. */
    int status;
    struct process_facts *facts;
    /* References of their own, since process_reading_await takes them out of the facts. */
    ARRAY(struct module *) stand_ins;
};

struct code_sizes {
    struct worker_job job;
    atomic_uint references; /* the worker has one */
    struct module_cache *modules;
    bool is_submitted;
    atomic_bool is_abandoned; /* whoever awaited it has gone on without its facts */
    size_t count;
    struct {
        pid_t pid;
        uint64_t size;
    } processes[];
};

static void read_whole(struct worker_job *job)
{
    struct process_reading *reading = (struct process_reading *)job;
    struct module_cache *modules = reading->modules;
    reading->status =
        rundown_order_process(module_cache_procfs(modules), modules, reading->pid, &reading->facts);
    if (reading->status)
        return;
    array_for_each(mapping, &reading->facts->mappings) {
        if (mapping->module->opening && array_push(&reading->stand_ins, mapping->module) == 0)
            module_hold(mapping->module);
    }
}

static void read_cgroup(struct worker_job *job)
{
    struct process_reading *reading = (struct process_reading *)job;
    uint64_t asked_at = clock_now();
    char *cgroup = rundown_read_cgroup(module_cache_procfs(reading->modules), reading->pid);
    if (cgroup && *cgroup)
        reading->facts = malloc(sizeof(*reading->facts));
    if (!reading->facts) {
        reading->status = cgroup && !*cgroup ? -ESRCH : -ENOMEM;
        free(cgroup);
        return;
    }
    *reading->facts = (struct process_facts){
        .pid = reading->pid, .asked_at = asked_at, .read_at = clock_now(), .cgroup = cgroup};
}

static void end_reading(struct worker_job *job)
{
    process_reading_release((struct process_reading *)job);
}

/* Where no more threads are allowed, a risk of waiting is better than no facts at all. */
static void read_here(struct process_reading *reading)
{
    if (reading->job.run != read_whole) {
        reading->job.run(&reading->job);
        return;
    }
    reading->status = rundown_read_process(module_cache_procfs(reading->modules), reading->modules,
                                           reading->pid, &reading->facts);
}

static struct process_reading *order(struct module_cache *modules, pid_t pid,
                                     void (*run)(struct worker_job *))
{
    struct process_reading *reading = malloc(sizeof(*reading));
    if (!reading)
        return NULL;
    *reading = (struct process_reading){
        .job = {.key = workers_process_key(pid), .run = run, .release = end_reading},
        .references = 2,
        .modules = module_cache_hold(modules),
        .pid = pid};
    int status = workers_submit(module_cache_workers(modules), &reading->job);
    reading->is_submitted = status == 0;
    if (status)
        reading->references = 1;
    if (status == -EBUSY)
        reading->status = -ETIMEDOUT;
    else if (status)
        read_here(reading);
    return reading;
}

struct process_reading *process_reading_order(struct module_cache *modules, pid_t pid)
{
    return order(modules, pid, read_whole);
}

struct process_reading *process_reading_order_cgroup(struct module_cache *modules, pid_t pid)
{
    return order(modules, pid, read_cgroup);
}

struct process_reading *process_reading_hold(struct process_reading *reading)
{
    reading->references++;
    return reading;
}

void process_reading_release(struct process_reading *reading)
{
    if (!reading || atomic_fetch_sub(&reading->references, 1) != 1)
        return;
    array_for_each(stand_in, &reading->stand_ins)
        module_release(*stand_in);
    array_free(&reading->stand_ins);
    process_facts_destroy(reading->facts);
    module_cache_release(reading->modules);
    free(reading);
}

int process_reading_status(struct process_reading *reading)
{
    if (reading->is_abandoned)
        return -ETIMEDOUT;
    if (!reading->is_submitted)
        return reading->status;
    int status = workers_status(module_cache_workers(reading->modules), &reading->job);
    if (status)
        return status;
    array_for_each(stand_in, &reading->stand_ins) {
        if (module_cache_is_pending(reading->modules, *stand_in))
            return -EINPROGRESS;
    }
    return reading->status;
}

struct process_facts *process_reading_await(struct process_reading *reading)
{
    if (reading->is_submitted &&
        !workers_await(module_cache_workers(reading->modules), &reading->job)) {
        reading->is_abandoned = true;
        return NULL;
    }
    if (reading->facts)
        rundown_settle(reading->modules, reading->facts);
    return reading->facts;
}

static void read_sizes(struct worker_job *job)
{
    struct code_sizes *sizes = (struct code_sizes *)job;
    int procfs = module_cache_procfs(sizes->modules);
    for (size_t i = 0; i < sizes->count; i++) {
        struct procfs_status status;
        if (procfs_read_status(procfs, sizes->processes[i].pid, &status) == 0)
            sizes->processes[i].size = status.code_size;
    }
}

static void end_sizes(struct worker_job *job)
{
    code_sizes_release((struct code_sizes *)job);
}

struct code_sizes *code_sizes_order(struct module_cache *modules, const pid_t *pids, size_t count)
{
    struct code_sizes *sizes = calloc(1, sizeof(*sizes) + count * sizeof(*sizes->processes));
    if (!sizes)
        return NULL;
    sizes->job = (struct worker_job){
        .key = workers_process_key(getpid()), .run = read_sizes, .release = end_sizes};
    sizes->references = 2;
    sizes->modules = module_cache_hold(modules);
    sizes->count = count;
    for (size_t i = 0; i < count; i++)
        sizes->processes[i].pid = pids[i];
    sizes->is_submitted = workers_submit(module_cache_workers(modules), &sizes->job) == 0;
    if (!sizes->is_submitted) {
        sizes->references = 1;
        read_sizes(&sizes->job);
    }
    return sizes;
}

void code_sizes_release(struct code_sizes *sizes)
{
    if (!sizes || atomic_fetch_sub(&sizes->references, 1) != 1)
        return;
    module_cache_release(sizes->modules);
    free(sizes);
}

int code_sizes_status(struct code_sizes *sizes)
{
    if (!sizes->is_submitted)
        return 0;
    return workers_status(module_cache_workers(sizes->modules), &sizes->job);
}

uint64_t code_sizes_get(const struct code_sizes *sizes, size_t index)
{
    return sizes->processes[index].size;
}
