#include "analysis/idle.h"

#include <errno.h>

#include "base/cleanup.h"

/* Fractions of a thread's time. A timer that fires ten times a second takes less than the first. */
#define MOST_RUNNING 0.002
#define LEAST_AT_ONE_SITE 0.95

/* A thread, under all its names and labels. */
struct life {
    uint64_t running;
    uint64_t waited;
    uint64_t at_one_site; /* the most at any */
    uint64_t held_up;
    struct stream_outside outside;
};

struct lives {
    ARRAY(struct life) all;
    struct map index;
    struct map by_site;
    bool failed;
};

static void lives_deinit(struct lives *lives)
{
    array_free(&lives->all);
    map_deinit(&lives->index);
    map_deinit(&lives->by_site);
}

static uint64_t key_of(const struct profile *profile, uint32_t index)
{
    const struct profile_thread *thread = &profile->threads.items[index];
    return names_pair(profile->processes.items[thread->process].first, (uint32_t)thread->tid);
}

static bool is_held_up(const struct profile *profile, uint32_t node)
{
    static const char *const marks[] = {"mutex_lock",  "mutex_timedlock",      "rwlock_",
                                        "rwsem_",      "io_schedule",          "locks_lock_",
                                        "fcntl_setlk", "ObjectMonitor::enter", "lock_contended",
                                        "lock_wait",   "LockAcquire"};
    for (; node; node = profile->nodes.items[node].parent) {
        size_t label = profile->functions.items[profile->nodes.items[node].function].label;
        for (size_t i = 0; i < COUNT_OF(marks); i++)
            if (strstr(profile_text(profile, label), marks[i]))
                return true;
    }
    return false;
}

static void add_entry(struct lives *lives, const struct profile *profile,
                      const struct profile_entry *entry)
{
    uint64_t key = key_of(profile, entry->thread);
    uint32_t index = INTERN(lives->failed, &lives->index, key, &lives->all, (struct life){0});
    if (lives->failed)
        return;
    struct life *life = &lives->all.items[index];
    life->running += entry->sums.running;
    life->waited += entry->sums.waited;
    /* Tasks wait under the id 0, and a wait for a CPU has no site. */
    if (!entry->sums.waited || !entry->line || !profile->threads.items[entry->thread].tid)
        return;
    uint64_t site = names_pair(index, entry->line);
    uint64_t here = map_get(&lives->by_site, site) + entry->sums.waited;
    lives->failed = map_put(&lives->by_site, site, here);
    life->at_one_site = MAX(life->at_one_site, here);
    life->held_up += is_held_up(profile, entry->node) ? entry->sums.waited : 0;
}

static bool idles(const struct life *life)
{
    double time = (double)life->running + (double)life->waited;
    double running = (double)life->running + (double)life->outside.running;
    return life->waited && running <= MOST_RUNNING * (time + (double)life->outside.all) &&
           (double)life->at_one_site >= LEAST_AT_ONE_SITE * time &&
           life->held_up < life->waited / 2;
}

ssize_t idle_find(const struct profile *profile, bool *by_thread)
{
    CLEANUP(lives_deinit) struct lives lives = {0};
    array_for_each(entry, &profile->entries)
        add_entry(&lives, profile, entry);
    if (lives.failed)
        return -ENOMEM;
    for (uint32_t thread = 0; thread < profile->threads.count; thread++) {
        uint64_t found = map_get(&lives.index, key_of(profile, thread));
        if (!found)
            continue;
        lives.all.items[found - 1].outside.running +=
            profile->threads.items[thread].outside.running;
        lives.all.items[found - 1].outside.all += profile->threads.items[thread].outside.all;
    }
    size_t count = 0;
    bool has_other = false;
    array_for_each(life, &lives.all) {
        count += idles(life);
        has_other |= !idles(life) &&
                     life->waited + (measure_has_running(&profile->measure) ? life->running : 0);
    }
    if (!has_other)
        return 0;
    for (uint32_t thread = 0; thread < profile->threads.count; thread++) {
        uint64_t found = map_get(&lives.index, key_of(profile, thread));
        by_thread[thread] = found && idles(&lives.all.items[found - 1]);
    }
    return (ssize_t)count;
}
