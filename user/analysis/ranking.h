/* A profile's functions with their self and total weights. One thread at a time. */
#pragma once

#include "analysis/profile.h"

struct ranked_function {
    uint32_t function;
    uint64_t self;  /* weight, as the leaf */
    uint64_t total; /* weight, anywhere on the stack; recursion counts once */
    uint64_t self_samples;
    uint64_t total_samples;
    double self_squares; /* of the samples' weights */
    double total_squares;
};

struct ranking {
    ARRAY(struct ranked_function) functions;
};

enum ranking_order {
    RANK_BY_SELF,
    RANK_BY_TOTAL,
};

/* What counts as one. The first function with each key stands for all, and the others get 0. */
enum ranking_key {
    RANK_FUNCTIONS,
    RANK_LABELS,  /* whatever their modules */
    RANK_MODULES, /* a frame without a module, such as `[incomplete: ...]`, stands for itself */
};

int ranking_init_by(struct ranking *ranking, const struct profile *profile, enum ranking_key key);
/* By RANK_FUNCTIONS. */
int ranking_init(struct ranking *ranking, const struct profile *profile);
void ranking_deinit(struct ranking *ranking);
/* Heaviest first. */
void ranking_sort(struct ranking *ranking, enum ranking_order order);

static inline struct profile_amount ranking_amount(const struct ranked_function *row,
                                                   enum ranking_order order)
{
    return order == RANK_BY_SELF
               ? (struct profile_amount){row->self, row->self_samples, row->self_squares}
               : (struct profile_amount){row->total, row->total_samples, row->total_squares};
}
