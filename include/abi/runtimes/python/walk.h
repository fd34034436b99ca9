/*
 * The walk over one thread's CPython frames. After python_begin, call the step of each phase until
 * that is PYTHON_DONE, and then python_end.
 *
 * It meets the world only through the functions declared here, which the including file defines.
 * So the same source runs in the kernel, for the current thread, and in the recorder, for one that
 * sleeps. All that it reads may be garbage.
 */
#pragma once

#include <stdbool.h>

#include "abi/record.h"

#define PYTHON_MAX_STEPS 8192
#define PYTHON_WORDS_A_FRAME 3 /* at most: its own two, and an anchor */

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
    struct rs_python python;
    __u64 image;     /* as in rs_stack_event */
    __u64 thread_id; /* the thread pointer, which is at or near pthread_self() */
    __u64 interpreter;
    __u64 thread;
    __u64 cframe;
    __u64 frame;
    __u64 entry;
    __u32 phase;
    __u32 stop;
    __u32 count; /* of words */
    __u32 room;
    __u32 anchor;   /* how many words there were once the open group had its anchor; or 0 */
    __u32 native;   /* the native frame that the next entry is tried against */
    __u32 has_left; /* the thread was a remembered one, and the search is still to come */
    /* The code object in hand. */
    __u64 code;
    __u64 id;
    __u64 parts[3];
    __u32 first_line;
    __u32 instruction;
    __u8 object[RS_PYTHON_OBJECT_SIZE + 8];
};

#define PYTHON_INLINE static inline __attribute__((always_inline))

/* Reads into walk->object. */
static bool python_load(struct python_walk *walk, __u64 address, __u64 size);
static __u64 python_field(const struct python_walk *walk, __u64 offset);
/* Reads into a description's bytes. */
static bool python_copy(struct rs_python_code *code, __u64 offset, __u64 address, __u64 size);
/* Sets the word of this number, which is at most walk->count. */
static void python_put(struct python_walk *walk, __u32 number, __u64 word);
static void python_remember_thread(struct python_walk *walk, __u64 thread_id, __u64 thread);
/* Whether the search for the native frame that holds walk->entry ends at walk->native. */
static bool python_is_placed(struct python_walk *walk);

PYTHON_INLINE __u64 python_word_at(struct python_walk *walk, __u64 address)
{
    return python_load(walk, address, 8) ? python_field(walk, 0) : 0;
}

PYTHON_INLINE __u64 python_mix(__u64 hash, __u64 value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15ull;
    return hash ^ hash >> 29;
}

/* `thread` is the state that was remembered for it, or 0. */
PYTHON_INLINE void python_begin(struct python_walk *walk, __u64 thread_id, __u64 thread, __u32 room)
{
    walk->thread_id = thread_id;
    walk->interpreter = python_word_at(walk, walk->python.interpreters);
    walk->thread = thread;
    walk->has_left = thread != 0;
    walk->phase = PYTHON_SEARCHING;
    walk->stop = RS_STOP_WHOLE;
    walk->count = walk->native = walk->anchor = 0;
    walk->room = room;
}

/* A thread may have a state in each interpreter; one that runs nothing is passed over. */
PYTHON_INLINE void python_search(struct python_walk *walk)
{
    const struct rs_python *python = &walk->python;
    __u64 thread = walk->thread;
    if (!thread) {
        walk->phase = walk->interpreter ? PYTHON_SEARCHING : PYTHON_DONE;
        walk->thread = python_word_at(walk, walk->interpreter + python->interpreter_threads);
        walk->interpreter = python_word_at(walk, walk->interpreter + python->interpreter_next);
        return;
    }
    bool was_remembered = walk->has_left;
    walk->has_left = false;
    walk->thread = 0;
    if (!python_load(walk, thread, python->thread_id + 8ull))
        return;
    __u64 thread_id = python_field(walk, python->thread_id);
    if (walk->thread_id - thread_id <= RS_THREAD_SELF_REACH)
        thread_id = walk->thread_id;
    walk->thread = was_remembered ? 0 : python_field(walk, python->thread_next);
    walk->frame = walk->cframe = python_field(walk, python->thread_frame);
    if (!was_remembered)
        python_remember_thread(walk, thread_id, thread);
    if (thread_id != walk->thread_id)
        return;
    if (python->cframe_frame != RS_PYTHON_ABSENT)
        walk->frame = python_word_at(walk, walk->cframe + python->cframe_frame);
    if (walk->frame)
        walk->phase = PYTHON_WALKING;
}

