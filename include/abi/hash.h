/* The step of the hashes that BPF makes, some of which the recorder repeats. */
#pragma once

#include <linux/types.h>

static inline __attribute__((always_inline)) __u64 hash_mix(__u64 hash, __u64 word)
{
    __u64 mixed = (hash ^ word) * 0x9e3779b97f4a7c15ull;
    return mixed ^ mixed >> 32;
}
