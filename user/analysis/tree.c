#include "analysis/tree.h"

#include <errno.h>

#include "base/cleanup.h"

struct branch {
    uint32_t parent;
    uint32_t function;
    uint32_t first_child; /* in `order`, plus one */
    struct profile_amount total;
    uint64_t self;
};

/* Branch 0 is above the roots, and a parent comes before its children. */
struct grower {
    const struct profile *profile;
    const struct tree_options *options;
    ARRAY(struct branch) branches;
    struct map index;
    ARRAY(uint32_t) order; /* the branches to show, by parent and then by weight */
    bool failed;
};

static void grower_deinit(struct grower *grower)
{
    array_free(&grower->branches);
    array_free(&grower->order);
    map_deinit(&grower->index);
}

static uint32_t branch_of(struct grower *grower, uint32_t parent, uint32_t function)
{
    uint64_t key = names_pair(parent, function);
    return INTERN(grower->failed, &grower->index, key, &grower->branches,
                  (struct branch){.parent = parent, .function = function});
}

static bool is_wanted(const struct grower *grower, uint32_t node)
{
    const struct profile *profile = grower->profile;
    size_t label = profile->functions.items[profile->nodes.items[node].function].label;
    return label == grower->options->label || label == grower->options->inlined_label;
}

static void add_amount(struct profile_amount *sum, struct profile_amount amount)
{
    sum->value += amount.value;
    sum->samples += amount.samples;
}

/* `branch_of_node` gets each node's branch, or 0 if it is not at or under the function. */
static void grow_down(struct grower *grower, const struct profile_amount *own,
                      uint32_t *branch_of_node)
{
    const struct profile_node *nodes = grower->profile->nodes.items;
    for (uint32_t node = 1; node < grower->profile->nodes.count; node++) {
        uint32_t parent = branch_of_node[nodes[node].parent];
        if (!parent && grower->options->kind != TREE_WHOLE && !is_wanted(grower, node))
            continue;
        branch_of_node[node] = branch_of(grower, parent, nodes[node].function);
        add_amount(&grower->branches.items[branch_of_node[node]].total, own[node]);
        grower->branches.items[branch_of_node[node]].self += own[node].value;
    }
}

/* `branch_of_node` gets each node's outermost call of the function, or 0. */
static void grow_up(struct grower *grower, const struct profile_amount *own,
                    uint32_t *branch_of_node)
{
    const struct profile_node *nodes = grower->profile->nodes.items;
    CLEANUP(map_deinit) struct map tips = {0};
    for (uint32_t node = 1; node < grower->profile->nodes.count && !grower->failed; node++) {
        uint32_t above = branch_of_node[nodes[node].parent];
        branch_of_node[node] = above || !is_wanted(grower, node) ? above : node;
        if (!branch_of_node[node] || !own[node].value)
            continue;
        uint32_t tip = (uint32_t)map_get(&tips, branch_of_node[node]);
        for (uint32_t at = tip ? 0 : branch_of_node[node]; at; at = nodes[at].parent)
            tip = branch_of(grower, tip, nodes[at].function);
        grower->failed = grower->failed || map_put(&tips, branch_of_node[node], tip);
        add_amount(&grower->branches.items[tip].total, own[node]);
        grower->branches.items[tip].self += is_wanted(grower, node) ? own[node].value : 0;
    }
}

static int compare_branches(const void *left, const void *right, void *branches)
{
    const struct branch *a = (struct branch *)branches + *(const uint32_t *)left;
    const struct branch *b = (struct branch *)branches + *(const uint32_t *)right;
    if (a->parent != b->parent)
        return COMPARE(a->parent, b->parent);
    return a->total.value != b->total.value ? COMPARE(b->total.value, a->total.value)
                                            : COMPARE(a, b);
}

static void add_up_and_sort(struct grower *grower)
{
    struct branch *branches = grower->branches.items;
    for (size_t i = grower->branches.count - 1; i > 0; i--) {
        add_amount(&branches[branches[i].parent].total, branches[i].total);
        if (grower->options->kind == TREE_CALLERS)
            branches[branches[i].parent].self += branches[i].self;
    }
    double least = MAX(grower->options->least * (double)branches[0].total.value, 1);
    for (uint32_t i = 1; i < grower->branches.count; i++)
        if ((double)branches[i].total.value >= least)
            grower->failed |= array_push(&grower->order, i) != 0;
    if (grower->order.count)
        qsort_r(grower->order.items, grower->order.count, sizeof(uint32_t), compare_branches,
                branches);
    for (size_t i = grower->order.count; i-- > 0;)
        branches[branches[grower->order.items[i]].parent].first_child = (uint32_t)i + 1;
}

static void list_children(struct grower *grower, struct tree *tree, uint32_t parent, uint32_t depth)
{
    const struct branch *branches = grower->branches.items;
    const uint32_t *order = grower->order.items;
    size_t first = branches[parent].first_child;
    bool is_last = !first || (depth && depth == grower->options->depth);
    for (size_t next = first; !is_last; next++) {
        const struct branch *branch = &branches[order[next - 1]];
        is_last = next == grower->order.count || branches[order[next]].parent != parent;
        struct tree_row row = {branch->function, depth,         next == first,
                               is_last,          branch->total, branch->self};
        grower->failed |= array_push(&tree->rows, row) != 0;
        list_children(grower, tree, order[next - 1], depth + 1);
    }
}

int tree_init(struct tree *tree, const struct profile *profile, const struct tree_options *options)
{
    *tree = (struct tree){0};
    CLEANUP(grower_deinit) struct grower grower = {.profile = profile, .options = options};
    AUTO_FREE struct profile_amount *own = profile_sum_by_node(profile);
    AUTO_FREE uint32_t *branch_of_node = calloc(profile->nodes.count, sizeof(*branch_of_node));
    if (!own || !branch_of_node || array_push(&grower.branches, (struct branch){0}))
        return -ENOMEM;
    (options->kind == TREE_CALLERS ? grow_up : grow_down)(&grower, own, branch_of_node);
    add_up_and_sort(&grower);
    if (!grower.failed && grower.order.count)
        list_children(&grower, tree, 0, 0);
    return grower.failed ? -ENOMEM : 0;
}

void tree_deinit(struct tree *tree)
{
    array_free(&tree->rows);
}
