#include <errno.h>
#include <malloc.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/thread.h"
#include "record/dispatch.h"
#include "record/drain.h"
#include "trace/codec.h"

#define MIN_MEMORY (16 * MIB)
#define MIN_RING (4 * KIB)
#define MAX_RING (1024 * MIB)
/* A ring should hold a few stack copies. The usual most is half a second of walks at 10 kHz. */
#define MIN_CHOSEN_RING (128 * KIB)
#define MAX_CHOSEN_RING (2 * MIB)
#define MAX_CHOSEN_RING_FOR_COPIES (8 * MIB)

static size_t power_of_two_within(size_t wanted, size_t lowest, size_t highest)
{
    size_t size = lowest;
    while (size < highest && size * 2 <= wanted)
        size *= 2;
    return size;
}

/* Shares out the budget. What is left after these fixed parts goes to queues and caches. */
static int plan(struct engine *engine, const struct engine_options *options, struct error *error)
{
    size_t memory = options->memory;
    if (memory < MIN_MEMORY)
        return error_set(error, -EINVAL, "--memory must be at least %s",
                         text_size(MIN_MEMORY).text);
    if (options->ring_size && (options->ring_size < MIN_RING || options->ring_size > MAX_RING))
        return error_set(error, -EINVAL, "--ring-size must be from 4K to 1G");
    int status = cpus_online(&engine->online);
    size_t online = cpus_count(&engine->online);
    if (status || online == 0)
        return error_set(error, -ENODEV, "cannot list the CPUs; mount /sys");

    struct kernel_options *sizes = &engine->sizes;
    *sizes = (struct kernel_options){
        .online = &engine->online,
        .ring_size =
            options->ring_size
                ? power_of_two_within(options->ring_size * 2 - 1, (size_t)getpagesize(), MAX_RING)
                : power_of_two_within(memory / 4 / online, MIN_CHOSEN_RING,
                                      options->many_copies ? MAX_CHOSEN_RING_FOR_COPIES
                                                           : MAX_CHOSEN_RING),
        .rows = (uint32_t)(MIN(memory / 12, 1024 * MIB) / sizeof(struct rs_row)),
        .mappings = (uint32_t)power_of_two_within(memory / (8 * KIB), 4096, 1 << 20),
        .processes = (uint32_t)power_of_two_within(memory / (16 * KIB), 2048, 1 << 18),
    };
    sizes->waiting_threads =
        options->waits ? (uint32_t)MIN(memory / 24 / RS_ACCOUNT_SIZE, 1 << 20) : 0;
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++)
        sizes->cpu_count = cpus_has(&engine->online, cpu) ? cpu + 1 : sizes->cpu_count;
    engine->sideband_size = power_of_two_within(memory / 16 / online, 64 * KIB, 512 * KIB);

    size_t fixed = kernel_bytes(sizes) + online * engine->sideband_size;
    if (fixed > memory / 4 * 3)
        return error_set(error, -EINVAL,
                         "the rings and tables for %zu CPUs take %s, which is too much of the "
                         "budget; raise --memory or lower --ring-size",
                         online, text_size(fixed).text);
    engine->budget.limit = memory;
    budget_force(&engine->budget, fixed);
    return 0;
}

static int create_shared(struct engine *engine)
{
    size_t sources = engine->sizes.cpu_count + 2;
    size_t memory = engine->budget.limit;
    struct merge_options merge = {sources, &engine->budget, MIN(256 * KIB, memory / 16 / sources),
                                  memory / 4};
    engine->dropped = calloc((size_t)engine->sizes.cpu_count * RS_SLOTS, sizeof(*engine->dropped));
    engine->bell = bell_create();
    int status = engine->dropped ? MIN(engine->bell, 0) : -ENOMEM;
    status = status ? status : merge_create(&merge, &engine->merge);
    status = status ? status : module_cache_create(engine->procfs, &engine->modules);
    status = status ? status : kallsyms_create(engine->procfs, &engine->budget, &engine->kallsyms);
    if (status == 0)
        merge_publish(engine_control_source(engine), MERGE_IDLE);
    return status;
}

static int start(struct engine *engine, const struct engine_options *options, struct error *error)
{
    int status = plan(engine, options, error);
    if (status)
        return status;
    file_raise_limit();
    /* Left to itself, malloc raises this after the first large block, and then keeps what is freed.
     */
    mallopt(M_MMAP_THRESHOLD, 256 * KIB);
    mallopt(M_TRIM_THRESHOLD, 2 * MIB);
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
    engine->procfs = engine->bell = -1;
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
        engine_push(engine, engine_hold(engine), MESSAGE_QUIT, 0, 0);
        engine_release(engine);
        dispatch_join(engine->dispatch);
    }
    /* Modules point to binaries, which the dispatch owns. */
    module_cache_destroy(engine->modules);
    dispatch_destroy(engine->dispatch);
    kallsyms_destroy(engine->kallsyms);
    merge_destroy(engine->merge);
    kernel_destroy(engine->kernel);
    cleanup_close(&engine->bell);
    cleanup_close(&engine->procfs);
    free(engine->dropped);
    free(engine);
}

void engine_push_counters(struct engine *engine, struct merge_source *source, unsigned slot,
                          bool final)
{
    for (unsigned cpu = 0; cpu < engine->sizes.cpu_count; cpu++) {
        uint64_t queue_full = *engine_dropped(engine, slot, cpu);
        struct rs_counter counter = kernel_counter(engine->kernel, slot, cpu);
        if (counter.taken == 0)
            continue;
        /* The clock comes after the counter, so every sample counted is earlier in the merge. */
        uint64_t time = clock_now();
        struct message *message =
            (final ? merge_push_always : merge_push)(source, time, sizeof(*message));
        if (message)
            *message = (struct message){
                .kind = MESSAGE_COUNTERS,
                .slot = (uint8_t)slot,
                .counters = {{cpu, counter.taken, counter.dropped, queue_full}, final}};
    }
}

uint64_t engine_hold(struct engine *engine)
{
    merge_publish(engine_control_source(engine), 0);
    return clock_now();
}

struct message *engine_push(struct engine *engine, uint64_t time, enum message_kind kind,
                            unsigned slot, size_t extra)
{
    struct message *message;
    /* Threads wait for these, so there is nothing to do but wait for memory. */
    while (!(message =
                 merge_push_always(engine_control_source(engine), time, sizeof(*message) + extra)))
        clock_sleep(NS_PER_MS);
    *message = (struct message){.kind = (uint8_t)kind, .slot = (uint8_t)slot};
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

void engine_push_record(struct engine *engine, uint64_t time, unsigned slot,
                        const struct trace_record *record)
{
    CLEANUP(buffer_deinit) struct buffer encoded = {0};
    uint64_t clock = 0;
    trace_encode_record(&encoded, record, &clock);
    if (encoded.failed)
        return;
    struct message *message = engine_push(engine, time, MESSAGE_RECORD, slot, encoded.size);
    message->record_size = encoded.size;
    memcpy(message + 1, encoded.data, encoded.size);
}

void engine_send_record(struct engine *engine, unsigned slot, const struct trace_record *record)
{
    engine_push_record(engine, engine_hold(engine), slot, record);
    engine_release(engine);
}
