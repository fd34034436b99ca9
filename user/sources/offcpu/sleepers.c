#include "sources/offcpu/sleepers.h"

#include "base/cleanup.h"
#include "base/shares.h"
#include "kernel/threads.h"
#include "os/clock.h"
#include "rundown/reading.h"
#include "runtimes/reader.h"

#define MAX_SLEEPER_STACK MIB

/*
 * What the jobs of one order share. It lasts as long as any of them, which may outlive the engine.
 */
struct allowance {
    atomic_uint references;
    size_t limit;
    atomic_size_t used;
};

struct copy {
    struct sleeper *sleeper;
    uint64_t time;
};

/* For one process. */
struct copying {
    struct worker_job job;
    atomic_uint references;
    struct allowance *allowance;
    struct process_reading *reading; /* NULL if runtimes are left alone */
    struct buffer threads;           /* its part of a listing */
    ARRAY(struct copy) copies;
};

struct sleepers {
    struct workers *workers;
    struct allowance *allowance;
    struct map processes; /* from a PID to its struct copying */
};

static void allowance_release(struct allowance *allowance)
{
    if (atomic_fetch_sub(&allowance->references, 1) == 1)
        free(allowance);
}

static void copying_release(struct worker_job *job)
{
    struct copying *copying = (struct copying *)job;
    if (atomic_fetch_sub(&copying->references, 1) != 1)
        return;
    array_for_each(copy, &copying->copies)
        free(copy->sleeper);
    array_free(&copying->copies);
    buffer_deinit(&copying->threads);
    process_reading_release(copying->reading);
    allowance_release(copying->allowance);
    free(copying);
}

static void copy_threads(struct worker_job *job)
{
    struct copying *copying = (struct copying *)job;
    struct allowance *allowance = copying->allowance;
    CLEANUP(runtime_reader_deinit) struct runtime_reader reader = {0};
    const struct process_facts *facts =
        copying->reading ? process_reading_await(copying->reading) : NULL;
    if (facts)
        runtime_reader_init(&reader, facts);
    const struct rs_thread *thread;
    for_each_listed(thread, &copying->threads) {
        if (allowance->used >= allowance->limit)
            return;
        struct copy copy = {.sleeper = runtime_reader_copy(&reader, thread, MAX_SLEEPER_STACK)};
        copy.time = clock_now();
        if (!copy.sleeper)
            continue;
        allowance->used += copy.sleeper->size;
        if (array_push(&copying->copies, copy))
            free(copy.sleeper);
    }
}

static void add_thread(struct sleepers *sleepers, const struct rs_thread *thread)
{
    struct copying *copying = map_get_pointer(&sleepers->processes, thread->pid);
    if (!copying) {
        copying = malloc(sizeof(*copying));
        if (!copying)
            return;
        *copying = (struct copying){.job = {.key = workers_process_key((pid_t)thread->pid),
                                            .run = copy_threads,
                                            .release = copying_release},
                                    .references = 1,
                                    .allowance = sleepers->allowance};
        sleepers->allowance->references++;
        if (map_put_pointer(&sleepers->processes, thread->pid, copying)) {
            copying_release(&copying->job);
            return;
        }
    }
    buffer_put(&copying->threads, thread, rs_thread_size(thread));
}

static bool drop_unless_started(struct map_entry *entry, void *context)
{
    const struct engine_resources *resources = context;
    struct copying *copying = entry->pointer;
    if (!resources->no_runtimes)
        copying->reading = process_reading_order(resources->modules, (pid_t)entry->key);
    copying->references++;
    if (workers_submit(resources->workers, &copying->job) == 0)
        return false;
    copying->references--;
    copying_release(&copying->job);
    return true;
}

struct sleepers *sleepers_order(const struct engine_resources *resources, unsigned slot)
{
    AUTO_FREE struct sleepers *sleepers = calloc(1, sizeof(*sleepers));
    AUTO_FREE struct allowance *allowance = malloc(sizeof(*allowance));
    if (!sleepers || !allowance)
        return NULL;
    *allowance = (struct allowance){.references = 1,
                                    .limit = share_allowance(resources->budget, SHARE_SLEEPERS, 0)};
    *sleepers = (struct sleepers){.workers = resources->workers, .allowance = TAKE(allowance)};

    CLEANUP(buffer_deinit) struct buffer listing = {0};
    kernel_list_threads(resources->kernel, 0,
                        (struct rs_listing){.first_waits_only = true, .slot = (uint8_t)slot},
                        &listing);
    const struct rs_thread *thread;
    for_each_listed(thread, &listing)
        if (thread->still)
            add_thread(sleepers, thread);
    map_remove_if(&sleepers->processes, drop_unless_started, (void *)resources);
    return TAKE(sleepers);
}

void sleepers_take(struct sleepers *sleepers,
                   void (*take)(void *context, struct sleeper *sleeper, uint64_t copied_at),
                   void *context)
{
    map_for_each(entry, &sleepers->processes) {
        struct copying *copying = entry->pointer;
        if (workers_await(sleepers->workers, &copying->job)) {
            array_for_each(copy, &copying->copies) {
                take(context, copy->sleeper, copy->time);
                sleepers->allowance->used -= copy->sleeper->size;
            }
        }
        copying_release(&copying->job);
    }
    map_deinit(&sleepers->processes);
    allowance_release(sleepers->allowance);
    free(sleepers);
}
