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
    map_deinit(&triggers->used);
    map_deinit(&triggers->busy_since);
    pthread_mutex_destroy(&triggers->lock);
}

static void on_restart(void *context, uint64_t time)
{
    struct triggers *triggers = context;
    map_deinit(&triggers->used);
    map_deinit(&triggers->busy_since);
    triggers->window_start = time;
}

static void on_sample(void *context, uint32_t pid, unsigned event, uint64_t weight)
{
    struct triggers *triggers = context;
    if (triggers->options.busy_percent && weight && event == triggers->event)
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

static bool on_tick(void *context, uint64_t time)
{
    struct triggers *triggers = context;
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
    on_restart(triggers, time);
    triggers->busy_since = busy;
    return raised;
}

static bool on_death(void *context, pid_t pid, int signal)
{
    struct triggers *triggers = context;
    if (!triggers->options.deaths)
        return false;
    return raise_trigger(triggers, (struct trigger){pid, signal});
}

struct slot_observer triggers_observer(struct triggers *triggers)
{
    return (struct slot_observer){triggers, on_restart, on_sample, on_death, on_tick};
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
