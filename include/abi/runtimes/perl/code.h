/*
 * Gives the frame in hand its id, and tells the recorder of it.
 *
 * Code is freed and its place used again, so the id covers more than addresses. An interpreter
 * counts the scopes that it compiles, and each statement keeps that count, which tells it from all
 * that lay there before. A further interpreter counts afresh, so its ids also cover its thread.
 * A statement then settles its sub's name, unless the sub is a closure or has no name of its own;
 * such a sub's id covers its glob. The names and the path themselves are covered for a sub that has
 * been renamed, and for the statement that stands for the compiler in every file.
 */
#pragma once

#include "abi/runtimes/perl/state.h"

#define PERL_LOWEST_VALUE 0x400000
#define PERL_FILE_GLOB_PREFIX 2 /* the glob of a file is named "_<" and the path */

/* Returns the body of a value of this type, or 0. Its head is then in `object`. */
WALKER_INLINE __u64 perl_body(struct walker *walker, __u64 value, __u8 type)
{
    if (!walker_load(walker, value, PERL_SV_SIZE))
        return 0;
    __u8 found = (__u8)walker_field(walker, PERL_SV_FLAGS);
    return (found == PERL_SV_FORMAT ? PERL_SV_SUB : found) == type ? walker_field(walker, 0) : 0;
}

/* Leaves the op in `object`. Returns its type, or -1. */
WALKER_INLINE int perl_load_op(struct walker *walker, __u64 op)
{
    if (!walker_load(walker, op, PERL_STATEMENT_SIZE))
        return -1;
    return (int)(walker_field(walker, PERL_OP_TYPE) & PERL_OP_TYPE_MASK);
}

WALKER_INLINE bool perl_is_statement(const struct perl_walk *walk, int type)
{
    return (__u32)(type - walk->layout.statement_op) <= 1;
}

/* Takes the statement that `object` holds. */
WALKER_INLINE void perl_take_place(struct perl_walk *walk, __u32 line)
{
    struct perl_frame *frame = &walk->frame;
    __u64 sequence = walker_field(&walk->walker, PERL_STATEMENT_SEQUENCE);
    frame->line = line;
    frame->file = walker_field(&walk->walker, PERL_STATEMENT_FILE);
    frame->id = hash_mix(hash_mix(frame->id, frame->statement), frame->file);
    frame->id = hash_mix(frame->id, sequence << 32 | line);
}

/* Leaves the frame with no file if its statement is unknown. */
WALKER_INLINE void perl_take_statement(struct perl_walk *walk)
{
    struct perl_frame *frame = &walk->frame;
    int type = perl_load_op(&walk->walker, frame->statement);
    bool is_eval = frame->kind == RS_PERL_REQUIRE || frame->kind == RS_PERL_EVAL;
    /* The compiler's statement has no type, and speaks of the innermost file or string alone. */
    frame->needs_text = type == 0 && is_eval && !walk->has_passed_eval;
    walk->has_passed_eval |= is_eval;
    frame->file = frame->line = 0;
    if (frame->needs_text || perl_is_statement(walk, type))
        perl_take_place(walk, (__u32)walker_field(&walk->walker, PERL_STATEMENT_LINE));
}

/* The id, so far, of a frame whose statement settles its sub's name. */
WALKER_INLINE __u64 perl_plain_id(const struct perl_frame *frame)
{
    return hash_mix(frame->id, frame->sub);
}

/* A sub whose statement is unknown gets the file of its first one, and no line. */
WALKER_INLINE bool perl_take_sub(struct perl_walk *walk)
{
    struct walker *walker = &walk->walker;
    struct perl_frame *frame = &walk->frame;
    __u64 body = perl_body(walker, frame->sub, PERL_SV_SUB);
    if (!body || !walker_load(walker, body, PERL_SUB_FLAGS + 4))
        return false;
    frame->flags = (__u32)walker_field(walker, PERL_SUB_FLAGS);
    frame->start = frame->flags & PERL_SUB_IS_XS ? 0 : walker_field(walker, PERL_SUB_START);
    frame->name = walker_field(walker, PERL_SUB_NAME);
    frame->stash = walker_field(walker, PERL_SUB_STASH);
    __u32 varies =
        PERL_SUB_IS_XS | PERL_SUB_IS_CLOSURE | PERL_SUB_IS_ANONYMOUS | PERL_SUB_HOLDS_GLOB;
    if (frame->file && !(frame->flags & varies)) {
        frame->id = perl_plain_id(frame);
        return true;
    }
    frame->needs_text =
        (frame->flags & (PERL_SUB_HOLDS_GLOB | PERL_SUB_IS_ANONYMOUS)) == PERL_SUB_HOLDS_GLOB;
    frame->id = hash_mix(hash_mix(frame->id, frame->name), frame->start);
    frame->id = hash_mix(frame->id, (__u32)walker_field(walker, PERL_SUB_SEQUENCE));
    if (!frame->file && perl_is_statement(walk, perl_load_op(walker, frame->start)))
        perl_take_place(walk, 0);
    return true;
}

