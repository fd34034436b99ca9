#include "analysis/ranking.h"

#include <errno.h>

#include "base/cleanup.h"

struct group {
    uint32_t first;       /* the function that stands for this one */
    uint32_t counted_for; /* the last leaf that was added to its total */
};

static int find_groups(const struct profile *profile, enum ranking_key key, struct group *groups)
{
    CLEANUP(map_deinit) struct map firsts = {0};
    for (uint32_t i = 1; i < profile->functions.count; i++) {
        const struct profile_function *function = &profile->functions.items[i];
        uint64_t text =
            key == RANK_MODULES && function->module ? function->module : function->label;
        groups[i].first = key == RANK_FUNCTIONS ? i : (uint32_t)map_get(&firsts, text);
        if (!groups[i].first && map_put(&firsts, text, groups[i].first = i))
            return -ENOMEM;
    }
    return 0;
}

int ranking_init_by(struct ranking *ranking, const struct profile *profile, enum ranking_key key)
{
    *ranking = (struct ranking){0};
    AUTO_FREE struct group *groups = calloc(profile->functions.count, sizeof(*groups));
    AUTO_FREE struct profile_amount *own = profile_sum_by_node(profile);
    if (!groups || !own || find_groups(profile, key, groups) ||
        array_reserve(&ranking->functions, profile->functions.count) || !ranking->functions.items)
        return -ENOMEM;
    struct ranked_function *ranked = ranking->functions.items;
    for (uint32_t function = 0; function < profile->functions.count; function++)
        ranked[ranking->functions.count++] = (struct ranked_function){.function = function};

    const struct profile_node *nodes = profile->nodes.items;
    for (uint32_t leaf = 1; leaf < profile->nodes.count; leaf++) {
        if (!own[leaf].value && !own[leaf].samples)
            continue;
        struct ranked_function *innermost = &ranked[groups[nodes[leaf].function].first];
        innermost->self += own[leaf].value;
        innermost->self_samples += own[leaf].samples;
        innermost->self_squares += own[leaf].squares;
        for (uint32_t node = leaf; node; node = nodes[node].parent) {
            uint32_t function = groups[nodes[node].function].first;
            if (groups[function].counted_for == leaf)
                continue;
            groups[function].counted_for = leaf;
            ranked[function].total += own[leaf].value;
            ranked[function].total_samples += own[leaf].samples;
            ranked[function].total_squares += own[leaf].squares;
        }
    }
    /* Function 0 stands for the empty stack. */
    ranked[0] = ranked[--ranking->functions.count];
    return 0;
}

int ranking_init(struct ranking *ranking, const struct profile *profile)
{
    return ranking_init_by(ranking, profile, RANK_FUNCTIONS);
}

void ranking_deinit(struct ranking *ranking)
{
    array_free(&ranking->functions);
}

/* Ties go by first appearance, which puts a caller before its callees. */
static int compare_totals(const void *left, const void *right)
{
    const struct ranked_function *a = left;
    const struct ranked_function *b = right;
    return a->total != b->total ? COMPARE(b->total, a->total) : COMPARE(a->function, b->function);
}

static int compare_selves(const void *left, const void *right)
{
    const struct ranked_function *a = left;
    const struct ranked_function *b = right;
    return a->self != b->self ? COMPARE(b->self, a->self) : compare_totals(a, b);
}

void ranking_sort(struct ranking *ranking, enum ranking_order order)
{
    array_sort(&ranking->functions, order == RANK_BY_SELF ? compare_selves : compare_totals);
}
