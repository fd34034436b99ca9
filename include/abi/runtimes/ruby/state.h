/*
 * The state of a walk over CRuby's frames, and the reading of Ruby's objects. Offsets that are not
 * in struct rs_ruby are the same in every version. Part of walk.h.
 */
#pragma once

#include "abi/runtimes/window.h"

/* The low bits of an object's first word. The interpreter's own objects have a second type. */
#define RUBY_TYPE(flags) ((flags) & 0x1f)
#define RUBY_INNER_TYPE(flags) ((flags) & 0xf01f)
#define RUBY_CLASS 0x02
#define RUBY_MODULE 0x03
#define RUBY_STRING 0x05
#define RUBY_ARRAY 0x07
#define RUBY_MOVED 0x1e
#define RUBY_INNER 0x1a
#define RUBY_SPECIAL_VARIABLES 0x201a
#define RUBY_METHOD_ENTRY 0x601a
#define RUBY_CODE 0x701a

#define RUBY_OBJECT_SIZE 40 /* of the smallest */
#define RUBY_MOVED_TO 16
#define RUBY_LENGTH 16
#define RUBY_STRING_IS_OUTSIDE 0x2000
#define RUBY_STRING_BYTES 24
#define RUBY_SMALL_STRING_BYTES 16
#define RUBY_ARRAY_IS_INSIDE 0x2000
#define RUBY_ARRAY_INSIDE 16
#define RUBY_ARRAY_OUTSIDE 32

enum ruby_phase {
    RUBY_AT_FRAME,
    RUBY_AT_SCOPE,
    RUBY_AT_CODE,
    RUBY_AT_NOTE,
    RUBY_AT_VARIABLE,
    RUBY_AT_CLASS,
    RUBY_SEARCHING,
    RUBY_DONE,
};

struct ruby_walk {
    struct walker walker;
    struct rs_ruby layout;
    __u32 phase;
    __u32 frames;
    __u64 block;
    __u64 slot; /* the next to try */
    __u64 thread;

    /* The interpreter's stack. */
    __u64 frame;
    __u64 end;
    __u32 has_read_frame;
    __u32 skips_frame; /* the last frame was a rescue or ensure clause of the next */

    /* The frame in hand. */
    __u32 ends_group;
    __u64 pc;
    __u64 code; /* an instruction sequence; 0 for a method in C */
    __u64 id;
    /* Its scope, and then each that encloses it. */
    __u64 scope_entry;
    __u64 scope_outer;
    __u32 scope_flags;
    __u32 is_in_method; /* its code is part of a method, and so lasts as long as that */
    /* Its method; or zeroes. */
    __u64 owner;
    __u64 method_code;
    __u64 method_name;
    /* Its code. */
    __u64 label;
    __u64 path;
    __u64 line_entries;
    __u64 line_index;
    __u32 line_count;
    __u32 position; /* of the instruction; or UINT32_MAX */
    __u32 first_line;
    __u32 line;

    /* The search of its class's variables. */
    __u64 separator;
    __u64 variables;
    __u64 variables_left; /* or the number of the next shape */
    __u64 shapes;
    __u64 variable;

    /* The argument and the result of a step that finds a string, or a string's bytes. */
    __u64 value;
    __u64 text;
    __u64 text_size;

    struct window frames_window;
    struct window scopes;
    struct window entries;
    struct window definitions;
};

/* Gives the object's first word, or 0. Compaction may have moved the object, and then sets it. */
WALKER_INLINE __u64 ruby_load_object(struct walker *walker, __u64 *object)
{
    if (*object & 7 || !walker_load(walker, *object, RUBY_OBJECT_SIZE))
        return 0;
    if (RUBY_TYPE(walker_field(walker, 0)) == RUBY_MOVED) {
        *object = walker_field(walker, RUBY_MOVED_TO);
        walker_load(walker, *object, RUBY_OBJECT_SIZE);
    }
    return walker_field(walker, 0);
}

/* An element of the array that was loaded last, or 0. */
WALKER_INLINE __u64 ruby_element(struct ruby_walk *walk, __u64 array, __u64 index)
{
    struct walker *walker = &walk->walker;
    __u64 flags = walker_field(walker, 0);
    __u64 length = walker_field(walker, RUBY_LENGTH);
    __u64 elements = walker_field(walker, RUBY_ARRAY_OUTSIDE);
    if (flags & RUBY_ARRAY_IS_INSIDE) {
        length = flags >> 15 & (walk->layout.has_small_objects ? 3 : 0x7f);
        elements = array + RUBY_ARRAY_INSIDE;
    }
    if (RUBY_TYPE(flags) != RUBY_ARRAY || index >= length)
        return 0;
    return walker_word_at(walker, elements + index * 8);
}

/*
 * Sets `text` and `text_size` to the bytes of the string in `value`. A file's name may be the first
 * of an array instead.
 */
WALKER_INLINE bool ruby_find_text(struct ruby_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u64 flags = ruby_load_object(walker, &walk->value);
    if (RUBY_TYPE(flags) == RUBY_ARRAY) {
        walk->value = ruby_element(walk, walk->value, 0);
        flags = ruby_load_object(walker, &walk->value);
    }
    if (RUBY_TYPE(flags) != RUBY_STRING)
        return false;
    walk->text = walk->value + RUBY_STRING_BYTES;
    walk->text_size = walker_field(walker, RUBY_LENGTH);
    if (flags & RUBY_STRING_IS_OUTSIDE) {
        walk->text = walker_field(walker, RUBY_STRING_BYTES);
    } else if (walk->layout.has_small_objects) {
        walk->text = walk->value + RUBY_SMALL_STRING_BYTES;
        walk->text_size = flags >> 14 & 0x1f;
    }
    return true;
}

#define RUBY_LAST_OPERATOR 511 /* an operator's id is its number; any other has four more bits */
#define RUBY_ID_SCOPE_BITS 4
#define RUBY_IDS_IN_A_CHUNK 512

/*
 * Replaces the id in `value` with its name, or with 0. A chunk has a string and a symbol for each.
 */
WALKER_INLINE bool ruby_find_name(struct ruby_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u64 number = walk->value >> (walk->value > RUBY_LAST_OPERATOR ? RUBY_ID_SCOPE_BITS : 0);
    walk->value = walker_word_at(walker, walk->layout.symbols);
    if (!ruby_load_object(walker, &walk->value))
        return false;
    walk->value = ruby_element(walk, walk->value, number / RUBY_IDS_IN_A_CHUNK);
    if (!ruby_load_object(walker, &walk->value))
        return false;
    walk->value = ruby_element(walk, walk->value, number % RUBY_IDS_IN_A_CHUNK * 2);
    return true;
}

WALKER_STEP(ruby, ruby_find_text)
WALKER_STEP(ruby, ruby_find_name)
