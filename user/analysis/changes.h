/*
 * How two profiles differ: both as one tree of calls, the change in each function, and which
 * changes are more than noise. The table and the page are both drawn from this. In every pair, 0 is
 * before and 1 is after. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "analysis/matching.h"
#include "analysis/ranking.h"

/* A change of fewer standard errors than this is noise. */
#define CHANGES_NOISE_ERRORS 3
/* Sums of fractions that should be equal differ by less. */
#define CHANGES_ROUNDING 1e-11

enum changes_scale {
    CHANGES_BEST_SCALE, /* absolute if BEFORE is whole runs of a command and AFTER is runs too */
    CHANGES_SHARES,     /* each side in fractions of itself */
    CHANGES_ABSOLUTE,   /* both in fractions of BEFORE; and only measured variation is noise */
};

struct changes_options {
    enum ranking_order order; /* self or total weight */
    enum changes_scale scale;
};

/* These add up over any set of stacks. */
struct change_amount {
    double share[2];
    double squares[2]; /* of what each sample added to the share; waits are timed, and add none */
};

/* All that the test for noise depends on, besides an amount. */
struct noise_rule {
    bool absolute;
    bool all_sampled;
    double step[2];   /* a side's `squares` over its `share`: what one sample stands for */
    double variation; /* the variance between the sides' mean runs of equal work, over its square */
};

/* A path from a root. Node 0 is the empty path, and a parent always comes before its children. */
struct change_node {
    uint32_t parent;
    uint32_t function; /* of the matching */
    struct change_amount own;
};

enum change_verdict {
    CHANGE_NOISE,
    CHANGE_GREW,
    CHANGE_SHRANK,
    CHANGE_NONE, /* for the root of incomplete stacks, which is no code */
};

/* The texts belong to the matching. */
struct change {
    const char *label;
    const char *module;
    struct change_amount amount;
    double noise; /* the largest difference that chance would explain */
    enum change_verdict verdict;
};

struct changes {
    struct matching matching;
    ARRAY(struct change_node) nodes;
    struct noise_rule rule;
    size_t runs[2];            /* how many each side is the mean of; 1 if it is a sum */
    struct change total;       /* has no texts */
    ARRAY(struct change) rows; /* those beyond noise first, then by size */
};

/* Neither side may have a total of 0. Fails with -ENOMEM; call changes_deinit then too. */
int changes_init(struct changes *changes, const struct side sides[2],
                 const struct changes_options *options);
void changes_deinit(struct changes *changes);

static inline double change_size(const struct change *change)
{
    return change->amount.share[1] - change->amount.share[0];
}
