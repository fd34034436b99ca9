/*
 * Leaves a frame of HotSpot's whose size is not sure: the first of a run, which may be half built
 * or have pushed some words, and the entry of a virtual thread. Part of walk.h.
 *
 * The ways out are tried from the likeliest on. One is wrong as soon as it leads to a word that is
 * no return address of a call that HotSpot lists, and right once it has led to several callers.
 */
#pragma once

#include "abi/runtimes/jvm/blobs.h"
#include "abi/runtimes/jvm/pushes.h"

/* Words that an intrinsic or a collector's barrier may have pushed. */
#define JVM_MAX_PUSHED 32
#define JVM_PLAIN_WAYS 4
#define JVM_OWN_STUB_WAYS 6
/* Pairs of words between a virtual thread's oldest frame and its carrier's. */
#define JVM_MAX_ENTRY 64
/* The call stub's code, and its frame, are about this large. */
#define JVM_CALL_STUB_REACH 512
/* Less than the call stub's, so that its frame pointer is not taken for a later stub's. */
#define JVM_SMALL_STUB_FRAME 80

WALKER_INLINE struct jvm_way jvm_way_of_shape(const struct jvm_doubt *doubt, enum jvm_shape shape)
{
    const struct run_frame *frame = &doubt->frame;
    __u64 size = doubt->blob.frame_size;
    if (shape == JVM_BARE || shape == JVM_ALLOCATED)
        return jvm_way_bare(frame, shape == JVM_BARE ? 0 : size);
    if (shape == JVM_PUSHED)
        return jvm_way_below(frame->sp + 16);
    if (doubt->height == JVM_NO_HEIGHT)
        return (struct jvm_way){0};
    return doubt->height < 16 ? jvm_way_bare(frame, 0) : jvm_way_below(frame->sp + doubt->height);
}

/* Pushes that the method's instructions do not show count only if its own call lies above them. */
WALKER_INLINE void jvm_guess_compiled(struct jvm_walk *walk, __u32 number)
{
    const struct jvm_doubt *doubt = &walk->doubt;
    if (number < JVM_PLAIN_WAYS) {
        if (number == 0 || doubt->frame.interrupted)
            walk->way = jvm_way_of_shape(doubt, number ? number - 1 : doubt->shape);
        return;
    }
    __u64 pushed = number - JVM_PLAIN_WAYS;
    walk->way = jvm_way_below(doubt->frame.sp + doubt->blob.frame_size + pushed * 8);
    walk->way.needs_call = true;
}

/* A stub that is running may be anywhere in the building of its frame. C++ calls some. */
WALKER_INLINE void jvm_guess_stub(struct jvm_walk *walk, __u32 number)
{
    const struct jvm_doubt *doubt = &walk->doubt;
    const struct run_frame *frame = &doubt->frame;
    __u64 from_call = frame->pc - walk->layout.code.start - walk->layout.call_return;
    if (number == 0) {
        walk->way = doubt->height == 0 && frame->is_leaf ? jvm_way_unwound(walk)
                                                         : jvm_way_of_shape(doubt, doubt->shape);
    } else if (number == 1) {
        if (from_call + JVM_CALL_STUB_REACH < 2ull * JVM_CALL_STUB_REACH &&
            frame->fp - frame->sp < JVM_CALL_STUB_REACH)
            walk->way = jvm_way_below(frame->fp + 16);
        walk->way.is_native = true;
    } else if (number < JVM_STUB_WAYS + 2) {
        walk->way = jvm_way_from_stub(walk, number - 2);
        if (walk->way.needs_call && doubt->blob.passes_on)
            walk->way.sp = 0;
    } else {
        if (number == JVM_STUB_WAYS + 2 && frame->interrupted)
            walk->way = jvm_way_bare(frame, 0);
        else if (frame->fp - frame->sp < JVM_SMALL_STUB_FRAME)
            walk->way = jvm_way_below(frame->fp + 16);
        walk->way.is_native = true;
    }
}

/* Such a stub has no frame, or pushes the frame pointer and a few more words. */
WALKER_INLINE void jvm_guess_own_stub(struct jvm_walk *walk, __u32 number)
{
    const struct run_frame *frame = &walk->doubt.frame;
    walk->way = number ? jvm_way_below(frame->sp + 8 + number * 8ull) : jvm_way_bare(frame, 0);
    walk->way.is_native = true;
}

