/*
 * The walk over the CRuby frames of one thread, or of the fiber that it runs. See
 * abi/runtimes/walker.h.
 *
 * Each call of the interpreter's rb_vm_exec runs frames up to one that is flagged as its last, so
 * those make a group. A frame leads to its scope, its method's entry, and the definition.
 * That has a serial number which is never used again, so an id outlives no code. Code outside any
 * method has no such number, and its id covers its label and its file's name instead.
 */
#pragma once

#include "abi/runtimes/ruby/notes.h"
#include "abi/runtimes/thread_block_walk.h"

#define RUBY_MAX_STEPS 16384

#define RUBY_CONTEXT_STACK 0
#define RUBY_CONTEXT_WORDS 8
#define RUBY_CONTEXT_FRAME 16
#define RUBY_CONTEXT_TAG 24
#define RUBY_CONTEXT_THREAD 48
#define RUBY_MACHINE_STACK_SIZE 16 /* from `context_machine_stack`, which has its top */
#define RUBY_MAX_STACK_WORDS (1ull << 32)

#define RUBY_FRAME_PC 0
#define RUBY_FRAME_CODE 16
#define RUBY_FRAME_SCOPE 32
#define RUBY_FRAME_READ 40

/* A scope's last three words are its entry, the scope around it, and its flags. */
#define RUBY_SCOPE_SIZE 24
#define RUBY_SCOPE_IS_OUTERMOST 0x02
#define RUBY_SCOPE_ENDS_CALL 0x20
#define RUBY_KIND(flags) ((flags) & 0x7fff0001)
#define RUBY_KIND_METHOD 0x11110001
#define RUBY_KIND_BLOCK 0x22220001
#define RUBY_KIND_CLASS 0x33330001
#define RUBY_KIND_TOP 0x44440001
#define RUBY_KIND_C_METHOD 0x55550001
#define RUBY_KIND_C_BLOCK 0x66660001
#define RUBY_KIND_EVAL 0x77770001
#define RUBY_KIND_RESCUE 0x78880001
#define RUBY_KIND_DUMMY 0x79990001

#define RUBY_SPECIAL_VARIABLES_ENTRY 8
#define RUBY_ENTRY_DEFINITION 16
#define RUBY_ENTRY_OWNER 32
#define RUBY_DEFINITION_CODE 8
#define RUBY_DEFINITION_NAME 32
#define RUBY_DEFINITION_SERIAL 40
#define RUBY_DEFINITION_READ 48

#define RUBY_HASHED_TEXT 64u

WALKER_INLINE __u64 ruby_slot_key(const struct ruby_walk *walk)
{
    return hash_mix(walk->walker.image, RS_FRAME_ruby);
}

/* A stripped file does not say which variable has the context, so each is tried until one has. */
WALKER_INLINE void ruby_begin(struct ruby_walk *walk)
{
    walk->block = walker_thread_block(&walk->walker, &walk->layout.block);
    walk->phase = walk->block ? RUBY_SEARCHING : RUBY_DONE;
    walk->shapes = 0;
    walk->frames = walk->skips_frame = walk->has_read_frame = 0;
    window_begin(&walk->frames_window);
    window_begin(&walk->scopes);
    window_begin(&walk->entries);
    window_begin(&walk->definitions);
    __u64 remembered = walker_recall(&walk->walker, ruby_slot_key(walk));
    if (remembered)
        walk->layout.slot = (__u16)(remembered - 1);
    walk->slot = walk->layout.slot == RS_RUBY_UNKNOWN_SLOT ? 0 : walk->layout.slot;
}

/* Threads and fibers change their context a little before they change their stack. */
WALKER_INLINE bool ruby_is_on_other_stack(struct ruby_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u64 top = walker_field(walker, walk->layout.context_machine_stack);
    __u64 size = walker_field(walker, walk->layout.context_machine_stack + RUBY_MACHINE_STACK_SIZE);
    /* The tag is known to be on the context's stack, and so vouches for the two fields. */
    return top - walker_field(walker, RUBY_CONTEXT_TAG) < size &&
           top - walker_register(walker, RS_REG_SP) >= size;
}

WALKER_INLINE bool ruby_search(struct ruby_walk *walk)
{
    struct walker *walker = &walk->walker;
    const struct rs_ruby *ruby = &walk->layout;
    __u64 context = walker_word_at(walker, walk->block + walk->slot);
    walk->slot += 8;
    if (ruby->slot != RS_RUBY_UNKNOWN_SLOT || walk->slot >= ruby->block.size)
        walk->phase = RUBY_DONE;
    if (!walker_load(walker, context, ruby->context_machine_stack + RUBY_MACHINE_STACK_SIZE + 8ull))
        return false;
    __u64 stack = walker_field(walker, RUBY_CONTEXT_STACK);
    __u64 words = walker_field(walker, RUBY_CONTEXT_WORDS);
    walk->frame = walker_field(walker, RUBY_CONTEXT_FRAME);
    walk->thread = walker_field(walker, RUBY_CONTEXT_THREAD);
    walk->end = stack + words * 8;
    if (words >= RUBY_MAX_STACK_WORDS || walk->frame - stack >= words * 8 ||
        (walk->end - walk->frame) % ruby->frame_size != 0)
        return false;
    __u32 phase = ruby_is_on_other_stack(walk) ? RUBY_DONE : RUBY_AT_FRAME;
    if (ruby->slot == RS_RUBY_UNKNOWN_SLOT) {
        if (walker_word_at(walker, walk->thread + ruby->thread_context) != context)
            return false;
        walker_remember(walker, ruby_slot_key(walk), walk->slot - 8 + 1);
    }
    walk->phase = phase;
    return true;
}