/* It is never RS_PERL_NO_FRAME. */
WALKER_INLINE __u64 perl_finish_id(__u64 id)
{
    return (id & RS_FRAME_MAX_VALUE) | 1;
}

/* Returns whether the recorder has to be told of the frame. */
WALKER_INLINE bool perl_emit_frame(struct perl_walk *walk)
{
    walk->frame.id = perl_finish_id(walk->frame.id);
    perl_emit(walk, walk->frame.id);
    return walker_needs_note(&walk->walker, walk->frame.id);
}

/*
 * A new context has its type before its sub, and until then has a number or another value there. A
 * sub in a page that cannot be read is neither.
 */
WALKER_INLINE bool perl_is_left_over(struct walker *walker, __u64 sub)
{
    if (sub % 8 || sub < PERL_LOWEST_VALUE)
        return true;
    return walker_load(walker, sub, PERL_SV_SIZE) &&
           (__u8)walker_field(walker, PERL_SV_FLAGS) != PERL_SV_SUB;
}

/* Takes one read. Returns false if that was enough, since the recorder knows the frame. */
WALKER_INLINE bool perl_recognize(struct perl_walk *walk)
{
    struct perl_frame *frame = &walk->frame;
    frame->id = hash_mix(walk->seed, frame->kind);
    perl_take_statement(walk);
    __u64 id = perl_finish_id(perl_plain_id(frame));
    if (!frame->sub || walker_needs_note(&walk->walker, id))
        return true;
    frame->id = id;
    perl_emit(walk, id);
    return false;
}

/* Follows perl_recognize. Returns whether the names and the path are to be found. */
WALKER_INLINE bool perl_identify(struct perl_walk *walk)
{
    struct perl_frame *frame = &walk->frame;
    frame->start = frame->name = 0;
    if (!frame->sub || perl_take_sub(walk))
        return frame->needs_text || perl_emit_frame(walk);
    if (!frame->is_top || !perl_is_left_over(&walk->walker, frame->sub))
        return perl_end(walk, RS_STOP_BAD_FRAME);
    frame->sub = 0;
    perl_emit(walk, RS_PERL_NO_FRAME);
    return false;
}

/* Sets `key` to that of the stash's name, or to 0 if it has none. */
WALKER_INLINE bool perl_find_package(struct perl_walk *walk, __u64 stash, __u64 *key)
{
    struct walker *walker = &walk->walker;
    if (!stash)
        return true;
    __u64 body = perl_body(walker, stash, PERL_SV_HASH);
    if (!body || !(walker_field(walker, PERL_SV_FLAGS) & PERL_SV_HAS_AUX))
        return body != 0;
    __u64 aux = body + PERL_HASH_SIZE;
    if (!walk->layout.stash_name_in_body) {
        aux = walker_field(walker, PERL_SV_BUCKETS);
        if (!walker_load(walker, body + PERL_HASH_MAX, 8))
            return false;
        aux += 8 * (walker_field(walker, 0) + 1);
    }
    if (!walker_load(walker, aux, PERL_AUX_NAME_COUNT + 4))
        return false;
    *key = walker_field(walker, 0);
    /* With several names, it points to a list of them. */
    return !*key || !(__u32)walker_field(walker, PERL_AUX_NAME_COUNT) ||
           walker_read(walker, key, sizeof(*key), *key);
}

/* Returns the size of its text with the zero and the flags, or 0. A key starts with its hash. */
WALKER_INLINE __u32 perl_measure_key(struct perl_walk *walk, __u64 key)
{
    if (!walker_load(&walk->walker, key, PERL_KEY_TEXT))
        return 0;
    __u64 head = walker_field(&walk->walker, 0);
    if (walk->frame.needs_text)
        walk->frame.id = hash_mix(walk->frame.id, head);
    return (__u32)walker_at_most((head >> 32) + 2, RS_PERL_MAX_TEXT);
}

