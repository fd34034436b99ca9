#include "runtimes/described.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/numbers.h"
#include "os/clock.h"

/* Longer than WALKER_NOTED_NS, after which a walker tells of code again. */
#define UNUSED_NS (10 * NS_PER_SECOND)

static size_t bytes_of(const struct description *description)
{
    return sizeof(*description) + description->size + 3 * sizeof(struct map_entry);
}

static void drop(struct described *described, struct description *description)
{
    if (!description)
        return;
    runtime_shared_charge(described->shared, &described->charged,
                          described->charged - bytes_of(description));
    module_release(description->function.file);
    free(description);
}

bool described_has_room(struct described *described, uint64_t id)
{
    return map_get(&described->by_id, id) ||
           runtime_shared_has_room(described->shared, described->charged);
}

struct description *described_add(struct described *described, uint64_t id,
                                  struct source_function function, const void *bytes, size_t size,
                                  uint64_t time)
{
    if (!described_has_room(described, id))
        return NULL;
    struct description *earlier = map_get_pointer(&described->by_id, id);
    AUTO_FREE struct description *description = malloc(sizeof(*description) + size);
    if (!description || map_put_pointer(&described->by_id, id, description))
        return NULL;
    *description = (struct description){function, time, UINT64_MAX, 0, (uint32_t)size};
    if (function.file)
        module_hold(function.file);
    if (size)
        memcpy(description->bytes, bytes, size);
    runtime_shared_charge(described->shared, &described->charged,
                          described->charged + bytes_of(description));
    drop(described, earlier);
    return TAKE(description);
}

struct forgetting {
    struct described *described;
    uint64_t before;
};

static bool drop_if_old(struct map_entry *entry, void *context)
{
    const struct forgetting *forgetting = context;
    if (((struct description *)entry->pointer)->used_at >= forgetting->before)
        return false;
    drop(forgetting->described, entry->pointer);
    return true;
}

static void forget(struct described *described, uint64_t before)
{
    map_remove_if(&described->by_id, drop_if_old, &(struct forgetting){described, before});
    if (described->by_id.count == 0)
        map_deinit(&described->by_id);
}

void described_sweep(struct described *described, uint64_t now)
{
    if (runtime_shared_is_tight(described->shared))
        forget(described, now - MIN(now, UNUSED_NS));
}

void described_deinit(struct described *described)
{
    forget(described, UINT64_MAX);
}
