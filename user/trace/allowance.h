/*
 * What reading may cost, in proportion to the bytes that it has read, so that a small trace cannot
 * take gigabytes or minutes. docs/robustness.md has the figures.
 *
 * Whoever is refused gives up as if memory had run out, and the owner then asks for the real
 * reason. Zeroed is new, and a NULL allowance has no limits. One thread at a time.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define ALLOWANCE_MEMORY_FOR_A_BYTE 1024
#define ALLOWANCE_WORK_FOR_A_BYTE 4096

enum allowance_meter {
    ALLOWANCE_RECORDS,
    ALLOWANCE_MEMORY, /* bytes */
    ALLOWANCE_WORK,   /* bytes of text written, or what takes as long */
    ALLOWANCE_METERS,
};

struct allowance {
    uint64_t input;
    uint64_t unpadded; /* part of the input */
    uint64_t spent[ALLOWANCE_METERS];
    uint64_t limit[ALLOWANCE_METERS];
    bool refused;
    enum allowance_meter exhausted;
};

/* Raises the limits, for more bytes read. */
void allowance_earn(struct allowance *allowance, uint64_t bytes);

/* Raises the limit of work further, for bytes already earned whose writer added no padding. */
void allowance_earn_unpadded(struct allowance *allowance, uint64_t bytes);

/* Returns false if that is too much, and from then on. */
static inline bool allowance_spend(struct allowance *allowance, enum allowance_meter meter,
                                   uint64_t amount)
{
    if (!allowance || allowance->refused)
        return !allowance;
    allowance->spent[meter] += amount;
    if (allowance->spent[meter] <= allowance->limit[meter])
        return true;
    allowance->exhausted = meter;
    allowance->refused = true;
    return false;
}

/* For memory that is measured as a whole: spends what it has beyond its `peak` so far. */
static inline bool allowance_reach(struct allowance *allowance, uint64_t *peak, uint64_t bytes)
{
    uint64_t more = bytes > *peak ? bytes - *peak : 0;
    *peak += more;
    return allowance_spend(allowance, ALLOWANCE_MEMORY, more);
}

/* Replaces the error's text if something was refused. */
void allowance_explain(const struct allowance *allowance, struct error *error);
