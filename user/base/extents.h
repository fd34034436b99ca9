/* Hands out runs of an array that lives elsewhere, first fit. Not thread-safe. */
#pragma once

#include "base/array.h"

struct extent {
    uint32_t start;
    uint32_t count;
};

struct extents {
    ARRAY(struct extent) free; /* sorted, and never adjacent */
};

int extents_init(struct extents *extents, uint32_t count);
void extents_deinit(struct extents *extents);

/* Returns -ENOSPC if no free run is long enough. */
int extents_take(struct extents *extents, uint32_t count, struct extent *taken);
/* All that is free, and the longest free run. */
uint32_t extents_room(const struct extents *extents);
uint32_t extents_longest(const struct extents *extents);
void extents_return(struct extents *extents, struct extent extent);
