#include "analysis/breakdown.h"

#include <errno.h>

#include "analysis/steps.h"
#include "base/cleanup.h"

struct profile_line breakdown_line(const struct profile *profile, const struct profile_entry *entry)
{
    if (entry->line)
        return profile->lines.items[entry->line];
    return (struct profile_line){.function = profile->nodes.items[entry->node].function};
}

static uint64_t key_of(const struct profile *profile, const struct profile_entry *entry,
                       enum breakdown_key key)
{
    if (key == BREAKDOWN_WAIT_SITE && entry->line)
        return entry->line;
    if (key == BREAKDOWN_LINE || key == BREAKDOWN_WAIT_SITE) {
        struct profile_line line = breakdown_line(profile, entry);
        uint64_t identity[] = {line.file, line.number, line.function};
        return names_hash(identity, sizeof(identity));
    }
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
    if (key == BREAKDOWN_PROGRAM)
        return thread->program;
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

struct tally {
    struct breakdown *breakdown;
    struct map rows;
    struct map members;
};

static void tally_deinit(struct tally *tally)
{
    map_deinit(&tally->rows);
    map_deinit(&tally->members);
}

static int add_member(struct tally *tally, uint32_t row, uint32_t process, uint64_t tid)
{
    uint64_t key = names_hash((uint64_t[]){row, process, tid}, 3 * sizeof(uint64_t));
    tally->breakdown->rows.items[row].members += !map_get(&tally->members, key);
    return map_put(&tally->members, key, 1);
}

static int add_entries(struct tally *tally, const struct profile *profile, enum breakdown_key key)
{
    bool failed = false;
    array_for_each(entry, &profile->entries) {
        if (profile_value(profile, entry) == 0)
            continue;
        uint64_t identity = key_of(profile, entry, key);
        uint32_t index = INTERN(failed, &tally->rows, identity, &tally->breakdown->rows,
                                (struct breakdown_row){.example = entry});
        if (failed)
            return -ENOMEM;
        struct breakdown_row *row = &tally->breakdown->rows.items[index];
        profile_add_amount(profile, entry, &row->amount);
        if (key != BREAKDOWN_PROGRAM && key != BREAKDOWN_WAIT_SITE)
            continue;
        if (profile_value(profile, entry) > profile_value(profile, row->example))
            row->example = entry;
        const struct profile_thread *thread = &profile->threads.items[entry->thread];
        failed = add_member(tally, index, profile->processes.items[thread->process].first,
                            key == BREAKDOWN_PROGRAM ? 0 : thread->tid);
    }
    return failed ? -ENOMEM : 0;
}

int breakdown_init(struct breakdown *breakdown, const struct profile *profile,
                   enum breakdown_key key)
{
    *breakdown = (struct breakdown){0};
    CLEANUP(tally_deinit) struct tally tally = {.breakdown = breakdown};
    int status = add_entries(&tally, profile, key);
    array_sort(&breakdown->rows, compare_rows);
    return status;
}

int breakdown_init_all_programs(struct breakdown *breakdown, const struct profile *profile)
{
    *breakdown = (struct breakdown){0};
    CLEANUP(tally_deinit) struct tally tally = {.breakdown = breakdown};
    int status = add_entries(&tally, profile, BREAKDOWN_PROGRAM);
    array_for_each(process, &profile->processes) {
        uint64_t row = map_get(&tally.rows, process->program);
        if (status == 0 && row && steps_has_process(profile, process))
            status = add_member(&tally, (uint32_t)row - 1, process->first, 0);
    }
    array_sort(&breakdown->rows, compare_rows);
    return status;
}

void breakdown_deinit(struct breakdown *breakdown)
{
    array_free(&breakdown->rows);
}

static int compare_wakeups(const void *left, const void *right)
{
    const struct profile_wakeup *a = left;
    const struct profile_wakeup *b = right;
    return COMPARE(b->blocked, a->blocked) ?: COMPARE(a->thread, b->thread) ?: COMPARE(a->waker, b->waker);
}

int wakeups_init(struct wakeups *wakeups, const struct profile *profile)
{
    *wakeups = (struct wakeups){0};
    CLEANUP(map_deinit) struct map index = {0};
    bool failed = false;
    array_for_each(wakeup, &profile->wakeups) {
        uint32_t row =
            INTERN(failed, &index, wakeup->pair, &wakeups->rows,
                   (struct profile_wakeup){.thread = wakeup->thread, .waker = wakeup->waker});
        if (failed)
            return -ENOMEM;
        wakeups->rows.items[row].count += wakeup->count;
        wakeups->rows.items[row].blocked += wakeup->blocked;
    }
    array_sort(&wakeups->rows, compare_wakeups);
    return 0;
}

void wakeups_deinit(struct wakeups *wakeups)
{
    array_free(&wakeups->rows);
}
