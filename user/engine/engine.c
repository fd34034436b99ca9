#include <errno.h>
#include <malloc.h>

#include "base/cleanup.h"
#include "base/shortage.h"
#include "engine/dispatch.h"
#include "engine/drain.h"
#include "engine/memory_plan.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/thread.h"
#include "sources/tasks/task_source.h"
#include "trace/codec.h"

#define UNLOAD_TIMEOUT_NS (5 * NS_PER_SECOND)

size_t engine_kernel_bytes(const struct engine *engine)
{
    return engine->kernel_bytes;
}

static int plan(struct engine *engine, const struct engine_options *options, struct error *error)
{
    int status = cpus_online(&engine->online);
    if (shortage_explains(status))
        return error_system(error, status, "list the CPUs");
    if (status || cpus_count(&engine->online) == 0)
        return error_set(error, -ENODEV, "cannot list the CPUs; mount /sys");
    struct memory_plan memory_plan;
    status =
        memory_plan_choose(&memory_plan, options, &engine->online, cpus_possible_limit(), error);
    if (status)
        return status;
    engine->sizes = memory_plan.kernel;
    engine->sideband_size = memory_plan.sideband_size;
    engine->bytes_a_cpu = memory_plan.bytes_a_cpu;
    engine->kernel_bytes = memory_plan.bytes;
    engine->budget.limit = options->memory;
    budget_force(&engine->budget, memory_plan.bytes);
    return 0;
}

int engine_check(const struct engine_options *options, struct error *error)
{
    return plan(&(struct engine){0}, options, error);
}

static int create_shared(struct engine *engine)
{
    size_t sources = engine->sizes.cpu_count + 3;
    size_t memory = engine->budget.limit;
    struct merge_options merge = {sources, &engine->budget, MIN(256 * KIB, memory / 16 / sources),
                                  memory / 4};
    engine->wakeup = wakeup_create();
    int status = MIN(engine->wakeup, 0);
    status = status ? status : merge_create(&merge, &engine->merge);
    status = status ? status : task_source_create(engine, &engine->tasks);
    status = status ? status : workers_create(WORKERS_PATIENCE_NS, &engine->workers);
    engine->containers.workers = engine->workers;
    status =
        status ? status : module_cache_create(engine->procfs, engine->workers, &engine->modules);
    struct kallsyms_source names = {engine->kernel, kernel_describe_address};
    status = status ? status : kallsyms_create(engine->procfs, names, &engine->kallsyms);
    if (status == 0)
        merge_publish(engine_control_source(engine), MERGE_IDLE);
    return status;
}

static int start(struct engine *engine, const struct engine_options *options, struct error *error)
{
    int status = plan(engine, options, error);
    if (status)
        return status;
    engine->no_runtimes = options->no_runtimes;
    engine->containers.options = options->containers;
    file_raise_limit();
    /* Left to itself, malloc raises this after the first large block, and then keeps what is freed.
     */
    mallopt(M_MMAP_THRESHOLD, 256 * KIB);
    /* What the queues free in one round is wanted again in the next. */
    size_t a_round = MIN(engine->sizes.cpu_count * 128 * KIB, options->memory / 8);
    mallopt(M_TRIM_THRESHOLD, (int)MAX(a_round, 2 * MIB));
    /* Else threads that come and go leave a little in each of eight arenas for every CPU. */
    mallopt(M_ARENA_MAX, 2);
    status = kernel_create(&engine->sizes, &engine->kernel, error);
    if (status)
        return status == -EINVAL ? -ENOTSUP : status;
    engine->procfs = procfs_open(error);
    if (engine->procfs < 0)
        return -ENOTSUP;
    clock_init(engine->procfs);
    status = create_shared(engine);
    if (status)
        return error_system(error, status, "start recording");
    status = drain_create(engine, &engine->drain, error);
    if (status)
        return status == -EINVAL ? -ENOTSUP : status;
    status = dispatch_create(engine, &engine->dispatch);
    return status ? error_system(error, status, "start recording") : 0;
}

int engine_create(const struct engine_options *options, struct engine **result, struct error *error)
{
    struct engine *engine = calloc(1, sizeof(*engine));
    if (!engine)
        return error_system(error, -ENOMEM, "start recording");
    engine->procfs = engine->wakeup = -1;
    int status = start(engine, options, error);
    if (status) {
        engine_destroy(engine);
        return status;
    }
    *result = engine;
    return 0;
}

