/*
 * The walk over one thread's V8 frames. See abi/runtimes/walker.h.
 *
 * Each of V8's frames has a frame pointer, and is one native frame. If the native walk was whole,
 * this goes through its frames. If not, it follows the frame pointers itself: from the registers,
 * or else from the first frame by which V8 has called C++, which it scans the stack for. Such a
 * chain counts only once it has reached a frame by which C++ has called V8. It may still have stale
 * frames, so the recorder lets a frame replace only a native frame that is in V8's code.
 *
 * code.h finds what a frame runs, and describe.h tells the recorder of that.
 */
#pragma once

#include "abi/runtimes/node/code.h"
#include "abi/runtimes/node/describe.h"

#define NODE_MAX_TURNS 32768

#define NODE_PAGE 4096ull
#define NODE_MAX_FRAME (1u << 20)
#define NODE_MAX_SCAN (128u << 10)
#define NODE_SCAN_WORDS 16ull
#define NODE_GUESS_WORDS 32ull
#define NODE_ADDRESS_MASK ((1ull << 48) - 1) /* without a signature */

#define NODE_SLOT_EXIT_SP 16
/* In an entry frame: the exit frame by which V8 had left for the C++ that entered it again. */
#ifdef RS_AARCH64
#define NODE_SLOT_NEXT_EXIT 24
#else
#define NODE_SLOT_NEXT_EXIT 64
#endif
#define NODE_DEEPEST_SLOT 64

WALKER_INLINE void node_begin(struct node_walk *walk)
{
    walk->phase = NODE_ADVANCING;
    walk->origin = walker_native_is_whole(&walk->walker) ? NODE_FROM_LIST : NODE_FROM_NOTHING;
    walk->has_met_builtins = walk->has_met_entry = false;
    walk->listed = walk->kept = walk->leaf_words = 0;
    walk->stack = walk->scan = walker_register(&walk->walker, RS_REG_SP);
    walk->resume = walk->no_table = walk->window_size = walk->recent_set = 0;
    walk->search.builtins_page = ~0ull;
    walk->script = (struct node_script){.address = ~0ull};
    window_begin(&walk->closures);
    window_begin(&walk->functions);
    window_begin(&walk->bytecodes);
}

/* Makes the window hold the stack from `low` to `high`, as far as the thread uses it. */
WALKER_INLINE bool node_cover(struct node_walk *walk, __u64 low, __u64 high)
{
    low = low > walk->stack ? low : walk->stack;
    if (low >= walk->window_start && high - walk->window_start <= walk->window_size)
        return true;
    /* The next page may be absent, which would fail the whole read. */
    __u64 size = walker_at_most(((high - 1) | (NODE_PAGE - 1)) + 1 - low, NODE_WINDOW);
    bool is_read = walker_read(&walk->walker, walk->window, size, low);
    walk->window_start = low;
    walk->window_size = is_read ? size : 0;
    return is_read;
}

/* The bit of a marker's frame type, or 0 if the word is no marker. */
WALKER_INLINE __u64 node_type_bit(__u64 marker)
{
    return marker & ~126ull ? 0 : 1ull << marker / 2;
}

/* Stubs beyond a group's last function stay native. */
WALKER_INLINE void node_close_group(struct node_walk *walk)
{
    if (walk->walker.anchor)
        walk->walker.count = walk->kept;
    walk->walker.anchor = 0;
}

/* A stack that is in V8's builtins and has none of its frames would be marked as lacking them. */
WALKER_INLINE void node_finish(struct node_walk *walk)
{
    struct walker *walker = &walk->walker;
    node_close_group(walk);
    walk->phase = NODE_DONE;
    if (walker->count || !walk->has_met_builtins || !walker_has_room(walker, 1))
        return;
    walker_emit(walker, RS_ANCHOR_AT_ROOT);
    walker_emit(walker, RS_FRAME(RS_FRAME_node, 1, (__u64)RS_NODE_HIDDEN << RS_NODE_OFFSET_BITS));
}

