#include "analysis/grouping.h"

#include <errno.h>

#include "base/cleanup.h"

static uint64_t key_of(const struct profile *profile, const struct grouping_keys *keys,
                       const struct profile_thread *thread, uint32_t index)
{
    const struct profile_function *function = &profile->functions.items[index];
    const uint64_t values[GROUPING_KEY_COUNT] = {[GROUPING_THREAD_NAME] = thread->name,
                                                 [GROUPING_PID] = thread->pid,
                                                 [GROUPING_TID] = thread->tid,
                                                 [GROUPING_MODULE] = function->module,
                                                 [GROUPING_FUNCTION] = function->label};
    uint64_t identity[GROUPING_KEY_COUNT] = {0};
    for (size_t i = 0; i < keys->count; i++)
        identity[i] = values[keys->keys[i]];
    return names_hash(identity, sizeof(identity));
}

static int add_entry(struct grouping *grouping, struct map *index, const struct profile *profile,
                     const struct grouping_keys *keys, const struct profile_entry *entry)
{
    bool failed = false;
    uint32_t node = entry->node;
    do {
        uint32_t function = profile->nodes.items[node].function;
        uint64_t key = key_of(profile, keys, &profile->threads.items[entry->thread], function);
        uint32_t at = INTERN(failed, index, key, &grouping->rows,
                             (struct grouping_row){.thread = entry->thread, .function = function});
        if (failed)
            return -ENOMEM;
        struct grouping_row *row = &grouping->rows.items[at];
        if (node == entry->node)
            profile_add_amount(profile, entry, &row->self);
        row->total += row->counted_for == entry ? 0 : profile_value(profile, entry);
        row->counted_for = entry;
        node = profile->nodes.items[node].parent;
    } while (node);
    return 0;
}

static int compare_rows(const void *left, const void *right)
{
    const struct grouping_row *a = left;
    const struct grouping_row *b = right;
    return COMPARE(b->self.value, a->self.value)
               ?: COMPARE(b->total, a->total)
               ?: COMPARE(a->function, b->function) ?: COMPARE(a->thread, b->thread);
}

int grouping_init(struct grouping *grouping, const struct profile *profile,
                  const struct grouping_keys *keys)
{
    *grouping = (struct grouping){0};
    CLEANUP(map_deinit) struct map index = {0};
    array_for_each(entry, &profile->entries)
        if (profile_value(profile, entry) && add_entry(grouping, &index, profile, keys, entry))
            return -ENOMEM;
    array_sort(&grouping->rows, compare_rows);
    return 0;
}

void grouping_deinit(struct grouping *grouping)
{
    array_free(&grouping->rows);
}