void engine_destroy(struct engine *engine)
{
    if (!engine)
        return;
    /* The drain's sources go idle as it ends, so the dispatch thread sees everything before this.
     */
    drain_destroy(engine->drain);
    engine->drain = NULL;
    if (engine->dispatch) {
        engine_push(engine, engine_hold(engine), MESSAGE_QUIT, 0, 0, 0);
        engine_release(engine);
        dispatch_join(engine->dispatch);
    }
    /* Modules point to binaries, which the dispatch owns. */
    module_cache_destroy(engine->modules);
    dispatch_destroy(engine->dispatch);
    workers_destroy(engine->workers);
    task_source_destroy(engine->tasks);
    kallsyms_destroy(engine->kallsyms);
    merge_destroy(engine->merge);
    if (!engine->keeps_kernel)
        kernel_destroy(engine->kernel);
    cleanup_close(&engine->wakeup);
    cleanup_close(&engine->procfs);
    free(engine);
}

void engine_unload(struct engine *engine)
{
    struct kernel *kernel = engine->kernel;
    engine->keeps_kernel = true;
    engine_destroy(engine);
    kernel_unload(kernel, UNLOAD_TIMEOUT_NS);
}

int engine_fd(const struct engine *engine)
{
    return engine->wakeup;
}

void engine_acknowledge(const struct engine *engine)
{
    wakeup_clear(engine->wakeup);
}

bool engine_is_quiet(const struct engine *engine)
{
    return kernel_await_writers(engine->kernel, 0) == 0;
}

struct budget *engine_budget(struct engine *engine)
{
    return &engine->budget;
}

void engine_push_counters(struct engine *engine, struct merge_source *source, unsigned slot,
                          uint64_t needed_by)
{
    for (unsigned cpu = 0; cpu < engine->sizes.cpu_count; cpu++) {
        struct rs_counter counter = kernel_counter(engine->kernel, slot, cpu);
        if (counter.taken == 0)
            continue;
        /* The clock comes after the counter, so every sample counted is earlier in the merge. */
        uint64_t time = clock_now();
        struct message *message =
            (needed_by ? merge_push_always : merge_push)(source, time, sizeof(*message));
        if (message)
            *message = (struct message){.kind = MESSAGE_COUNTERS,
                                        .slot = (uint8_t)slot,
                                        .outputs = needed_by,
                                        .counters = {cpu, counter.taken, counter.dropped, 0}};
    }
}

uint64_t engine_hold(struct engine *engine)
{
    merge_publish(engine_control_source(engine), 0);
    return clock_now();
}

struct message *engine_push(struct engine *engine, uint64_t time, enum message_kind kind,
                            unsigned slot, uint64_t outputs, size_t extra)
{
    /* Threads wait for these, so there is nothing to do but wait for memory. */
    struct message *message =
        merge_push_surely(engine_control_source(engine), time, sizeof(*message) + extra);
    *message = (struct message){.kind = (uint8_t)kind, .slot = (uint8_t)slot, .outputs = outputs};
    return message;
}

void engine_release(struct engine *engine)
{
    merge_publish(engine_control_source(engine), MERGE_IDLE);
    if (engine->drain)
        drain_hurry(engine->drain);
    else
        merge_wake(engine->merge);
}

void engine_push_record(struct engine *engine, uint64_t time, uint64_t outputs,
                        const struct trace_record *record)
{
    CLEANUP(buffer_deinit) struct buffer encoded = {0};
    for (unsigned turns = 0;; shortage_wait(&turns)) {
        trace_encode_record(&encoded, record, &(uint64_t){0});
        if (!encoded.failed)
            break;
        buffer_deinit(&encoded);
    }
    struct message *message = engine_push(engine, time, MESSAGE_RECORD, 0, outputs, encoded.size);
    message->size = encoded.size;
    memcpy(message + 1, encoded.data, encoded.size);
}

void engine_send_record(struct engine *engine, uint64_t outputs, const struct trace_record *record)
{
    engine_push_record(engine, engine_hold(engine), outputs, record);
    engine_release(engine);
}
