/*
 * How each function's weight differs between two profiles. Functions are matched by label alone,
 * since two builds often have different file names. One thread at a time.
 */
#pragma once

#include "analysis/ranking.h"

/* A change of fewer standard errors than this is noise. */
#define CHANGES_NOISE_ERRORS 3

struct changes_options {
    enum measure measure;
    enum ranking_order order; /* self or total weight */
    bool absolute;            /* takes both sides as fractions of the first, not each of its own */
};

/* The texts belong to the profiles. The numbers are fractions. */
struct change {
    const char *label;
    const char *module;
    double share[2]; /* before and after */
    uint64_t samples[2];
    double uneven; /* the variance that unequal weights add */
    double noise;  /* the largest difference that sampling alone would explain */
};

struct changes {
    ARRAY(struct change) rows; /* those beyond noise first, then by size */
};

/* Neither profile may have a total of 0. */
int changes_init(struct changes *changes, const struct profile *before, const struct profile *after,
                 const struct changes_options *options);
void changes_deinit(struct changes *changes);

static inline double change_size(const struct change *change)
{
    return change->share[1] - change->share[0];
}

bool change_is_noise(const struct change *change);
