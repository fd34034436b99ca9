#include "analysis/changes.h"

#include <errno.h>
#include <math.h>

#include "base/cleanup.h"

/*
 * The same work takes more time when caches and cores are shared, and one run of each side cannot
 * show by how much. This is the standard deviation that is assumed, as a part of a run's time. It
 * counts as so many degrees of freedom, beside those of the runs that were recorded.
 */
#define USUAL_DEVIATION 0.07
#define USUAL_DEGREES 2

/*
 * The variance of the difference between two Poisson counts or, for shares, two proportions. It is
 * worked out in two ways, and the larger holds. From the samples' own weights, so that a change
 * which rests on a few heavy ones is noise. And from both sides pooled, so that a side with few
 * samples is no proof that a function was absent.
 */
static double sampling_variance(const struct noise_rule *rule, const struct change_amount *amount)
{
    const double *share = amount->share;
    const double *step = rule->step;
    double own = 0;
    for (size_t side = 0; side < 2; side++)
        own += rule->absolute ? amount->squares[side]
                              : amount->squares[side] * (1 - 2 * share[side]) +
                                    step[side] * share[side] * share[side];
    if (!rule->all_sampled)
        return MAX(own, 0);
    double pooled = (share[0] * step[1] + share[1] * step[0]) / (step[0] + step[1]);
    return MAX(MAX(own, 0), pooled * (rule->absolute ? 1 : 1 - pooled) * (step[0] + step[1]));
}

/* The page's compare.js applies the same test to the stacks that its reader picks. */
static void judge(const struct noise_rule *rule, struct change *change)
{
    double mean = (change->amount.share[0] + change->amount.share[1]) / 2;
    change->noise = CHANGES_NOISE_ERRORS *
                    sqrt(sampling_variance(rule, &change->amount) + rule->variation * mean * mean);
    if (fabs(change_size(change)) <= change->noise + CHANGES_ROUNDING)
        change->verdict = CHANGE_NOISE;
    else
        change->verdict = change_size(change) > 0 ? CHANGE_GREW : CHANGE_SHRANK;
}

/* Counts of instructions or of page faults do not depend on how fast the machine is. */
static bool depends_on_speed(const struct measure *measure)
{
    return measure_is_time(measure) || strstr(measure->event, "cycles");
}

static double squared_deviations(const struct side *side)
{
    double mean = 0;
    array_for_each(run, &side->runs)
        mean += *run / (double)side->runs.count;
    double sum = 0;
    array_for_each(run, &side->runs)
        sum += mean > 0 ? (*run / mean - 1) * (*run / mean - 1) : 0;
    return sum;
}

static double variation_of(const struct side sides[2], const struct changes_options *options)
{
    double degrees = 0;
    double sum = 0;
    if (options->scale == CHANGES_BEST_SCALE && depends_on_speed(&sides[0].profile.measure)) {
        degrees = USUAL_DEGREES;
        sum = USUAL_DEGREES * USUAL_DEVIATION * USUAL_DEVIATION;
    }
    double of_means = 0;
    for (size_t side = 0; side < 2; side++) {
        degrees += (double)sides[side].runs.count - 1;
        sum += squared_deviations(&sides[side]);
        of_means += 1 / (double)sides[side].runs.count;
    }
    return degrees > 0 ? sum / degrees * of_means : 0;
}

static void choose_scale(struct changes *changes, const struct side sides[2],
                         const struct changes_options *options)
{
    bool are_runs = sides[0].kind == SIDE_WHOLE_RUNS && sides[1].kind != SIDE_PERIOD;
    changes->rule.absolute =
        options->scale == CHANGES_ABSOLUTE || (options->scale == CHANGES_BEST_SCALE && are_runs);
    changes->runs[0] = changes->runs[1] = 1;
    if (!changes->rule.absolute || !are_runs)
        return;
    for (size_t side = 0; side < 2; side++)
        changes->runs[side] = sides[side].runs.count;
    changes->rule.variation = variation_of(sides, options);
}

/* What a unit of a side's weight adds to its mean run. Lost samples were time too. */
static double worth_of(const struct side *side, size_t runs)
{
    const struct trace_totals *totals = &side->profile.summary.totals;
    double lost = measure_is_sampled(&side->profile.measure)
                      ? (double)totals->lost / (double)MAX(totals->samples, 1)
                      : 0;
    return (1 + lost) / (double)runs;
}

/* What a unit of a side's weight is, as a share. */
static double unit_of(const struct changes *changes, const struct side sides[2], size_t side)
{
    size_t base = changes->rule.absolute ? 0 : side;
    return worth_of(&sides[side], changes->runs[side]) /
           worth_of(&sides[base], changes->runs[base]) / (double)sides[base].profile.measure.total;
}

static double squares_of(const struct measure *measure, const struct profile_entry *entry)
{
    if (measure_is_sampled(measure))
        return entry->squares;
    double running = measure_has_running(measure) ? (double)entry->sums.running : 0;
    return entry->sums.samples ? running * running / (double)entry->sums.samples : 0;
}