/* Code is freed and its place used again, so the id covers more than the address. */
PYTHON_INLINE bool python_identify(struct python_walk *walk, __u64 code)
{
    const struct rs_python *python = &walk->python;
    if (!python_load(walk, code, python->code_lines + 8ull) ||
        python_field(walk, PYTHON_TYPE_OFFSET) != python->code_type)
        return false;
    walk->parts[0] = python_field(walk, python->code_name);
    walk->parts[1] = python_field(walk, python->code_file);
    walk->parts[2] = python_field(walk, python->code_lines);
    walk->first_line = (__u32)python_field(walk, python->code_first_line);
    __u64 hash = python_mix(walk->image, code);
    hash = python_mix(hash, python_field(walk, PYTHON_LENGTH_OFFSET) << 32 | walk->first_line);
    for (int i = 0; i < 3; i++)
        hash = python_mix(hash, walk->parts[i]);
    if (!python_load(walk, walk->parts[0], python->text_ascii_data + 8ull))
        return false;
    hash = python_mix(hash, python_field(walk, PYTHON_LENGTH_OFFSET));
    hash = python_mix(hash, python_field(walk, PYTHON_TEXT_HASH_OFFSET));
    hash = python_mix(hash, python_field(walk, python->text_ascii_data));
    walk->id = python_mix(hash, 0) >> (64 - RS_PYTHON_ID_BITS);
    return true;
}

PYTHON_INLINE void python_give_up(struct python_walk *walk)
{
    python_remember_thread(walk, walk->thread_id, 0);
    walk->stop = RS_STOP_BAD_FRAME;
    walk->phase = PYTHON_DONE;
}

/* Returns whether python_take_code is to follow. */
PYTHON_INLINE bool python_take_frame(struct python_walk *walk)
{
    const struct rs_python *python = &walk->python;
    __u64 frame = walk->frame;
    if (!python_load(walk, frame, python->frame_owner + 1ull)) {
        python_give_up(walk);
        return false;
    }
    walk->frame = python_field(walk, python->frame_previous);
    if ((__u8)python_field(walk, python->frame_owner) >= PYTHON_FIRST_ENTRY_OWNER) {
        walk->entry = frame;
        walk->phase = PYTHON_PLACING;
        return false;
    }
    /* The low bits may be a tag. */
    walk->code = python_field(walk, python->frame_code) & -8ull;
    __u64 instruction =
        (python_field(walk, python->frame_instruction) - walk->code - python->code_instructions) /
        2;
    walk->instruction = instruction < RS_PYTHON_MAX_INSTRUCTION ? (__u32)instruction : 0;
    if (python->frame_is_entry != RS_PYTHON_ABSENT &&
        (__u8)python_field(walk, python->frame_is_entry)) {
        /* Without its address on the C stack, the group would land at the wrong native frame. */
        if (!walk->cframe) {
            python_give_up(walk);
            return false;
        }
        walk->entry = walk->cframe;
        walk->cframe = python_word_at(walk, walk->cframe + python->cframe_previous);
        walk->phase = PYTHON_PLACING;
    }
    /* Past the limit, it only goes on to find where the frames so far belong. */
    if (walk->count + PYTHON_WORDS_A_FRAME > walk->room)
        walk->stop = RS_STOP_TOO_DEEP;
    return walk->stop == RS_STOP_WHOLE;
}

