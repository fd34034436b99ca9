/* The notes that tell of a V8 frame's functions and code, as layout.h has them. See walk.h. */
#pragma once

#include "abi/runtimes/node/code.h"

#define NODE_MAX_PIECE 1024u
#define NODE_MAX_TEXT_STEPS 160
#define NODE_MAX_TRIES 32
#define NODE_END_OF_TEXT 2 /* among the texts; neither a pointer nor a small integer */

/* ScopeInfo. With this many variables, their names are in one hash table. */
#define NODE_SCOPE_FLAGS 8
#define NODE_SCOPE_VARIABLE_COUNT 24
#define NODE_SCOPE_MANY_VARIABLES 75
#define NODE_SCOPE_HAS_CLASS_VARIABLE(flags) ((flags) >> 10 & 1)
#define NODE_SCOPE_HAS_NAME(flags) (((flags) >> 12 & 3) != 0)
#define NODE_SCOPE_HAS_INFERRED_NAME(flags) ((flags) >> 14 & 1)

/* InliningPosition's index into the literals, which is -1 for the code's own function. */
#define NODE_INLINING_FUNCTION 8
#define NODE_WEAK_BIT 2ull

/* Starts the notes of the frame in hand, whose own function's SharedFunctionInfo is set. */
WALKER_INLINE void node_begin_telling(struct node_walk *walk)
{
    struct node_telling *telling = &walk->telling;
    telling->listed = telling->sent = telling->notes = telling->lacks_function = 0;
    telling->table = RS_NODE_POSITIONS;
    walk->phase = telling->functions ? NODE_LISTING_FUNCTIONS : NODE_DESCRIBING_FUNCTION;
}

WALKER_INLINE void node_begin_code_note(struct node_walk *walk, enum rs_node_note kind, __u64 word)
{
    walker_begin_note(&walk->walker);
    walker_note_word(&walk->walker, kind);
    walker_note_word(&walk->walker, walk->id);
    walker_note_word(&walk->walker, walk->telling.notes++);
    walker_note_word(&walk->walker, word);
}

/* Sends each full batch of ids, and picks the next function. Returns whether there is one. */
WALKER_INLINE bool node_list_function(struct node_walk *walk)
{
    struct node_telling *telling = &walk->telling;
    __u64 listed = telling->listed;
    if (listed) {
        telling->lacks_function |=
            !walk->function.id || walker_needs_note(&walk->walker, walk->function.id);
        telling->batch[walker_at_most((listed - 1) % NODE_BATCH, NODE_BATCH - 1)] =
            walk->function.id;
        if (listed % NODE_BATCH == 0 || listed == telling->functions) {
            node_begin_code_note(walk, RS_NODE_TABLE_NOTE, RS_NODE_FUNCTIONS);
            walker_note_word(&walk->walker, ((listed - 1) % NODE_BATCH + 1) * sizeof(__u64));
            __builtin_memcpy(&walk->walker.note_body[5], telling->batch, sizeof(telling->batch));
            walk->walker.note_words += (listed - 1) % NODE_BATCH + 1;
            walker_send_note(&walk->walker, RS_NODE_HIDDEN);
        }
    }
    if (listed == telling->functions) {
        walk->phase = NODE_SENDING_TABLES;
        return false;
    }
    telling->listed++;
    walk->phase = NODE_DESCRIBING_FUNCTION;
    if (!listed)
        return true;
    __u64 at = RS_NODE_ARRAY_DATA + (listed - 1) * RS_NODE_INLINING_SIZE + NODE_INLINING_FUNCTION;
    walk->lacks_word = false;
    __u64 index = (__u32)node_word(walk, telling->tables[RS_NODE_INLININGS], at);
    __u64 literals = node_word(walk, telling->literals, RS_NODE_ARRAY_LENGTH) >> 32;
    walk->function.shared = 0;
    if (index < literals && !walk->lacks_word)
        walk->function.shared =
            node_word(walk, telling->literals, RS_NODE_ARRAY_DATA + 8 * index) & ~NODE_WEAK_BIT;
    return true;
}

WALKER_INLINE void node_end_function(struct node_walk *walk)
{
    walk->phase = walk->telling.functions ? NODE_LISTING_FUNCTIONS : NODE_ADVANCING;
}

