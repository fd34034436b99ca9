#include "record/watch.h"

#include <string.h>

#include "base/text.h"

#define WINDOW_NS NS_PER_SECOND

void watch_init(struct watch *watch, const struct watch_options *options)
{
    *watch = (struct watch){.options = *options};
    pthread_mutex_init(&watch->lock, NULL);
}

void watch_deinit(struct watch *watch)
{
    watch_restart(watch, 0);
    pthread_mutex_destroy(&watch->lock);
}

void watch_restart(struct watch *watch, uint64_t time)
{
    map_deinit(&watch->used);
    map_deinit(&watch->busy_since);
    watch->window_start = time;
}

void watch_sample(struct watch *watch, uint32_t pid, uint64_t weight)
{
    if (watch->options.busy_percent && weight)
        (void)map_put(&watch->used, pid, map_get(&watch->used, pid) + weight);
}

static bool raise_alarm(struct watch *watch, struct alarm alarm)
{
    pthread_mutex_lock(&watch->lock);
    if (watch->alarm_count < WATCH_MAX_ALARMS)
        watch->alarms[watch->alarm_count++] = alarm;
    pthread_mutex_unlock(&watch->lock);
    return true;
}

bool watch_tick(struct watch *watch, uint64_t time)
{
    uint64_t length = time - watch->window_start;
    if (!watch->options.busy_percent || length < WINDOW_NS)
        return false;
    bool raised = false;
    struct map busy = {0};
    map_for_each(entry, &watch->used) {
        if (entry->value / watch->options.busy_percent < length / 100)
            continue;
        uint64_t since = map_get(&watch->busy_since, entry->key);
        since = since ? since : watch->window_start;
        (void)map_put(&busy, entry->key, since);
        if (time - since >= watch->options.busy_for)
            raised = raise_alarm(watch, (struct alarm){(pid_t)entry->key, 0});
    }
    watch_restart(watch, time);
    watch->busy_since = busy;
    return raised;
}

bool watch_death(struct watch *watch, pid_t pid, int signal)
{
    return watch->options.deaths && raise_alarm(watch, (struct alarm){pid, signal});
}

bool watch_take_alarm(struct watch *watch, struct alarm *alarm)
{
    pthread_mutex_lock(&watch->lock);
    bool found = watch->alarm_count > 0;
    if (found) {
        *alarm = watch->alarms[0];
        memmove(watch->alarms, watch->alarms + 1, --watch->alarm_count * sizeof(*alarm));
    }
    pthread_mutex_unlock(&watch->lock);
    return found;
}