PYTHON_INLINE void python_emit(struct python_walk *walk, __u64 word)
{
    python_put(walk, walk->count++, word);
}

/* Returns whether it emitted the frame. The recorder must then have a description of the code. */
PYTHON_INLINE bool python_take_code(struct python_walk *walk)
{
    if (!python_identify(walk, walk->code)) {
        python_give_up(walk);
        return false;
    }
    if (!walk->anchor) {
        python_emit(walk, RS_ANCHOR_UNPLACED);
        walk->anchor = walk->count;
    }
    __u64 value = walk->id << RS_PYTHON_INSTRUCTION_BITS;
    if (walk->instruction >> RS_PYTHON_INSTRUCTION_BITS) {
        python_emit(walk, RS_FRAME(RS_FRAME_python, 2, value));
        python_emit(walk, walk->instruction);
    } else {
        python_emit(walk, RS_FRAME(RS_FRAME_python, 1, value | walk->instruction));
    }
    return true;
}

PYTHON_INLINE void python_place(struct python_walk *walk)
{
    if (!python_is_placed(walk)) {
        walk->native++;
        return;
    }
    if (walk->anchor)
        python_put(walk, walk->anchor - 1, RS_ANCHOR(walk->native, walk->entry));
    walk->anchor = 0;
    walk->phase = walk->frame && walk->stop == RS_STOP_WHOLE ? PYTHON_WALKING : PYTHON_DONE;
}

/* Returns why the walk ended. */
PYTHON_INLINE enum rs_stop python_end(const struct python_walk *walk)
{
    bool is_midway = walk->phase == PYTHON_WALKING || walk->phase == PYTHON_PLACING;
    return is_midway ? RS_STOP_TOO_DEEP : (enum rs_stop)walk->stop;
}

/* Returns the bytes that it added at `offset`. */
PYTHON_INLINE __u64 python_describe_text(struct python_walk *walk, struct rs_python_code *code,
                                         int part, __u64 offset)
{
    code->sizes[part] = 0;
    code->widths[part] = 1;
    if (!python_load(walk, walk->parts[part], PYTHON_TEXT_STATE_OFFSET + 8))
        return 0;
    /* Bits 2 to 4 are the width, 5 says that the characters follow, and 6 that they are ASCII. */
    __u64 state = python_field(walk, PYTHON_TEXT_STATE_OFFSET);
    __u64 size = python_field(walk, PYTHON_LENGTH_OFFSET) * (state >> 2 & 7);
    __u64 header = walk->python.text_ascii_data;
    header += state & 64 ? 0 : walk->python.frame_is_entry != RS_PYTHON_ABSENT ? 24 : 16;
    size = size < RS_PYTHON_MAX_TEXT ? size : RS_PYTHON_MAX_TEXT;
    if (!(state & 32) || !python_copy(code, offset, walk->parts[part] + header, size))
        return 0;
    code->widths[part] = state >> 2 & 7;
    return code->sizes[part] = (__u16)size;
}

/* Describes the code in hand. `code` has room for RS_PYTHON_MAX_CODE. */
PYTHON_INLINE void python_describe(struct python_walk *walk, struct rs_python_code *code)
{
    code->id = walk->id;
    code->first_line = walk->first_line;
    __u64 offset = python_describe_text(walk, code, 0, 0);
    offset += python_describe_text(walk, code, 1, offset);
    __u64 size = python_word_at(walk, walk->parts[2] + PYTHON_LENGTH_OFFSET);
    size = size < RS_PYTHON_MAX_LINES ? size : RS_PYTHON_MAX_LINES;
    code->sizes[2] = python_copy(code, offset, walk->parts[2] + PYTHON_BYTES_DATA_OFFSET, size)
                         ? (__u16)size
                         : 0;
    code->size = (__u32)(sizeof(*code) + offset + code->sizes[2] + 7) & -8u;
}
