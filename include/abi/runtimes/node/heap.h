/* The state of a walk over V8's frames, and its reading of V8's objects. See walk.h. */
#pragma once

#include "abi/registers.h"
#include "abi/runtimes/window.h"

#define NODE_WINDOW 2048u
#define NODE_BLOCK 2048u
#define NODE_MAX_TEXTS 63u
#define NODE_BATCH 16u
#define NODE_RECENT 32u
/* No known version has what is needed of a function or its bytecode further in. */
#define NODE_MAX_NEAR 64u

/* What node_type_of gives for a word that leads to no map. */
#define NODE_NO_TYPE 0x10000u

#define NODE_SHARED_DATA 8
#define NODE_DEBUG_INFO_SCRIPT 24

/* In the order in which one frame may go through them. */
enum node_phase {
    NODE_ADVANCING,
    NODE_SCANNING,
    NODE_CLASSIFYING,
    NODE_RECOGNIZING,
    NODE_SEARCHING,
    NODE_VERIFYING,
    NODE_TAKING_OPTIMIZED,
    NODE_TAKING_FUNCTION,
    NODE_EMITTING,
    NODE_LISTING_FUNCTIONS,
    NODE_DESCRIBING_FUNCTION,
    NODE_DESCRIBING_TEXT,
    NODE_SENDING_TABLES,
    NODE_DONE,
};

/* How the frame in hand was found. */
enum node_origin {
    NODE_FROM_NOTHING,
    NODE_FROM_LIST,      /* among the native frames */
    NODE_FROM_REGISTERS, /* the leaf, whose frame the frame pointer may not be */
    NODE_FROM_GUESS,     /* the frame pointer's own frame, whose pc has to be looked for */
    NODE_FROM_CHAIN,
};

/* What a frame becomes. */
enum node_outcome {
    NODE_STAYS_NATIVE,
    NODE_STUB, /* hidden if it lies between two functions */
    NODE_REPLACED,
};

/* A SharedFunctionInfo. */
struct node_function {
    __u64 shared;
    __u64 id; /* 0 if `shared` is no such object */
    __u64 data;
    __u64 literal; /* its number in its script */
    __u64 name;    /* a ScopeInfo or a string */
    __u64 script;  /* 0 for a builtin */
};

struct node_script {
    __u64 address;
    __u64 id;
    __u64 name;
    __u64 line_offset;
};

/* The Code whose instructions hold the pc. */
struct node_code {
    __u64 address; /* 0 if there is none */
    __u64 kind;
    __u64 start;
    __u64 size;
    __u64 metadata_size;
    __u64 data;
    __u64 table;
};

/* The search back from a pc for the header of its code. */
struct node_search {
    __u64 header; /* the candidate */
    __u64 next;   /* the highest place that has not been tried */
    __u64 block;  /* the address of the bytes in the walk's `block`, or 0 */
    __u64 misses;
    __u64 builtins_page; /* the last that turned out to have no Code */
};

/* A frame in generated code that this walk has been through. No code changes meanwhile. */
struct node_recent {
    __u64 pc;
    __u64 closure;
    __u64 id;
    __u64 offset;
};

/* The notes about the frame in hand. */
struct node_telling {
    __u64 tier;
    __u64 tables[RS_NODE_TABLES]; /* the arrays, by enum rs_node_table; 0 for those it lacks */
    __u64 literals;
    __u64 functions; /* how many it has; 0 if the frame's id is that of a function */
    __u64 listed;
    __u64 table;
    __u64 sent; /* bytes of that table */
    __u64 notes;
    __u64 lacks_function; /* one could not be described */
    __u64 batch[NODE_BATCH];
    __u64 text_count;
    __u64 text_steps;
    __u64 slice_offset;
    __u64 slice_length; /* 0 unless the next string is a slice's parent */
    __u64 texts[NODE_MAX_TEXTS + 1];
};

struct node_walk {
    struct walker walker;
    struct rs_node layout;
    __u32 phase;
    __u32 origin;
    __u32 is_leaf;
    __u32 has_met_builtins;
    __u32 has_met_entry;
    __u32 listed;     /* native frames */
    __u32 kept;       /* words, up to the open group's last function */
    __u32 leaf_words; /* of a group that the registers alone gave */
    __u32 outcome;
    __u32 offset;
    __u64 id;
    __u64 recent_set; /* a bit for each entry of `recent` that is in use */
    __u64 needs_note;
    __u64 no_table; /* what a bytecode has had in place of a table of positions */
    __u64 stack;    /* the thread's stack pointer */
    __u64 scan;     /* where the search for an exit frame goes on */
    __u64 resume;   /* the exit frame beyond the last entry frame; or 0 */
    /* The frame in hand. */
    __u64 pc; /* inside its running or calling instruction */
    __u64 fp;
    __u64 sp;
    __u64 closure;
    struct node_function function;
    struct node_script script; /* the last that was read */
    struct node_code code;
    struct node_search search;
    struct node_telling telling;
    struct node_recent recent[NODE_RECENT];
    __u64 loaded; /* where node_load found its object */
    __u64 word;
    __u64 lacks_word; /* node_word has failed since this was cleared */
    __u64 window_start;
    __u64 window_size;
    __u64 window[NODE_WINDOW / 8 + 1];
    __u64 block[NODE_BLOCK / 8 + 2];
    /* V8 makes these in the order of the source, or of the first calls. */
    struct window closures;
    struct window functions;
    struct window bytecodes;
};

