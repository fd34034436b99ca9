/*
 * Runs walk.h on the current task's stack, with the rules of the tables that the recorder writes.
 */
#pragma once

#include "core/learned.h"
#include "core/uprobes.h"

#define STEPS_A_CALL 6
#define LEAF_WORDS 24

ARRAY_MAP(rows, struct rs_row, BPF_F_MMAPABLE);
ARRAY_MAP(mappings, struct rs_mapping, BPF_F_MMAPABLE);
HASH_MAP(tables, __u32, struct rs_table); /* by PID */

GLOBAL int window_fill(__u32 index, __u64 address)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return false;
    /* The next page may be absent, which would fail the whole read. */
    __u64 size = RS_COPY_PAGE - (address & (RS_COPY_PAGE - 1));
    size = at_most(size < 8 ? 8 : size, WINDOW_SIZE);
    bool read = !bpf_probe_read_user(scratch->window, size, (void *)address);
    scratch->window_start = address;
    scratch->window_size = read ? size - 7 : 0;
    return read;
}

static __always_inline bool walk_read(struct scratch *scratch, __u64 address, __u64 *word)
{
    __u64 offset = address - scratch->window_start;
    if (offset >= scratch->window_size) {
        if (!window_fill(scratch->index, address))
            return false;
        offset = 0;
    }
    *word = load_word(&scratch->window[at_most(offset, WINDOW_SIZE)]);
    return true;
}

/* Narrows the search towards the last entry that starts at or before the key. */
static __always_inline bool search_narrow(struct search *search, __u32 middle, __u64 middle_start)
{
    __u32 half = middle - search->first;
    if (middle_start <= search->key)
        search->first = middle;
    search->count -= half;
    return search->count <= 1;
}

static __always_inline bool halve_mappings(__u64 turn __attribute__((unused)),
                                           struct search *search)
{
    __u32 middle = search->first + search->count / 2;
    const struct rs_mapping *mapping = bpf_map_lookup_elem(&mappings, &middle);
    return !mapping || search_narrow(search, middle, mapping->start);
}
DEFINE_LOOP(search_mappings, 32, halve_mappings, struct search *)

static __always_inline bool halve_rows(__u64 turn __attribute__((unused)), struct search *search)
{
    __u32 middle = search->first + search->count / 2;
    const struct rs_row *row = bpf_map_lookup_elem(&rows, &middle);
    return !row || search_narrow(search, middle, row->start);
}
DEFINE_LOOP(search_rows, 32, halve_rows, struct search *)

static __always_inline const struct rs_mapping *find_mapping(struct scratch *scratch, __u64 address)
{
    struct search *search = &scratch->search;
    *search = (struct search){address, scratch->table.first_mapping, scratch->table.mapping_count};
    search_mappings(search);
    const struct rs_mapping *mapping = bpf_map_lookup_elem(&mappings, &search->first);
    return mapping && address >= mapping->start && address < mapping->end ? mapping : NULL;
}

GLOBAL int table_has_code(__u32 index, __u64 address)
{
    struct scratch *scratch = scratch_of(index);
    return scratch && find_mapping(scratch, address);
}

GLOBAL int table_find_rule(__u32 index, __u64 address)
{
    struct scratch *scratch = scratch_of(index);
    const struct rs_mapping *mapping = scratch ? find_mapping(scratch, address) : NULL;
    if (!mapping)
        return RS_RULE_NO_TABLE;
    if (mapping->row_count == 0)
        return (int)mapping->first_row;

    /* An address below the base wraps round, and finds the last row, which has no data. */
    struct search *search = &scratch->search;
    *search = (struct search){address - mapping->row_base, mapping->first_row, mapping->row_count};
    search_rows(search);
    const struct rs_row *row = bpf_map_lookup_elem(&rows, &search->first);
    if (!row)
        return RS_RULE_NO_TABLE;
    return (int)learned_over_row(&scratch->walk, address + mapping->to_place, row->rule);
}

/* Gives the rule to step by, for one that is doubted or stands for generated code. */
GLOBAL int rule_settle(__u32 index, __u64 address, __u32 rule)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return RS_RULE_NO_TABLE;
    if (rule & RS_RULE_DOUBTED) {
        scratch->event.leaf_is_doubted = true;
        return (int)(rule & ~RS_RULE_DOUBTED);
    }
    const struct walk *walk = &scratch->walk;
    if (rule == RS_RULE_FRAMED && (!walk->interrupted || (walk->depth == 0 && walk->is_framed)))
        return RS_RULE_FRAME_POINTER;
    __u32 found = learned_for_generated(scratch, address);
    /* A leaf of a large JIT often has no rule, which is no reason to wake the recorder. */
    return (int)(found == RS_RULE_NO_DATA && rule == RS_RULE_FRAMED ? RS_RULE_COMPLEX : found);
}

