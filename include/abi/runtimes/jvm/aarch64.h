/* arm64: the instructions and registers of HotSpot's code between two frames. Part of walk.h. */
#pragma once

#include "abi/runtimes/jvm/state.h"

/* A return address may be signed. */
#define JVM_CODE_MASK ((1ull << 48) - 1)
#define JVM_REG_BYTECODE 22
#define JVM_STUB_WAYS 6
#define JVM_INTERPRETER_WAYS 5
/* An interpreter reserves room for all its operands, and builds a callee's frame inside that. */
#define JVM_MAX_RESERVED (JVM_MAX_FRAME / 2)

/* The instructions that are loaded before a pc. */
#define JVM_BEFORE 12

#define JVM_PUSH_PAIR 0xa9bf7bfd /* stp fp, lr, [sp, #-16]! */
#define JVM_POP_PAIR 0xa8c17bfd  /* ldp fp, lr, [sp], #16 */
#define JVM_RETURN 0xd65f03c0
#define JVM_STORES_PAIR(code) (((code) & 0xffc07fff) == 0xa9007bfd)
#define JVM_LOADS_PAIR(code) (((code) & 0xffc07fff) == 0xa9407bfd)
#define JVM_ADDS_TO_SP(code) (((code) & 0xff8003ff) == 0x910003ff)
#define JVM_SUBTRACTS_FROM_SP(code) \
    (((code) & 0xff8003ff) == 0xd10003ff || ((code) & 0xffe003ff) == 0xcb2003ff)

/* This many instructions before the pc. */
WALKER_INLINE __u32 jvm_code_before(const struct jvm_walk *walk, int distance)
{
    return (__u32)walker_field(&walk->walker, (JVM_BEFORE - distance) * 4ull);
}

/* A method polls for a safepoint between its frame's end and its return. */
WALKER_INLINE bool jvm_is_after_epilogue(const struct jvm_walk *walk)
{
    for (int distance = 1; distance <= 4; distance++) {
        __u32 code = jvm_code_before(walk, distance);
        bool is_jump = code == JVM_RETURN || code >> 26 == 5 || (code & 0xfffffc1f) == 0xd61f0000;
        if (is_jump)
            return false;
        if (code == JVM_POP_PAIR ||
            (JVM_ADDS_TO_SP(code) && JVM_LOADS_PAIR(jvm_code_before(walk, distance + 1))))
            return true;
    }
    return false;
}

WALKER_INLINE bool jvm_has_saved_pair(const struct jvm_walk *walk)
{
    __u64 misses = 1;
    /* The mask leaves out what a store and a push differ in. */
    for (int distance = 1; distance <= JVM_BEFORE; distance++)
        misses &= -(__u64)((jvm_code_before(walk, distance) & 0xff407fff) ^ 0xa9007bfd) >> 63;
    return !misses;
}

WALKER_INLINE enum jvm_shape jvm_find_shape(struct jvm_walk *walk, __u64 pc, bool is_in_prologue)
{
    if (!walker_load(&walk->walker, pc - JVM_BEFORE * 4ull, JVM_BEFORE * 4ull + 4))
        return JVM_BUILT;
    __u32 code = jvm_code_before(walk, 0);
    __u32 last = jvm_code_before(walk, 1);
    if (code == JVM_POP_PAIR || last == JVM_PUSH_PAIR)
        return JVM_PUSHED;
    if (code == JVM_PUSH_PAIR || code == JVM_RETURN || jvm_is_after_epilogue(walk))
        return JVM_BARE;
    if ((JVM_STORES_PAIR(code) && JVM_SUBTRACTS_FROM_SP(last)) ||
        (JVM_LOADS_PAIR(last) && JVM_ADDS_TO_SP(code)))
        return JVM_ALLOCATED;
    if (!is_in_prologue)
        return JVM_BUILT;
    if (!jvm_has_saved_pair(walk))
        return JVM_BARE;
    return JVM_SUBTRACTS_FROM_SP(code) ? JVM_PUSHED : JVM_BUILT;
}