/* Begins the note of `function`, unless the recorder has it. */
WALKER_INLINE bool node_describe_function(struct node_walk *walk)
{
    const struct rs_node *node = &walk->layout;
    const struct node_function *function = &walk->function;
    struct walker *walker = &walk->walker;
    node_end_function(walk);
    if (!function->id || !walker_needs_note(walker, function->id))
        return false;
    __u64 name = function->name;
    __u64 inferred = 0;
    __u64 start = 0;
    walk->lacks_word = false;
    if (function->script) {
        /* A function that has been compiled has a scope. */
        if (node_load(walk, name, NODE_SCOPE_VARIABLE_COUNT + 8) != node->scope_type)
            return false;
        __u64 flags = node_field(walk, NODE_SCOPE_FLAGS);
        flags = node->scope_start ? flags : flags >> 32;
        __u64 count = node_field(walk, NODE_SCOPE_VARIABLE_COUNT) >> 32;
        count += count < NODE_SCOPE_MANY_VARIABLES ? count : 1;
        __u64 at = node->scope_variables + 8 * (count + NODE_SCOPE_HAS_CLASS_VARIABLE(flags));
        __u64 scope = name;
        name = NODE_SCOPE_HAS_NAME(flags) ? node_word(walk, scope, at) : 0;
        at += 16ull * NODE_SCOPE_HAS_NAME(flags);
        inferred = NODE_SCOPE_HAS_INFERRED_NAME(flags) ? node_word(walk, scope, at) : 0;
        at += 8 * NODE_SCOPE_HAS_INFERRED_NAME(flags);
        /* A script's or a module's own code, which is function 0, starts with the source. */
        if (function->literal)
            start = node_word(walk, scope, node->scope_start ? node->scope_start : at) >> 32;
        else
            name = inferred = 0;
    }
    if (walk->lacks_word)
        return false;
    walker_begin_note(walker);
    walker_note_word(walker, RS_NODE_FUNCTION_NOTE);
    walker_note_word(walker, function->id);
    walker_note_word(walker, function->script);
    walker_note_word(walker, node->script_type);
    walker_note_word(walker, walk->script.id >> 32);
    walker_note_word(walker, walk->script.line_offset >> 32);
    walker_note_word(walker, start);
    struct node_telling *telling = &walk->telling;
    telling->texts[0] = telling->texts[2] = telling->texts[4] = NODE_END_OF_TEXT;
    telling->texts[1] = function->script ? walk->script.name : 0;
    telling->texts[3] = inferred;
    telling->texts[5] = name;
    telling->text_count = 6;
    telling->text_steps = telling->slice_offset = telling->slice_length = 0;
    walk->phase = NODE_DESCRIBING_TEXT;
    return true;
}

WALKER_INLINE void node_push_text(struct node_telling *telling, __u64 text)
{
    telling->texts[walker_at_most(telling->text_count, NODE_MAX_TEXTS)] = text;
    telling->text_count++;
}