static __always_inline __u32 cached_rule(struct scratch *scratch, __u64 address)
{
    __u32 table = scratch->table.id;
    __u64 line = (address + table) * 0x9e3779b97f4a7c15ull >> (64 - RULE_CACHE_BITS);
    struct cached_rule *cached = &scratch->cache[line];
    if (cached->address == address && cached->table == table)
        return cached->rule;
    __u32 rule = table_find_rule(scratch->index, address);
    *cached = (struct cached_rule){address, learned_may_replace(rule) ? 0 : table, rule};
    return rule;
}

static __always_inline __u32 walk_find_rule(struct scratch *scratch, __u64 address)
{
    if (scratch->table.id == 0)
        return rs_code_range_has(scratch->stepped_code, address) ? RS_RULE_NO_TABLE
                                                                 : RS_RULE_FRAME_POINTER;
    __u32 rule = cached_rule(scratch, address);
    if (rule & RS_RULE_DOUBTED || RS_RULE_KIND(rule) >= RS_RULE_GENERATED)
        return rule_settle(scratch->index, address, rule);
    return rule;
}

#ifndef RS_AARCH64
static __always_inline __u64 walk_register(struct scratch *scratch, __u32 number)
{
    return scratch->registers.value[at_most(number, RS_REG_COUNT - 1)];
}
#endif

static __always_inline void walk_emit(struct scratch *scratch, __u32 depth, __u64 address)
{
    scratch_put_word(scratch, depth, RS_NATIVE_FRAME(address));
    scratch_walk_space(scratch)->stack_pointers[at_most(depth, RS_MAX_USER_FRAMES)] =
        scratch->walk.sp;
}

GLOBAL int stack_step(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return 1;
    /* Where the kernel guards returns, one costs more than a step. */
    for (int i = 0; i < STEPS_A_CALL; i++) {
        scratch->event.stop = walk_step(scratch, &scratch->walk);
        if (scratch->event.stop != RS_STOP_NONE)
            return 1;
    }
    return 0;
}

DEFINE_LONG_LOOP(walk_steps, RS_MAX_USER_FRAMES / STEPS_A_CALL + 1, stack_step)

/* One step for a task that has the kernel's page of probes, where no caller can be. */
GLOBAL int probed_step(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return 1;
    struct walk *walk = &scratch->walk;
    scratch->last_walk = *walk;
    scratch->event.stop = walk_step(scratch, walk);
    if (scratch->event.stop != RS_STOP_NONE)
        return 1;
    if (!rs_in_probe_page(&scratch->probes, walk->pc))
        return 0;
    __u64 address = probed_return_find(index, walk->sp - ARCH_CALL_BYTES, arch_sp_slack(walk));
    if (address && walk->pc == scratch->probes.page) {
        walk->pc = address & settings.code_mask;
        return 0;
    }
    scratch->last_walk.depth = walk->depth;
    *walk = scratch->last_walk;
    scratch->event.stop = RS_STOP_BAD_FRAME;
    return 1;
}

DEFINE_LONG_LOOP(walk_probed_steps, RS_MAX_USER_FRAMES + 1, probed_step)

/*
 * A leaf that has no frame of its own has its return address below the frame pointer. So if no word
 * there points to code, the frame pointer is the leaf's, and no learned rule is needed. On arm64
 * the return address may be in its register instead.
 */
GLOBAL int leaf_check_frame(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch || !ARCH_CALL_PUSHES || cached_rule(scratch, scratch->walk.pc) != RS_RULE_FRAMED)
        return 0;
    if (scratch->walk.fp - scratch->walk.sp > 8ull * LEAF_WORDS)
        return 0;
    for (__u64 i = 0; i < LEAF_WORDS && scratch->walk.sp + 8 * i < scratch->walk.fp; i++) {
        __u64 word = 0;
        if (!walk_read(scratch, scratch->walk.sp + 8 * i, &word) || table_has_code(index, word) ||
            rs_in_probe_page(&scratch->probes, word))
            return 0;
    }
    scratch->walk.is_framed = true;
    return 0;
}

static __always_inline void walk_frames(struct scratch *scratch)
{
    if (scratch->table.id && scratch->table.has_framed_code)
        leaf_check_frame(scratch->index);
    if (scratch->probes.page)
        walk_probed_steps(scratch->index);
    else
        walk_steps(scratch->index);
}
