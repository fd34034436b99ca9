/* From the pc and the function of a V8 frame to an id and an offset. See walk.h. */
#pragma once

#include "abi/runtimes/node/heap.h"

#ifdef RS_AARCH64
#define NODE_REG_FUNCTION (RS_REG_X0 + 1)
#define NODE_REG_BYTECODE_OFFSET RS_REG_X19
#define NODE_REG_BYTECODE (RS_REG_X19 + 1)
#else
#define NODE_REG_FUNCTION RS_REG_DI
#define NODE_REG_BYTECODE_OFFSET (RS_REG_R8 + 1)
#define NODE_REG_BYTECODE (RS_REG_R8 + 4)
#endif

/* Bytes below the frame pointer. */
#define NODE_SLOT_MARKER 8 /* twice the frame's type, or else a context */
#define NODE_SLOT_FUNCTION 16
#define NODE_SLOT_BYTECODE 32
#define NODE_SLOT_BYTECODE_OFFSET 40

#define NODE_CODE_ALIGNMENT 32u
#define NODE_MAX_CODE (2u << 20)
#define NODE_MAX_MISSES 8
/* A read may have failed only for a while, so a page without code is searched again after this. */
#define NODE_USES_OF_A_FAILURE 4096
#define NODE_USES_OF_A_GUESS 8 /* whose pc may be any stale word */
#define NODE_KIND_MASK 15
/* Added to the header in a memo, if there is also one for node_recognize. */
#define NODE_WAS_BASELINE 1ull

/* The subjects of memos. */
enum node_memo {
    NODE_MEMO_NO_CODE = 1, /* by page */
    NODE_MEMO_CODE_AREA,   /* by MiB */
    NODE_MEMO_TRIES,       /* by the id of code whose notes lacked a function */
};

/* A word of the frame in hand, or 0 if the frame does not reach so far. */
WALKER_INLINE __u64 node_stack_word(const struct node_walk *walk, __u64 address)
{
    __u64 offset = address - walk->window_start;
    if (address < walk->sp || offset >= walk->window_size)
        return 0;
    return walk->window[walker_at_most(offset / 8, NODE_WINDOW / 8)];
}

WALKER_INLINE __u64 node_slot(const struct node_walk *walk, __u64 slot)
{
    return node_stack_word(walk, walk->fp - slot);
}

WALKER_INLINE void node_conclude(struct node_walk *walk, enum node_outcome outcome, __u64 id)
{
    walk->outcome = outcome;
    walk->id = id;
    walk->offset = 0;
    walk->needs_note = false;
    walk->phase = NODE_EMITTING;
}

/* For a frame that runs no code of its function's own: it is the interpreter's or a builtin's. */
WALKER_INLINE void node_do_without_code(struct node_walk *walk)
{
    walk->code.address = 0;
    walk->phase = NODE_TAKING_FUNCTION;
    if (!walk->closure || walk->origin == NODE_FROM_REGISTERS)
        node_conclude(walk, NODE_STAYS_NATIVE, 0);
}

WALKER_INLINE __u64 node_recent_place(const struct node_walk *walk)
{
    return walker_at_most(walk->pc * 0x9e3779b97f4a7c15ull >> 32 & (NODE_RECENT - 1),
                          NODE_RECENT - 1);
}

/* For a frame that has been concluded. */
WALKER_INLINE void node_keep_recent(struct node_walk *walk)
{
    if (!walk->code.address || walk->needs_note || walk->is_leaf || walk->origin == NODE_FROM_GUESS)
        return;
    __u64 place = node_recent_place(walk);
    walk->recent[place] = (struct node_recent){walk->pc, walk->closure, walk->id, walk->offset};
    walk->recent_set |= 1ull << place;
}

/* Deep stacks are mostly made by recursion, whose frames then take no read. */
WALKER_INLINE bool node_repeat_recent(struct node_walk *walk)
{
    __u64 place = node_recent_place(walk);
    const struct node_recent *recent = &walk->recent[place];
    if (!(walk->recent_set >> place & 1) || recent->pc != walk->pc ||
        recent->closure != walk->closure)
        return false;
    node_conclude(walk, NODE_REPLACED, recent->id);
    walk->offset = (__u32)recent->offset;
    walk->code.address = 0;
    return true;
}