/*
 * The frame pointer may still, or again, be that of an older frame. Only the newest has no
 * `last_sp`, which an interpreter sets while it calls Java.
 */
WALKER_INLINE void jvm_guess_interpreter(struct jvm_walk *walk, __u32 number)
{
    const struct run_frame *frame = &walk->doubt.frame;
    /* One by one, since a copy of the stack lacks what has not been pushed yet. */
    bool is_read = true;
    for (__u64 slot = JVM_SENDER_SP_SLOT; slot <= JVM_LAST_SP_SLOT; slot++)
        is_read &= stepper_read_stack(&walk->walker, &walk->slots[JVM_SLOTS - slot], 8,
                                      frame->fp - slot * 8);
    if (number == 0)
        walk->way.sp = !frame->interrupted || (is_read && !jvm_slot(walk, JVM_LAST_SP_SLOT));
    else if (frame->is_leaf)
        walk->way = jvm_way_from_interpreter(walk, number - 1);
}

WALKER_INLINE __u32 jvm_guess_limit(enum jvm_kind kind)
{
    switch (kind) {
    case JVM_COMPILED:
        return JVM_PLAIN_WAYS + JVM_MAX_PUSHED;
    case JVM_STUB:
        return JVM_STUB_WAYS + 4;
    case JVM_OWN_STUB:
        return JVM_OWN_STUB_WAYS;
    case JVM_ACCESSOR:
        return 1;
    case JVM_INTERPRETED:
        return JVM_INTERPRETER_WAYS + 1;
    case JVM_BARRIER:
        return JVM_MAX_ENTRY;
    default:
        return 0;
    }
}

/* Goes back to the doubted frame, and sets the next way out of it. */
WALKER_INLINE bool jvm_guess(struct jvm_walk *walk)
{
    struct jvm_doubt *doubt = &walk->doubt;
    enum jvm_kind kind = doubt->blob.kind;
    if (kind == JVM_NOTHING || doubt->callers >= JVM_CALLERS_THAT_PROVE)
        return jvm_stop(walk, RS_STOP_BAD_FRAME);
    walk->walker.count = doubt->count;
    __u32 number = doubt->guesses++;
    if (number >= jvm_guess_limit(kind)) {
        if (kind == JVM_INTERPRETED)
            jvm_emit(walk, RS_JVM_INTERPRETER);
        return jvm_stop(walk, RS_STOP_BAD_FRAME);
    }
    doubt->callers = 0;
    walk->is_first = false;
    walk->frame = doubt->frame;
    walk->calls_stub = kind == JVM_STUB;
    walk->way = (struct jvm_way){0};
    if (kind == JVM_COMPILED)
        jvm_guess_compiled(walk, number);
    else if (kind == JVM_STUB)
        jvm_guess_stub(walk, number);
    else if (kind == JVM_OWN_STUB || kind == JVM_ACCESSOR)
        jvm_guess_own_stub(walk, number);
    else if (kind == JVM_INTERPRETED)
        jvm_guess_interpreter(walk, number);
    else
        walk->way = jvm_way_below(doubt->frame.sp + (number + 1) * 16ull);
    return jvm_next(walk, JVM_TRY_WAY);
}
WALKER_STEP(jvm, jvm_guess)

/* The frame in hand has been emitted, unless it is an interpreter's. */
WALKER_INLINE bool jvm_begin_doubt(struct jvm_walk *walk)
{
    struct jvm_doubt *doubt = &walk->doubt;
    const struct run_frame *frame = &walk->frame;
    *doubt = (struct jvm_doubt){.frame = *frame, .blob = walk->blob, .count = walk->walker.count};
    if (frame->interrupted && walk->blob.kind != JVM_INTERPRETED)
        doubt->shape = jvm_find_shape(
            walk, frame->pc, walk->blob.kind == JVM_COMPILED && frame->pc < walk->blob.built_at);
    bool is_running_stub = walk->blob.kind == JVM_STUB && frame->interrupted;
    __u64 size = walk->blob.frame_size;
    doubt->height = size && !is_running_stub ? size : JVM_NO_HEIGHT;
    if (size && doubt->shape == JVM_BUILT && (walk->blob.kind == JVM_COMPILED || is_running_stub))
        return jvm_begin_path(walk);
    return jvm_next(walk, JVM_GUESS);
}
WALKER_STEP(jvm, jvm_begin_doubt)
