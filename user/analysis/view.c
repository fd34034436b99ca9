#include "analysis/view.h"

#include <errno.h>

#include "analysis/wait_site.h"
#include "base/cleanup.h"

#define COPY(to, from)                                            \
    ({                                                            \
        *(to) = (__typeof__(*(to))){0};                           \
        int copied_ = array_reserve(to, (from)->count);           \
        for (size_t i_ = 0; !copied_ && i_ < (from)->count; i_++) \
            (to)->items[(to)->count++] = (from)->items[i_];       \
        copied_;                                                  \
    })

#define KEEP_IF(array, item, condition)            \
    ({                                             \
        size_t kept_ = 0;                          \
        array_for_each(item, array)                \
            if (condition)                         \
                (array)->items[kept_++] = *(item); \
        (array)->count = kept_;                    \
    })

int view_init(struct view *view, const struct profile *profile)
{
    *view = (struct view){.profile = *profile};
    struct profile *own = &view->profile;
    int entries = COPY(&own->entries, &profile->entries);
    int wakeups = COPY(&own->wakeups, &profile->wakeups);
    int kinds = COPY(&own->tasks.kinds, &profile->tasks.kinds);
    return entries || wakeups || kinds ? -ENOMEM : 0;
}

void view_deinit(struct view *view)
{
    array_free(&view->profile.entries);
    array_free(&view->profile.wakeups);
    array_free(&view->profile.tasks.kinds);
    if (view->owns_nodes)
        array_free(&view->profile.nodes);
}

static int keep_tasks_at(struct task_kinds *tasks, const bool *by_node)
{
    CLEANUP(map_deinit) struct map index = {0};
    array_for_each(kind, &tasks->kinds) {
        kind->cpu = kind->waiting = 0;
        if (map_put(&index, kind->name, (uint64_t)(kind - tasks->kinds.items) + 1))
            return -ENOMEM;
    }
    array_for_each(part, &tasks->parts) {
        uint64_t found = by_node[part->node] ? map_get(&index, part->kind) : 0;
        if (!found)
            continue;
        tasks->kinds.items[found - 1].cpu += part->cpu;
        tasks->kinds.items[found - 1].waiting += part->waiting;
    }
    KEEP_IF(&tasks->kinds, kind, kind->cpu || kind->waiting);
    task_kinds_finish(tasks);
    return 0;
}

int view_keep_stacks_with(struct view *view, const bool *by_function)
{
    struct profile *profile = &view->profile;
    AUTO_FREE bool *by_node = calloc(profile->nodes.count, sizeof(*by_node));
    if (!by_node)
        return -ENOMEM;
    const struct profile_node *nodes = profile->nodes.items;
    for (uint32_t node = 1; node < profile->nodes.count; node++)
        by_node[node] = by_node[nodes[node].parent] || by_function[nodes[node].function];
    KEEP_IF(&profile->entries, entry, by_node[entry->node]);
    KEEP_IF(&profile->wakeups, wakeup, by_node[wakeup->node]);
    return keep_tasks_at(&profile->tasks, by_node);
}

struct cut_node {
    uint32_t node; /* among the new ones */
    bool has_runtime;
};

int view_keep_runtime_frames(struct view *view)
{
    struct profile *profile = &view->profile;
    __typeof__(profile->nodes) nodes = {0};
    CLEANUP(map_deinit) struct map index = {0};
    AUTO_FREE struct cut_node *cut = calloc(profile->nodes.count, sizeof(*cut));
    bool failed = !cut || array_push(&nodes, (struct profile_node){0});
    for (uint32_t i = 1; i < profile->nodes.count && !failed; i++) {
        const struct profile_node *old = &profile->nodes.items[i];
        enum trace_frame_kind kind = profile->functions.items[old->function].kind;
        cut[i] = cut[old->parent];
        cut[i].has_runtime |= frames_is_runtime(kind);
        if (!frames_keep(FRAMES_RUNTIME, kind))
            continue;
        struct profile_node node = {cut[i].node, old->function, nodes.items[cut[i].node].depth + 1};
        uint64_t key = names_pair(node.parent, node.function);
        cut[i].node = INTERN(failed, &index, key, &nodes, node);
    }
    if (failed) {
        array_free(&nodes);
        return -ENOMEM;
    }
    KEEP_IF(&profile->entries, entry, cut[entry->node].has_runtime);
    array_for_each(entry, &profile->entries)
        entry->node = cut[entry->node].node;
    profile->wakeups.count = profile->tasks.kinds.count = 0;
    profile->nodes = nodes;
    view->owns_nodes = true;
    return 0;
}

void view_keep_waits(struct view *view)
{
    view->profile.measure.sum = TRACE_SUM_WAITS;
}

/* The leaf itself if no frame is of user space. */
static uint32_t find_bearer(const struct profile *profile, uint32_t leaf)
{
    const struct profile_node *nodes = profile->nodes.items;
    for (uint32_t node = leaf; node; node = nodes[node].parent)
        if (wait_site_can_bear(profile, &profile->functions.items[nodes[node].function]))
            return node;
    return leaf;
}

/* A leaf that stands for a state, such as a wait for a CPU, stays the leaf. */
static int move_to_bearer(struct profile *profile, uint32_t *node)
{
    struct profile_node leaf = profile->nodes.items[*node];
    const struct profile_function *function = &profile->functions.items[leaf.function];
    if (function->kind != TRACE_FRAME_KERNEL || function->module) {
        *node = find_bearer(profile, *node);
        return 0;
    }
    leaf.parent = find_bearer(profile, leaf.parent);
    leaf.depth = profile->nodes.items[leaf.parent].depth + 1;
    *node = (uint32_t)profile->nodes.count;
    return array_push(&profile->nodes, leaf);
}

int view_charge_waits(struct view *view)
{
    struct profile *profile = &view->profile;
    __typeof__(profile->nodes) borrowed = profile->nodes;
    view->owns_nodes = true;
    if (COPY(&profile->nodes, &borrowed))
        return -ENOMEM;
    for (size_t i = 0, count = profile->entries.count; i < count; i++) {
        struct profile_entry *entry = &profile->entries.items[i];
        if (!entry->sums.waited)
            continue;
        struct profile_entry wait = *entry;
        wait.sums = (struct sums){.waited = entry->sums.waited};
        wait.squares = 0;
        entry->sums.waited = 0;
        if (move_to_bearer(profile, &wait.node) || array_push(&profile->entries, wait))
            return -ENOMEM;
    }
    return 0;
}

void view_keep_threads(struct view *view, const bool *by_thread, bool wanted)
{
    KEEP_IF(&view->profile.entries, entry, by_thread[entry->thread] == wanted);
    view->profile.measure.total = view_value(view);
}

uint64_t view_value(const struct view *view)
{
    uint64_t sum = 0;
    array_for_each(entry, &view->profile.entries)
        sum += profile_value(&view->profile, entry);
    return sum;
}