WALKER_INLINE void node_begin_search(struct node_walk *walk)
{
    if (node_repeat_recent(walk))
        return;
    struct node_search *search = &walk->search;
    __u64 header_size = walk->layout.header_size;
    search->next = (walk->pc & -(__u64)NODE_CODE_ALIGNMENT) - header_size;
    search->block = search->misses = 0;
    /* With the function in the key, a header that outlives its code names no other function. */
    __u64 memo =
        walk->is_leaf ? 0 : walker_recall(&walk->walker, node_key(walk, walk->pc, walk->closure));
    search->header = memo & ~NODE_WAS_BASELINE;
    walk->phase = memo ? NODE_VERIFYING : NODE_SEARCHING;
    if (memo & NODE_WAS_BASELINE)
        walk->phase = NODE_RECOGNIZING;
    if (walk->pc >> 12 == search->builtins_page)
        node_do_without_code(walk);
}

/* V8 may map its builtins a second time, near the code that it generates. */
WALKER_INLINE void node_give_up_search(struct node_walk *walk, __u64 uses)
{
    struct walker *walker = &walk->walker;
    if (walk->origin == NODE_FROM_GUESS)
        uses = uses < NODE_USES_OF_A_GUESS ? uses : NODE_USES_OF_A_GUESS;
    else
        walk->search.builtins_page = walk->pc >> 12;
    walker_remember(walker, node_key(walk, NODE_MEMO_NO_CODE, walk->pc >> 12), uses);
    if (walk->closure && !walk->is_leaf && walk->origin != NODE_FROM_GUESS) {
        walk->has_met_builtins = true;
        walker_remember(walker, node_key(walk, NODE_MEMO_CODE_AREA, walk->pc >> 20), true);
    }
    node_do_without_code(walk);
}

/* Looks through one block for what may be a header: two pointers, which instructions rarely are. */
WALKER_INLINE bool node_search(struct node_walk *walk)
{
    struct node_search *search = &walk->search;
    __u64 block = search->next & -(__u64)NODE_BLOCK;
    if (block != search->block) {
        __u64 page = search->block ? block >> 12 : walk->pc >> 12;
        __u64 uses = walker_recall(&walk->walker, node_key(walk, NODE_MEMO_NO_CODE, page));
        if (uses > 1 || walk->pc - block > NODE_MAX_CODE ||
            !walker_read(&walk->walker, walk->block, NODE_BLOCK, block)) {
            node_give_up_search(walk, uses > 1 ? uses - 1 : NODE_USES_OF_A_FAILURE);
            return false;
        }
        search->block = block;
    }
    __u64 last = search->next - block;
    const __u64 *words = &walk->block[walker_at_most(last % NODE_CODE_ALIGNMENT / 8, 2)];
    /* No branch, so that the verifier has one path to follow. */
    __u64 found = 0;
    for (__u64 i = NODE_BLOCK / NODE_CODE_ALIGNMENT; i-- > 0;) {
        __u64 wrong = (words[4 * i] ^ RS_NODE_TAG) | (words[4 * i + 1] ^ RS_NODE_TAG);
        found = found << 1 | ((wrong >> 48 | (wrong & 7)) - 1) >> 63;
    }
    found &= ((2ull << last / NODE_CODE_ALIGNMENT) - 1);
    if (!found) {
        search->next = block + last % NODE_CODE_ALIGNMENT - NODE_CODE_ALIGNMENT;
        return false;
    }
    __u64 highest = 0;
    for (__u64 half = 32; half; half /= 2)
        highest += half & (__u64)((__s64)(0 - (found >> highest >> half)) >> 63);
    search->header = block + last % NODE_CODE_ALIGNMENT + highest * NODE_CODE_ALIGNMENT;
    search->next = search->header - NODE_CODE_ALIGNMENT;
    walk->phase = NODE_VERIFYING;
    return true;
}

/* A header counts if it leads to a Code whose instructions start right behind it. */
WALKER_INLINE bool node_verify(struct node_walk *walk)
{
    const struct rs_node *node = &walk->layout;
    struct node_search *search = &walk->search;
    struct walker *walker = &walk->walker;
    __u64 address = search->header + RS_NODE_TAG;
    if (node->code_start)
        address = node_word(walk, address, 8);
    __u64 start = search->header + node->header_size;
    __u32 type = node_load(walk, address, 64);
    __u64 size = (__u32)node_field(walk, node->code_size);
    bool is_code = type == node->code_type &&
                   (!node->code_start || node_field(walk, node->code_start) == start);
    if (!is_code || walk->pc - start >= size) {
        walk->phase = NODE_SEARCHING;
        /* The pc is a stale one, beyond the nearest code. Its page may get more code later. */
        if (is_code && search->block)
            node_do_without_code(walk);
        else if (++search->misses > NODE_MAX_MISSES)
            node_give_up_search(walk, NODE_USES_OF_A_FAILURE);
        return false;
    }
    if (search->block) {
        walker_remember(walker, node_key(walk, NODE_MEMO_CODE_AREA, walk->pc >> 20), true);
        if (!walk->is_leaf)
            walker_remember(walker, node_key(walk, walk->pc, walk->closure), search->header);
    }
    __u64 kind = node_field(walk, node->code_flags) & NODE_KIND_MASK;
    walk->code = (struct node_code){address,
                                    kind,
                                    start,
                                    size,
                                    node_field(walk, node->code_size) >> 32,
                                    node_field(walk, node->code_data),
                                    node_field(walk, node->code_data + 8ull)};
    if (kind > node->baseline_kind)
        walk->phase = NODE_TAKING_OPTIMIZED;
    else if (kind == node->baseline_kind)
        walk->phase = NODE_TAKING_FUNCTION;
    else if (kind == node->regexp_kind && walk->origin != NODE_FROM_GUESS)
        node_conclude(walk, NODE_REPLACED, RS_NODE_REGEXP);
    else
        node_do_without_code(walk);
    return true;
}

