/*
 * The walk over one thread's CPython frames. See abi/runtimes/walker.h.
 *
 * A thread has a state in each interpreter that it has entered, and each state has a chain of
 * frames. While there is only one interpreter, the thread's state is remembered.
 */
#pragma once

#include "abi/runtimes/python/code.h"
#include "abi/runtimes/variable.h"

#define PYTHON_MAX_STEPS 8192
#define PYTHON_FIRST_ENTRY_OWNER 3
#define PYTHON_3_10_FRAME_STATE 108
#define PYTHON_PROLOGUE_SIZE 256
#define PYTHON_MAX_STACK (64ull << 20)

enum python_phase {
    PYTHON_SEARCHING,
    PYTHON_WALKING,
    PYTHON_PLACING,
    PYTHON_COUNTING,
    PYTHON_DONE,
};

struct python_walk {
    struct walker walker;
    struct rs_python layout;
    __u64 interpreter; /* the next to be searched; the main one is the last */
    __u64 thread;      /* the next state to be looked at */
    __u64 cframe;
    __u64 frame;
    __u64 entry; /* an address in the C stack frame that runs the open group */
    __u32 phase;
    __u32 is_alone;      /* there is one interpreter */
    __u32 is_remembered; /* `thread` is from a memo, and the search is still to come */
    /*
     * From 3.10 to 3.12, a call of the interpreter links and unlinks its C frame and its first
     * frame a few instructions apart. If the thread may be between the two, this is where its
     * caller is.
     */
    struct {
        __u64 cframe; /* 0 if there is no such doubt */
        __u64 frame;
    } edge;
    /* 3.10: the leaf's C frame, if that may be of a call whose frame is not linked yet; or 0. */
    struct {
        __u64 cframe;
        __u64 frame; /* the first of the chain */
    } unlinked;
    struct python_code code;
    struct window frames;
};

/* `thread_id` is the thread pointer, which is at or near pthread_self(). */
WALKER_INLINE void python_remember_thread(struct python_walk *walk, __u64 thread_id, __u64 thread)
{
    walker_remember(&walk->walker, thread_id ^ walk->walker.image, thread);
}

WALKER_INLINE void python_begin(struct python_walk *walk)
{
    const struct rs_python *python = &walk->layout;
    struct walker *walker = &walk->walker;
    __u64 runtime = walker_variable_address(walker, python->runtime);
    walk->interpreter = walker_word_at(walker, runtime + python->interpreters);
    walk->is_alone = walker_load(walker, walk->interpreter + python->interpreter_next, 8) &&
                     !walker_field(walker, 0);
    walk->thread = 0;
    if (walk->is_alone)
        walk->thread = walker_recall(walker, walker->thread_pointer ^ walker->image);
    walk->is_remembered = walk->thread != 0;
    walk->phase = PYTHON_SEARCHING;
    window_begin(&walk->frames);
    python_code_begin(&walk->code);
}

/* Always returns false. */
WALKER_INLINE bool python_give_up(struct python_walk *walk)
{
    python_remember_thread(walk, walk->walker.thread_pointer, 0);
    walk->walker.stop = RS_STOP_BAD_FRAME;
    walk->phase = PYTHON_DONE;
    return false;
}

WALKER_INLINE bool python_enter_interpreter(struct python_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u64 interpreter = walk->interpreter;
    if (!interpreter) {
        walk->phase = PYTHON_DONE;
        return false;
    }
    if (!walker_read(walker, &walk->thread, 8, interpreter + walk->layout.interpreter_threads) ||
        !walker_read(walker, &walk->interpreter, 8, interpreter + walk->layout.interpreter_next))
        return python_give_up(walk);
    return true;
}

/* A thread's stack ends below its thread pointer, and the main thread's is above all the others. */
WALKER_INLINE bool python_is_on_own_stack(struct walker *walker, __u64 address)
{
    __u64 sp = walker_register(walker, RS_REG_SP);
    return address - sp < walker->thread_pointer - sp && address - sp < PYTHON_MAX_STACK;
}

WALKER_INLINE bool python_is_in_prologue(struct python_walk *walk)
{
    return walker_register(&walk->walker, RS_REG_PC) - walk->layout.loop < PYTHON_PROLOGUE_SIZE;
}

/*
 * A call links its C frame first, with no call in between, so that is in the native leaf. Until the
 * native frames can be unwound, only the pc tells.
 */
WALKER_INLINE bool python_may_be_linking(struct python_walk *walk)
{
    struct walker *walker = &walk->walker;
    if (walker_native_count(walker) < 2)
        return python_is_in_prologue(walk);
    __u32 sp = walker_native_sp(walker, 0);
    return (__u32)walk->cframe - sp < walker_native_sp(walker, 1) - sp;
}