/* Gives the scope's kind, or 0. */
WALKER_INLINE __u32 ruby_load_scope(struct ruby_walk *walk, __u64 scope)
{
    struct walker *walker = &walk->walker;
    if (!window_load(walker, &walk->scopes, scope + 8 - RUBY_SCOPE_SIZE, RUBY_SCOPE_SIZE,
                     RUBY_SCOPE_SIZE))
        return 0;
    walk->scope_entry = walker_field(walker, 0);
    walk->scope_outer = walker_field(walker, 8) & -4ull;
    walk->scope_flags = (__u32)walker_field(walker, 16);
    return RUBY_KIND(walk->scope_flags);
}

WALKER_INLINE bool ruby_is_shown(__u32 kind)
{
    return kind == RUBY_KIND_METHOD || kind == RUBY_KIND_C_METHOD || kind == RUBY_KIND_BLOCK ||
           kind == RUBY_KIND_TOP || kind == RUBY_KIND_EVAL || kind == RUBY_KIND_CLASS ||
           kind == RUBY_KIND_RESCUE;
}

/* Frames after the last call of the interpreter are methods in C, which C code has called. */
WALKER_INLINE bool ruby_end(struct ruby_walk *walk, enum rs_stop stop)
{
    walker_close_group(&walk->walker, stop == RS_STOP_WHOLE ? RS_ANCHOR_AT_ROOT
                                                            : RS_ANCHOR_IN_LOOP(RS_FRAME_ruby));
    walk->walker.stop = stop;
    walk->phase = RUBY_DONE;
    return false;
}

WALKER_INLINE void ruby_end_frame(struct ruby_walk *walk)
{
    if (walk->ends_group)
        walker_close_group(&walk->walker, RS_ANCHOR_IN_LOOP(RS_FRAME_ruby));
}

/* Returns whether the frame is one that Ruby's own backtraces have. */
WALKER_INLINE bool ruby_take_frame(struct ruby_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u64 frame = walk->frame;
    if (frame >= walk->end)
        return ruby_end(walk, RS_STOP_WHOLE);
    if (walk->frames >= RS_MAX_USER_FRAMES || !walker_has_room(walker, 1))
        return ruby_end(walk, RS_STOP_TOO_DEEP);
    walk->frame += walk->layout.frame_size;
    /* At the program's end, the context outlives its stack. */
    if (!window_load(walker, &walk->frames_window, frame, RUBY_FRAME_READ, RUBY_FRAME_READ))
        return ruby_end(walk, walk->has_read_frame ? RS_STOP_UNREADABLE : RS_STOP_WHOLE);
    walk->has_read_frame = true;
    walk->pc = walker_field(walker, RUBY_FRAME_PC);
    walk->code = walker_field(walker, RUBY_FRAME_CODE);
    __u32 kind = ruby_load_scope(walk, walker_field(walker, RUBY_FRAME_SCOPE));
    /* A top frame with no pc is the one in which an extension is loaded. */
    if (kind == RUBY_KIND_DUMMY || kind == RUBY_KIND_C_BLOCK ||
        (kind == RUBY_KIND_TOP && !walk->pc))
        return false;
    if (!ruby_is_shown(kind))
        return ruby_end(walk, RS_STOP_BAD_FRAME);
    walk->ends_group = walk->scope_flags & RUBY_SCOPE_ENDS_CALL;
    bool is_skipped = walk->skips_frame;
    walk->skips_frame = kind == RUBY_KIND_RESCUE;
    if (is_skipped) {
        walker_open_group(walker);
        ruby_end_frame(walk);
        return false;
    }
    if (kind == RUBY_KIND_C_METHOD)
        walk->code = walk->pc = 0;
    walk->is_in_method = true;
    walk->phase = RUBY_AT_SCOPE;
    return true;
}

WALKER_INLINE bool ruby_emit(struct ruby_walk *walk, __u64 id)
{
    struct walker *walker = &walk->walker;
    walk->id = id >> (64 - RS_FRAME_VALUE_BITS);
    walker_open_group(walker);
    walker_emit(walker, RS_FRAME(RS_FRAME_ruby, 1, walk->id));
    ruby_end_frame(walk);
    walk->frames++;
    walk->phase = walk->id && walker_needs_note(walker, walk->id) ? RUBY_AT_NOTE : RUBY_AT_FRAME;
    return false;
}

