/*
 * Describes a frame of CRuby: its label, file and line, and its class. A note is sent only if all
 * of it could be read, so that a frame is unnamed rather than named in part. Part of walk.h.
 */
#pragma once

#include "abi/runtimes/ruby/state.h"

#define RUBY_CODE_BODY 16
#define RUBY_BODY_TYPE 0
#define RUBY_BODY_SIZE 4
#define RUBY_BODY_INSTRUCTIONS 8
#define RUBY_BODY_PATH 64
#define RUBY_BODY_LABEL 80
#define RUBY_BODY_FIRST_LINE 88
#define RUBY_PARENT_BEFORE_LOCAL 8ull
/* From `body_lines`. */
#define RUBY_LINES_COUNT 16
#define RUBY_LINES_INDEX 24
#define RUBY_LINE_ENTRY_SIZE 12

/* A rescue clause, an ensure clause and evaluated code have the label of the code around them. */
#define RUBY_BORROWS_LABEL(type) ((__u32)(type) - 4 <= 2)
#define RUBY_MAX_BORROWERS 12

WALKER_INLINE bool ruby_load_body(struct ruby_walk *walk, __u64 *code)
{
    struct walker *walker = &walk->walker;
    return RUBY_INNER_TYPE(ruby_load_object(walker, code)) == RUBY_CODE &&
           walker_load(walker, walker_field(walker, RUBY_CODE_BODY),
                       walk->layout.body_local_code + 8ull);
}

/* After ruby_load_body. */
WALKER_INLINE bool ruby_find_label(struct ruby_walk *walk)
{
    struct walker *walker = &walk->walker;
    for (int i = 0; i < RUBY_MAX_BORROWERS; i++) {
        walk->label = walker_field(walker, RUBY_BODY_LABEL);
        walk->value = walker_field(walker, walk->layout.body_local_code - RUBY_PARENT_BEFORE_LOCAL);
        if (!RUBY_BORROWS_LABEL(walker_field(walker, RUBY_BODY_TYPE)) || !walk->value)
            return true;
        if (!ruby_load_body(walk, &walk->value))
            break;
    }
    return false;
}

WALKER_INLINE bool ruby_take_code(struct ruby_walk *walk)
{
    struct walker *walker = &walk->walker;
    const struct rs_ruby *ruby = &walk->layout;
    if (!ruby_load_body(walk, &walk->code))
        return false;
    walk->path = walker_field(walker, RUBY_BODY_PATH);
    walk->first_line =
        (__u32)walker_field(walker, RUBY_BODY_FIRST_LINE) >> (ruby->has_small_objects & 1);
    walk->line_entries = walker_field(walker, ruby->body_lines);
    walk->line_count = (__u32)walker_field(walker, ruby->body_lines + RUBY_LINES_COUNT);
    walk->line_index = walker_field(walker, ruby->body_lines + RUBY_LINES_INDEX);
    /*
     * The pc is past its instruction. A JIT sets it only for a call, so it may be another frame's.
     */
    __u64 position = (walk->pc - walker_field(walker, RUBY_BODY_INSTRUCTIONS)) / 8;
    walk->position = ~0u;
    if (position <= (__u32)walker_field(walker, RUBY_BODY_SIZE))
        walk->position = position ? (__u32)position - 1 : 0;
    /* The label of a block that define_method was given names the place where it was written. */
    if (walker_field(walker, ruby->body_local_code) != walk->method_code)
        walk->owner = 0;
    return ruby_find_label(walk);
}

