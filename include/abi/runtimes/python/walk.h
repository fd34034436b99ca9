/* The walk over one thread's CPython frames. See abi/runtimes/walker.h. */
#pragma once

#include "abi/runtimes/walker.h"

#define PYTHON_MAX_STEPS 8192

/* These are the same in every version, except in free-threaded builds. */
#define PYTHON_TYPE_OFFSET 8
#define PYTHON_LENGTH_OFFSET 16
#define PYTHON_TEXT_HASH_OFFSET 24
#define PYTHON_TEXT_STATE_OFFSET 32
#define PYTHON_BYTES_DATA_OFFSET 32
#define PYTHON_FIRST_ENTRY_OWNER 3

enum python_phase {
    PYTHON_SEARCHING,
    PYTHON_WALKING,
    PYTHON_PLACING,
    PYTHON_DONE,
};

struct python_walk {
    struct walker walker;
    struct rs_python layout;
    __u64 interpreter;
    __u64 thread;
    __u64 cframe;
    __u64 frame;
    __u64 entry;
    __u32 phase;
    __u32 has_left; /* the thread was a remembered one, and the search is still to come */
    /* The code object in hand. */
    __u64 code;
    __u64 id;
    __u64 parts[3];
    __u32 first_line;
    __u32 instruction;
};

/* `thread_id` is the thread pointer, which is at or near pthread_self(). */
WALKER_INLINE void python_remember_thread(struct python_walk *walk, __u64 thread_id, __u64 thread)
{
    walker_remember(&walk->walker, thread_id ^ walk->walker.image, thread);
}

WALKER_INLINE void python_begin(struct python_walk *walk)
{
    struct walker *walker = &walk->walker;
    walk->interpreter = walker_word_at(walker, walk->layout.interpreters);
    walk->thread = walker_recall(walker, walker->thread_pointer ^ walker->image);
    walk->has_left = walk->thread != 0;
    walk->phase = PYTHON_SEARCHING;
}

/* A thread may have a state in each interpreter; one that runs nothing is passed over. */
WALKER_INLINE bool python_search(struct python_walk *walk)
{
    const struct rs_python *python = &walk->layout;
    __u64 thread = walk->thread;
    if (!thread) {
        walk->phase = walk->interpreter ? PYTHON_SEARCHING : PYTHON_DONE;
        walk->thread =
            walker_word_at(&walk->walker, walk->interpreter + python->interpreter_threads);
        walk->interpreter =
            walker_word_at(&walk->walker, walk->interpreter + python->interpreter_next);
        return false;
    }
    bool was_remembered = walk->has_left;
    walk->has_left = false;
    walk->thread = 0;
    if (!walker_load(&walk->walker, thread, python->thread_id + 8ull))
        return false;
    __u64 thread_id = walker_field(&walk->walker, python->thread_id);
    if (walk->walker.thread_pointer - thread_id <= RS_THREAD_SELF_REACH)
        thread_id = walk->walker.thread_pointer;
    walk->thread = was_remembered ? 0 : walker_field(&walk->walker, python->thread_next);
    walk->frame = walk->cframe = walker_field(&walk->walker, python->thread_frame);
    if (!was_remembered)
        python_remember_thread(walk, thread_id, thread);
    if (thread_id != walk->walker.thread_pointer)
        return false;
    if (python->cframe_frame != RS_PYTHON_ABSENT)
        walk->frame = walker_word_at(&walk->walker, walk->cframe + python->cframe_frame);
    if (walk->frame)
        walk->phase = PYTHON_WALKING;
    return walk->frame != 0;
}

/* Code is freed and its place used again, so the id covers more than the address. */
WALKER_INLINE bool python_identify(struct python_walk *walk, __u64 code)
{
    const struct rs_python *python = &walk->layout;
    if (!walker_load(&walk->walker, code, python->code_lines + 8ull) ||
        walker_field(&walk->walker, PYTHON_TYPE_OFFSET) != python->code_type)
        return false;
    walk->parts[0] = walker_field(&walk->walker, python->code_name);
    walk->parts[1] = walker_field(&walk->walker, python->code_file);
    walk->parts[2] = walker_field(&walk->walker, python->code_lines);
    walk->first_line = (__u32)walker_field(&walk->walker, python->code_first_line);
    __u64 hash = hash_mix(walk->walker.image, code);
    hash =
        hash_mix(hash, walker_field(&walk->walker, PYTHON_LENGTH_OFFSET) << 32 | walk->first_line);
    for (int i = 0; i < 3; i++)
        hash = hash_mix(hash, walk->parts[i]);
    if (!walker_load(&walk->walker, walk->parts[0], python->text_ascii_data + 8ull))
        return false;
    hash = hash_mix(hash, walker_field(&walk->walker, PYTHON_LENGTH_OFFSET));
    hash = hash_mix(hash, walker_field(&walk->walker, PYTHON_TEXT_HASH_OFFSET));
    hash = hash_mix(hash, walker_field(&walk->walker, python->text_ascii_data));
    walk->id = hash_mix(hash, 0) >> (64 - RS_PYTHON_ID_BITS);
    return true;
}

WALKER_INLINE void python_give_up(struct python_walk *walk)
{
    python_remember_thread(walk, walk->walker.thread_pointer, 0);
    walk->walker.stop = RS_STOP_BAD_FRAME;
    walk->phase = PYTHON_DONE;
}

