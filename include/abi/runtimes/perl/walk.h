/*
 * The walk over one thread's Perl frames. See abi/runtimes/walker.h.
 *
 * An interpreter has a chain of stackinfos, each with an array of contexts. Most contexts are loops
 * and blocks; the others are frames. Each keeps the statement at which its caller was, and the
 * interpreter has that of the leaf. A frame that C code has called returns to no op, and so is the
 * last of its group.
 */
#pragma once

#include "abi/runtimes/perl/code.h"
#include "abi/runtimes/perl/search.h"

#define PERL_MAX_STEPS 8192

WALKER_INLINE void perl_begin(struct perl_walk *walk)
{
    walk->phase = PERL_SEARCHING;
    walk->first_interpreter = walk->interpreter = 0;
    walk->candidate = walk->key = walk->is_ours = 0;
    walk->entry = PERL_ENTRY_NO;
    walk->has_begun = walk->has_passed_eval = false;
    walk->frame.sub = 0;
}

WALKER_INLINE bool perl_take_stackinfo(struct perl_walk *walk)
{
    struct walker *walker = &walk->walker;
    perl_close_group(walk);
    if (!walk->stackinfo) {
        if (walk->is_ours && walker->count == 0 && walker_has_room(walker, 1)) {
            walker_open_group(walker);
            perl_emit(walk, RS_PERL_NO_FRAME);
        }
        return perl_end(walk, walker->stop);
    }
    if (!walker_load(walker, walk->stackinfo, PERL_STACKINFO_MAX + 4))
        return perl_end(walk, RS_STOP_BAD_FRAME);
    walk->contexts = walker_field(walker, PERL_STACKINFO_CONTEXTS);
    walk->stackinfo = walker_field(walker, PERL_STACKINFO_PREVIOUS);
    walk->left = (__u32)walker_field(walker, PERL_STACKINFO_TOP) + 1;
    walk->batched = 0;
    if (walk->left > (__u32)walker_field(walker, PERL_STACKINFO_MAX) + 1)
        return perl_end(walk, RS_STOP_BAD_FRAME);
    if (walk->left)
        walk->phase = PERL_WALKING;
    return true;
}

/* The words of the next context towards the root, or NULL. */
WALKER_INLINE const __u64 *perl_next_context(struct perl_walk *walk)
{
    __u64 words = walk->layout.context_words;
    if (!walk->batched) {
        walk->batched = (__u32)walker_at_most(walk->left, PERL_CONTEXTS_A_READ);
        if (!walker_read(&walk->walker, walk->batch,
                         walker_at_most(walk->batched * words * 8, PERL_BATCH_WORDS * 8),
                         walk->contexts + (walk->left - walk->batched) * words * 8))
            return NULL;
    }
    walk->batched--;
    walk->left--;
    if (!walk->left)
        walk->phase = PERL_BETWEEN_STACKINFOS;
    return &walk->batch[walker_at_most(walk->batched * words, PERL_BATCH_WORDS)];
}

/* RS_PERL_KINDS for a context that is no frame. */
WALKER_INLINE __u32 perl_kind_of(const struct perl_walk *walk, __u8 type)
{
    __u8 base = type & PERL_CONTEXT_TYPE_MASK;
    if (base == PERL_CONTEXT_SUB)
        return type & PERL_CONTEXT_IS_REGEX ? RS_PERL_REGEX : RS_PERL_SUB;
    if (base == PERL_CONTEXT_FORMAT)
        return RS_PERL_SUB;
    if (base == PERL_CONTEXT_DEFER)
        return RS_PERL_DEFER;
    if (type == PERL_CONTEXT_EVAL)
        return RS_PERL_REQUIRE;
    if (type == (PERL_CONTEXT_EVAL | PERL_CONTEXT_IS_STRING))
        return RS_PERL_EVAL;
    if (walk->left)
        return RS_PERL_KINDS;
    /* The main program is one block. A thread, an END block and a call from C have none. */
    if (!walk->stackinfo)
        return type == PERL_CONTEXT_BLOCK ? RS_PERL_MAIN : RS_PERL_KINDS;
    return type == PERL_CONTEXT_SORT ? RS_PERL_SORT : RS_PERL_KINDS;
}

