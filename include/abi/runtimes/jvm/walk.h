/*
 * Steps through a run of HotSpot's frames, as abi/runtimes/stepper.h describes.
 *
 * A run ends at the stub through which C++ calls Java. An interpreted frame has a frame pointer,
 * and its method and bytecode in slots below that. A compiled frame has neither: its blob says how
 * large it is, and which methods were inlined at each call (blobs.h, methods.h). Only a run's first
 * frame may be in any other state (guesses.h).
 */
#pragma once

#include "abi/runtimes/jvm/blobs.h"
#include "abi/runtimes/jvm/guesses.h"

WALKER_INLINE void jvm_begin(struct jvm_walk *walk)
{
    walk->interpreter_size = (__u32)walker_word_at(&walk->walker, walk->layout.interpreter_size);
    walk->collections = 0;
}

WALKER_INLINE void jvm_enter(struct jvm_walk *walk)
{
    walk->is_first = true;
    walk->calls_stub = walk->calls_other = false;
    walk->doubt.blob.kind = JVM_NOTHING;
    walk->blob.kind = JVM_INTERPRETED;
    walk->phase = jvm_is_interpreter(walk, walk->frame.pc) ? JVM_BEGIN_DOUBT : JVM_AT_BLOB;
}

/* Moves to the caller by `way`. Returns false if that cannot be one. */
WALKER_INLINE bool jvm_move(struct jvm_walk *walk)
{
    const struct jvm_way *way = &walk->way;
    struct run_frame *frame = &walk->frame;
    __u64 *pair = &walk->slots[JVM_SLOTS];
    /* A method handle's call takes an argument off the stack. */
    if (way->sp + 8 - frame->sp > JVM_MAX_FRAME || way->sp & 7)
        return false;
    pair[1] = way->pc;
    if (way->fp_slot) {
        if (!stepper_read_stack(&walk->walker, pair, 16, way->fp_slot))
            return false;
        frame->fp = pair[0];
    }
    if (way->slot && way->slot != way->fp_slot + 8 &&
        !stepper_read_stack(&walk->walker, &pair[1], 8, way->slot))
        return false;
    frame->pc = pair[1] & JVM_CODE_MASK;
    frame->sp = way->sp;
    frame->interrupted = frame->is_leaf = false;
    return true;
}

/* Goes on with the frame that has just been moved to. */
WALKER_INLINE bool jvm_arrive(struct jvm_walk *walk)
{
    __u64 offset = walk->frame.pc - walk->layout.code.start;
    if (offset >= walk->layout.code.size)
        return jvm_fail(walk);
    if (offset == walk->layout.call_return)
        return jvm_next(walk, JVM_AT_CALL_STUB);
    return jvm_next(walk,
                    jvm_is_interpreter(walk, walk->frame.pc) ? JVM_AT_INTERPRETER : JVM_AT_BLOB);
}

WALKER_INLINE bool jvm_is_in_library(const struct jvm_walk *walk)
{
    return walk->frame.pc - walk->layout.library < walk->layout.library_size;
}

WALKER_INLINE bool jvm_try_way(struct jvm_walk *walk)
{
    const struct jvm_doubt *doubt = &walk->doubt;
    if (walk->way.sp == 1)
        return jvm_next(walk, JVM_AT_INTERPRETER);
    if (!jvm_move(walk))
        return jvm_fail(walk);
    __u64 pc = walk->frame.pc;
    if (doubt->blob.kind == JVM_ACCESSOR)
        return jvm_stop(walk, RS_STOP_WHOLE);
    if (walk->way.is_native)
        return jvm_is_in_library(walk) ? jvm_stop(walk, RS_STOP_WHOLE) : jvm_fail(walk);
    if (!rs_code_range_has(walk->layout.code, pc))
        return jvm_fail(walk);
    __u64 target = walk->way.needs_call || walk->calls_stub ? jvm_call_target(walk, pc) : 0;
    bool is_called = target - doubt->blob.start <= doubt->blob.size;
    walk->calls_other = target > 1 && !is_called;
    if (walk->way.needs_call && !is_called)
        return jvm_fail(walk);
    /* That proves the caller of a stub, which may have pushed the stub's arguments. */
    walk->is_first = is_called && walk->calls_stub && !jvm_is_interpreter(walk, pc);
    if (doubt->blob.kind == JVM_INTERPRETED && !jvm_emit(walk, RS_JVM_INTERPRETER))
        return true;
    /* A method has small stubs of its own, through which it calls the interpreter. */
    if (doubt->blob.kind == JVM_COMPILED && doubt->guesses == 2 + JVM_BARE &&
        pc - doubt->blob.start < doubt->blob.size)
        walk->walker.count--;
    return jvm_arrive(walk);
}
WALKER_STEP(jvm, jvm_try_way)

/*
 * A memo spares the reads that lead from a method to its names. Another class can have the same
 * method, bytecode and mirror only after a collection.
 */
WALKER_INLINE __u64 jvm_interpreted_key(struct jvm_walk *walk)
{
    const struct rs_jvm *layout = &walk->layout;
    if (!layout->mirror_slot || !layout->collections)
        return 0;
    if (!walk->collections)
        walk->collections = (__u32)walker_word_at(&walk->walker, layout->collections) + 1ull;
    __u64 key = hash_mix(walk->walker.image + walk->collections, walk->method.address);
    key = hash_mix(key, jvm_slot(walk, layout->mirror_slot));
    return hash_mix(hash_mix(key, walk->bytecodes[0]), walk->bytecodes[1]);
}