/* Returns whether python_take_code is to follow. */
WALKER_INLINE bool python_take_frame(struct python_walk *walk)
{
    const struct rs_python *python = &walk->layout;
    __u64 frame = walk->frame;
    if (!walker_load(&walk->walker, frame, python->frame_owner + 1ull)) {
        python_give_up(walk);
        return false;
    }
    walk->frame = walker_field(&walk->walker, python->frame_previous);
    if ((__u8)walker_field(&walk->walker, python->frame_owner) >= PYTHON_FIRST_ENTRY_OWNER) {
        walk->entry = frame;
        walk->phase = PYTHON_PLACING;
        return false;
    }
    /* The low bits may be a tag. */
    walk->code = walker_field(&walk->walker, python->frame_code) & -8ull;
    __u64 instruction = (walker_field(&walk->walker, python->frame_instruction) - walk->code -
                         python->code_instructions) /
                        2;
    walk->instruction = instruction < RS_PYTHON_MAX_INSTRUCTION ? (__u32)instruction : 0;
    if (python->frame_is_entry != RS_PYTHON_ABSENT &&
        (__u8)walker_field(&walk->walker, python->frame_is_entry)) {
        /* Without its address on the C stack, the group would land at the wrong native frame. */
        if (!walk->cframe) {
            python_give_up(walk);
            return false;
        }
        walk->entry = walk->cframe;
        walk->cframe = walker_word_at(&walk->walker, walk->cframe + python->cframe_previous);
        walk->phase = PYTHON_PLACING;
    }
    /* Past the limit, it only goes on to find where the frames so far belong. */
    return walker_has_room(&walk->walker, 2);
}

/* Returns whether it emitted a frame whose code the recorder has to be told of. */
WALKER_INLINE bool python_take_code(struct python_walk *walk)
{
    struct walker *walker = &walk->walker;
    if (!python_identify(walk, walk->code)) {
        python_give_up(walk);
        return false;
    }
    walker_open_group(walker);
    __u64 value = walk->id << RS_PYTHON_INSTRUCTION_BITS;
    if (walk->instruction >> RS_PYTHON_INSTRUCTION_BITS) {
        walker_emit(walker, RS_FRAME(RS_FRAME_python, 2, value));
        walker_emit(walker, walk->instruction);
    } else {
        walker_emit(walker, RS_FRAME(RS_FRAME_python, 1, value | walk->instruction));
    }
    return walker_needs_note(walker, walk->id);
}

WALKER_INLINE bool python_place(struct python_walk *walk)
{
    struct walker *walker = &walk->walker;
    if (!walker_seek_native(walker, walk->entry))
        return false;
    walker_close_group(walker, RS_ANCHOR(walker->native, walk->entry));
    walk->phase = walk->frame && walker->stop == RS_STOP_WHOLE ? PYTHON_WALKING : PYTHON_DONE;
    return true;
}

WALKER_INLINE void python_describe_text(struct python_walk *walk, __u64 text)
{
    struct walker *walker = &walk->walker;
    walker_load(walker, text, PYTHON_TEXT_STATE_OFFSET + 8);
    /* Bits 2 to 4 are the width, 5 says that the characters follow, and 6 that they are ASCII. */
    __u64 state = walker_field(walker, PYTHON_TEXT_STATE_OFFSET);
    __u64 size = walker_field(walker, PYTHON_LENGTH_OFFSET) * (state >> 2 & 7) * (state >> 5 & 1);
    __u64 header = walk->layout.text_ascii_data;
    header += state & 64 ? 0 : walk->layout.frame_is_entry != RS_PYTHON_ABSENT ? 24 : 16;
    walker_note_word(walker, state >> 2 & 7);
    walker_note_part(walker, text + header, size < RS_PYTHON_MAX_TEXT ? size : RS_PYTHON_MAX_TEXT);
}

WALKER_INLINE bool python_describe(struct python_walk *walk)
{
    struct walker *walker = &walk->walker;
    walker_begin_note(walker);
    walker_note_word(walker, walk->id);
    walker_note_word(walker, walk->first_line);
    python_describe_text(walk, walk->parts[0]);
    python_describe_text(walk, walk->parts[1]);
    walker_note_part(walker, walk->parts[2] + PYTHON_BYTES_DATA_OFFSET,
                     walker_word_at(walker, walk->parts[2] + PYTHON_LENGTH_OFFSET));
    walker_send_note(walker, walk->id);
    return true;
}

WALKER_STEP(python, python_search)
WALKER_STEP(python, python_place)
WALKER_STEP(python, python_take_frame)
WALKER_STEP(python, python_take_code)
WALKER_STEP(python, python_describe)

WALKER_INLINE bool python_turn(struct python_walk *walk)
{
    __u32 phase = walk->phase;
    if (phase == PYTHON_DONE)
        return true;
    if (phase == PYTHON_SEARCHING)
        WALKER_CALL(walk, python_search);
    else if (phase == PYTHON_PLACING)
        WALKER_CALL(walk, python_place);
    else if (WALKER_CALL(walk, python_take_frame) && WALKER_CALL(walk, python_take_code))
        WALKER_CALL(walk, python_describe);
    return false;
}