/* A block's method is that of a scope around it. Each turn looks in one scope. */
WALKER_INLINE bool ruby_take_scope(struct ruby_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u64 flags = 0;
    if (window_load(walker, &walk->entries, walk->scope_entry, RUBY_OBJECT_SIZE, RUBY_OBJECT_SIZE))
        flags = walker_field(walker, 0);
    if (walk->scope_entry & 7 || RUBY_TYPE(flags) == RUBY_MOVED)
        flags = ruby_load_object(walker, &walk->scope_entry);
    if (RUBY_INNER_TYPE(flags) == RUBY_SPECIAL_VARIABLES) {
        walk->scope_entry = walker_field(walker, RUBY_SPECIAL_VARIABLES_ENTRY);
        flags = ruby_load_object(walker, &walk->scope_entry);
    }
    if (walk->scope_entry && RUBY_TYPE(flags) != RUBY_INNER)
        return ruby_emit(walk, 0);
    walk->id = hash_mix(hash_mix(walker->image, walk->code), walk->pc);
    if (RUBY_INNER_TYPE(flags) != RUBY_METHOD_ENTRY) {
        if (RUBY_KIND(walk->scope_flags) == RUBY_KIND_EVAL)
            walk->is_in_method = false;
        if (walk->scope_flags & RUBY_SCOPE_IS_OUTERMOST) {
            walk->owner = 0;
            walk->phase = RUBY_AT_CODE;
        } else if (!(ruby_load_scope(walk, walk->scope_outer) & 1)) {
            return ruby_emit(walk, 0);
        }
        return false;
    }
    walk->owner = walker_field(walker, RUBY_ENTRY_OWNER);
    __u64 definition = walker_field(walker, RUBY_ENTRY_DEFINITION);
    if (!window_load(walker, &walk->definitions, definition, RUBY_DEFINITION_READ,
                     RUBY_DEFINITION_READ))
        return ruby_emit(walk, 0);
    walk->method_code = walker_field(walker, RUBY_DEFINITION_CODE);
    walk->method_name = walker_field(walker, RUBY_DEFINITION_NAME);
    walk->id = hash_mix(hash_mix(walk->id, walk->owner), definition);
    walk->id = hash_mix(hash_mix(walk->id, walk->method_name),
                        walker_field(walker, RUBY_DEFINITION_SERIAL));
    if (walk->is_in_method)
        return ruby_emit(walk, walk->id);
    walk->phase = RUBY_AT_CODE;
    return false;
}

/* Adds the end of `text` to the id, and the line that its code starts on. */
WALKER_INLINE bool ruby_hash_text(struct ruby_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u64 size = walker_at_most(walk->text_size, RUBY_HASHED_TEXT);
    __builtin_memset(walker->object, 0, RUBY_HASHED_TEXT);
    /* A text in a page that is not resident is part of a file, which does not change. */
    if (size && !walker_load(walker, walk->text + walk->text_size - size, size))
        walk->id = hash_mix(walk->id, walk->text);
    walk->id = hash_mix(walk->id, walk->text_size << 32 | walk->first_line);
    for (__u64 at = 0; at < RUBY_HASHED_TEXT; at += 8)
        walk->id = hash_mix(walk->id, walker_field(walker, at));
    return true;
}

WALKER_INLINE bool ruby_emit_hashed(struct ruby_walk *walk)
{
    return ruby_emit(walk, walk->id);
}

WALKER_INLINE bool ruby_advance(struct ruby_walk *walk)
{
    return (walk->phase == RUBY_AT_SCOPE || ruby_take_frame(walk)) && ruby_take_scope(walk);
}

WALKER_STEP(ruby, ruby_search)
WALKER_STEP(ruby, ruby_advance)
WALKER_STEP(ruby, ruby_hash_text)
WALKER_STEP(ruby, ruby_emit_hashed)

WALKER_INLINE bool ruby_hash_code(struct ruby_walk *walk)
{
    if (!WALKER_CALL(walk, ruby_take_code))
        return false;
    walk->value = walk->label;
    if (!WALKER_CALL(walk, ruby_find_text))
        return false;
    WALKER_CALL(walk, ruby_hash_text);
    walk->value = walk->path;
    return WALKER_CALL(walk, ruby_find_text) && WALKER_CALL(walk, ruby_hash_text);
}

WALKER_INLINE bool ruby_turn(struct ruby_walk *walk)
{
    __u32 phase = walk->phase;
    if (phase == RUBY_AT_FRAME || phase == RUBY_AT_SCOPE) {
        WALKER_CALL(walk, ruby_advance);
    } else if (phase == RUBY_AT_CODE) {
        if (!ruby_hash_code(walk))
            walk->id = 0;
        WALKER_CALL(walk, ruby_emit_hashed);
    } else if (phase == RUBY_AT_NOTE) {
        ruby_begin_note(walk);
    } else if (phase == RUBY_AT_CLASS || phase == RUBY_AT_VARIABLE) {
        ruby_continue_note(walk);
    } else if (phase == RUBY_SEARCHING) {
        WALKER_CALL(walk, ruby_search);
    }
    return phase == RUBY_DONE;
}
