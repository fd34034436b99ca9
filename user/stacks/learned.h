/*
 * Gives the kernel the rules that were found from instructions (abi/learned.h), so that the next
 * sample in that code needs no copy. No state.
 */
#pragma once

#include "abi/learned.h"
#include "base/splits.h"
#include "kernel/kernel.h"
#include "unwind/flow/flow.h"

/* Where some code is in the process, and how its places are made. */
struct learned_code {
    struct address_range range;
    uint64_t to_place;                 /* for a file, as in rs_mapping */
    uint64_t image;                    /* for generated code */
    const struct flow_code *generated; /* reads it; NULL for a file */
};

/* `address` is where a frame was. Of many spans, those nearest to it are kept. */
void learned_teach(struct kernel *kernel, const struct learned_code *code, uint64_t address,
                   const struct flow_lesson *lesson);

struct learned_rule {
    uint32_t rule;
    uint8_t witness; /* as in rs_learned.witness_of */
};

/* Sets the rule of some bytes of a block. Returns false if the block has too many others. */
bool learned_set(struct rs_learned *block, size_t first, size_t end, struct learned_rule rule);
/* Returns its number in the block. The rules of a witness that has to give way are dropped. */
uint8_t learned_add_witness(struct rs_learned *block, struct rs_witness witness);