/* Follows a search that has found frames. */
WALKER_INLINE bool python_find_edge(struct python_walk *walk)
{
    const struct rs_python *python = &walk->layout;
    struct walker *walker = &walk->walker;
    walk->edge.cframe = walk->unlinked.cframe = 0;
    if (python->thread_cframe == RS_PYTHON_ABSENT || walker->count)
        return false;
    bool may_be_linking = python_may_be_linking(walk);
    /* 3.10 also unlinks the C frame first, once the frame has ceased to execute. */
    if (python->thread_frame != RS_PYTHON_ABSENT) {
        if (walker_load(walker, walk->frame, PYTHON_3_10_FRAME_STATE + 1) &&
            (__u8)walker_field(walker, PYTHON_3_10_FRAME_STATE))
            walk->edge.cframe = walk->cframe;
        else if (may_be_linking)
            walk->unlinked.cframe = walk->cframe;
        walk->unlinked.frame = walk->frame;
        walk->edge.frame = walker_field(walker, python->frame_previous);
        return true;
    }
    if (!may_be_linking)
        return false;
    __u64 outer = walker_word_at(walker, walk->cframe + python->cframe_previous);
    walk->edge.frame = walker_word_at(walker, outer + python->cframe_frame);
    walk->edge.cframe = walk->edge.frame ? outer : 0;
    return true;
}

/* Looks at one state. Returns true if it is the thread's, and has frames. */
WALKER_INLINE bool python_search(struct python_walk *walk)
{
    const struct rs_python *python = &walk->layout;
    struct walker *walker = &walk->walker;
    __u64 thread = walk->thread;
    if (!thread)
        return python_enter_interpreter(walk);
    bool is_remembered = walk->is_remembered;
    walk->is_remembered = false;
    walk->thread = 0;
    if (!walker_load(walker, thread, python->thread_id + 8ull))
        return is_remembered ? false : python_give_up(walk);
    __u64 thread_id = walker_field(walker, python->thread_id);
    if (walker->thread_pointer - thread_id <= RS_THREAD_SELF_REACH)
        thread_id = walker->thread_pointer;
    bool is_own = thread_id == walker->thread_pointer;
    walk->frame = walker_field(walker, python->thread_frame);
    walk->cframe = walker_field(walker, python->thread_cframe);
    if (!is_remembered) {
        walk->thread = walker_field(walker, python->thread_next);
        if (walk->is_alone)
            python_remember_thread(walk, thread_id, thread);
        /* Before 3.13, any thread may run a sub-interpreter on the state that its maker left. */
        if (walk->interpreter && python->thread_cframe != RS_PYTHON_ABSENT)
            is_own = python_is_on_own_stack(walker, walk->cframe);
    }
    if (!is_own)
        return false;
    if (python->thread_frame == RS_PYTHON_ABSENT &&
        !walker_read(walker, &walk->frame, 8, walk->cframe + python->cframe_frame))
        return is_remembered ? false : python_give_up(walk);
    if (walk->frame)
        walk->phase = PYTHON_WALKING;
    return walk->frame != 0;
}

/* Moves on from a group that has been closed. */
WALKER_INLINE void python_leave_group(struct python_walk *walk)
{
    struct walker *walker = &walk->walker;
    walk->phase = walk->frame && walker->stop == RS_STOP_WHOLE ? PYTHON_WALKING : PYTHON_DONE;
    if (walk->frame || walker->stop != RS_STOP_WHOLE || (walk->is_alone && walker->count))
        return;
    /* Another state's frames may be anywhere on the C stack. */
    if (walker->count && walker_has_room(walker, 0))
        walker_emit(walker, RS_ANCHOR_UNPLACED);
    walker->native = 0;
    walk->phase = PYTHON_SEARCHING;
}

/* Drops all frames so far. Always returns false. */
WALKER_INLINE bool python_restart(struct python_walk *walk, __u64 cframe, __u64 frame)
{
    struct walker *walker = &walk->walker;
    walker->count = walker->anchor = walker->native = 0;
    walk->cframe = cframe;
    walk->frame = frame;
    walk->edge.cframe = walk->unlinked.cframe = 0;
    walk->phase = PYTHON_WALKING;
    return false;
}

/* For a frame that makes no sense. Always returns false. */
WALKER_INLINE bool python_refuse_frame(struct python_walk *walk, bool is_at_edge)
{
    if (is_at_edge)
        return python_restart(walk, walk->edge.cframe, walk->edge.frame);
    return python_give_up(walk);
}

