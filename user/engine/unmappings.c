#include "engine/unmappings.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "os/clock.h"

#define INTERVAL_NS (2 * NS_PER_SECOND)

void unmappings_deinit(struct unmappings *unmappings)
{
    while (unmappings->reading_count)
        process_reading_release(unmappings->readings[--unmappings->reading_count].reading);
    code_sizes_release(TAKE(unmappings->sizes));
    pid_list_deinit(&unmappings->pids);
}

static void take_reading(const struct unmappings_reading *done, const struct map *processes)
{
    struct process *process = map_get_pointer(processes, (uint64_t)done->pid);
    /* A later process with the same PID has no size yet. */
    if (!process || process->code_size != done->code_size)
        return;
    if (process_reading_status(done->reading) == 0)
        process_note_gone_mappings(process, process_reading_await(done->reading));
    else
        process->code_size = 0;
}

static void collect_readings(struct unmappings *unmappings, const struct map *processes)
{
    size_t kept = 0;
    for (size_t i = 0; i < unmappings->reading_count; i++) {
        struct unmappings_reading *pending = &unmappings->readings[i];
        if (process_reading_status(pending->reading) == -EINPROGRESS) {
            unmappings->readings[kept++] = *pending;
            continue;
        }
        take_reading(pending, processes);
        process_reading_release(pending->reading);
    }
    unmappings->reading_count = kept;
}

/*
 * The kernel leaves writable code out of its count, so with a JIT only a size seen before is known.
 */
static bool is_expected(const struct process *process, uint64_t code_size)
{
    if (code_size == process->code_size)
        return true;
    uint64_t known = 0;
    array_for_each(mapping, &process->mappings)
        known += mapping->end - mapping->start;
    return code_size == known;
}

static void order_readings(struct unmappings *unmappings, const struct engine_resources *resources,
                           const struct map *processes)
{
    for (size_t i = 0;
         i < unmappings->pids.pids.count && unmappings->reading_count < UNMAPPINGS_READINGS; i++) {
        pid_t pid = unmappings->pids.pids.items[i];
        struct process *process = map_get_pointer(processes, (uint64_t)pid);
        /* A process whose main thread has left shows no size, and is read once for each change. */
        uint64_t code_size = MAX(code_sizes_get(unmappings->sizes, i), 1);
        if (!process || process->exited_at || is_expected(process, code_size))
            continue;
        struct process_reading *reading = process_reading_order(resources->modules, pid);
        if (!reading)
            return;
        process->code_size = code_size;
        unmappings->readings[unmappings->reading_count++] =
            (struct unmappings_reading){pid, code_size, reading};
    }
}

static bool holds_a_file(const struct process *process)
{
    array_for_each(mapping, &process->mappings)
        if (mapping->module->inode &&
            (mapping->module->kind != MODULE_UNOPENED || mapping->module->opening))
            return true;
    return false;
}

static void order_sizes(struct unmappings *unmappings, const struct engine_resources *resources,
                        const struct map *processes)
{
    struct pid_list *list = &unmappings->pids;
    list->pids.count = 0;
    map_for_each(entry, processes) {
        const struct process *process = entry->pointer;
        if (!process->exited_at && holds_a_file(process))
            (void)array_push(&list->pids, process->pid);
    }
    if (list->pids.count)
        unmappings->sizes =
            code_sizes_order(resources->modules, list->pids.items, list->pids.count);
}

void unmappings_look(struct unmappings *unmappings, const struct engine_resources *resources,
                     const struct map *processes)
{
    collect_readings(unmappings, processes);
    if (unmappings->sizes) {
        if (code_sizes_status(unmappings->sizes))
            return;
        order_readings(unmappings, resources, processes);
        code_sizes_release(TAKE(unmappings->sizes));
    }
    uint64_t now = clock_now();
    if (now < unmappings->due)
        return;
    unmappings->due = now + INTERVAL_NS;
    order_sizes(unmappings, resources, processes);
}