WALKER_INLINE bool node_next_listed(struct node_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u32 native = walk->listed++;
    if (native + 1 >= walker_native_count(walker)) {
        node_finish(walk);
        return false;
    }
    walker->native = native;
    walk->is_leaf = native == 0;
    walk->pc = walker_native_address(walker, native);
    walk->sp = walk->stack + (walker_native_sp(walker, native) - (__u32)walk->stack);
    walk->fp = walk->stack + (walker_native_sp(walker, native + 1) - (__u32)walk->stack);
    walk->fp -= 16;
    if (node_is_text(walk, walk->pc) && !node_is_builtin(walk, walk->pc))
        node_close_group(walk);
    else
        walk->phase = NODE_CLASSIFYING;
    return true;
}

WALKER_INLINE bool node_may_be_code(struct node_walk *walk, __u64 word)
{
    return node_is_builtin(walk, word) ||
           walker_recall(&walk->walker, node_key(walk, NODE_MEMO_CODE_AREA, word >> 20));
}

/* Tries one word as the address at which a leaf without a frame returns. */
WALKER_INLINE void node_guess(struct node_walk *walk)
{
    __u64 at = walk->stack + 8ull * walk->listed;
    __u64 word = 0;
#ifdef RS_AARCH64
    at -= 8;
    if (!walk->listed)
        word = walker_register(&walk->walker, RS_REG_LR) & NODE_ADDRESS_MASK;
#endif
    if (walk->listed++ >= NODE_GUESS_WORDS || at + NODE_SLOT_FUNCTION >= walk->fp) {
        walk->phase = NODE_CLASSIFYING;
        return;
    }
    if (!word && node_cover(walk, at, at + 8))
        word = node_stack_word(walk, at);
    if (node_may_be_code(walk, word)) {
        walk->pc = word - 1;
        walk->phase = NODE_CLASSIFYING;
    }
}

/* The chain of frame pointers has ended. */
WALKER_INLINE void node_end_chain(struct node_walk *walk)
{
    struct walker *walker = &walk->walker;
    node_close_group(walk);
    if (!walk->has_met_entry) {
        walker->count = walk->leaf_words;
        walker->native = 0;
        walk->has_met_builtins = false;
        walk->phase = NODE_SCANNING;
    } else if (walk->resume > walk->sp) {
        walk->fp = walk->resume;
        walk->resume = 0;
    } else {
        node_finish(walk);
    }
}

WALKER_INLINE bool node_next_chained(struct node_walk *walk)
{
    struct walker *walker = &walk->walker;
    if (walk->origin == NODE_FROM_NOTHING) {
        walk->origin = NODE_FROM_REGISTERS;
        walk->is_leaf = true;
        walk->pc = walker_register(walker, RS_REG_PC);
        walk->fp = walker_register(walker, RS_REG_FP);
        walk->sp = walk->stack;
        if (!node_is_text(walk, walk->pc))
            walk->phase = NODE_CLASSIFYING;
        return true;
    }
    if (walk->origin == NODE_FROM_REGISTERS) {
        node_close_group(walk);
        walk->leaf_words = walker->count;
        walk->origin = NODE_FROM_GUESS;
        walk->is_leaf = false;
        walk->pc = walk->layout.builtins;
    }
    if (walk->origin == NODE_FROM_GUESS && walk->listed != ~0u) {
        node_guess(walk);
        if (walk->phase == NODE_CLASSIFYING)
            walk->listed = ~0u;
        return true;
    }
    if (walk->origin == NODE_FROM_GUESS)
        node_close_group(walk);
    walk->origin = NODE_FROM_CHAIN;
    __u64 fp = walk->fp;
    __u64 caller = 0;
    if (fp >= walk->sp && fp % 8 == 0 && node_cover(walk, fp, fp + 16))
        caller = node_stack_word(walk, fp);
    if (caller - fp - 16 > NODE_MAX_FRAME) {
        node_end_chain(walk);
        return false;
    }
    walk->pc = (node_stack_word(walk, fp + 8) & NODE_ADDRESS_MASK) - 1;
    walk->sp = fp + 16;
    walk->fp = caller;
    walk->phase = NODE_CLASSIFYING;
    return true;
}

