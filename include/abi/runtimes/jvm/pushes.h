/*
 * Finds the height of a frame that should have a fixed size. A compiled method pushes below its
 * frame in intrinsics and in the collectors' barriers, and a stub may be anywhere in the building
 * of its own. Part of walk.h.
 *
 * Trial cannot tell: a slot that the method has not used yet may hold the return address of an
 * earlier call, which leads on to true frames. But what was pushed is soon popped, so the
 * instructions that are yet to run are followed, until they leave the method or the stack alone.
 */
#pragma once

#include "abi/runtimes/jvm/state.h"

#ifdef RS_AARCH64
#include "abi/runtimes/jvm/decode_aarch64.h"
#else
#include "abi/runtimes/jvm/decode_x86_64.h"
#endif

#define JVM_WINDOW 128
#define JVM_LONGEST_PATH 200
/* No pop is further off than this many instructions, apart from spills. */
#define JVM_QUIET_PATH 40
/* Between an epilogue's last pop and its return there are fewer. */
#define JVM_PAST_EPILOGUE 8

/* A method's site is of one compilation, and a stub stays for good. */
WALKER_INLINE __u64 jvm_pushes_key(const struct jvm_walk *walk)
{
    return hash_mix(walk->site, walk->doubt.frame.pc);
}

WALKER_INLINE bool jvm_begin_path(struct jvm_walk *walk)
{
    __u64 memo = walker_recall(&walk->walker, jvm_pushes_key(walk));
    walk->doubt.height = memo ? memo & ~1ull : walk->doubt.height;
    walk->path = (struct jvm_path){.pc = walk->doubt.frame.pc};
    return jvm_next(walk, memo ? JVM_GUESS : JVM_DECODE);
}

WALKER_INLINE bool jvm_end_path(struct jvm_walk *walk, __u64 height)
{
    walk->doubt.height = height;
    walker_remember(&walk->walker, jvm_pushes_key(walk), height | 1);
    return jvm_next(walk, JVM_GUESS);
}

WALKER_INLINE bool jvm_decode(struct jvm_walk *walk)
{
    struct jvm_path *path = &walk->path;
    if (path->pc - path->window > JVM_WINDOW - JVM_LONGEST_INSTRUCTION) {
        path->window = path->pc;
        if (!walker_load(&walk->walker, path->pc, JVM_WINDOW))
            return jvm_next(walk, JVM_GUESS);
    }
    path->instruction = (struct jvm_instruction){0};
    jvm_decode_at(&walk->walker, path->pc - path->window, &path->instruction);
    return jvm_next(walk, JVM_FOLLOW);
}
WALKER_STEP(jvm, jvm_decode)

/* A branch is not taken, unless a loop has no other way out. */
WALKER_INLINE void jvm_move_along(struct jvm_path *path)
{
    const struct jvm_instruction *instruction = &path->instruction;
    __u64 next = path->pc + instruction->size;
    __u64 target = next + (__u64)instruction->distance;
    path->pc = instruction->flow == JVM_JUMPS ? target : next;
    if (instruction->flow == JVM_BRANCHES && target > next && target > path->exit) {
        path->exit = target;
        path->popped_at_exit = path->popped;
    } else if (instruction->flow == JVM_JUMPS && target < next && path->exit >= next) {
        path->pc = path->exit;
        path->popped = path->popped_at_exit;
    }
}

/*
 * A search in a string keeps the stack pointer in a register, and then below a varying number of
 * bytes, so no memo will do.
 */
WALKER_INLINE bool jvm_read_saved_sp(struct jvm_walk *walk)
{
    __u64 sp = walk->doubt.frame.sp;
    if (walk->path.has_pushed && walk->doubt.frame.is_leaf)
        walk->slots[0] = walker_register(&walk->walker, JVM_REG_SAVED_SP);
    else if (walk->path.has_pushed ||
             !stepper_read_stack(&walk->walker, walk->slots, 8, sp + (__u64)walk->path.popped))
        return jvm_stop(walk, RS_STOP_BAD_FRAME);
    walk->doubt.height = walk->slots[0] - sp + walk->doubt.blob.frame_size;
    return jvm_next(walk, JVM_GUESS);
}

/*
 * The path has left a stub. One that passes an exception on has popped its return address too,
 * which shows in that the stack is aligned.
 */
WALKER_INLINE __u64 jvm_height_of_stub(const struct jvm_walk *walk)
{
    __u64 popped = (__u64)walk->path.popped;
    if (walk->path.instruction.flow == JVM_RETURNS || (walk->doubt.frame.sp + popped) & 8)
        popped += JVM_RETURN_SIZE;
    return popped < JVM_MAX_FRAME ? popped : JVM_NO_HEIGHT;
}

WALKER_INLINE bool jvm_follow(struct jvm_walk *walk)
{
    struct jvm_path *path = &walk->path;
    const struct jvm_instruction *instruction = &path->instruction;
    const struct jvm_blob *blob = &walk->doubt.blob;
    if (instruction->flow == JVM_POPS_SP)
        return jvm_read_saved_sp(walk);
    /* A check for the reserved stack may follow the epilogue, and never come to a return. */
    if (instruction->flow == JVM_LOADS_LINK &&
        path->popped + instruction->distance == (__s64)blob->frame_size)
        return jvm_end_path(walk, blob->frame_size);
    jvm_move_along(path);
    bool leaves = instruction->flow == JVM_RETURNS || instruction->flow == JVM_JUMPS_AWAY ||
                  path->pc - blob->start >= blob->size;
    if (leaves && blob->kind == JVM_STUB)
        return jvm_end_path(walk, jvm_height_of_stub(walk));
    if (leaves && path->popped + JVM_RETURN_SIZE >= (__s64)blob->frame_size)
        return jvm_end_path(walk, (__u64)path->popped + JVM_RETURN_SIZE);
    bool is_over = leaves || instruction->flow == JVM_IS_LOST;
    /* Until then, the pops may be an epilogue's. */
    bool is_settled = is_over || instruction->popped < 0 || path->quiet == JVM_PAST_EPILOGUE;
    if (is_settled && path->popped > path->most_popped)
        path->most_popped = path->popped;
    path->popped += instruction->popped;
    path->has_pushed |= instruction->popped < 0;
    path->quiet = instruction->popped ? 0 : path->quiet + (instruction->flow != JVM_SPILLS);
    if (!is_over && path->quiet < JVM_QUIET_PATH && ++path->length < JVM_LONGEST_PATH)
        return jvm_next(walk, JVM_DECODE);
    return jvm_end_path(walk, blob->kind == JVM_STUB ? JVM_NO_HEIGHT
                                                     : blob->frame_size + (__u64)path->most_popped);
}
WALKER_STEP(jvm, jvm_follow)