static void add_amount(struct change_amount *sum, const struct change_amount *amount)
{
    for (size_t side = 0; side < 2; side++) {
        sum->share[side] += amount->share[side];
        sum->squares[side] += amount->squares[side];
    }
}

/* Calls within what cannot be matched are one frame, since the sides' need not be alike. */
static int merge_nodes(struct changes *changes, struct map *index, const struct profile *profile,
                       size_t side, uint32_t *merged)
{
    const struct matching *matching = &changes->matching;
    bool failed = false;
    for (size_t i = 1; i < profile->nodes.count && !failed; i++) {
        const struct profile_node *own = &profile->nodes.items[i];
        struct change_node node = {.parent = merged[own->parent],
                                   .function = matching->function_of[side][own->function]};
        uint64_t key = names_pair(node.parent, node.function);
        if (matching->functions.items[node.function].is_joined &&
            changes->nodes.items[node.parent].function == node.function)
            merged[i] = node.parent;
        else
            merged[i] = INTERN(failed, index, key, &changes->nodes, node);
    }
    return failed ? -ENOMEM : 0;
}

static int add_side(struct changes *changes, struct map *index, const struct side sides[2],
                    size_t side)
{
    const struct profile *profile = &sides[side].profile;
    AUTO_FREE uint32_t *merged = calloc(profile->nodes.count, sizeof(*merged));
    if (!merged || merge_nodes(changes, index, profile, side, merged))
        return -ENOMEM;
    double unit = unit_of(changes, sides, side);
    array_for_each(entry, &profile->entries) {
        struct change_amount amount = {0};
        amount.share[side] = (double)profile_value(profile, entry) * unit;
        amount.squares[side] = squares_of(&profile->measure, entry) * unit * unit;
        add_amount(&changes->nodes.items[merged[entry->node]].own, &amount);
        add_amount(&changes->total.amount, &amount);
    }
    changes->rule.step[side] =
        changes->total.amount.squares[side] / changes->total.amount.share[side];
    return 0;
}

static bool is_empty(const struct change_amount *amount)
{
    return amount->share[0] == 0 && amount->share[1] == 0;
}

static int add_rows(struct changes *changes, enum ranking_order order)
{
    const struct matching *matching = &changes->matching;
    AUTO_FREE struct function_sum {
        struct change_amount amount;
        uint32_t counted_for; /* the last leaf that was added, so that recursion counts once */
    } *sums = calloc(matching->functions.count, sizeof(*sums));
    if (!sums)
        return -ENOMEM;
    const struct change_node *nodes = changes->nodes.items;
    for (uint32_t leaf = 1; leaf < changes->nodes.count; leaf++) {
        for (uint32_t node = is_empty(&nodes[leaf].own) ? 0 : leaf; node;
             node = order == RANK_BY_TOTAL ? nodes[node].parent : 0) {
            struct function_sum *sum = &sums[nodes[node].function];
            if (sum->counted_for != leaf)
                add_amount(&sum->amount, &nodes[leaf].own);
            sum->counted_for = leaf;
        }
    }
    for (size_t i = 1; i < matching->functions.count; i++) {
        const struct matched_function *function = &matching->functions.items[i];
        struct change row = {.label = matching_text(matching, function->label),
                             .module = matching_text(matching, function->module),
                             .amount = sums[i].amount,
                             .verdict = CHANGE_NONE};
        if (function->kind != TRACE_FRAME_INCOMPLETE)
            judge(&changes->rule, &row);
        if (!is_empty(&row.amount) && array_push(&changes->rows, row))
            return -ENOMEM;
    }
    return 0;
}

static bool is_beyond_noise(const struct change *change)
{
    return change->verdict == CHANGE_GREW || change->verdict == CHANGE_SHRANK;
}

static int compare_changes(const void *left, const void *right)
{
    const struct change *a = left;
    const struct change *b = right;
    if (is_beyond_noise(a) != is_beyond_noise(b))
        return COMPARE(is_beyond_noise(b), is_beyond_noise(a));
    int order = COMPARE(fabs(change_size(b)), fabs(change_size(a)));
    return order ? order : strcmp(a->label, b->label);
}

int changes_init(struct changes *changes, const struct side sides[2],
                 const struct changes_options *options)
{
    *changes = (struct changes){.rule.all_sampled = measure_is_sampled(&sides[0].profile.measure)};
    choose_scale(changes, sides, options);
    if (matching_init(&changes->matching, sides) ||
        array_push(&changes->nodes, (struct change_node){0}))
        return -ENOMEM;
    CLEANUP(map_deinit) struct map index = {0};
    for (size_t side = 0; side < 2; side++)
        if (add_side(changes, &index, sides, side))
            return -ENOMEM;
    judge(&changes->rule, &changes->total);
    if (add_rows(changes, options->order))
        return -ENOMEM;
    array_sort(&changes->rows, compare_changes);
    return 0;
}

void changes_deinit(struct changes *changes)
{
    matching_deinit(&changes->matching);
    array_free(&changes->nodes);
    array_free(&changes->rows);
}
