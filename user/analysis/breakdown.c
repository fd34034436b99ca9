#include "analysis/breakdown.h"

#include <errno.h>

#include "base/cleanup.h"

static uint64_t key_of(const struct profile *profile, const struct profile_entry *entry,
                       enum breakdown_key key)
{
    if (key == BREAKDOWN_LINE)
        return names_pair(entry->line, profile->nodes.items[entry->node].function);
    const struct profile_thread *thread = &profile->threads.items[entry->thread];
    const struct stream_process *known = &profile->processes.items[thread->process];
    uint32_t process = known->first;
    if (key == BREAKDOWN_THREAD)
        return names_hash((uint64_t[]){process, thread->tid, thread->name}, 3 * sizeof(uint64_t));
    if (key == BREAKDOWN_LABEL)
        return thread->labels.count ? names_hash(&profile->labels.items[thread->labels.first],
                                                 thread->labels.count * sizeof(struct stream_label))
                                    : 0;
    if (key == BREAKDOWN_PROCESS)
        return process;
    if (key == BREAKDOWN_POD)
        return names_pair((uint32_t)known->home[HOME_NAMESPACE], (uint32_t)known->home[HOME_POD]);
    return known->home[HOME_CONTAINER] ? known->home[HOME_CONTAINER] : known->cgroup;
}

static int compare_rows(const void *left, const void *right)
{
    const struct breakdown_row *a = left;
    const struct breakdown_row *b = right;
    return a->amount.value != b->amount.value ? COMPARE(b->amount.value, a->amount.value)
                                              : COMPARE(a->example, b->example);
}

int breakdown_init(struct breakdown *breakdown, const struct profile *profile,
                   enum breakdown_key key)
{
    *breakdown = (struct breakdown){0};
    CLEANUP(map_deinit) struct map index = {0};
    bool failed = false;
    array_for_each(entry, &profile->entries) {
        if (profile_value(profile, entry) == 0)
            continue;
        uint64_t identity = key_of(profile, entry, key);
        uint32_t row = INTERN(failed, &index, identity, &breakdown->rows,
                              (struct breakdown_row){.example = entry});
        if (failed)
            return -ENOMEM;
        profile_add_amount(profile, entry, &breakdown->rows.items[row].amount);
    }
    array_sort(&breakdown->rows, compare_rows);
    return 0;
}

void breakdown_deinit(struct breakdown *breakdown)
{
    array_free(&breakdown->rows);
}