/* Where the call before a return address goes; 1 if to a register, and 0 if there is none. */
WALKER_INLINE __u64 jvm_call_target(struct jvm_walk *walk, __u64 pc)
{
    if (!walker_load(&walk->walker, pc - 4, 4))
        return 0;
    __u32 code = (__u32)walker_field(&walk->walker, 0);
    if ((code & 0xfffffc1f) == 0xd63f0000)
        return 1;
    return code >> 26 == 0x25 ? pc - 4 + (__u64)((__s32)(code << 6) >> 4) : 0;
}

/* The way out of a frame that has saved nothing, and has this many bytes. */
WALKER_INLINE struct jvm_way jvm_way_bare(const struct run_frame *frame, __u64 size)
{
    return (struct jvm_way){.sp = frame->interrupted ? frame->sp + size : 0, .pc = frame->link};
}

/* The way out of a stub with nothing on the stack. One that passes an exception on has it in x3. */
WALKER_INLINE struct jvm_way jvm_way_unwound(struct jvm_walk *walk)
{
    const struct jvm_doubt *doubt = &walk->doubt;
    struct jvm_way way = jvm_way_bare(&doubt->frame, 0);
    if (way.pc - doubt->blob.start <= doubt->blob.size)
        way.pc = walker_register(&walk->walker, 3);
    return way;
}

/* A caller's stack pointer that is in this register. */
WALKER_INLINE struct jvm_way jvm_way_sent(struct jvm_walk *walk, __u32 number)
{
    const struct run_frame *frame = &walk->doubt.frame;
    return (struct jvm_way){.sp = frame->is_leaf ? walker_register(&walk->walker, number) & -16ull
                                                 : 0,
                            .pc = frame->link};
}

/*
 * A stub's own frame record has the link register, until the stub calls. So has an interpreter's
 * that was called as it now calls, but that lies further from the stack pointer.
 */
WALKER_INLINE bool jvm_has_own_record(struct jvm_walk *walk)
{
    const struct jvm_doubt *doubt = &walk->doubt;
    const struct run_frame *frame = &doubt->frame;
    if (!frame->interrupted || frame->link - doubt->blob.start <= doubt->blob.size)
        return true;
    return stepper_read_stack(&walk->walker, walk->slots, 8, frame->fp + 8) &&
           ((walk->slots[0] ^ frame->link) & JVM_CODE_MASK) == 0 &&
           (frame->fp - frame->sp < JVM_SLOTS * 8ull || !jvm_is_interpreter(walk, frame->link));
}

/* Stubs make a frame record first, or none at all, or adapt a call to the interpreter. */
WALKER_INLINE struct jvm_way jvm_way_from_stub(struct jvm_walk *walk, __u32 number)
{
    const struct run_frame *frame = &walk->doubt.frame;
    struct jvm_way way = jvm_way_below(frame->fp + 16);
    switch (number) {
    case 0:
        way.needs_call = !jvm_has_own_record(walk);
        return way;
    case 1:
        return jvm_way_bare(frame, 0);
    case 2:
        return jvm_way_sent(walk, 13);
    case 3:
        return jvm_way_sent(walk, 19);
    case 4:
        return jvm_way_below(frame->sp + 16);
    default:
        return jvm_way_bare(frame, 16);
    }
}

/* The caller's stack pointer is in x13, or in later versions x19; on return, in x20 or x9. */
WALKER_INLINE struct jvm_way jvm_way_from_interpreter(struct jvm_walk *walk, __u32 number)
{
    if (number == JVM_INTERPRETER_WAYS - 1)
        return jvm_way_bare(&walk->doubt.frame, 0);
    return jvm_way_sent(walk, 0x0914130d >> (number * 8 & 31) & 31);
}