WALKER_INLINE __u64 ruby_count_bits(__u64 bits)
{
    bits -= bits >> 1 & 0x5555555555555555ull;
    bits = (bits & 0x3333333333333333ull) + (bits >> 2 & 0x3333333333333333ull);
    return ((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0full) * 0x0101010101010101ull >> 56;
}

/*
 * The index counts the entries that start at or before each position. The first 54 positions have
 * seven bits each, nine to a word. Each 512 after them have a block: the count before it, a word of
 * nine-bit counts for its later 64s, and a bit for each position.
 */
#define RUBY_DIRECT_POSITIONS 54
#define RUBY_INDEX_BLOCKS 48
#define RUBY_INDEX_BLOCK_SIZE 80

WALKER_INLINE __u64 ruby_count_entries(struct walker *walker, __u64 index, __u64 position)
{
    if (position < RUBY_DIRECT_POSITIONS)
        return walker_word_at(walker, index + position / 9 * 8) >> position % 9 * 7 & 0x7f;
    position -= RUBY_DIRECT_POSITIONS;
    walker_load(walker, index + RUBY_INDEX_BLOCKS + position / 512 * RUBY_INDEX_BLOCK_SIZE,
                RUBY_INDEX_BLOCK_SIZE);
    __u64 part = position / 64 % 8;
    __u64 before = part ? walker_field(walker, 8) >> (part - 1) * 9 & 0x1ff : 0;
    return (__u32)walker_field(walker, 0) + before +
           ruby_count_bits(walker_field(walker, 16 + part * 8) << (63 - position % 64));
}

WALKER_INLINE bool ruby_find_line(struct ruby_walk *walk)
{
    struct walker *walker = &walk->walker;
    walk->line = 0;
    if (walk->position == ~0u)
        return true;
    __u64 entry = 0;
    if (walk->line_count > 1)
        entry = ruby_count_entries(walker, walk->line_index, walk->position) - 1;
    if (entry < walk->line_count)
        walk->line =
            (__u32)walker_word_at(walker, walk->line_entries + entry * RUBY_LINE_ENTRY_SIZE);
    return true;
}

WALKER_INLINE bool ruby_note_text(struct ruby_walk *walk)
{
    walker_note_part(&walk->walker, walk->text, walker_at_most(walk->text_size, RS_RUBY_MAX_TEXT));
    return true;
}

#define RUBY_CLASS_PATH 152
#define RUBY_CLASS_EXTENSION 24
#define RUBY_EXTENSION_TABLE 8
#define RUBY_TABLE_END 40
#define RUBY_TABLE_ENTRIES 48
#define RUBY_TABLE_ENTRY_SIZE 24
#define RUBY_CLASS_VARIABLES 32
#define RUBY_SHAPE_SIZE 32
#define RUBY_SHAPE_NAME 8
#define RUBY_SHAPE_COUNT 16
#define RUBY_SHAPE_PARENT 28
#define RUBY_THREAD_VM 32
#define RUBY_MAX_VARIABLES 4096

WALKER_INLINE bool ruby_send_note(struct ruby_walk *walk)
{
    walker_send_note(&walk->walker, walk->id);
    walk->phase = RUBY_AT_FRAME;
    return false;
}

/* `value` is what the class in hand has for its name, or for its object. Returns whether a name. */
WALKER_INLINE bool ruby_take_property(struct ruby_walk *walk)
{
    if (walk->separator == '.' && walk->owner) {
        walk->owner = walk->value;
        walk->phase = RUBY_AT_CLASS;
        return false;
    }
    if (!walk->value)
        return ruby_send_note(walk);
    walker_note_word(&walk->walker, walk->separator);
    return true;
}

/*
 * Takes the class in `owner`, which stays set if it is a singleton. Returns whether `value` is its
 * name.
 */
WALKER_INLINE bool ruby_take_class(struct ruby_walk *walk)
{
    struct walker *walker = &walk->walker;
    const struct rs_ruby *ruby = &walk->layout;
    walk->phase = RUBY_AT_FRAME;
    __u64 flags = ruby_load_object(walker, &walk->owner);
    __u64 class = walk->owner;
    if (!flags && class > 0xff && !(class & 7))
        return false;
    bool is_singleton = RUBY_TYPE(flags) == RUBY_CLASS && flags & ruby->singleton_flag;
    if ((RUBY_TYPE(flags) != RUBY_CLASS && RUBY_TYPE(flags) != RUBY_MODULE) ||
        (is_singleton && walk->separator == '.'))
        return ruby_send_note(walk);
    if (is_singleton)
        walk->separator = '.';
    else
        walk->owner = 0;
    if (ruby->classes == RS_RUBY_IN_FIELDS) {
        if (!walker_load(walker, class + (is_singleton ? ruby->class_attached : RUBY_CLASS_PATH),
                         8))
            return false;
        walk->value = walker_field(walker, 0);
        return ruby_take_property(walk);
    }
    if (ruby->classes == RS_RUBY_IN_SHAPES) {
        walk->variables = walker_field(walker, RUBY_CLASS_VARIABLES);
        walk->variables_left = flags >> 32;
        walk->phase = RUBY_AT_VARIABLE;
        return false;
    }
    if (!walker_load(walker, walker_field(walker, RUBY_CLASS_EXTENSION), RUBY_EXTENSION_TABLE + 8))
        return false;
    __u64 table = walker_field(walker, RUBY_EXTENSION_TABLE);
    if (!walker_load(walker, table, RUBY_TABLE_ENTRIES + 8) && table)
        return false;
    walk->variables = walker_field(walker, RUBY_TABLE_ENTRIES);
    walk->variables_left =
        table ? walker_at_most(walker_field(walker, RUBY_TABLE_END), RUBY_MAX_VARIABLES) : 0;
    walk->phase = RUBY_AT_VARIABLE;
    return false;
}

#define RUBY_VM_SEARCH_START 256
#define RUBY_MIN_SHAPES 16
#define RUBY_MAX_SHAPES (1u << 20)

/*
 * The place of the list of shapes depends on the sizes of the C library's locks. It is followed by
 * the first shape, which is at the same address, and by their number.
 */
WALKER_INLINE bool ruby_find_shapes(struct ruby_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u64 vm = walker_word_at(walker, walk->thread + RUBY_THREAD_VM);
    walker_load(walker, vm + RUBY_VM_SEARCH_START, 256 + 16);
    for (__u64 at = 0; at < 256; at += 8) {
        if (walker_field(walker, at) == walker_field(walker, at + 8) &&
            walker_field(walker, at + 16) - RUBY_MIN_SHAPES < RUBY_MAX_SHAPES &&
            walker_field(walker, at) > RUBY_MAX_SHAPES) {
            walk->shapes = walker_field(walker, at);
            break;
        }
    }
    return true;
}

/*
 * Returns whether `value` is the id of one of the interpreter's own variables, which have the ids
 * of local ones, and `variable` is where its value is.
 */
WALKER_INLINE bool ruby_next_variable(struct ruby_walk *walk)
{
    struct walker *walker = &walk->walker;
    if (!walk->variables_left)
        return ruby_send_note(walk);
    walk->phase = RUBY_AT_FRAME;
    if (walk->layout.classes == RS_RUBY_IN_TABLE) {
        if (!walker_load(walker, walk->variables, RUBY_TABLE_ENTRY_SIZE))
            return false;
        /* An entry is a hash, which is all ones once it is deleted, a key and a value. */
        walk->value = ~walker_field(walker, 0) ? walker_field(walker, 8) : 0;
        walk->variable = walk->variables + 16;
        walk->variables += RUBY_TABLE_ENTRY_SIZE;
        walk->variables_left--;
    } else {
        if (!walk->shapes ||
            !walker_load(walker, walk->shapes + walk->variables_left * RUBY_SHAPE_SIZE,
                         RUBY_SHAPE_SIZE))
            return false;
        __u64 parent = walker_field(walker, RUBY_SHAPE_PARENT - 4) >> 32;
        walk->value = walker_field(walker, RUBY_SHAPE_NAME);
        walk->variable = walk->variables + (__u32)walker_field(walker, RUBY_SHAPE_COUNT) * 8ull - 8;
        /* A shape is made after its parent, and a root's parent is all ones. */
        walk->variables_left = parent < walk->variables_left ? parent : 0;
    }
    walk->phase = RUBY_AT_VARIABLE;
    return (walk->value & 0xf) == 1;
}

#define RUBY_CLASSPATH_START 0x707373616c635f5full /* of "__classpath__" */
#define RUBY_ATTACHED_START 0x6863617474615f5full  /* of "__attached__" */

/* `text` is the variable's name. Returns whether `value` is the class's. */
WALKER_INLINE bool ruby_take_variable(struct ruby_walk *walk)
{
    struct walker *walker = &walk->walker;
    if (walk->text_size != (walk->owner ? sizeof("__attached__") : sizeof("__classpath__")) - 1)
        return false;
    bool is_read = walker_load(walker, walk->text, 8);
    if (is_read &&
        walker_field(walker, 0) != (walk->owner ? RUBY_ATTACHED_START : RUBY_CLASSPATH_START))
        return false;
    walk->phase = RUBY_AT_FRAME;
    walk->value = is_read ? walker_word_at(walker, walk->variable) : 0;
    return walk->value && ruby_take_property(walk);
}

/* Ends the note with the class's name, which is in `text`. */
WALKER_INLINE bool ruby_finish_note(struct ruby_walk *walk)
{
    ruby_note_text(walk);
    return ruby_send_note(walk);
}

WALKER_STEP(ruby, ruby_take_code)
WALKER_STEP(ruby, ruby_find_line)
WALKER_STEP(ruby, ruby_note_text)
WALKER_STEP(ruby, ruby_take_class)
WALKER_STEP(ruby, ruby_find_shapes)
WALKER_STEP(ruby, ruby_next_variable)
WALKER_STEP(ruby, ruby_take_variable)
WALKER_STEP(ruby, ruby_finish_note)

WALKER_INLINE void ruby_begin_note(struct ruby_walk *walk)
{
    struct walker *walker = &walk->walker;
    walk->phase = RUBY_AT_FRAME;
    walk->value = walk->method_name;
    if (!walk->code) {
        walk->line = walk->first_line = 0;
        WALKER_CALL(walk, ruby_find_name);
    } else if (WALKER_CALL(walk, ruby_take_code)) {
        WALKER_CALL(walk, ruby_find_line);
        walk->value = walk->label;
    } else {
        return;
    }
    if (!WALKER_CALL(walk, ruby_find_text))
        return;
    walker_begin_note(walker);
    walker_note_word(walker, walk->id);
    walker_note_word(walker, (__u64)walk->first_line << 32 | walk->line);
    WALKER_CALL(walk, ruby_note_text);
    walk->value = walk->path;
    walk->text_size = 0;
    if (walk->code && !WALKER_CALL(walk, ruby_find_text))
        return;
    WALKER_CALL(walk, ruby_note_text);
    walk->separator = '#';
    walk->phase = RUBY_AT_CLASS;
}

/* Returns whether `value` is the class's name. */
WALKER_INLINE bool ruby_try_variable(struct ruby_walk *walk)
{
    if (walk->layout.classes == RS_RUBY_IN_SHAPES && !walk->shapes)
        WALKER_CALL(walk, ruby_find_shapes);
    if (!WALKER_CALL(walk, ruby_next_variable))
        return false;
    WALKER_CALL(walk, ruby_find_name);
    if (WALKER_CALL(walk, ruby_find_text))
        return WALKER_CALL(walk, ruby_take_variable);
    walk->phase = RUBY_AT_FRAME;
    return false;
}

WALKER_INLINE void ruby_continue_note(struct ruby_walk *walk)
{
    bool has_name =
        walk->phase == RUBY_AT_CLASS ? WALKER_CALL(walk, ruby_take_class) : ruby_try_variable(walk);
    if (has_name && WALKER_CALL(walk, ruby_find_text))
        WALKER_CALL(walk, ruby_finish_note);
}