/* A name of which a part cannot be read has no size. */
WALKER_INLINE bool perl_find_names(struct perl_walk *walk)
{
    struct walker *walker = &walk->walker;
    struct perl_frame *frame = &walk->frame;
    frame->name_size = frame->package_size = 0;
    frame->name_key = frame->name;
    frame->package_key = 0;
    if (!frame->name)
        return false;
    __u64 stash = frame->stash;
    if (!(frame->flags & PERL_SUB_HAS_NO_GLOB)) {
        __u64 body = perl_body(walker, frame->name, PERL_SV_GLOB);
        if (!body || !walker_load(walker, body, walk->layout.glob_stash + 8ull))
            return false;
        frame->name_key = walker_field(walker, PERL_GLOB_NAME);
        stash = walker_field(walker, walk->layout.glob_stash);
    }
    if (!perl_find_package(walk, stash, &frame->package_key))
        return false;
    if (frame->package_key)
        frame->package_size = perl_measure_key(walk, frame->package_key);
    if (frame->package_size || !frame->package_key)
        frame->name_size = perl_measure_key(walk, frame->name_key);
    return true;
}

/* Measures the path, which ends at a zero, and returns its hash. */
WALKER_INLINE __u64 perl_measure_path(struct perl_walk *walk)
{
    struct walker *walker = &walk->walker;
    struct perl_frame *frame = &walk->frame;
    __u64 size = RS_PERL_MAX_TEXT;
    if (!walker_load(walker, frame->file, size)) {
        size = walker_at_most(RS_COPY_PAGE - frame->file % RS_COPY_PAGE, RS_PERL_MAX_TEXT);
        if (!walker_load(walker, frame->file, size))
            return 0;
    }
    __u64 hash = 0;
    __u64 at = 0;
    for (__u64 zeros = 0; !zeros && at < RS_PERL_MAX_TEXT; at += 8) {
        __u64 word = walker_field(walker, at);
        /* The lowest bit of `zeros` is in the first byte that is zero. */
        zeros = (word - 0x0101010101010101ull) & ~word & 0x8080808080808080ull;
        hash = hash_mix(hash, word & (zeros ^ (zeros - 1)));
    }
    frame->file_size = (__u32)(at < size ? at : size);
    return hash;
}

/* Follows perl_find_names. Returns whether the recorder has to be told of the frame. */
WALKER_INLINE bool perl_find_path(struct perl_walk *walk)
{
    struct walker *walker = &walk->walker;
    struct perl_frame *frame = &walk->frame;
    /* Without threads, a statement has the file's glob in place of its path. */
    if (frame->file && !walk->layout.thread_key) {
        __u64 body = perl_body(walker, frame->file, PERL_SV_GLOB);
        __u64 key = walker_word_at(walker, body + PERL_GLOB_NAME);
        frame->file = key ? key + PERL_KEY_TEXT + PERL_FILE_GLOB_PREFIX : 0;
    }
    frame->file_size = 0;
    __u64 hash = frame->file ? perl_measure_path(walk) : 0;
    if (!frame->needs_text)
        return true;
    frame->id = hash_mix(frame->id, hash);
    return perl_emit_frame(walk);
}

/* The line of the sub's first statement, or 0. A method of a class has one op before that. */
WALKER_INLINE __u32 perl_first_line(struct perl_walk *walk)
{
    struct walker *walker = &walk->walker;
    int type = walk->frame.start ? perl_load_op(walker, walk->frame.start) : -1;
    if (type >= 0 && !perl_is_statement(walk, type))
        type = perl_load_op(walker, walker_field(walker, 0));
    return perl_is_statement(walk, type) ? (__u32)walker_field(walker, PERL_STATEMENT_LINE) : 0;
}

WALKER_INLINE bool perl_describe(struct perl_walk *walk)
{
    struct walker *walker = &walk->walker;
    const struct perl_frame *frame = &walk->frame;
    bool is_lexical = frame->kind == RS_PERL_SUB && frame->flags & PERL_SUB_IS_LEXICAL;
    walker_begin_note(walker);
    walker_note_word(walker, frame->id);
    walker_note_word(walker, is_lexical ? RS_PERL_LEXICAL_SUB : frame->kind);
    walker_note_word(walker, frame->line);
    walker_note_word(walker, perl_first_line(walk));
    walker_note_part(walker, frame->name_key + PERL_KEY_TEXT, frame->name_size);
    walker_note_part(walker, frame->package_key + PERL_KEY_TEXT, frame->package_size);
    walker_note_part(walker, frame->file, frame->file_size);
    walker_send_note(walker, frame->id);
    return true;
}
