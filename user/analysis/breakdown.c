#include "analysis/breakdown.h"

#include <errno.h>

#include "base/cleanup.h"

/* Docker, containerd, CRI-O and Podman all name a container's cgroup after its hexadecimal id. */
const char *breakdown_container_id(const char *cgroup)
{
    const char *id = NULL;
    for (const char *at = cgroup; *at;) {
        size_t length = strspn(at, "0123456789abcdef");
        id = length == CONTAINER_ID_LENGTH ? at : id;
        at += MAX(length, 1);
    }
    return id;
}

static uint64_t key_of(const struct profile *profile, const struct profile_entry *entry,
                       enum breakdown_key key)
{
    if (key == BREAKDOWN_LINE)
        return names_pair(entry->line, profile->nodes.items[entry->node].function);
    if (key == BREAKDOWN_THREAD)
        return entry->thread;
    uint32_t process = profile->threads.items[entry->thread].process;
    if (key == BREAKDOWN_PROCESS)
        return process;
    size_t cgroup = profile->processes.items[process].cgroup;
    const char *id = breakdown_container_id(profile_text(profile, cgroup));
    return id ? names_hash(id, CONTAINER_ID_LENGTH) : cgroup;
}

static int compare_rows(const void *left, const void *right)
{
    const struct breakdown_row *a = left;
    const struct breakdown_row *b = right;
    return a->amount.value != b->amount.value ? COMPARE(b->amount.value, a->amount.value)
                                              : COMPARE(a->example, b->example);
}

int breakdown_init(struct breakdown *breakdown, const struct profile *profile, enum measure measure,
                   enum breakdown_key key)
{
    *breakdown = (struct breakdown){0};
    CLEANUP(map_deinit) struct map index = {0};
    bool failed = false;
    array_for_each(entry, &profile->entries) {
        if (entry->value[measure] == 0)
            continue;
        uint64_t identity = key_of(profile, entry, key);
        uint32_t row = INTERN(failed, &index, identity, &breakdown->rows,
                              (struct breakdown_row){.example = entry});
        if (failed)
            return -ENOMEM;
        breakdown->rows.items[row].amount.value += entry->value[measure];
        breakdown->rows.items[row].amount.samples += entry->samples;
    }
    array_sort(&breakdown->rows, compare_rows);
    return 0;
}

void breakdown_deinit(struct breakdown *breakdown)
{
    array_free(&breakdown->rows);
}
