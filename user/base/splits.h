/*
 * Cuts the address space into ranges that each hold about the same number of things, without
 * keeping the things. Note each one's address, in any order; then choose; then find. Zeroed is
 * empty. One thread builds it, and then any may search it.
 */
#pragma once

#include <stdbool.h>

#include "base/array.h"

/* One address in this many is kept until the choice is made. */
#define SPLITS_STEP 32

struct address_range {
    uint64_t start;
    uint64_t end;
};

#define ALL_ADDRESSES ((struct address_range){0, UINT64_MAX})

static inline bool address_range_has(struct address_range range, uint64_t address)
{
    return address >= range.start && address < range.end;
}

struct split {
    uint64_t start;
    uint64_t lead; /* an earlier address, with some dozens of things between it and `start` */
};

struct splits {
    ARRAY(struct split) list;
    uint64_t count; /* of all things */
};

void splits_deinit(struct splits *splits);

/* For a caller that can skip: the address stands for SPLITS_STEP things. */
int splits_note_step(struct splits *splits, uint64_t address);

static inline int splits_note(struct splits *splits, uint64_t address)
{
    if (++splits->count % SPLITS_STEP)
        return 0;
    return array_push(&splits->list, (struct split){.start = address});
}

void splits_choose(struct splits *splits, size_t things_in_range);

/* The ranges cover every address, and none overlap. */
struct address_range splits_range(const struct splits *splits, uint64_t address);
/* The `lead` of the range that has the address. */
uint64_t splits_lead(const struct splits *splits, uint64_t address);