/*
 * Both signs of V8 start with the address of a place nearby. An exit frame has the stack pointer
 * with which it called C++, and then its marker. C++ that was called directly has saved the frame
 * pointer, and then has its return address.
 */
WALKER_INLINE bool node_scan(struct node_walk *walk)
{
    __u64 at = walk->scan;
    if (at - walk->stack > NODE_MAX_SCAN || !node_cover(walk, at, at + 8 * NODE_SCAN_WORDS + 8)) {
        node_finish(walk);
        return false;
    }
    const __u64 *words = &walk->window[walker_at_most((at - walk->window_start) / 8,
                                                      NODE_WINDOW / 8 - NODE_SCAN_WORDS)];
    walk->scan = at + 8 * NODE_SCAN_WORDS;
    __u64 i = 0;
    while (i < NODE_SCAN_WORDS && words[i] - at + NODE_PAGE >= 2 * NODE_PAGE)
        i++;
    if (i == NODE_SCAN_WORDS)
        return false;
    walk->sp = at + 8 * i;
    walk->scan = walk->sp + 8;
    return true;
}

WALKER_INLINE bool node_try_sign(struct node_walk *walk)
{
    __u64 at = walk->sp;
    __u64 next = node_stack_word(walk, at + 8);
    if (node_stack_word(walk, at) <= at ? !(node_type_bit(next) & walk->layout.exit_frames)
                                        : !node_may_be_code(walk, next & NODE_ADDRESS_MASK))
        return false;
    walk->fp = node_type_bit(next) ? at + NODE_SLOT_EXIT_SP : at;
    walk->phase = NODE_ADVANCING;
    return true;
}

WALKER_INLINE bool node_classify(struct node_walk *walk)
{
    const struct rs_node *node = &walk->layout;
    bool is_builtin = node_is_builtin(walk, walk->pc);
    node_conclude(walk, NODE_STAYS_NATIVE, 0);
    if (!is_builtin && node_is_text(walk, walk->pc))
        return false;
    if (walk->origin != NODE_FROM_GUESS)
        walk->has_met_builtins |= is_builtin;
    if (walk->fp >= walk->sp && walk->fp % 8 == 0)
        node_cover(walk, walk->fp - NODE_DEEPEST_SLOT, walk->fp + 16);
    __u64 marker = node_slot(walk, NODE_SLOT_MARKER);
    __u64 closure = node_slot(walk, NODE_SLOT_FUNCTION);
    walk->closure = node_is_object(marker) && node_is_object(closure) ? closure : 0;
    if (!is_builtin && (walk->is_leaf || node_is_object(marker) ||
                        (node->regexp_frame && marker == 2ull * node->regexp_frame))) {
        node_begin_search(walk);
    } else if (walk->closure) {
        node_do_without_code(walk);
    } else if (node_type_bit(marker) & node->stub_frames) {
        walk->outcome = NODE_STUB;
    } else if (marker == 2ull * node->entry_frame || marker == 2ull * node->construct_entry_frame) {
        walk->has_met_entry = walk->has_met_builtins = true;
        walk->resume = node_slot(walk, NODE_SLOT_NEXT_EXIT);
    }
    return true;
}

WALKER_INLINE bool node_emit(struct node_walk *walk)
{
    struct walker *walker = &walk->walker;
    if (walk->outcome == NODE_STAYS_NATIVE)
        node_close_group(walk);
    if (walk->outcome != NODE_REPLACED && !walker->anchor) {
        walk->phase = NODE_ADVANCING;
        return false;
    }
    if (!walker_has_room(walker, 2)) {
        node_finish(walk);
        return false;
    }
    if (!walker->anchor) {
        __u64 anchor = RS_ANCHOR_AT_LEAF;
        if (!walk->is_leaf) {
            if (walk->origin != NODE_FROM_LIST && !walker_seek_native(walker, walk->fp))
                return false;
            anchor = RS_ANCHOR(walker->native, walk->fp);
        }
        walker_emit(walker, anchor | RS_ANCHOR_REPLACES);
        walker->anchor = walker->count;
    }
    __u64 id = walk->outcome == NODE_STUB ? RS_NODE_HIDDEN : walk->id;
    if (walk->offset >> RS_NODE_OFFSET_BITS) {
        walker_emit(walker, RS_FRAME(RS_FRAME_node, 2, id << RS_NODE_OFFSET_BITS));
        walker_emit(walker, walk->offset);
    } else {
        walker_emit(walker, RS_FRAME(RS_FRAME_node, 1, id << RS_NODE_OFFSET_BITS | walk->offset));
    }
    if (walk->outcome == NODE_REPLACED) {
        walk->kept = walker->count;
        node_keep_recent(walk);
    }
    walk->phase = NODE_ADVANCING;
    if (walk->needs_note)
        node_begin_telling(walk);
    return true;
}