/* Takes one string off the stack of texts. If that fails, the function gets no note this time. */
WALKER_INLINE bool node_describe_text(struct node_walk *walk)
{
    struct node_telling *telling = &walk->telling;
    struct walker *walker = &walk->walker;
    if (!telling->text_count)
        walker_send_note(walker, walk->function.id);
    if (telling->text_count - 1 > NODE_MAX_TEXTS || telling->text_steps++ > NODE_MAX_TEXT_STEPS) {
        node_end_function(walk);
        return false;
    }
    telling->text_count--;
    __u64 text = telling->texts[walker_at_most(telling->text_count, NODE_MAX_TEXTS)];
    if (text == NODE_END_OF_TEXT)
        walker_note_word(walker, 0);
    if (!node_is_object(text))
        return true;
    __u32 type = node_load(walk, text, RS_NODE_STRING_FIRST);
    if (type >= NODE_NO_TYPE)
        node_end_function(walk);
    if (type >= RS_NODE_STRING_TYPES)
        return true;
    __u64 length = (__u32)node_field(walk, RS_NODE_STRING_LENGTH);
    __u64 characters = walk->loaded - RS_NODE_TAG + RS_NODE_STRING_FIRST;
    __u32 shape = type & RS_NODE_STRING_SHAPE;
    if (shape != RS_NODE_SEQUENTIAL) {
        __u64 size = shape == RS_NODE_THIN ? 8 : 16;
        if (type & RS_NODE_STRING_UNCACHED || !walker_load(walker, characters, size)) {
            node_end_function(walk);
            return false;
        }
        characters = node_field(walk, 8);
    }
    if (shape == RS_NODE_CONS)
        node_push_text(telling, characters);
    if (shape == RS_NODE_SLICED) {
        telling->slice_offset = characters >> 32;
        telling->slice_length = length;
    }
    if (shape != RS_NODE_SEQUENTIAL && shape != RS_NODE_EXTERNAL) {
        node_push_text(telling, node_field(walk, 0));
        return true;
    }
    __u64 width = type & RS_NODE_STRING_ONE_BYTE ? 1 : 2;
    if (telling->slice_offset + telling->slice_length > length)
        node_end_function(walk);
    length = (telling->slice_length ? telling->slice_length : length) * width;
    walker_note_word(walker, width);
    walker_note_part(walker, characters + telling->slice_offset * width,
                     length < NODE_MAX_PIECE ? length : NODE_MAX_PIECE);
    telling->slice_offset = telling->slice_length = 0;
    return true;
}

/* Sends one part of a table, or else the code's last note. A table that is none is left out. */
WALKER_INLINE bool node_send_table(struct node_walk *walk)
{
    const struct rs_node *node = &walk->layout;
    struct node_telling *telling = &walk->telling;
    if (telling->table >=
        (telling->tier == RS_NODE_BARE_MAGLEV ? RS_NODE_TABLES : RS_NODE_DEOPTIMIZATION)) {
        node_begin_code_note(walk, RS_NODE_CODE_NOTE, telling->tier);
        walker_note_word(&walk->walker, node->position_flag_bits);
        walker_note_word(&walk->walker, node->safepoint_count);
        walker_note_word(&walk->walker, node->bare_maglev);
        /* The next stack may find the memory readable, if the code still counts as unnoted. */
        __u64 key = node_key(walk, NODE_MEMO_TRIES, walk->id);
        __u64 tries = telling->lacks_function ? walker_recall(&walk->walker, key) : NODE_MAX_TRIES;
        if (tries < NODE_MAX_TRIES)
            walker_remember(&walk->walker, key, tries + 1);
        walker_send_note(&walk->walker, tries < NODE_MAX_TRIES ? RS_NODE_HIDDEN : walk->id);
        walk->phase = NODE_ADVANCING;
        return false;
    }
    __u64 data = walk->code.start + walk->code.size;
    __u64 size = telling->tier > RS_NODE_OPTIMIZED ? walk->code.metadata_size : 0;
    if (telling->table == RS_NODE_SIZES) {
        data = node->sizes;
        size = telling->tier == RS_NODE_BASELINE ? node->sizes_size : 0;
    } else if (telling->table != RS_NODE_SAFEPOINTS) {
        __u64 array = telling->tables[walker_at_most(telling->table, RS_NODE_TABLES - 1)];
        bool is_bytecode = telling->table == RS_NODE_BYTECODES;
        __u32 type = node_load(walk, array, RS_NODE_ARRAY_DATA);
        data = array - RS_NODE_TAG + (is_bytecode ? node->bytecode_data : RS_NODE_ARRAY_DATA);
        type = type == node->plain_bytes_type ? node->bytes_type : type;
        size =
            type == (is_bytecode ? node->bytecode_type : node->bytes_type) ? node_length(walk) : 0;
        if (telling->table == RS_NODE_DEOPTIMIZATION && type != NODE_NO_TYPE)
            size = 8 * node_length(walk);
    }
    if (size > RS_NODE_MAX_TABLE || telling->sent >= size) {
        telling->table++;
        telling->sent = 0;
        return true;
    }
    node_begin_code_note(walk, RS_NODE_TABLE_NOTE, telling->table);
    walker_note_part(&walk->walker, data + telling->sent, size - telling->sent);
    walker_send_note(&walk->walker, RS_NODE_HIDDEN);
    telling->sent += WALKER_MAX_PART;
    return true;
}
