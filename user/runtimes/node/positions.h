/* Decodes V8's tables that lead from an offset in code to a position in the source. No state. */
#pragma once

#include "base/cursor.h"

#define NODE_NO_POSITION UINT32_MAX

/* V8's SourcePosition. */
struct node_position {
    uint32_t character; /* in the script; or NODE_NO_POSITION */
    uint32_t inlining;  /* 0 in the code's own function, or 1 more than an inlined call's index */
};

struct node_position node_unpack_position(uint64_t bits);

/*
 * Goes through a source position table. The owner sets `in` and `flag_bits`, and zeroes the rest.
 */
struct node_positions {
    struct cursor in;
    unsigned flag_bits;
    uint64_t sum_of_offsets;
    uint64_t bits;
};

/* Gives the next entry, which holds from `offset` on. Returns false at the end. */
bool node_next_position(struct node_positions *positions, uint32_t *offset,
                        struct node_position *position);

/* Goes through baseline code. The owner sets the first three members, and zeroes the rest. */
struct node_baseline {
    struct cursor sizes;
    struct cursor offsets;
    struct cursor bytecodes;
    uint32_t bytecode; /* the offset that has been reached in the bytecode */
    uint32_t machine;  /* and in the machine code */
    bool has_begun;
};

/* Advances to the machine code of the bytecode at this offset. False if the tables lack it. */
bool node_seek_bytecode(struct node_baseline *baseline, uint32_t bytecode);

/* Goes through the table of safepoints that follows optimized code. */
struct node_safepoints {
    struct cursor in;
    uint32_t left;
    uint8_t address_size;
    uint8_t index_size;
    uint8_t rest_size;
};

struct node_safepoints node_open_safepoints(struct cursor table, uint64_t count_offset,
                                            bool is_maglev);

/* A call beneath which its code may be discarded. */
struct node_safepoint {
    uint32_t original; /* the offset to which it returns */
    uint32_t exit;     /* what V8 then puts in the place of that */
    uint32_t point;    /* its index in the deoptimization data */
};

/* Returns false at the end. */
bool node_next_safepoint(struct node_safepoints *safepoints, struct node_safepoint *call);