/* Returns whether it has code in hand, whose frame is to be emitted. */
WALKER_INLINE bool python_take_frame(struct python_walk *walk)
{
    const struct rs_python *python = &walk->layout;
    struct walker *walker = &walk->walker;
    __u64 frame = walk->frame;
    /* Only the first frame and what follows it can be half linked. */
    bool is_at_edge =
        walk->edge.cframe && python->thread_frame == RS_PYTHON_ABSENT && walker->count <= 2;
    if (!window_load(walker, &walk->frames, frame, python_frame_size(python), PYTHON_MAX_FRAME))
        return python_refuse_frame(walk, is_at_edge);
    walk->frame = walker_field(walker, python->frame_previous);
    if (walk->frame == frame || (is_at_edge && frame == walk->edge.frame))
        return python_refuse_frame(walk, is_at_edge);
    bool is_entry = python->frame_owner == RS_PYTHON_ABSENT;
    bool is_shim = false;
    if (python->frame_is_entry != RS_PYTHON_ABSENT)
        is_entry = (__u8)walker_field(walker, python->frame_is_entry);
    else if (!is_entry)
        is_shim = (__u8)walker_field(walker, python->frame_owner) >= PYTHON_FIRST_ENTRY_OWNER;
    if (is_entry || is_shim) {
        if (is_at_edge && walk->frame != walk->edge.frame)
            return python_refuse_frame(walk, true);
        walk->entry = is_shim ? frame : 0;
        walk->phase = PYTHON_PLACING;
    }
    /* Past the limit, it only goes on to find where the frames so far belong. */
    if (is_shim || !walker_has_room(walker, 2))
        return false;
    return python_load_code(walker, python, &walk->code) || python_refuse_frame(walk, is_at_edge);
}

/* Returns whether python_describe is to follow. */
WALKER_INLINE bool python_add_frame(struct python_walk *walk)
{
    if (!python_take_frame(walk))
        return false;
    walker_open_group(&walk->walker);
    return python_emit(&walk->walker, &walk->layout, &walk->code);
}

WALKER_INLINE bool python_describe(struct python_walk *walk)
{
    python_send_note(&walk->walker, &walk->layout, &walk->code);
    return true;
}

WALKER_INLINE bool python_place(struct python_walk *walk)
{
    const struct rs_python *python = &walk->layout;
    struct walker *walker = &walk->walker;
    if (!walk->entry && python->thread_cframe != RS_PYTHON_ABSENT) {
        /* Without its address on the C stack, the group would land at the wrong native frame. */
        walk->entry = walk->cframe;
        if (!walker_read(walker, &walk->cframe, 8, walk->entry + python->cframe_previous))
            return python_give_up(walk);
        /* The last C frame is part of the thread's state, and runs nothing. */
        if (!walk->cframe)
            return python_refuse_frame(walk, walk->edge.cframe);
    }
    if (python->thread_frame == RS_PYTHON_ABSENT)
        walk->edge.cframe = 0;
    /*
     * An entry with no frames, such as the one that ends every chain in 3.15, may be in the heap.
     */
    if (walk->entry && walker->anchor && !walker_seek_native(walker, walk->entry))
        return false;
    /*
     * In 3.9, nothing else shows that another thread runs the state of this one's sub-interpreter.
     */
    __u64 in_loop = RS_ANCHOR_IN_LOOP(RS_FRAME_python) |
                    (walk->is_alone ? RS_ANCHOR_MAY_LACK_OUTER : RS_ANCHOR_MAY_LACK_INNER);
    if (!walk->is_alone && walk->interpreter)
        in_loop |= RS_ANCHOR_NEEDS_LOOP;
    walker_close_group(walker, walk->entry ? RS_ANCHOR(walker->native, walk->entry) : in_loop);
    if (!walk->frame && walk->unlinked.cframe &&
        walker_word_at(walker, walk->cframe + python->cframe_previous))
        walk->phase = PYTHON_COUNTING;
    else
        python_leave_group(walk);
    return true;
}

/*
 * 3.10 has a C frame left over. If that is the interpreter's too, and so lies in its native frame
 * as the leaf's does, the leaf's has no frame yet. A greenlet starts with one of its own.
 */
WALKER_INLINE bool python_count_cframes(struct python_walk *walk)
{
    struct walker *walker = &walk->walker;
    if (!walker_seek_native(walker, walk->cframe))
        return false;
    __u64 leaf = walk->unlinked.cframe;
    bool lies_alike = (__u32)walk->cframe - walker_native_sp(walker, walker->native) ==
                      (__u32)leaf - walker_native_sp(walker, 0);
    if (walker_native_is_whole(walker) ? lies_alike : python_is_in_prologue(walk))
        return python_restart(walk, walker_word_at(walker, leaf + walk->layout.cframe_previous),
                              walk->unlinked.frame);
    python_leave_group(walk);
    return true;
}

WALKER_STEP(python, python_search)
WALKER_STEP(python, python_find_edge)
WALKER_STEP(python, python_place)
WALKER_STEP(python, python_count_cframes)
WALKER_STEP(python, python_add_frame)
WALKER_STEP(python, python_describe)

WALKER_INLINE bool python_turn(struct python_walk *walk)
{
    __u32 phase = walk->phase;
    if (walk->code.lines_left) {
        WALKER_CALL(walk, python_describe);
        return false;
    }
    if (phase == PYTHON_DONE)
        return true;
    if (phase == PYTHON_SEARCHING) {
        if (WALKER_CALL(walk, python_search))
            WALKER_CALL(walk, python_find_edge);
    } else if (phase == PYTHON_PLACING) {
        WALKER_CALL(walk, python_place);
    } else if (phase == PYTHON_COUNTING) {
        WALKER_CALL(walk, python_count_cframes);
    } else if (WALKER_CALL(walk, python_add_frame)) {
        WALKER_CALL(walk, python_describe);
    }
    return false;
}
