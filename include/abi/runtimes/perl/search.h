/*
 * Finds the interpreter that the walked thread is running.
 *
 * Perl keeps no list of its interpreters. The candidates are the one that the thread ran last, the
 * process's first, and the value of the thread's key. An interpreter points to its innermost
 * JMPENV, which lies on the C stack of the thread that runs it, and that decides. A program that
 * embeds Perl may call a sub with no JMPENV. Such frames are kept only under a native frame of the
 * loop.
 */
#pragma once

#include "abi/runtimes/perl/state.h"

#define PERL_MAX_KEYS 128 /* in musl; glibc has only the first 32 beside the thread pointer */

enum perl_candidate {
    PERL_REMEMBERED,
    PERL_FIRST,
    PERL_MUSL_KEY,
    PERL_GLIBC_KEYS,
};

WALKER_INLINE __u64 perl_thread_memo(const struct perl_walk *walk)
{
    return hash_mix(hash_mix(walk->walker.image, RS_FRAME_perl), walk->walker.thread_pointer);
}

/* Only the main thread has its stack above its thread pointer, and then above every other stack. */
WALKER_INLINE bool perl_is_on_our_stack(struct walker *walker, __u64 address)
{
    __u64 sp = walker_register(walker, RS_REG_SP);
    __u64 end = walker->thread_pointer > sp ? walker->thread_pointer : sp + 0xffffffffull;
    return address >= sp && address < end;
}

/* 0 if there is none of this number. */
WALKER_INLINE __u64 perl_candidate(struct perl_walk *walk, __u32 number)
{
    struct walker *walker = &walk->walker;
    const struct rs_perl *perl = &walk->layout;
    if (number == PERL_REMEMBERED) {
        walk->first_interpreter = perl_state(walk, 0, perl->first_interpreter);
        return walker_recall(walker, perl_thread_memo(walk));
    }
    if (number == PERL_FIRST)
        return walk->first_interpreter;
    if (number == PERL_MUSL_KEY) {
        __u64 key = walker_variable_address(walker, perl->thread_key);
        if (!walker_read(walker, &walk->key, sizeof(walk->key), key) || walk->key >= PERL_MAX_KEYS)
            walk->key = 0;
        __u64 values = walker_word_at(walker, walker->thread_pointer + perl->musl_keys);
        return walker_word_at(walker, values + 8ull * walk->key);
    }
    return walker_word_at(walker, walker->thread_pointer + perl->glibc_keys +
                                      16ull * (walk->key + number - PERL_GLIBC_KEYS));
}

/* Tries one candidate. Returns true once `interpreter` is the one to walk. */
WALKER_INLINE bool perl_search(struct perl_walk *walk)
{
    struct walker *walker = &walk->walker;
    const struct rs_perl *perl = &walk->layout;
    if (!perl->first_interpreter) {
        __u64 catcher = perl_state(walk, 0, perl->catcher);
        walk->phase = PERL_DONE;
        walk->is_ours = perl_is_on_our_stack(walker, catcher);
        /* Only the JMPENV that stands for none has no earlier one. */
        return walk->is_ours || (walker_load(walker, catcher, 8) && !walker_field(walker, 0));
    }
    __u32 number = walk->candidate++;
    __u32 candidates = perl->thread_key ? PERL_GLIBC_KEYS + perl->glibc_places : PERL_MUSL_KEY;
    if (number >= candidates) {
        walk->phase = PERL_DONE;
        return walk->interpreter != 0;
    }
    __u64 interpreter = perl_candidate(walk, number);
    __u64 catcher = interpreter ? walker_word_at(walker, interpreter + perl->catcher) : 0;
    walk->is_ours = perl_is_on_our_stack(walker, catcher);
    /* The JMPENV that stands for none follows the pointer. */
    if (walk->is_ours || catcher == interpreter + perl->catcher + 8)
        walk->interpreter = interpreter;
    if (walk->is_ours && number != PERL_REMEMBERED)
        walker_remember(walker, perl_thread_memo(walk), interpreter);
    return walk->is_ours;
}

WALKER_INLINE bool perl_enter(struct perl_walk *walk)
{
    walk->seed = hash_mix(walk->walker.image, RS_FRAME_perl);
    if (walk->interpreter != walk->first_interpreter)
        walk->seed = hash_mix(walk->seed, walk->walker.tid);
    walk->statement = perl_state(walk, walk->interpreter, walk->layout.statement);
    walk->stackinfo = perl_state(walk, walk->interpreter, walk->layout.stackinfo);
    /* An interpreter that is being made or freed has none, but is then in no loop either. */
    walk->phase = walk->stackinfo ? PERL_BETWEEN_STACKINFOS : PERL_DONE;
    return true;
}
