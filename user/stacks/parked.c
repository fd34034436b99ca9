#include "stacks/parked.h"

#include <string.h>

struct parked_stack {
    uint64_t time;
    enum rs_stop stop;
    size_t count;
    struct place places[];
};

static void destroy(struct parked_stack *stack)
{
    if (stack)
        places_release(stack->places, stack->count);
    free(stack);
}

static uint64_t key_of(uint32_t tid, unsigned way)
{
    return (uint64_t)tid * RS_SENT_STACKS + way;
}

static void drop(struct parked *parked, uint64_t key)
{
    struct parked_stack *stack = map_get_pointer(&parked->stacks, key);
    map_remove(&parked->stacks, key);
    destroy(stack);
}

void parked_drop_thread(struct parked *parked, uint32_t tid)
{
    for (unsigned way = 0; way < RS_SENT_STACKS; way++)
        drop(parked, key_of(tid, way));
}

void parked_put(struct parked *parked, uint32_t tid, unsigned way, uint64_t time,
                const struct user_stack *stack)
{
    drop(parked, key_of(tid, way));
    size_t size = stack->count * sizeof(struct place);
    struct parked_stack *kept = malloc(sizeof(*kept) + size);
    if (!kept)
        return;
    *kept = (struct parked_stack){time, stack->stop, stack->count};
    memcpy(kept->places, stack->places, size);
    places_hold(kept->places, kept->count);
    if (map_put_pointer(&parked->stacks, key_of(tid, way), kept))
        destroy(kept);
}

void parked_get(const struct parked *parked, uint32_t tid, const struct rs_wait *wait,
                struct user_stack *stack)
{
    const struct parked_stack *kept =
        map_get_pointer(&parked->stacks, key_of(tid, wait->stack_way));
    stack->stop = RS_STOP_NOT_CAPTURED;
    stack->count = 0;
    if (!kept || kept->time != wait->stack_time)
        return;
    stack->stop = kept->stop;
    stack->count = kept->count;
    memcpy(stack->places, kept->places, kept->count * sizeof(struct place));
}

void parked_clear(struct parked *parked)
{
    map_for_each(entry, &parked->stacks)
        destroy(entry->pointer);
    map_deinit(&parked->stacks);
}
