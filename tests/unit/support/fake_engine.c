#include "support/fake_engine.h"

#include <xxhash.h>

#include "os/clock.h"

struct fake_engine fake_engine;

static struct engine *const engine = &fake_engine.engine;

static uint64_t tick(void)
{
    return ++fake_engine.time;
}

static void create_resources(void)
{
    struct engine_resources *resources = &engine->resources;
    struct error error;
    *resources = (struct engine_resources){.procfs = procfs_open(&error),
                                           .wakeup = wakeup_create(),
                                           .cpu_count = FAKE_CPUS,
                                           .no_runtimes = true,
                                           .budget = &engine->budget};
    engine->drain_wakeup = wakeup_create();
    require(resources->procfs >= 0 && resources->wakeup >= 0 && engine->drain_wakeup >= 0);
    clock_init(resources->procfs);
    require(workers_create(WORKERS_PATIENCE_NS, &resources->workers) == 0);
    require(module_cache_create(resources->procfs, resources->workers, &resources->modules) == 0);
}

void fake_engine_start(const struct plugin *const *plugins, size_t count)
{
    fake_engine = (struct fake_engine){
        .engine = {.budget.limit = ENGINE_DEFAULT_MEMORY,
                   .sizes = {.cpu_count = FAKE_CPUS, .rows = 1024, .mappings = 1024}},
        .time = 1000};
    create_resources();
    struct merge_options merge = {FAKE_CPUS + ENGINE_OWN_SOURCES + count, &engine->budget, MIB,
                                  64 * MIB};
    require(merge_create(&merge, &engine->merge) == 0);
    for (size_t i = 0; i < count; i++) {
        struct merge_source *queue =
            merge_source(engine->merge, FAKE_CPUS + ENGINE_OWN_SOURCES + i);
        struct loaded_plugin *plugin = &engine->plugins[engine->plugin_count++];
        plugin->type = plugins[i];
        plugin->host = (struct plugin_host){engine, &engine->resources,
                                            (uint8_t)(MESSAGE_OF_FIRST_PLUGIN + i), queue};
        if (!plugin->type->drain)
            merge_publish(queue, MERGE_IDLE);
        require(plugin->type->create(&plugin->host, &plugin->self) == 0);
    }
    require(dispatch_create(engine, &engine->dispatch) == 0);
    fake_attach(0);
}

int fake_engine_stop(void **state)
{
    (void)state;
    for (unsigned slot = 0; slot < RS_SLOTS; slot++)
        fake_message(MESSAGE_DETACH, slot, 0);
    fake_engine_finish();
    for (size_t i = 0; i < FAKE_OUTPUTS; i++)
        memory_output_deinit(&fake_engine.outputs[i]);
    struct engine_resources *resources = &engine->resources;
    for (size_t i = 0; i < engine->plugin_count; i++)
        engine->plugins[i].type->destroy(engine->plugins[i].self);
    module_cache_destroy(resources->modules);
    dispatch_destroy(engine->dispatch);
    workers_destroy(resources->workers);
    merge_destroy(engine->merge);
    cleanup_close(&engine->drain_wakeup);
    cleanup_close(&resources->wakeup);
    cleanup_close(&resources->procfs);
    return 0;
}

void fake_engine_run(void)
{
    for (size_t i = 0; i < FAKE_CPUS + ENGINE_OWN_SOURCES; i++)
        merge_publish(merge_source(engine->merge, i), fake_engine.time);
    merge_collect(engine->merge, false);
    assert_true(dispatch_take_ready(engine->dispatch));
}

void fake_engine_finish(void)
{
    for_each_bit(output, fake_engine.open)
        fake_close((unsigned)output);
    fake_engine_run();
    for (size_t i = 0; i < FAKE_OUTPUTS; i++)
        if (fake_engine.outputs[i].queue)
            memory_output_finish(&fake_engine.outputs[i]);
}

struct message *fake_message(enum message_type type, unsigned slot, uint64_t outputs)
{
    return engine_push(engine, tick(), type, slot, outputs, 0);
}

static void on_restart(void *context, uint64_t time)
{
    (void)time;
    ((struct observed *)context)->restarts++;
}

static void on_sample(void *context, uint32_t pid, unsigned event, uint64_t weight)
{
    (void)pid;
    (void)event;
    ((struct observed *)context)->weight += weight;
}

