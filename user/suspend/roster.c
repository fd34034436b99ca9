#include "suspend/roster.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"

#define MAX_STACK (8 * MIB)
#define MAX_STACK_WHEN_SHORT (64 * KIB)
#define PLENTY_OF_BYTES (256 * MIB)

void roster_deinit(struct roster *roster)
{
    map_for_each(entry, &roster->threads) {
        free(((struct roster_thread *)entry->pointer)->copy);
        free(entry->pointer);
    }
    map_deinit(&roster->threads);
    map_deinit(&roster->unsettled);
    map_deinit(&roster->mutex_waiters);
}

struct roster_thread *roster_find(const struct roster *roster, uint32_t tid)
{
    return map_get_pointer(&roster->threads, tid);
}

struct roster_thread *roster_find_or_add(struct roster *roster, const struct rs_thread *thread)
{
    struct roster_thread *known = roster_find(roster, thread->tid);
    if (known)
        return known;
    AUTO_FREE struct roster_thread *added = calloc(1, sizeof(*added));
    if (!added || map_put(&roster->unsettled, thread->tid, true) ||
        map_put_pointer(&roster->threads, thread->tid, added))
        return NULL;
    added->seen = *thread;
    return TAKE(added);
}

static void drop_copy(struct roster *roster, struct roster_thread *thread)
{
    if (!thread || !thread->copy)
        return;
    map_remove(&roster->mutex_waiters, thread->seen.tid);
    roster->bytes -= thread->copy->size;
    free(TAKE(thread->copy));
    thread->mutex = (struct mutex_sighting){0};
    thread->moves++;
}

void roster_remove(struct roster *roster, uint32_t tid)
{
    struct roster_thread *thread = roster_find(roster, tid);
    drop_copy(roster, thread);
    free(thread);
    map_remove(&roster->threads, tid);
    map_remove(&roster->unsettled, tid);
}

struct sweep {
    struct roster *roster;
    uint64_t listing;
};

static bool free_if_unlisted(struct map_entry *entry, void *context)
{
    const struct sweep *sweep = context;
    struct roster_thread *thread = entry->pointer;
    if (thread->listing == sweep->listing)
        return false;
    drop_copy(sweep->roster, thread);
    free(thread);
    return true;
}

static bool is_unknown(struct map_entry *entry, void *roster)
{
    return !roster_find(roster, (uint32_t)entry->key);
}

void roster_keep_listed(struct roster *roster, uint64_t listing)
{
    map_remove_if(&roster->threads, free_if_unlisted, &(struct sweep){roster, listing});
    map_remove_if(&roster->unsettled, is_unknown, roster);
}

int roster_unsettle(struct roster *roster, uint32_t tid)
{
    drop_copy(roster, roster_find(roster, tid));
    return map_put(&roster->unsettled, tid, true);
}

int roster_settle(struct roster *roster, const struct rs_thread *thread)
{
    struct roster_thread *known = roster_find(roster, thread->tid);
    known->copy = runtime_reader_copy(
        roster->reader, thread, roster->bytes < PLENTY_OF_BYTES ? MAX_STACK : MAX_STACK_WHEN_SHORT);
    if (!known->copy)
        return -ENOMEM;
    roster->bytes += known->copy->size;
    map_remove(&roster->unsettled, thread->tid);
    /* Walking a map takes as long as it was ever large, and at first every thread is in this. */
    if (roster->unsettled.count == 0)
        map_deinit(&roster->unsettled);
    if (!mutex_awaited(&known->copy->thread))
        return 0;
    return map_put_pointer(&roster->mutex_waiters, thread->tid, known);
}

int roster_read_mutexes(struct roster *roster)
{
    CLEANUP(map_deinit) struct map sightings = {0}; /* by address */
    map_for_each(entry, &roster->mutex_waiters) {
        struct roster_thread *waiter = entry->pointer;
        uint64_t address = mutex_awaited(&waiter->copy->thread);
        const struct mutex_sighting *earlier = map_get_pointer(&sightings, address);
        if (earlier) {
            waiter->mutex = *earlier;
            continue;
        }
        mutex_sight(&waiter->copy->thread, &waiter->mutex);
        if (map_put_pointer(&sightings, address, &waiter->mutex))
            return -ENOMEM;
    }
    return 0;
}

bool roster_has_living(const struct roster *roster)
{
    map_for_each(entry, &roster->threads) {
        const struct roster_thread *thread = entry->pointer;
        if (thread->seen.state != RS_THREAD_ZOMBIE)
            return true;
    }
    return false;
}

static int compare_ids(const void *left, const void *right)
{
    const struct instant_thread *a = left;
    const struct instant_thread *b = right;
    return COMPARE(a->copy->thread.tid, b->copy->thread.tid);
}

int roster_collect(struct roster *roster, struct instant *instant)
{
    if (array_reserve(&instant->threads, roster->threads.count))
        return -ENOMEM;
    map_for_each(entry, &roster->threads) {
        struct roster_thread *known = entry->pointer;
        struct instant_thread taken = {known->copy, known->copy, known->held, known->mutex};
        known->copy = NULL;
        /* `seen` is without what followed it in its listing. */
        known->seen.kernel_frames = 0;
        known->seen.probes.return_count = 0;
        taken.copy = taken.copy ? taken.copy : sleeper_copy(&known->seen, 0);
        if (!taken.copy)
            return -ENOMEM;
        instant->threads.items[instant->threads.count++] = taken;
    }
    array_sort(&instant->threads, compare_ids);
    return 0;
}