WALKER_INLINE bool jvm_at_interpreter(struct jvm_walk *walk)
{
    struct walker *walker = &walk->walker;
    const struct run_frame *frame = &walk->frame;
    __u64 size = walk->layout.bytecode_slot * 8ull;
    __u64 first = walker_at_most(JVM_SLOTS - walk->layout.bytecode_slot, 2);
    if (frame->fp - size - frame->sp > JVM_MAX_FRAME || frame->fp & 7 ||
        !stepper_read_stack(walker, &walk->slots[first], sizeof(walk->slots) - first * 8,
                            frame->fp - size) ||
        jvm_slot(walk, JVM_SENDER_SP_SLOT) + JVM_MAX_RESERVED - frame->fp > JVM_MAX_FRAME)
        return jvm_fail(walk);
    walk->blob.kind = JVM_INTERPRETED;
    walk->method.address = jvm_slot(walk, JVM_METHOD_SLOT);
    walk->bytecodes[0] = frame->is_leaf ? walker_register(walker, JVM_REG_BYTECODE) : 0;
    walk->bytecodes[1] = jvm_slot(walk, walk->layout.bytecode_slot);
    walk->key = jvm_interpreted_key(walk);
    walk->site = walk->key ? walker_recall(walker, walk->key) : 0;
    if (walk->site && !walker_needs_note(walker, walk->site))
        return jvm_next(walk, JVM_LEAVE);
    walk->scope = walk->scope_count = 0;
    return jvm_next(walk, JVM_READ_METHOD);
}
WALKER_STEP(jvm, jvm_at_interpreter)

WALKER_INLINE bool jvm_at_call_stub(struct jvm_walk *walk)
{
    walk->way = jvm_way_below(walk->frame.fp + 16);
    if (!jvm_move(walk) || !jvm_is_in_library(walk))
        return jvm_fail(walk);
    jvm_emit(walk, RS_JVM_CALL_STUB);
    return true;
}
WALKER_STEP(jvm, jvm_at_call_stub)

/* Emits the frame in hand, whose site is known, and moves to its caller. */
WALKER_INLINE bool jvm_leave(struct jvm_walk *walk)
{
    struct run_frame *frame = &walk->frame;
    enum jvm_kind kind = walk->blob.kind;
    if (!jvm_emit(walk, kind == JVM_BARRIER ? RS_JVM_GAP : walk->site))
        return true;
    if (kind == JVM_UPCALL && !frame->interrupted) {
        walk->way = jvm_way_below(frame->fp + 16);
        return jvm_move(walk) || jvm_fail(walk);
    }
    if (walk->is_first || kind == JVM_BARRIER)
        return jvm_next(walk, JVM_BEGIN_DOUBT);
    walk->doubt.callers++;
    walk->calls_stub = kind == JVM_STUB;
    walk->calls_other = false;
    if (kind == JVM_INTERPRETED) {
        __u64 sp = jvm_slot(walk, JVM_SENDER_SP_SLOT);
        *frame = (struct run_frame){.pc = walk->slots[JVM_SLOTS + 1] & JVM_CODE_MASK,
                                    .sp = sp > frame->fp + 16 ? sp : frame->fp + 16,
                                    .fp = walk->slots[JVM_SLOTS]};
        return jvm_arrive(walk);
    }
    __u64 size = walk->blob.frame_size;
    walk->way = jvm_way_below(size ? frame->sp + size : frame->fp + 16);
    return (size || kind == JVM_STUB) && jvm_move(walk) ? jvm_arrive(walk) : jvm_fail(walk);
}
WALKER_STEP(jvm, jvm_leave)

WALKER_INLINE bool jvm_turn(struct jvm_walk *walk)
{
    switch (walk->phase) {
    case JVM_AT_BLOB:
        return WALKER_CALL(walk, jvm_at_blob);
    case JVM_AT_INTERPRETER:
        return WALKER_CALL(walk, jvm_at_interpreter);
    case JVM_AT_CALL_STUB:
        return WALKER_CALL(walk, jvm_at_call_stub);
    case JVM_FIND_BLOB:
        return WALKER_CALL(walk, jvm_find_blob);
    case JVM_FIND_SCOPE:
        return WALKER_CALL(walk, jvm_find_scope);
    case JVM_READ_STUB:
        return WALKER_CALL(walk, jvm_read_stub);
    case JVM_READ_SCOPE:
        return WALKER_CALL(walk, jvm_read_scope);
    case JVM_READ_METHOD:
        return WALKER_CALL(walk, jvm_read_method);
    case JVM_NOTE_METHOD:
        return WALKER_CALL(walk, jvm_note_method);
    case JVM_NOTE_SITE:
        return WALKER_CALL(walk, jvm_note_site);
    case JVM_LEAVE:
        return WALKER_CALL(walk, jvm_leave);
    case JVM_BEGIN_DOUBT:
        return WALKER_CALL(walk, jvm_begin_doubt);
    case JVM_DECODE:
        return WALKER_CALL(walk, jvm_decode);
    case JVM_FOLLOW:
        return WALKER_CALL(walk, jvm_follow);
    case JVM_GUESS:
        return WALKER_CALL(walk, jvm_guess);
    default:
        return WALKER_CALL(walk, jvm_try_way);
    }
}
