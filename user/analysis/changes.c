#include "analysis/changes.h"

#include <errno.h>
#include <math.h>

#include "base/cleanup.h"

/*
 * The kernel changes the period of an event such as page-faults as it goes, so a large share may
 * rest on a few heavy samples. Gives a share's variance beyond what equal weights would have.
 */
static double uneven_variance(const struct profile *profile, struct profile_amount amount,
                              double whole, bool absolute)
{
    double total = (double)profile->total[MEASURE_CPU];
    double count = (double)profile->samples;
    double share = absolute ? 0 : (double)amount.value / total;
    double plain = absolute ? 0 : (double)amount.samples / count;
    double weighed = amount.squares * (1 - share) * (1 - share) +
                     (profile->squares - amount.squares) * share * share;
    double even = (double)amount.samples * (1 - plain) * (total / count) * (total / count);
    return MAX(weighed - even, 0) / (whole * whole);
}

static int add_side(struct changes *changes, struct map *index, const struct profile *profile,
                    size_t side, double whole, const struct changes_options *options)
{
    CLEANUP(ranking_deinit) struct ranking ranking = {0};
    bool failed = ranking_init_by(&ranking, profile, options->measure, RANK_LABELS);
    array_for_each(ranked, &ranking.functions) {
        struct profile_amount amount = ranking_amount(ranked, options->order);
        if (amount.value == 0)
            continue;
        const struct profile_function *function = &profile->functions.items[ranked->function];
        const char *label = profile_text(profile, function->label);
        uint64_t key = names_hash(label, strlen(label));
        uint32_t row = INTERN(failed, index, key, &changes->rows, (struct change){.label = label});
        if (failed)
            break;
        struct change *change = &changes->rows.items[row];
        change->module = profile_text(profile, function->module);
        change->share[side] = (double)amount.value / whole;
        change->samples[side] = amount.samples;
        if (options->measure == MEASURE_CPU)
            change->uneven += uneven_variance(profile, amount, whole, options->absolute);
    }
    return failed ? -ENOMEM : 0;
}

/* The fraction that one sample stands for. Waits are timed, not sampled, so they add nothing. */
static double sample_share(const struct profile *profile, enum measure measure, double whole)
{
    uint64_t timed = measure == MEASURE_CPU ? 0 : profile->total[MEASURE_OFF_CPU];
    return (double)(profile->total[measure] - timed) / (double)MAX(profile->samples, 1) / whole;
}

/*
 * Shares get the two-proportion test, pooled so that a short profile which never saw a function is
 * not taken as proof of its absence. Absolute weights are taken as Poisson counts.
 */
static double even_variance(const struct change *change, const double step[2], bool absolute)
{
    double counts[] = {(double)change->samples[0], (double)change->samples[1]};
    if (absolute || step[0] == 0 || step[1] == 0)
        return counts[0] * step[0] * step[0] + counts[1] * step[1] * step[1];
    double pooled = MIN((counts[0] + counts[1]) / (1 / step[0] + 1 / step[1]), 1);
    return pooled * (1 - pooled) * (step[0] + step[1]);
}

bool change_is_noise(const struct change *change)
{
    return fabs(change_size(change)) <= change->noise;
}

static int compare_changes(const void *left, const void *right)
{
    const struct change *a = left;
    const struct change *b = right;
    if (change_is_noise(a) != change_is_noise(b))
        return COMPARE(change_is_noise(a), change_is_noise(b));
    int order = COMPARE(fabs(change_size(b)), fabs(change_size(a)));
    return order ? order : strcmp(a->label, b->label);
}

int changes_init(struct changes *changes, const struct profile *before, const struct profile *after,
                 const struct changes_options *options)
{
    *changes = (struct changes){0};
    CLEANUP(map_deinit) struct map index = {0};
    const struct profile *sides[] = {before, after};
    double step[2];
    for (size_t side = 0; side < 2; side++) {
        double whole = (double)sides[options->absolute ? 0 : side]->total[options->measure];
        step[side] = sample_share(sides[side], options->measure, whole);
        if (add_side(changes, &index, sides[side], side, whole, options))
            return -ENOMEM;
    }
    array_for_each(change, &changes->rows)
        change->noise = CHANGES_NOISE_ERRORS *
                        sqrt(even_variance(change, step, options->absolute) + change->uneven);
    array_sort(&changes->rows, compare_changes);
    return 0;
}

void changes_deinit(struct changes *changes)
{
    array_free(&changes->rows);
}
