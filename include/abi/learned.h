/*
 * Rules that the recorder has found from instructions, for code that a table has no sure row for.
 *
 * They are kept by blocks of code, in a map whose least used entries give way. A block of a file
 * serves every process that maps the file. Generated code may be written over. So its block has
 * its own bytes hashed into its key, and a rule that follows from an epilogue or a prologue
 * elsewhere has a hash of that too, its *witness*.
 */
#pragma once

#include "abi/hash.h"

#define RS_BLOCK_SIZE 64
#define RS_BLOCK_RULES 12

#define RS_BLOCK_WITNESSES 2

/* RS_BLOCK_SIZE bytes of code. */
struct rs_witness {
    __s32 distance; /* from the block's start */
    __u32 hash;     /* of rs_generated_space, by RS_WITNESS_HASH */
};

#define RS_WITNESS_HASH(space) ((__u32)((space) >> 32))

struct rs_learned {
    __u8 choices[RS_BLOCK_SIZE / 2]; /* 4 bits for each byte: 0, or its rule's index plus one */
    __u32 rules[RS_BLOCK_RULES];
    __u8 witness_of[RS_BLOCK_RULES]; /* 0, or the index of the rule's witness plus one */
    struct rs_witness witnesses[RS_BLOCK_WITNESSES];
};

/* A place is an address plus the start of its space. Its key is that, over RS_BLOCK_SIZE. */
static inline __u64 rs_file_space(__u64 identity)
{
    return identity * RS_BLOCK_SIZE;
}

static inline __u64 rs_generated_space(__u64 image, const __u64 block[RS_BLOCK_SIZE / 8])
{
    __u64 hash = image;
    for (int i = 0; i < RS_BLOCK_SIZE / 8; i++)
        hash = hash_mix(hash, block[i]);
    return hash * RS_BLOCK_SIZE;
}

/* `byte` is the one of `choices` that has the place. */
#define RS_CHOICE(byte, place) ((byte) >> (place) % 2 * 4 & 15u)
