#include "base/extents.h"

#include <errno.h>
#include <string.h>

int extents_init(struct extents *extents, uint32_t count)
{
    *extents = (struct extents){0};
    return array_push(&extents->free, (struct extent){0, count});
}

void extents_deinit(struct extents *extents)
{
    array_free(&extents->free);
}

static void remove_at(struct extents *extents, struct extent *run)
{
    struct extent *end = extents->free.items + --extents->free.count;
    memmove(run, run + 1, (size_t)(end - run) * sizeof(*run));
}

int extents_take(struct extents *extents, uint32_t count, struct extent *taken)
{
    array_for_each(run, &extents->free) {
        if (run->count < count)
            continue;
        *taken = (struct extent){run->start, count};
        run->start += count;
        run->count -= count;
        if (run->count == 0)
            remove_at(extents, run);
        return 0;
    }
    return -ENOSPC;
}

uint32_t extents_room(const struct extents *extents)
{
    uint32_t room = 0;
    array_for_each(run, &extents->free)
        room += run->count;
    return room;
}

uint32_t extents_longest(const struct extents *extents)
{
    uint32_t longest = 0;
    array_for_each(run, &extents->free)
        longest = MAX(longest, run->count);
    return longest;
}

static void join_next(struct extents *extents, size_t index)
{
    struct extent *run = &extents->free.items[index];
    if (index + 1 < extents->free.count && run->start + run->count == run[1].start) {
        run->count += run[1].count;
        remove_at(extents, run + 1);
    }
}

void extents_return(struct extents *extents, struct extent extent)
{
    /* Without memory to note it, the run is just not used again. */
    if (extent.count == 0 || array_reserve(&extents->free, 1))
        return;
    size_t index = array_rank(&extents->free, extent.start);
    struct extent *place = &extents->free.items[index];
    memmove(place + 1, place, (extents->free.count++ - index) * sizeof(*place));
    *place = extent;
    join_next(extents, index);
    if (index > 0)
        join_next(extents, index - 1);
}
