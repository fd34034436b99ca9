/* Looks up the rules that the recorder has found from instructions. See abi/learned.h. */
#pragma once

#include "abi/learned.h"
#include "core/scratch.h"

/* Only the recorder changes it. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __type(key, __u64);
    __type(value, struct rs_learned);
} learned SEC(".maps");

/* NULL if it has no rule for the place. Otherwise sets the rule's index. */
static __always_inline const struct rs_learned *learned_block(__u64 place, __u64 *index)
{
    __u64 key = place / RS_BLOCK_SIZE;
    const struct rs_learned *block = bpf_map_lookup_elem(&learned, &key);
    if (!block)
        return NULL;
    __u64 byte = at_most(place % RS_BLOCK_SIZE / 2, RS_BLOCK_SIZE / 2 - 1);
    __u32 choice = RS_CHOICE(block->choices[byte], place);
    *index = choice - 1;
    return choice ? block : NULL;
}

static __always_inline bool learned_may_replace(__u32 rule)
{
    return rule == RS_RULE_NO_DATA || rule == RS_RULE_COMPLEX || rule & RS_RULE_DOUBTED;
}

/* The rule for a place in a file, whose row has `rule`. It stays doubted only for a leaf. */
static __always_inline __u32 learned_over_row(const struct walk *walk, __u64 place, __u32 rule)
{
    __u32 plain = rule & ~RS_RULE_DOUBTED;
    /* Doubted data holds at a call, unless it tells of no frame at all. */
    bool holds = rule != plain && !walk->interrupted && plain != RS_RULE_AT_ENTRY;
    if (holds || !learned_may_replace(rule))
        return plain;
    __u64 index = 0;
    const struct rs_learned *block = learned_block(place, &index);
    if (block)
        return block->rules[at_most(index, RS_BLOCK_RULES - 1)];
    return rule != plain && walk->depth ? RS_RULE_COMPLEX : rule;
}

static __always_inline __u64 hash_generated(struct scratch *scratch, __u64 start)
{
    /* A read that fails gives zeroes, for which nothing is ever learned. */
    bpf_probe_read_user(scratch->code, sizeof(scratch->code), (void *)start);
    return rs_generated_space(scratch->event.image, scratch->code);
}

/* RS_RULE_NO_DATA if there is none. */
static __always_inline __u32 learned_for_generated(struct scratch *scratch, __u64 address)
{
    __u64 start = address & -(__u64)RS_BLOCK_SIZE;
    __u64 index = 0;
    const struct rs_learned *block =
        learned_block(address + hash_generated(scratch, start), &index);
    if (!block)
        return RS_RULE_NO_DATA;
    __u32 rule = block->rules[at_most(index, RS_BLOCK_RULES - 1)];
    __u32 number = block->witness_of[at_most(index, RS_BLOCK_RULES - 1)];
    if (number == 0)
        return rule;
    const struct rs_witness *witness =
        &block->witnesses[at_most(number - 1, RS_BLOCK_WITNESSES - 1)];
    __u64 space = hash_generated(scratch, start + (__u64)(__s64)witness->distance);
    return RS_WITNESS_HASH(space) == witness->hash ? rule : RS_RULE_NO_DATA;
}
