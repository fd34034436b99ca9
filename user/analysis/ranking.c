#include "analysis/ranking.h"

#include <errno.h>

#include "base/cleanup.h"

int ranking_init(struct ranking *ranking, const struct profile *profile, enum measure measure)
{
    *ranking = (struct ranking){0};
    AUTO_FREE const struct profile_entry **counted_for =
        calloc(profile->functions.count, sizeof(void *));
    if (!counted_for || array_reserve(&ranking->functions, profile->functions.count))
        return -ENOMEM;
    struct ranked_function *ranked = ranking->functions.items;
    for (uint32_t function = 0; function < profile->functions.count; function++)
        ranked[ranking->functions.count++] = (struct ranked_function){.function = function};

    const struct profile_node *nodes = profile->nodes.items;
    array_for_each(entry, &profile->entries) {
        ranked[nodes[entry->node].function].self += entry->value[measure];
        ranked[nodes[entry->node].function].self_samples += entry->samples;
        for (uint32_t node = entry->node; node; node = nodes[node].parent) {
            uint32_t function = nodes[node].function;
            if (counted_for[function] == entry)
                continue;
            counted_for[function] = entry;
            ranked[function].total += entry->value[measure];
            ranked[function].total_samples += entry->samples;
        }
    }
    /* Function 0 stands for the empty stack. */
    ranked[0] = ranked[--ranking->functions.count];
    return 0;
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