WALKER_INLINE bool node_is_object(__u64 word)
{
    return (word & 0xffff000000000007ull) == RS_NODE_TAG && word >> 16;
}

WALKER_INLINE bool node_is_text(const struct node_walk *walk, __u64 address)
{
    return address - walk->layout.text < walk->layout.text_size;
}

WALKER_INLINE bool node_is_builtin(const struct node_walk *walk, __u64 address)
{
    return address - walk->layout.builtins < walk->layout.builtins_size;
}

WALKER_INLINE __u64 node_id_of(__u64 hash)
{
    return hash_mix(hash, 0) >> (64 - RS_NODE_ID_BITS) | 1ull << (RS_NODE_ID_BITS - 1);
}

WALKER_INLINE __u64 node_key(const struct node_walk *walk, __u64 subject, __u64 detail)
{
    return hash_mix(hash_mix(walk->walker.image, subject), detail);
}

/* 0 if it cannot be read. The last load stays as it is. */
WALKER_INLINE __u64 node_word(struct node_walk *walk, __u64 object, __u64 offset)
{
    walk->word = 0;
    walk->lacks_word |= !walker_read(&walk->walker, &walk->word, 8, object - RS_NODE_TAG + offset);
    return walk->word;
}

/* The maps of the types that matter here never move. */
WALKER_INLINE __u32 node_type_of(struct node_walk *walk, __u64 map)
{
    if (!node_is_object(map))
        return NODE_NO_TYPE;
    __u64 key = map ^ walk->walker.image;
    __u64 known = walker_recall(&walk->walker, key);
    if (!known) {
        known = node_word(walk, map, RS_NODE_MAP_TYPE - 4);
        walker_remember(&walk->walker, key, known);
    }
    return known ? (__u16)(known >> 32) : NODE_NO_TYPE;
}

/*
 * Follows the load of an object's start, and returns its type. If the collector has moved it, its
 * first word is its new address, and the rest stays until nothing points there.
 */
WALKER_INLINE __u32 node_settle_load(struct node_walk *walk, __u64 object, __u64 size)
{
    __u64 first = walker_field(&walk->walker, 0);
    walk->loaded = object;
    if (first % 8 == 0) {
        if (!walker_load(&walk->walker, first, size))
            return NODE_NO_TYPE;
        walk->loaded = first + RS_NODE_TAG;
    }
    return node_type_of(walk, walker_field(&walk->walker, 0));
}

/* Loads the start of an object, and returns its type. */
WALKER_INLINE __u32 node_load(struct node_walk *walk, __u64 object, __u64 size)
{
    if (!node_is_object(object) || !walker_load(&walk->walker, object - RS_NODE_TAG, size))
        return NODE_NO_TYPE;
    return node_settle_load(walk, object, size);
}

/* As node_load, for an object that may lie near the last of its kind. */
WALKER_INLINE __u32 node_load_near(struct node_walk *walk, struct window *window, __u64 object,
                                   __u64 size)
{
    if (!node_is_object(object) ||
        !window_load(&walk->walker, window, object - RS_NODE_TAG, size, NODE_MAX_NEAR))
        return NODE_NO_TYPE;
    return node_settle_load(walk, object, size);
}

WALKER_INLINE __u64 node_field(const struct node_walk *walk, __u64 offset)
{
    return walker_field(&walk->walker, offset);
}

/* Of the array that was loaded last. */
WALKER_INLINE __u64 node_length(const struct node_walk *walk)
{
    return node_field(walk, RS_NODE_ARRAY_LENGTH) >> 32;
}

/* Fills in `function`, and `script` if it has one. */
WALKER_INLINE bool node_identify(struct node_walk *walk)
{
    const struct rs_node *node = &walk->layout;
    struct node_function *function = &walk->function;
    function->id = function->script = 0;
    __u32 type =
        node_load_near(walk, &walk->functions, function->shared, node->shared_literal_id + 4ull);
    if (type != node->shared_type)
        return false;
    function->data = node_field(walk, NODE_SHARED_DATA);
    function->name = node_field(walk, node->shared_name);
    function->literal = (__u32)node_field(walk, node->shared_literal_id);
    __u64 script = node_field(walk, node->shared_script);
    if (script != walk->script.address) {
        type = node_load(walk, script, RS_NODE_SCRIPT_ID + 8);
        if (type == node->debug_info_type && node->debug_info_type) {
            script = node_field(walk, NODE_DEBUG_INFO_SCRIPT);
            type = node_load(walk, script, RS_NODE_SCRIPT_ID + 8);
        }
        if (type == NODE_NO_TYPE)
            return false;
        if (type != node->script_type) {
            function->id = node_id_of(node_key(walk, function->shared, function->name));
            return true;
        }
        walk->script = (struct node_script){script, node_field(walk, RS_NODE_SCRIPT_ID),
                                            node_field(walk, RS_NODE_SCRIPT_NAME),
                                            node_field(walk, RS_NODE_SCRIPT_LINE_OFFSET)};
    }
    /* An isolate never gives two scripts one id, nor a script two functions one number. */
    function->script = script;
    function->id = node_id_of(node_key(walk, script, walk->script.id | function->literal));
    return true;
}
