/* The state of a walk over Perl's frames, and what is the same in every version that it knows. */
#pragma once

#include "abi/runtimes/variable.h"
#include "abi/runtimes/walker.h"

/* sv.h: the head of a value, and the bodies of a sub, a glob and a hash. */
#define PERL_SV_FLAGS 12
#define PERL_SV_BUCKETS 16
#define PERL_SV_SIZE 24
#define PERL_SV_GLOB 9
#define PERL_SV_HASH 12
#define PERL_SV_SUB 13
#define PERL_SV_FORMAT 14
#define PERL_SV_HAS_AUX 0x2000000
#define PERL_SUB_STASH 32
#define PERL_SUB_START 40
#define PERL_SUB_NAME 56
#define PERL_SUB_SEQUENCE 88
#define PERL_SUB_FLAGS 92
#define PERL_GLOB_NAME 32
#define PERL_HASH_MAX 24
#define PERL_HASH_SIZE 32

/* cv.h: a sub's flags. */
#define PERL_SUB_IS_XS 0x8
#define PERL_SUB_IS_CLOSURE 0x40
#define PERL_SUB_IS_ANONYMOUS 0x80
#define PERL_SUB_HOLDS_GLOB 0x400
#define PERL_SUB_HAS_NO_GLOB 0x8000
#define PERL_SUB_IS_LEXICAL 0x10000

/* hv.h: a stash's names, and a key. */
#define PERL_AUX_NAME_COUNT 28
#define PERL_KEY_TEXT 8

/* op.h and cop.h: a statement, a stackinfo and a context. */
#define PERL_OP_TYPE 32
#define PERL_OP_TYPE_MASK 0x1ff
#define PERL_STATEMENT_LINE 36
#define PERL_STATEMENT_FILE 48
#define PERL_STATEMENT_SEQUENCE 60
#define PERL_STATEMENT_SIZE 64
#define PERL_STACKINFO_CONTEXTS 8
#define PERL_STACKINFO_PREVIOUS 16
#define PERL_STACKINFO_TOP 32
#define PERL_STACKINFO_MAX 36
#define PERL_CONTEXT_CALLER_WORD 2
#define PERL_CONTEXT_RETURN_WORD 6
#define PERL_CONTEXT_MAX_WORDS 13
#define PERL_CONTEXT_TYPE_MASK 0xf
#define PERL_CONTEXT_SORT 0
#define PERL_CONTEXT_BLOCK 2
#define PERL_CONTEXT_SUB 9
#define PERL_CONTEXT_FORMAT 10
#define PERL_CONTEXT_EVAL 11
#define PERL_CONTEXT_DEFER 13
#define PERL_CONTEXT_IS_MULTICALL 0x10
#define PERL_CONTEXT_IS_STRING 0x20
#define PERL_CONTEXT_IS_REGEX 0x40

#define PERL_CONTEXTS_A_READ 8
#define PERL_BATCH_WORDS (PERL_CONTEXTS_A_READ * PERL_CONTEXT_MAX_WORDS)

enum perl_phase {
    PERL_SEARCHING,
    PERL_BETWEEN_STACKINFOS,
    PERL_WALKING,
    PERL_DONE,
};

/* Whether the last frame was the first that a call of the loop ran. */
enum perl_entry {
    PERL_ENTRY_NO,
    PERL_ENTRY_UNLESS_IN_BLOCK, /* it returns to no op, which a block's last call does too */
    PERL_ENTRY_YES,
    PERL_ENTRY_REPEATED, /* C code keeps it on the stack between calls of the loop */
};

/* The frame in hand. */
struct perl_frame {
    __u64 statement;
    __u64 sub;
    __u64 id;
    __u64 start; /* the sub's first op, or 0 */
    __u64 name;  /* the sub's glob, or its key with PERL_SUB_HAS_NO_GLOB */
    __u64 stash;
    __u64 file;
    __u64 name_key;
    __u64 package_key;
    __u32 name_size; /* of a key's text, with its zero and its flags */
    __u32 package_size;
    __u32 file_size;
    __u32 flags;
    __u32 line;
    __u32 kind;       /* enum rs_perl_kind */
    __u32 is_top;     /* of the whole stack, where a context may be half made */
    __u32 needs_text; /* its addresses do not tell it from all earlier code */
};

struct perl_walk {
    struct walker walker;
    struct rs_perl layout;
    __u32 phase;

    /* The search. */
    __u32 candidate;
    __u64 first_interpreter;
    __u64 interpreter;
    __u32 key;
    __u32 is_ours; /* otherwise the interpreter may be running on another thread */

    __u64 seed;      /* of every id */
    __u64 stackinfo; /* the next one */
    __u64 contexts;
    __u64 statement; /* where the next frame is */
    __u32 left;      /* of the stackinfo's contexts */
    __u32 batched;   /* how many of those are in `batch` */
    __u32 entry;     /* enum perl_entry */
    __u32 has_begun; /* a context has been looked at */
    __u32 has_passed_eval;
    struct perl_frame frame;
    __u64 batch[PERL_BATCH_WORDS + PERL_CONTEXT_MAX_WORDS];
};

/* Gives the open group, if there is one, its anchor. */
WALKER_INLINE void perl_close_group(struct perl_walk *walk)
{
    bool may_be_idle = walk->entry == PERL_ENTRY_REPEATED && walk->walker.count == 2;
    walker_close_group(&walk->walker,
                       RS_ANCHOR_IN_LOOP(RS_FRAME_perl) |
                           (may_be_idle || !walk->is_ours ? RS_ANCHOR_NEEDS_LOOP : 0));
    walk->entry = PERL_ENTRY_NO;
}

/* Returns false, for a step to pass on. */
WALKER_INLINE bool perl_end(struct perl_walk *walk, enum rs_stop stop)
{
    perl_close_group(walk);
    walk->walker.stop = stop;
    walk->phase = PERL_DONE;
    return false;
}

WALKER_INLINE void perl_emit(struct perl_walk *walk, __u64 id)
{
    walker_emit(&walk->walker, RS_FRAME(RS_FRAME_perl, 1, id));
}

/* The value of one of the layout's `op`, `statement`, `stackinfo` and `catcher`; or 0. */
WALKER_INLINE __u64 perl_state(struct perl_walk *walk, __u64 interpreter, __u64 place)
{
    struct walker *walker = &walk->walker;
    return walker_word_at(walker, interpreter + walker_variable_address(walker, place));
}