WALKER_INLINE bool node_take_optimized(struct node_walk *walk)
{
    const struct rs_node *node = &walk->layout;
    struct node_telling *telling = &walk->telling;
    __u64 at = node->data_optimization;
    if (!node_is_object(walk->code.data) ||
        !walker_load(&walk->walker, walk->code.data - RS_NODE_TAG, at + 32) ||
        RS_NODE_ARRAY_DATA + 8 * node_length(walk) < at + 32) {
        node_conclude(walk, NODE_REPLACED, RS_NODE_UNNAMED);
        return false;
    }
    __u64 owner = node_field(walk, at + 8);
    __u64 hash = node_key(walk, walk->code.start, node_field(walk, at) | walk->code.size);
    /* The calls of the deoptimizer end the code, and have no positions. */
    __u64 offset = walk->pc - walk->code.start;
    __u64 first_exit = node_field(walk, at + 24) >> 32;
    telling->tier = RS_NODE_OPTIMIZED;
    bool is_maglev = walk->code.kind == node->baseline_kind + 1u;
    if (is_maglev && node->bare_maglev) {
        telling->tier = RS_NODE_BARE_MAGLEV;
    } else if (first_exit && offset + !walk->is_leaf >= first_exit) {
        if (walk->is_leaf)
            offset = RS_NODE_NO_OFFSET;
        else if (is_maglev)
            telling->tier = RS_NODE_DISCARDED_MAGLEV;
        else
            telling->tier = RS_NODE_DISCARDED_TURBOFAN;
    }
    node_conclude(walk, NODE_REPLACED, node_id_of(hash_mix(hash, owner) + telling->tier));
    walk->offset = (__u32)offset;
    bool is_guess = walk->origin == NODE_FROM_GUESS;
    walk->needs_note = walker_needs_note(&walk->walker, walk->id);
    if (!is_guess && !walk->needs_note)
        return true;
    walk->function.shared = node->is_shared_wrapped ? node_word(walk, owner, 8) : owner;
    if (is_guess && node_word(walk, walk->closure, node->function_shared) != walk->function.shared)
        node_do_without_code(walk);
    __u64 inlinings = node_field(walk, at + 16);
    __u64 count = (node_word(walk, inlinings, RS_NODE_ARRAY_LENGTH) >> 32) / RS_NODE_INLINING_SIZE;
    telling->functions = 1 + (count < RS_NODE_MAX_INLININGS ? count : RS_NODE_MAX_INLININGS);
    telling->literals = node_field(walk, node->data_literals);
    telling->tables[RS_NODE_POSITIONS] = walk->code.table;
    telling->tables[RS_NODE_INLININGS] = inlinings;
    telling->tables[RS_NODE_OFFSETS] = telling->tables[RS_NODE_BYTECODES] = 0;
    telling->tables[RS_NODE_DEOPTIMIZATION] = walk->code.data;
    telling->tables[RS_NODE_TRANSLATIONS] = node_field(walk, RS_NODE_ARRAY_DATA);
    if (telling->tier == RS_NODE_BARE_MAGLEV && !count)
        telling->tier = RS_NODE_OPTIMIZED;
    return true;
}

/* Prepares for node_identify. A function that is being moved still has this field. */
WALKER_INLINE bool node_open_closure(struct node_walk *walk)
{
    __u64 field = walk->closure - RS_NODE_TAG + walk->layout.function_shared;
    bool is_read = window_load(&walk->walker, &walk->closures, field, 8, 8);
    walk->function.shared = is_read ? node_field(walk, 0) : 0;
    return true;
}

/* After node_identify. A function's data is its baseline code, for as long as it has any. */
WALKER_INLINE __u64 node_call_key(const struct node_walk *walk)
{
    return hash_mix(node_key(walk, walk->pc, walk->function.id), walk->function.data);
}

