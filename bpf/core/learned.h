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

/* RS_RULE_NO_DATA if there is none. */
static __always_inline __u32 learned_at(__u64 place)
{
    __u64 key = place / RS_BLOCK_SIZE;
    const struct rs_learned *block = bpf_map_lookup_elem(&learned, &key);
    if (!block)
        return RS_RULE_NO_DATA;
    __u64 byte = at_most(place % RS_BLOCK_SIZE / 2, RS_BLOCK_SIZE / 2 - 1);
    __u32 choice = RS_CHOICE(block->choices[byte], place);
    return choice ? block->rules[at_most(choice - 1, RS_BLOCK_RULES - 1)] : RS_RULE_NO_DATA;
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
    __u32 found = learned_at(place);
    if (found != RS_RULE_NO_DATA)
        return found;
    return rule != plain && walk->depth ? RS_RULE_COMPLEX : rule;
}

static __always_inline __u32 learned_for_generated(struct scratch *scratch, __u64 address)
{
    __u64 start = address & -(__u64)RS_BLOCK_SIZE;
    if (bpf_probe_read_user(scratch->code, sizeof(scratch->code), (void *)start))
        return RS_RULE_COMPLEX;
    __u32 found = learned_at(address + rs_generated_space(scratch->event.image, scratch->code));
    return found != RS_RULE_NO_DATA ? found : RS_RULE_COMPLEX;
}
