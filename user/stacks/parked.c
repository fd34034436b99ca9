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

void parked_drop(struct parked *parked, uint32_t tid)
{
    struct parked_stack *stack = map_get_pointer(&parked->by_tid, tid);
    map_remove(&parked->by_tid, tid);
    destroy(stack);
}

void parked_put(struct parked *parked, uint32_t tid, uint64_t time, const struct user_stack *stack)
{
    parked_drop(parked, tid);
    size_t size = stack->count * sizeof(struct place);
    struct parked_stack *kept = malloc(sizeof(*kept) + size);
    if (!kept)
        return;
    *kept = (struct parked_stack){time, stack->stop, stack->count};
    memcpy(kept->places, stack->places, size);
    places_hold(kept->places, kept->count);
    if (map_put_pointer(&parked->by_tid, tid, kept))
        destroy(kept);
}

void parked_get(const struct parked *parked, uint32_t tid, uint64_t time, struct user_stack *stack)
{
    const struct parked_stack *kept = map_get_pointer(&parked->by_tid, tid);
    stack->stop = RS_STOP_NOT_CAPTURED;
    stack->count = 0;
    if (!kept || kept->time != time)
        return;
    stack->stop = kept->stop;
    stack->count = kept->count;
    memcpy(stack->places, kept->places, kept->count * sizeof(struct place));
}

void parked_clear(struct parked *parked)
{
    map_for_each(entry, &parked->by_tid)
        destroy(entry->pointer);
    map_deinit(&parked->by_tid);
}