WALKER_INLINE void node_remember_call(struct node_walk *walk)
{
    struct walker *walker = &walk->walker;
    if (walk->is_leaf || walk->offset >> RS_NODE_OFFSET_BITS)
        return;
    walker_remember(walker, node_call_key(walk), walk->id << RS_NODE_OFFSET_BITS | walk->offset);
    walker_remember(walker, node_key(walk, walk->pc, walk->closure),
                    walk->search.header | NODE_WAS_BASELINE);
}

/* Spares the reading of a baseline function's code, at a call that has been seen lately. */
WALKER_INLINE bool node_recognize(struct node_walk *walk)
{
    walk->phase = NODE_VERIFYING;
    node_open_closure(walk);
    __u64 known = node_identify(walk) ? walker_recall(&walk->walker, node_call_key(walk)) : 0;
    if (!known || walker_needs_note(&walk->walker, known >> RS_NODE_OFFSET_BITS))
        return false;
    node_conclude(walk, NODE_REPLACED, known >> RS_NODE_OFFSET_BITS);
    walk->offset = known & ((1u << RS_NODE_OFFSET_BITS) - 1);
    walk->code.address = walk->function.data;
    return true;
}

/* The interpreter saves its offset only before a call. The bytecode is loaded. */
WALKER_INLINE __u64 node_bytecode_offset(struct node_walk *walk, __u64 bytecode)
{
    struct walker *walker = &walk->walker;
    __u64 bias = walk->layout.bytecode_data - RS_NODE_TAG;
    __u64 live = walker_register(walker, NODE_REG_BYTECODE_OFFSET) - bias;
    if (walk->fp == walker_register(walker, RS_REG_FP) &&
        walker_register(walker, NODE_REG_BYTECODE) == bytecode && live < node_length(walk))
        return live;
    __u64 saved = node_slot(walk, NODE_SLOT_BYTECODE_OFFSET);
    return (__u32)saved ? RS_NODE_NO_OFFSET : (saved >> 32) - bias;
}

/* For a frame of the interpreter, of baseline code or of a builtin, after node_identify. */
WALKER_INLINE bool node_take_function(struct node_walk *walk)
{
    const struct rs_node *node = &walk->layout;
    const struct node_function *function = &walk->function;
    struct node_telling *telling = &walk->telling;
    __u64 code = walk->code.address;
    if (code && (!function->script || function->data != code)) {
        /* Until it has made its frame, a leaf has its function in a register. */
        __u64 closure = walker_register(&walk->walker, NODE_REG_FUNCTION);
        if (walk->is_leaf && walk->closure != closure) {
            walk->closure = closure;
            return false;
        }
        if (walk->is_leaf) {
            node_conclude(walk, NODE_REPLACED, RS_NODE_UNNAMED);
            return false;
        }
        code = 0;
    }
    bool is_named = function->script || (function->id && node->names_builtins);
    node_conclude(walk, is_named || walk->code.address ? NODE_REPLACED : NODE_STAYS_NATIVE,
                  is_named ? function->id : RS_NODE_UNNAMED);
    if (!is_named)
        return false;
    telling->functions = 0;
    __u64 bytecode = code ? walk->code.data : node_slot(walk, NODE_SLOT_BYTECODE);
    /* V8 makes a function's table of positions only once something has needed it. */
    if (function->script &&
        node_load_near(walk, &walk->bytecodes, bytecode, node->bytecode_positions + 8ull) ==
            node->bytecode_type) {
        __u64 table = node_field(walk, node->bytecode_positions);
        __u64 offset = code ? walk->pc - walk->code.start : node_bytecode_offset(walk, bytecode);
        if ((code || offset < node_length(walk)) && table != walk->no_table) {
            __u64 id = node_id_of(hash_mix(hash_mix(function->id, table), code));
            if (!walker_needs_note(&walk->walker, id) ||
                node_type_of(walk, node_word(walk, table, 0)) == node->bytes_type) {
                walk->id = id;
                walk->offset = (__u32)offset;
                telling->tier = code ? RS_NODE_BASELINE : RS_NODE_INTERPRETED;
                telling->functions = 1;
                telling->tables[RS_NODE_POSITIONS] = table;
                telling->tables[RS_NODE_INLININGS] = 0;
                telling->tables[RS_NODE_OFFSETS] = code ? walk->code.table : 0;
                telling->tables[RS_NODE_BYTECODES] = code ? bytecode : 0;
            } else {
                walk->no_table = table;
            }
        }
    }
    walk->needs_note = walker_needs_note(&walk->walker, walk->id);
    if (code && telling->functions)
        node_remember_call(walk);
    return true;
}