static bool on_death(void *context, pid_t pid, int signal)
{
    (void)pid;
    (void)signal;
    ((struct observed *)context)->deaths++;
    return true;
}

static bool on_tick(void *context, uint64_t time)
{
    (void)time;
    ((struct observed *)context)->ticks++;
    return false;
}

void fake_attach(unsigned slot)
{
    struct observed *observed = &fake_engine.observed[slot];
    observed->observer = (struct slot_observer){observed, on_restart, on_sample, on_death, on_tick};
    fake_message(MESSAGE_ATTACH, slot, 0)->observer = &observed->observer;
}

static void push_start(unsigned output)
{
    engine_push_record(engine, tick(), 1ull << output,
                       &(struct trace_record){.type = TRACE_START, .start.cpus = FAKE_CPUS});
}

void fake_open(unsigned output, unsigned slot, size_t queue_limit)
{
    memory_output_init(&fake_engine.outputs[output], &engine->budget, queue_limit);
    fake_engine.slot_of[output] = slot;
    fake_engine.open |= 1ull << output;
    fake_message(MESSAGE_OPEN, slot, 1ull << output)->queue = fake_engine.outputs[output].queue;
    push_start(output);
}

void fake_cut(unsigned output)
{
    fake_message(MESSAGE_CUT, fake_engine.slot_of[output], 1ull << output);
    push_start(output);
}

void fake_close(unsigned output)
{
    fake_engine.open &= ~(1ull << output);
    fake_message(MESSAGE_CLOSE, fake_engine.slot_of[output], 1ull << output);
}

void fake_counters(unsigned slot, unsigned cpu, uint64_t taken, uint64_t ring_full)
{
    fake_message(MESSAGE_COUNTERS, slot, UINT64_MAX)->counters =
        (struct trace_counters){cpu, taken, ring_full, 0};
}

static void push_notice(struct sideband_event event, struct module *module)
{
    event.time = tick();
    struct message *message = engine_push_notice(engine, event.time, sizeof(*message));
    require(message);
    *message = (struct message){.type = MESSAGE_NOTICE,
                                .notice = {event, module, .lost_until = event.time}};
}

void fake_notice(enum sideband_kind kind, pid_t pid, pid_t tid, pid_t parent)
{
    push_notice((struct sideband_event){.kind = kind,
                                        .pid = pid,
                                        .tid = tid,
                                        .parent = parent,
                                        .parent_tid = parent,
                                        .name = "app"},
                NULL);
}

void fake_map(pid_t pid, uint64_t start, const char *path)
{
    struct procfs_mapping range = {start, start + FAKE_MAPPING_SIZE, .device = 1,
                                   .inode = XXH3_64bits(path, strlen(path)) >> 1, .path = path};
    struct module *module = module_cache_order(engine->resources.modules,
                                               &(struct module_request){pid, .mapping = &range});
    require(module);
    range.path = NULL;
    push_notice(
        (struct sideband_event){.kind = SIDEBAND_MAPPING, .pid = pid, .tid = pid, .mapping = range},
        module);
}

struct rs_stack_event *fake_push(struct fake_event event)
{
    struct rs_sample sample = {event.sequence, event.sequence};
    size_t values_size = event.values ? event.values_size : sizeof(sample);
    size_t size = sizeof(struct rs_stack_event) + values_size + sizeof(uint64_t);
    uint32_t pid = (uint32_t)(event.pid ? event.pid : FAKE_PID);
    if (!event.time)
        event.time = tick();
    struct rs_stack_event *record =
        merge_push(merge_source(engine->merge, event.cpu), event.time, size);
    require(record);
    *record = (struct rs_stack_event){
        .header = {(uint8_t)(event.type ? event.type : RS_RECORD_SAMPLE), (uint8_t)event.slot,
                   (uint8_t)event.event, false, (uint32_t)size, pid, pid, event.time},
        .image = event.image ? event.image : 1,
        .name = "app",
        .value_words = (uint8_t)(values_size / sizeof(uint64_t)),
        .user_words = event.address != 0,
        .stop = event.address ? RS_STOP_WHOLE : RS_STOP_NO_STACK};
    char *frames = mempcpy(record + 1, event.values ? event.values : &sample, values_size);
    memcpy(frames, &event.address, sizeof(event.address));
    return record;
}
