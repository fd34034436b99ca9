#include "recording/triggers.h"

#include <string.h>

#include "base/text.h"

#define WINDOW_NS NS_PER_SECOND

void triggers_init(struct triggers *triggers, const struct triggers_options *options)
{
    *triggers = (struct triggers){.options = *options};
    pthread_mutex_init(&triggers->lock, NULL);
}

void triggers_deinit(struct triggers *triggers)
{
    triggers_restart(triggers, 0);
    pthread_mutex_destroy(&triggers->lock);
}

void triggers_restart(struct triggers *triggers, uint64_t time)
{
    map_deinit(&triggers->used);
    map_deinit(&triggers->busy_since);
    triggers->window_start = time;
}

void triggers_sample(struct triggers *triggers, uint32_t pid, uint64_t weight)
{
    if (triggers->options.busy_percent && weight)
        (void)map_put(&triggers->used, pid, map_get(&triggers->used, pid) + weight);
}

static bool raise_trigger(struct triggers *triggers, struct trigger trigger)
{
    pthread_mutex_lock(&triggers->lock);
    if (triggers->trigger_count < MAX_TRIGGERS)
        triggers->raised[triggers->trigger_count++] = trigger;
    pthread_mutex_unlock(&triggers->lock);
    return true;
}

bool triggers_tick(struct triggers *triggers, uint64_t time)
{
    uint64_t length = time - triggers->window_start;
    if (!triggers->options.busy_percent || length < WINDOW_NS)
        return false;
    bool raised = false;
    struct map busy = {0};
    map_for_each(entry, &triggers->used) {
        if (entry->value / triggers->options.busy_percent < length / 100)
            continue;
        uint64_t since = map_get(&triggers->busy_since, entry->key);
        since = since ? since : triggers->window_start;
        (void)map_put(&busy, entry->key, since);
        if (time - since >= triggers->options.busy_for)
            raised = raise_trigger(triggers, (struct trigger){(pid_t)entry->key, 0});
    }
    triggers_restart(triggers, time);
    triggers->busy_since = busy;
    return raised;
}

bool triggers_death(struct triggers *triggers, pid_t pid, int signal)
{
    return triggers->options.deaths && raise_trigger(triggers, (struct trigger){pid, signal});
}

bool triggers_take(struct triggers *triggers, struct trigger *trigger)
{
    pthread_mutex_lock(&triggers->lock);
    bool found = triggers->trigger_count > 0;
    if (found) {
        *trigger = triggers->raised[0];
        memmove(triggers->raised, triggers->raised + 1,
                --triggers->trigger_count * sizeof(*trigger));
    }
    pthread_mutex_unlock(&triggers->lock);
    return found;
}
