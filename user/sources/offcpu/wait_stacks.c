#include "sources/offcpu/wait_stacks.h"

#include <string.h>
#include <xxhash.h>

struct kept_stack {
    struct wait_stack_key key;
    enum rs_stop stop;
    size_t count;
    struct task_labels *labels; /* a reference, to those that a runtime gave it; or NULL */
    struct code_address frames[];
};

static void destroy(struct kept_stack *stack)
{
    if (!stack)
        return;
    code_addresses_release(stack->frames, stack->count);
    task_labels_release(stack->labels);
    free(stack);
}

static uint64_t key_of(uint32_t tid, unsigned way)
{
    return (uint64_t)tid * RS_SENT_STACKS + way;
}

static void drop(struct wait_stacks *stacks, uint64_t key)
{
    struct kept_stack *stack = map_get_pointer(&stacks->by_way, key);
    map_remove(&stacks->by_way, key);
    destroy(stack);
}

void wait_stacks_drop_thread(struct wait_stacks *stacks, uint32_t tid)
{
    for (unsigned way = 0; way < RS_SENT_STACKS; way++)
        drop(stacks, key_of(tid, way));
}

void wait_stacks_put(struct wait_stacks *stacks, const struct wait_stack_key *key,
                     const struct user_stack *stack)
{
    drop(stacks, key_of(key->tid, key->way));
    size_t size = stack->count * sizeof(struct code_address);
    struct kept_stack *kept = malloc(sizeof(*kept) + size);
    if (!kept)
        return;
    *kept = (struct kept_stack){*key, stack->stop, stack->count,
                                task_labels_hold(stack->task.names.labels)};
    memcpy(kept->frames, stack->frames, size);
    code_addresses_hold(kept->frames, kept->count);
    if (map_put_pointer(&stacks->by_way, key_of(key->tid, key->way), kept))
        destroy(kept);
}

void wait_stacks_get(const struct wait_stacks *stacks, uint32_t tid, const struct rs_wait *wait,
                     struct user_stack *stack)
{
    const struct kept_stack *kept = map_get_pointer(&stacks->by_way, key_of(tid, wait->stack_way));
    stack->stop = RS_STOP_NOT_CAPTURED;
    stack->count = 0;
    if (!kept || kept->key.time != wait->stack_time)
        return;
    /* A thread that woke before its copy was made may have changed its stack meanwhile. */
    if (wait->end < kept->key.copied_at)
        return;
    stack->stop = kept->stop;
    stack->count = kept->count;
    stack->task.names.labels = kept->labels;
    memcpy(stack->frames, kept->frames, kept->count * sizeof(struct code_address));
}

struct unmapped {
    uint32_t pid;
    const struct module *module;
};

static bool destroy_if_inside(struct map_entry *entry, void *context)
{
    const struct unmapped *unmapped = context;
    struct kept_stack *kept = entry->pointer;
    for (size_t i = 0; kept->key.pid == unmapped->pid && i < kept->count; i++) {
        if (kept->frames[i].module == unmapped->module) {
            destroy(kept);
            return true;
        }
    }
    return false;
}

void wait_stacks_drop_module(struct wait_stacks *stacks, uint32_t pid, const struct module *module)
{
    map_remove_if(&stacks->by_way, destroy_if_inside, &(struct unmapped){pid, module});
}

static uint64_t file_key(uint32_t pid, const struct module *module)
{
    const uint64_t words[] = {pid, module->device, module->inode};
    return XXH3_64bits(words, sizeof(words));
}

void mapped_files_add(struct mapped_files *files, const struct process *process)
{
    uint32_t pid = (uint32_t)process->pid;
    array_for_each(mapping, &process->mappings)
        if (mapping->module->inode && map_put(&files->files, file_key(pid, mapping->module), true))
            return;
    (void)map_put(&files->pids, pid, true);
}

void mapped_files_deinit(struct mapped_files *files)
{
    map_deinit(&files->pids);
    map_deinit(&files->files);
}

static bool destroy_unless_mapped(struct map_entry *entry, void *context)
{
    const struct mapped_files *files = context;
    struct kept_stack *kept = entry->pointer;
    if (!map_get(&files->pids, kept->key.pid))
        return false;
    for (size_t i = 0; i < kept->count; i++) {
        const struct module *module = kept->frames[i].module;
        if (!module || !module->inode || (i > 0 && module == kept->frames[i - 1].module))
            continue;
        if (!map_get(&files->files, file_key(kept->key.pid, module))) {
            destroy(kept);
            return true;
        }
    }
    return false;
}

void wait_stacks_keep_mapped(struct wait_stacks *stacks, const struct mapped_files *files)
{
    map_remove_if(&stacks->by_way, destroy_unless_mapped, (void *)files);
}

void wait_stacks_clear(struct wait_stacks *stacks)
{
    map_for_each(entry, &stacks->by_way)
        destroy(entry->pointer);
    map_deinit(&stacks->by_way);
}
