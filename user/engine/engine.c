#include "engine/engine.h"

#include <errno.h>
#include <malloc.h>

#include "base/cleanup.h"
#include "base/shares.h"
#include "base/shortage.h"
#include "engine/control.h"
#include "engine/dispatch.h"
#include "engine/drain.h"
#include "engine/memory_plan.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/thread.h"

/* Our code, and the two copies of the kernel's BTF that libbpf makes to load any object. */
#define PROGRAM_WHILE_LOADING (24 * MIB)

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
    engine->resources.cpu_count = engine->sizes.cpu_count;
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

bool engine_has_room_to_load(const struct engine_options *options)
{
    return share_of(options->memory, SHARE_PROGRAM) >= PROGRAM_WHILE_LOADING;
}

static void tune_malloc(const struct engine *engine)
{
    /* Left to itself, malloc raises this after the first large block, and then keeps freed ones. */
    mallopt(M_MMAP_THRESHOLD, 256 * KIB);
    /* What the queues free in one round is wanted again in the next. */
    size_t a_round =
        MIN(engine->sizes.cpu_count * 128 * KIB, share_of(engine->budget.limit, SHARE_PROGRAM));
    mallopt(M_TRIM_THRESHOLD, (int)MAX(a_round, 2 * MIB));
    /* Else threads that come and go leave a little in each of eight arenas for every CPU. */
    mallopt(M_ARENA_MAX, 2);
}

static int load_kernel(struct engine *engine, const struct engine_options *options,
                       struct error *error)
{
    const struct kernel_part *parts[ENGINE_MAX_PLUGINS];
    struct kernel_options wanted = engine->sizes;
    wanted.walks_runtimes = !options->no_runtimes;
    wanted.parts = parts;
    for (size_t i = 0; i < options->plugin_count; i++)
        if (options->plugins[i]->bpf && !(options->unloaded_plugins >> i & 1))
            parts[wanted.part_count++] = options->plugins[i]->bpf;
    return kernel_create(&wanted, &engine->resources.kernel, error);
}

static int create_merge(struct engine *engine, size_t plugin_count)
{
    size_t sources = engine->sizes.cpu_count + ENGINE_OWN_SOURCES + plugin_count;
    size_t memory = engine->budget.limit;
    struct merge_options merge = {sources, &engine->budget,
                                  MIN(256 * KIB, share_of(memory, SHARE_MERGE) / sources),
                                  share_cap(memory, SHARE_MERGE)};
    int status = merge_create(&merge, &engine->merge);
    if (status == 0)
        merge_publish(engine_control_source(engine), MERGE_IDLE);
    return status;
}

static int create_resources(struct engine *engine)
{
    struct engine_resources *resources = &engine->resources;
    resources->wakeup = wakeup_create();
    engine->drain_wakeup = wakeup_create();
    if (resources->wakeup < 0 || engine->drain_wakeup < 0)
        return MIN(resources->wakeup, engine->drain_wakeup);
    int status = workers_create(WORKERS_PATIENCE_NS, &resources->workers);
    if (status)
        return status;
    status = module_cache_create(resources->procfs, resources->workers, &resources->modules);
    if (status)
        return status;
    struct kallsyms_source names = {resources->kernel, kernel_describe_address};
    return kallsyms_create(resources->procfs, names, &resources->kallsyms);
}

static int create_plugins(struct engine *engine, const struct engine_options *options)
{
    for (size_t i = 0; i < options->plugin_count; i++) {
        struct loaded_plugin *plugin = &engine->plugins[i];
        struct merge_source *queue =
            merge_source(engine->merge, engine->sizes.cpu_count + ENGINE_OWN_SOURCES + i);
        plugin->type = options->plugins[i];
        plugin->host =
            (struct plugin_host){engine, &engine->resources, (uint8_t)(MESSAGE_OF_FIRST_PLUGIN + i),
                                 plugin->type->drain ? queue : NULL};
        if (!plugin->type->drain)
            merge_publish(queue, MERGE_IDLE);
        int status = plugin->type->create(&plugin->host, &plugin->self);
        if (status)
            return status;
        engine->plugin_count++;
    }
    return 0;
}

static int create_parts(struct engine *engine, const struct engine_options *options)
{
    int status = create_resources(engine);
    if (status)
        return status;
    status = create_merge(engine, options->plugin_count);
    if (status)
        return status;
    status = create_plugins(engine, options);
    if (status)
        return status;
    return dispatch_create(engine, &engine->dispatch);
}

static void *run_dispatch(void *argument)
{
    struct engine *engine = argument;
    workers_ration_waits();
    do
        merge_collect(engine->merge, true);
    while (dispatch_take_ready(engine->dispatch));
    return NULL;
}

