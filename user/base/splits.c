#include "base/splits.h"

#include "base/trim.h"

#define LEAD_STEPS 4

void splits_deinit(struct splits *splits)
{
    array_free(&splits->list);
}

int splits_note_step(struct splits *splits, uint64_t address)
{
    splits->count += SPLITS_STEP;
    return array_push(&splits->list, (struct split){.start = address});
}

static int compare_splits(const void *left, const void *right)
{
    return COMPARE(((const struct split *)left)->start, ((const struct split *)right)->start);
}

void splits_choose(struct splits *splits, size_t things_in_range)
{
    array_sort(&splits->list, compare_splits);
    struct split *all = splits->list.items;
    for (size_t i = LEAD_STEPS; i < splits->list.count; i++)
        all[i].lead = all[i - LEAD_STEPS].start;

    size_t stride = MAX(things_in_range / SPLITS_STEP, 1);
    size_t kept = 0;
    for (size_t i = stride; i < splits->list.count; i += stride)
        if (all[i].start > (kept ? all[kept - 1].start : 0) && all[i].start < UINT64_MAX)
            all[kept++] = all[i];
    splits->list.count = kept;
    array_trim(&splits->list);
}

struct address_range splits_range(const struct splits *splits, uint64_t address)
{
    size_t rank = array_rank(&splits->list, address);
    return (struct address_range){rank ? splits->list.items[rank - 1].start : 0,
                                  rank < splits->list.count ? splits->list.items[rank].start
                                                            : UINT64_MAX};
}

uint64_t splits_lead(const struct splits *splits, uint64_t address)
{
    size_t rank = array_rank(&splits->list, address);
    return rank ? splits->list.items[rank - 1].lead : 0;
}