WALKER_INLINE bool node_identify_closure(struct node_walk *walk)
{
    if (walk->phase == NODE_TAKING_FUNCTION)
        node_open_closure(walk);
    return node_identify(walk);
}

/* Like each node_add_ function, it joins steps that most frames take, since calls are dear. */
WALKER_INLINE bool node_take_listed(struct node_walk *walk)
{
    node_next_listed(walk);
    return walk->phase == NODE_CLASSIFYING && node_classify(walk);
}

WALKER_INLINE bool node_add_function(struct node_walk *walk)
{
    node_take_function(walk);
    return walk->phase == NODE_EMITTING && node_emit(walk);
}

WALKER_INLINE bool node_add_recognized(struct node_walk *walk)
{
    return node_recognize(walk) && node_emit(walk);
}

WALKER_STEP(node, node_add_recognized)
WALKER_STEP(node, node_take_listed)
WALKER_STEP(node, node_next_chained)
WALKER_STEP(node, node_scan)
WALKER_STEP(node, node_try_sign)
WALKER_STEP(node, node_classify)
WALKER_STEP(node, node_search)
WALKER_STEP(node, node_verify)
WALKER_STEP(node, node_take_optimized)
WALKER_STEP(node, node_identify_closure)
WALKER_STEP(node, node_add_function)
WALKER_STEP(node, node_emit)
WALKER_STEP(node, node_list_function)
WALKER_STEP(node, node_describe_function)
WALKER_STEP(node, node_describe_text)
WALKER_STEP(node, node_send_table)

WALKER_INLINE bool node_turn(struct node_walk *walk)
{
    switch (walk->phase) {
    case NODE_ADVANCING:
        if (walk->origin == NODE_FROM_LIST)
            WALKER_CALL(walk, node_take_listed);
        else
            WALKER_CALL(walk, node_next_chained);
        break;
    case NODE_SCANNING:
        if (WALKER_CALL(walk, node_scan))
            WALKER_CALL(walk, node_try_sign);
        break;
    case NODE_CLASSIFYING:
        WALKER_CALL(walk, node_classify);
        break;
    case NODE_RECOGNIZING:
        WALKER_CALL(walk, node_add_recognized);
        break;
    case NODE_SEARCHING:
        WALKER_CALL(walk, node_search);
        break;
    case NODE_VERIFYING:
        WALKER_CALL(walk, node_verify);
        break;
    case NODE_TAKING_OPTIMIZED:
        WALKER_CALL(walk, node_take_optimized);
        break;
    case NODE_TAKING_FUNCTION:
        WALKER_CALL(walk, node_identify_closure);
        WALKER_CALL(walk, node_add_function);
        break;
    case NODE_EMITTING:
        WALKER_CALL(walk, node_emit);
        break;
    case NODE_LISTING_FUNCTIONS:
        if (WALKER_CALL(walk, node_list_function))
            WALKER_CALL(walk, node_identify_closure);
        break;
    case NODE_DESCRIBING_FUNCTION:
        WALKER_CALL(walk, node_describe_function);
        break;
    case NODE_DESCRIBING_TEXT:
        WALKER_CALL(walk, node_describe_text);
        break;
    case NODE_SENDING_TABLES:
        WALKER_CALL(walk, node_send_table);
        break;
    default:
        return true;
    }
    return false;
}
