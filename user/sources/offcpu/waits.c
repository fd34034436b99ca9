#include "sources/offcpu/waits.h"

#include "base/cleanup.h"
#include "kernel/threads.h"
#include "os/clock.h"
#include "rundown/rundown.h"
#include "runtimes/reader.h"

#define MAX_SLEEPER_STACK MIB

static void send_ring_record(struct engine *engine, uint64_t time, const struct rs_sample *record,
                             size_t size)
{
    struct rs_sample *queued = merge_push_always(engine_control_source(engine), time, size);
    if (!queued)
        return;
    memcpy(queued, record, size);
    queued->time = time;
}

/* One for each process. NULL without memory. */
static struct runtime_reader *reader_for(struct engine *engine, struct map *readers, uint32_t pid)
{
    struct runtime_reader *known = map_get_pointer(readers, pid);
    AUTO_FREE struct runtime_reader *reader = known ? NULL : calloc(1, sizeof(*reader));
    if (!reader || map_put_pointer(readers, pid, reader))
        return known;
    struct process_facts *facts = NULL;
    if (!engine->no_runtimes &&
        rundown_read_process(engine->procfs, engine->modules, (pid_t)pid, &facts) == 0)
        runtime_reader_init(reader, facts);
    process_facts_destroy(facts);
    return TAKE(reader);
}

static void copy_sleepers(struct engine *engine, struct rs_listing first, struct map *sleepers)
{
    CLEANUP(buffer_deinit) struct buffer listing = {0};
    kernel_list_threads(engine->kernel, 0, first, &listing);
    CLEANUP(map_deinit) struct map readers = {0};
    size_t bytes = 0;
    const struct rs_thread *thread;
    for (struct cursor in = cursor_over(listing.data, listing.size);
         (thread = kernel_next_thread(&in));) {
        bool wanted = thread->still && merge_has_room(engine_control_source(engine), bytes);
        struct runtime_reader *reader = wanted ? reader_for(engine, &readers, thread->pid) : NULL;
        AUTO_FREE struct sleeper *sleeper =
            reader ? runtime_reader_copy(reader, thread, MAX_SLEEPER_STACK) : NULL;
        if (sleeper && map_put_pointer(sleepers, thread->tid, sleeper) == 0)
            bytes += TAKE(sleeper)->size;
    }
    map_for_each(entry, &readers) {
        runtime_reader_deinit(entry->pointer);
        free(entry->pointer);
    }
}

void waits_begin(struct engine *engine, unsigned slot)
{
    struct rs_listing first = {.first_waits_only = true, .slot = (uint8_t)slot};
    /* Held throughout, so that each stack is dispatched before the end of its wait. */
    uint64_t time = engine_hold(engine);
    kernel_begin_waits(engine->kernel, slot, time);
    CLEANUP(map_deinit) struct map sleepers = {0};
    copy_sleepers(engine, first, &sleepers);

    CLEANUP(buffer_deinit) struct buffer listing = {0};
    kernel_list_threads(engine->kernel, 0, first, &listing);
    const struct rs_thread *thread;
    for (struct cursor in = cursor_over(listing.data, listing.size);
         (thread = kernel_next_thread(&in));) {
        struct sleeper *sleeper = map_get_pointer(&sleepers, thread->tid);
        if (!sleeper || !sleeper_is_undisturbed(sleeper, thread))
            continue;
        sleeper->sample.kind = RS_RECORD_WAIT_STACK;
        sleeper->sample.slot = (uint8_t)slot;
        send_ring_record(engine, time, &sleeper->sample, sleeper->size);
    }
    engine_release(engine);
    map_for_each(entry, &sleepers)
        free(entry->pointer);
}

static void warn_if_failed(int status)
{
    if (status)
        log_warning("cannot list the waits that are still going on: %s", strerror(-status));
}

void waits_read(const struct engine *engine, unsigned slot, struct buffer *records)
{
    warn_if_failed(kernel_list_waits(engine->kernel, slot, records));
}

void waits_push(struct engine *engine, uint64_t time, const struct buffer *records)
{
    for (struct cursor in = cursor_over(records->data, records->size);
         cursor_left(&in) >= sizeof(struct rs_sample);) {
        const struct rs_sample *record = (const void *)in.at;
        size_t size =
            (size_t)((const uint8_t *)sample_after_frames(record) - in.at) + sizeof(struct rs_wait);
        if (cursor_take(&in, size))
            send_ring_record(engine, time, record, size);
    }
}

void waits_end(struct engine *engine, unsigned slot)
{
    CLEANUP(buffer_deinit) struct buffer records = {0};
    warn_if_failed(kernel_end_waits(engine->kernel, slot, engine_hold(engine), &records));
    /* Later than the records of any switch that was under way. */
    waits_push(engine, clock_now(), &records);
    engine_release(engine);
}
