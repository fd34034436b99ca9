/*
 * A profile's call tree, or the callers or callees of one function, as rows. One thread at a time.
 */
#pragma once

#include "analysis/profile.h"

enum tree_kind {
    TREE_WHOLE,
    TREE_CALLEES,
    TREE_CALLERS,
};

/* A function that calls itself is taken at its outermost call, so no weight counts twice. */
struct tree_options {
    enum tree_kind kind;
    size_t label;         /* of the function, as an offset for profile_text; not for TREE_WHOLE */
    size_t inlined_label; /* of its inlined copies, or 0 */
    double least;         /* leaves out rows with less than this fraction of the tree's weight */
    uint32_t depth;       /* and those this far or further below a root; 0 for no limit */
};

struct tree_row {
    uint32_t function;
    uint32_t depth; /* 0 for a root */
    bool is_first;  /* among the rows with its parent */
    bool is_last;
    struct profile_amount total;
    uint64_t self; /* for callers: the part of the total that the function spent in itself */
};

struct tree {
    ARRAY(struct tree_row) rows; /* each is followed by its children, heaviest first */
};

int tree_init(struct tree *tree, const struct profile *profile, const struct tree_options *options);
void tree_deinit(struct tree *tree);
