/*
 * The instructions of an annotated function, with their weights and their lines. Where they cannot
 * be had, it has the addresses that were sampled. Text is held as offsets for locations_text.
 * Zeroed is empty. One thread at a time.
 */
#pragma once

#include "analysis/annotation.h"
#include "symbols/disassembly.h"

struct listing_row {
    uint64_t start;
    size_t text;   /* 0 for an address alone */
    size_t callee; /* as in the spot, unless the instruction names it */
    /* The innermost line, and the inlined function that it is in, if it is not the function's own.
     */
    size_t file;
    uint32_t line;
    size_t inlined;
    uint32_t own_line;
    struct annotation_weight weight;
};

/* A symbol's code: all of it; or, where the function is inlined, the instructions of those copies.
 */
struct listing_part {
    size_t name;
    bool is_host;      /* the function is only inlined here */
    bool is_partial;   /* it has addresses alone */
    uint32_t location; /* any that is in it */
    struct annotation_weight weight;
    ARRAY(struct listing_row) rows; /* by address */

    /* The rest is private. */
    const struct annotation_spot *spots;
    size_t spot_count;
};

struct listing {
    ARRAY(struct listing_part) parts; /* heaviest first; those past the limit have no rows */
    struct error missing;             /* why there are no instructions; else empty */
};

/* Only the `limit` heaviest parts get rows. Returns 0 or -ENOMEM. */
int listing_init(struct listing *listing, const struct annotated *function,
                 struct locations *locations, const struct disassembly_options *options,
                 size_t limit);
void listing_deinit(struct listing *listing);