static int start_threads(struct engine *engine, const struct engine_options *options)
{
    int status = thread_start(&engine->dispatch_thread, "rs-dispatch", run_dispatch, engine);
    if (status)
        return status;
    struct watch_options watch = {&engine->drain_progress,   &engine->dispatch_progress,
                                  &engine->budget,           options->on_top,
                                  engine->resources.modules, engine->resources.procfs};
    return watch_create(&watch, &engine->watch);
}

static int start(struct engine *engine, const struct engine_options *options, struct error *error)
{
    int status = plan(engine, options, error);
    if (status)
        return status;
    file_raise_limit();
    tune_malloc(engine);
    /* From here on -EINVAL would pass for a fault in the options. */
    status = load_kernel(engine, options, error);
    if (status)
        return status == -EINVAL ? -ENOTSUP : status;
    engine->resources.procfs = procfs_open(error);
    if (engine->resources.procfs < 0)
        return -ENOTSUP;
    clock_init(engine->resources.procfs);
    status = create_parts(engine, options);
    if (status)
        return error_system(error, status, "start recording");
    status = drain_create(engine, &engine->drain, error);
    if (status)
        return status == -EINVAL ? -ENOTSUP : status;
    status = start_threads(engine, options);
    return status ? error_system(error, status, "start recording") : 0;
}

int engine_create(const struct engine_options *options, struct engine **result, struct error *error)
{
    struct engine *engine = calloc(1, sizeof(*engine));
    if (!engine)
        return error_system(error, -ENOMEM, "start recording");
    engine->resources = (struct engine_resources){.procfs = -1,
                                                  .wakeup = -1,
                                                  .no_runtimes = options->no_runtimes,
                                                  .is_in_pod = options->containers.pod != NULL,
                                                  .budget = &engine->budget};
    engine->drain_wakeup = -1;
    engine->containers = options->containers;
    int status = start(engine, options, error);
    if (status) {
        engine_destroy(engine);
        return status;
    }
    *result = engine;
    return 0;
}

static void stop_threads(struct engine *engine)
{
    watch_destroy(engine->watch);
    /* The drain's sources go idle as it ends, so the dispatch thread sees all that came before. */
    drain_destroy(engine->drain);
    if (!engine->dispatch_thread.running)
        return;
    engine_push(engine, engine_hold(engine), MESSAGE_QUIT, 0, 0, 0);
    engine_release(engine);
    merge_wake(engine->merge);
    thread_join(&engine->dispatch_thread);
}

/* Returns the kernel, which is left to the caller. */
static struct kernel *take_apart(struct engine *engine)
{
    struct engine_resources *resources = &engine->resources;
    stop_threads(engine);
    /* Plug-ins and the cache hold modules, which point to binaries, which the dispatch owns. */
    for_each_plugin(plugin, engine, destroy) plugin->type->destroy(plugin->self);
    module_cache_destroy(resources->modules);
    dispatch_destroy(engine->dispatch);
    workers_destroy(resources->workers);
    kallsyms_destroy(resources->kallsyms);
    merge_destroy(engine->merge);
    cleanup_close(&engine->drain_wakeup);
    cleanup_close(&resources->wakeup);
    cleanup_close(&resources->procfs);
    struct kernel *kernel = resources->kernel;
    free(engine);
    return kernel;
}

void engine_destroy(struct engine *engine)
{
    if (engine)
        kernel_destroy(take_apart(engine));
}

void engine_unload(struct engine *engine)
{
    kernel_unload(take_apart(engine));
}

int engine_fd(const struct engine *engine)
{
    return engine->resources.wakeup;
}

void engine_acknowledge(const struct engine *engine)
{
    wakeup_clear(engine->resources.wakeup);
}

bool engine_is_quiet(const struct engine *engine)
{
    return kernel_await_writers(engine->resources.kernel, 0) == 0;
}

struct budget *engine_budget(struct engine *engine)
{
    return &engine->budget;
}

uint64_t engine_workers_cpu_ns(const struct engine *engine)
{
    return workers_cpu_ns(engine->resources.workers);
}

size_t engine_list_stalls(const struct engine *engine,
                          struct engine_stall stalls[static ENGINE_MAX_STALLS])
{
    size_t count = watch_list_stalls(engine->watch, stalls);
    size_t room = ENGINE_MAX_STALLS - count;
    struct worker_stall of_workers[ENGINE_MAX_STALLS];
    size_t found = workers_list_stalls(engine->resources.workers, of_workers, room);
    for (size_t i = 0; i < MIN(found, room); i++, count++) {
        stalls[count] = (struct engine_stall){.duration = of_workers[i].duration};
        memcpy(stalls[count].what, of_workers[i].what, WORKER_WHAT_SIZE);
    }
    return count;
}
