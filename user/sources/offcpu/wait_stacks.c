#include "sources/offcpu/wait_stacks.h"

#include <string.h>

struct wait_stacks_stack {
    uint64_t time;
    enum rs_stop stop;
    size_t count;
    struct code_address frames[];
};

static void destroy(struct wait_stacks_stack *stack)
{
    if (stack)
        code_addresses_release(stack->frames, stack->count);
    free(stack);
}

static uint64_t key_of(uint32_t tid, unsigned way)
{
    return (uint64_t)tid * RS_SENT_STACKS + way;
}

static void drop(struct wait_stacks *wait_stacks, uint64_t key)
{
    struct wait_stacks_stack *stack = map_get_pointer(&wait_stacks->stacks, key);
    map_remove(&wait_stacks->stacks, key);
    destroy(stack);
}

void wait_stacks_drop_thread(struct wait_stacks *wait_stacks, uint32_t tid)
{
    for (unsigned way = 0; way < RS_SENT_STACKS; way++)
        drop(wait_stacks, key_of(tid, way));
}

void wait_stacks_put(struct wait_stacks *wait_stacks, uint32_t tid, unsigned way, uint64_t time,
                     const struct user_stack *stack)
{
    drop(wait_stacks, key_of(tid, way));
    size_t size = stack->count * sizeof(struct code_address);
    struct wait_stacks_stack *kept = malloc(sizeof(*kept) + size);
    if (!kept)
        return;
    *kept = (struct wait_stacks_stack){time, stack->stop, stack->count};
    memcpy(kept->frames, stack->frames, size);
    code_addresses_hold(kept->frames, kept->count);
    if (map_put_pointer(&wait_stacks->stacks, key_of(tid, way), kept))
        destroy(kept);
}

void wait_stacks_get(const struct wait_stacks *wait_stacks, uint32_t tid,
                     const struct rs_wait *wait, struct user_stack *stack)
{
    const struct wait_stacks_stack *kept =
        map_get_pointer(&wait_stacks->stacks, key_of(tid, wait->stack_way));
    stack->stop = RS_STOP_NOT_CAPTURED;
    stack->count = 0;
    if (!kept || kept->time != wait->stack_time)
        return;
    stack->stop = kept->stop;
    stack->count = kept->count;
    memcpy(stack->frames, kept->frames, kept->count * sizeof(struct code_address));
}

void wait_stacks_clear(struct wait_stacks *wait_stacks)
{
    map_for_each(entry, &wait_stacks->stacks)
        destroy(entry->pointer);
    map_deinit(&wait_stacks->stacks);
}
