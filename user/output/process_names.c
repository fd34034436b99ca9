#include "output/process_names.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

void process_names_deinit(struct process_names *names)
{
    map_for_each(entry, &names->by_pid)
        free(entry->pointer);
    map_deinit(&names->by_pid);
}

size_t process_names_bytes(const struct process_names *names)
{
    /* The allocator doubles a block so small. */
    return map_bytes(&names->by_pid) + names->by_pid.count * 2 * sizeof(struct process_name);
}

static void forget(struct process_names *names, uint64_t pid)
{
    free(map_get_pointer(&names->by_pid, pid));
    map_remove(&names->by_pid, pid);
}

static void remember(struct process_names *names, uint64_t pid, struct trace_bytes text,
                     size_t limit)
{
    forget(names, pid);
    if (!text.size || process_names_bytes(names) > limit)
        return;
    struct process_name *name = calloc(1, sizeof(*name));
    if (!name || map_put_pointer(&names->by_pid, pid, name)) {
        free(name);
        return;
    }
    memcpy(name->text, text.data, MIN(text.size, sizeof(name->text) - 1));
}

void process_names_follow(struct process_names *names, const struct trace_record *record,
                          size_t limit)
{
    if (record->type == TRACE_THREAD && record->thread.tid == record->thread.pid) {
        remember(names, record->thread.pid, record->thread.name, limit);
    } else if (record->type == TRACE_EXEC) {
        remember(names, record->exec.pid, record->exec.name, limit);
    } else if (record->type == TRACE_FORK && record->fork.tid == record->fork.pid) {
        struct process_name inherited = process_names_find(names, record->fork.parent);
        remember(names, record->fork.pid, trace_text(inherited.text), limit);
    } else if (record->type == TRACE_EXIT && record->exit.tid == record->exit.pid) {
        forget(names, record->exit.pid);
    }
}

struct process_name process_names_find(const struct process_names *names, uint64_t pid)
{
    const struct process_name *name = map_get_pointer(&names->by_pid, pid);
    return name ? *name : (struct process_name){0};
}