WALKER_INLINE enum perl_entry perl_entry_of(__u32 kind, const __u64 *context)
{
    if (kind == RS_PERL_MAIN || kind == RS_PERL_DEFER)
        return PERL_ENTRY_YES;
    if (kind == RS_PERL_SORT || context[0] & PERL_CONTEXT_IS_MULTICALL)
        return PERL_ENTRY_REPEATED;
    return context[PERL_CONTEXT_RETURN_WORD] ? PERL_ENTRY_NO : PERL_ENTRY_UNLESS_IN_BLOCK;
}

/*
 * For a leaf that has its caller's statement: whether it is a sub that has called itself from that
 * statement. Otherwise it has not reached a statement of its own yet.
 */
WALKER_INLINE bool perl_is_recursing(struct perl_walk *walk, const __u64 *context, __u64 sub_word)
{
    struct walker *walker = &walk->walker;
    if ((__u32)context[sub_word + 1] == 0) /* its depth before this call */
        return false;
    __u64 op = perl_state(walk, walk->interpreter, walk->layout.op);
    return !perl_is_statement(walk, perl_load_op(walker, op)) &&
           walker_field(walker, 0) != context[PERL_CONTEXT_RETURN_WORD];
}

/* Returns whether perl_recognize is to follow. */
WALKER_INLINE bool perl_take_context(struct perl_walk *walk)
{
    struct perl_frame *frame = &walk->frame;
    const __u64 *context = perl_next_context(walk);
    if (!context)
        return perl_end(walk, RS_STOP_BAD_FRAME);
    frame->is_top = !walk->has_begun;
    walk->has_begun = true;
    __u32 kind = perl_kind_of(walk, (__u8)context[0]);
    bool is_block = kind - RS_PERL_SORT < RS_PERL_KINDS - RS_PERL_SORT;
    if (walk->entry != PERL_ENTRY_NO && !(walk->entry == PERL_ENTRY_UNLESS_IN_BLOCK && is_block))
        perl_close_group(walk);
    if (kind == RS_PERL_KINDS)
        return false;
    if (!walker_has_room(&walk->walker, 1))
        return perl_end(walk, RS_STOP_TOO_DEEP);
    bool is_leaf = walk->walker.count == 0;
    walker_open_group(&walk->walker);
    walk->entry = perl_entry_of(kind, context);

    __u64 sub_word = walker_at_most(walk->layout.context_sub_word, PERL_CONTEXT_MAX_WORDS - 2);
    __u64 sub = kind == RS_PERL_SUB ? context[sub_word] : 0;
    __u64 statement = walk->statement;
    walk->statement = context[PERL_CONTEXT_CALLER_WORD];
    if (is_leaf && !is_block && statement == walk->statement &&
        !(sub && perl_is_recursing(walk, context, sub_word)))
        statement = 0;
    /* A sub that is returning has been let go already. */
    if (kind == RS_PERL_SUB && (!sub || (sub == frame->sub && statement == frame->statement))) {
        perl_emit(walk, sub ? frame->id : RS_PERL_NO_FRAME);
        return false;
    }
    frame->kind = kind;
    frame->sub = sub;
    frame->statement = statement;
    return true;
}

/* Returns whether perl_identify is to follow. */
WALKER_INLINE bool perl_advance(struct perl_walk *walk)
{
    return perl_take_context(walk) && perl_recognize(walk);
}

WALKER_STEP(perl, perl_search)
WALKER_STEP(perl, perl_enter)
WALKER_STEP(perl, perl_take_stackinfo)
WALKER_STEP(perl, perl_advance)
WALKER_STEP(perl, perl_identify)
WALKER_STEP(perl, perl_find_names)
WALKER_STEP(perl, perl_find_path)
WALKER_STEP(perl, perl_describe)

WALKER_INLINE bool perl_turn(struct perl_walk *walk)
{
    __u32 phase = walk->phase;
    if (phase == PERL_DONE)
        return true;
    if (phase == PERL_SEARCHING) {
        if (WALKER_CALL(walk, perl_search))
            WALKER_CALL(walk, perl_enter);
    } else if (phase == PERL_BETWEEN_STACKINFOS) {
        WALKER_CALL(walk, perl_take_stackinfo);
    } else if (WALKER_CALL(walk, perl_advance) && WALKER_CALL(walk, perl_identify)) {
        WALKER_CALL(walk, perl_find_names);
        if (WALKER_CALL(walk, perl_find_path))
            WALKER_CALL(walk, perl_describe);
    }
    return false;
}
