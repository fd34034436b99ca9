/*
 * x86-64: the instructions and registers of HotSpot's code between two frames. Part of walk.h.
 */
#pragma once

#include "abi/runtimes/jvm/state.h"

#define JVM_CODE_MASK (~0ull)
#define JVM_REG_BYTECODE (RS_REG_R8 + 5)
#define JVM_REG_SENDER_SP (RS_REG_R8 + 5) /* at the interpreter's entry */
#define JVM_STUB_WAYS 13
#define JVM_INTERPRETER_WAYS 7
#define JVM_MAX_RESERVED 0

/* What lies between the stack pointer and the saved registers of an adapter that calls libjvm. */
#define JVM_SMALL_FPU_STATE 512
#define JVM_LARGE_FPU_STATE 2688
#define JVM_SAVED_SENDER_SP 16
#define JVM_SAVED_REGISTERS 152

/* The bytes that are loaded before a pc. */
#define JVM_BEFORE 16

/* The first bytes of instructions, as little-endian numbers. */
#define JVM_PUSH_FP 0x55
#define JVM_POP_FP 0x5d
#define JVM_RETURN 0xc3
#define JVM_SUB_SP(code) (((code) & 0xfffdff) == 0xec8148)
#define JVM_FOLLOWS_SUB_SP(before) \
    (((before) >> 8 & 0xffff0000ffffff) == 0xec8148 || ((before) >> 32 & 0xffffff) == 0xec8348)
#define JVM_SAVES_FP(code) (((code) & 0xff3fffff) == 0x242c8948) /* mov [rsp + N], rbp */
#define JVM_MOVE_SP_TO_FP 0xec8b48

WALKER_INLINE __u64 jvm_code_at(const struct jvm_walk *walk, int distance)
{
    return walker_field(&walk->walker, JVM_BEFORE + distance);
}

/* A method polls for a safepoint between its frame's end and its return, in one of several ways. */
WALKER_INLINE bool jvm_is_after_epilogue(const struct jvm_walk *walk)
{
    __u64 code = jvm_code_at(walk, 0);
    __u64 before = jvm_code_at(walk, -8);
    return (before & 0xff00ffffff000000) == 0x5d00c48348000000 ||     /* add rsp, N; pop rbp */
           (before & 0xff00000000ffffff) == 0x5d00000000c48148 ||     /* the same, with a large N */
           (code & 0xff00000000f0ff) == 0xc300000000800f ||           /* jcc; ret */
           (__u32)code == 0xc3028541 ||                               /* test [r10], eax; ret */
           (__u32)(jvm_code_at(walk, -1) & 0xfffdffff) == 0x7f8149c9; /* leave; cmp [r15 + N] */
}

/* The barrier at a method's entry, `cmp [r15 + N], M`, follows the building of its frame. */
WALKER_INLINE bool jvm_is_in_barrier(const struct jvm_walk *walk)
{
    __u64 misses = 1;
    for (int distance = -10; distance <= 3; distance++)
        misses &= -((jvm_code_at(walk, distance) & 0xffffff) ^ 0x7f8141) >> 63;
    return !misses;
}

WALKER_INLINE enum jvm_shape jvm_find_shape(struct jvm_walk *walk, __u64 pc, bool is_in_prologue)
{
    if (!walker_load(&walk->walker, pc - JVM_BEFORE, 2 * JVM_BEFORE))
        return JVM_BUILT;
    __u64 code = jvm_code_at(walk, 0);
    __u64 before = jvm_code_at(walk, -8);
    bool bangs_stack = (code & 0xff000000ffffff) == 0xff000000248489;
    if ((__u8)code == JVM_PUSH_FP || (__u8)code == JVM_RETURN || bangs_stack ||
        jvm_is_after_epilogue(walk))
        return JVM_BARE;
    bool has_pushed =
        before >> 56 == JVM_PUSH_FP && (JVM_SUB_SP(code) || (code & 0xffffff) == JVM_MOVE_SP_TO_FP);
    bool has_linked = before >> 32 == ((__u64)JVM_MOVE_SP_TO_FP << 8 | JVM_PUSH_FP);
    if ((__u8)code == JVM_POP_FP || has_pushed || (has_linked && JVM_SUB_SP(code)))
        return JVM_PUSHED;
    /* A stub does not say where its prologue ends. */
    bool stub_has_allocated = walk->blob.kind != JVM_COMPILED && JVM_FOLLOWS_SUB_SP(before);
    if (JVM_SAVES_FP(code) && (is_in_prologue || stub_has_allocated))
        return JVM_ALLOCATED;
    return !is_in_prologue || jvm_is_in_barrier(walk) ? JVM_BUILT : JVM_BARE;
}

/* Where the call before a return address goes, or 0 if its instructions do not say. */
WALKER_INLINE __u64 jvm_call_target(struct jvm_walk *walk, __u64 pc)
{
    if (!walker_load(&walk->walker, pc - JVM_BEFORE, JVM_BEFORE))
        return 0;
    /* mov r10, N; call r10 */
    if (jvm_code_at(walk, -8) >> 40 == 0xd2ff41 && (__u16)jvm_code_at(walk, -13) == 0xba49)
        return jvm_code_at(walk, -11);
    return (__u8)jvm_code_at(walk, -5) == 0xe8 ? pc + (__u64)(__s32)jvm_code_at(walk, -4) : 0;
}

/* The way out of a frame that has saved nothing, and has this many bytes. */
WALKER_INLINE struct jvm_way jvm_way_bare(const struct run_frame *frame, __u64 size)
{
    __u64 top = frame->sp + (size ?: 8);
    return (struct jvm_way){.sp = top, .slot = top - 8};
}

/* The way out of a stub that passes an exception on, and has nothing on the stack. */
WALKER_INLINE struct jvm_way jvm_way_unwound(struct jvm_walk *walk)
{
    return (struct jvm_way){.sp = walk->doubt.frame.sp,
                            .pc = walker_register(&walk->walker, RS_REG_DX)};
}

/* A caller's stack pointer that is in a register, with the return address on the stack. */
WALKER_INLINE struct jvm_way jvm_way_sent(const struct run_frame *frame, __u64 sp)
{
    return (struct jvm_way){.sp = sp, .slot = frame->sp};
}

/* An adapter has its caller's call patched, and keeps its first stack pointer in a register. */
WALKER_INLINE struct jvm_way jvm_way_from_patching(struct jvm_walk *walk, __u64 registers)
{
    __u64 slot = registers + JVM_SAVED_REGISTERS;
    if (!stepper_read_stack(&walk->walker, walk->slots, 8, registers + JVM_SAVED_SENDER_SP) ||
        walk->slots[0] != slot)
        return (struct jvm_way){0};
    return (struct jvm_way){.sp = slot + 8, .slot = slot};
}

/* Stubs save the frame pointer first, or push a few words, or adapt a call to the interpreter. */
WALKER_INLINE struct jvm_way jvm_way_from_stub(struct jvm_walk *walk, __u32 number)
{
    const struct jvm_doubt *doubt = &walk->doubt;
    const struct run_frame *frame = &doubt->frame;
    __u64 sender_sp = frame->is_leaf ? walker_register(&walk->walker, JVM_REG_SENDER_SP) : 0;
    struct jvm_way way = jvm_way_below(frame->fp + 16);
    if (number == 0) {
        way.needs_call = way.sp - frame->sp > doubt->blob.frame_size;
        return way;
    }
    /* The barrier at a method's entry pushes a word before the frame pointer. */
    if (number == 1)
        return (struct jvm_way){
            .sp = frame->fp + 24, .slot = frame->fp + 16, .fp_slot = frame->fp, .needs_call = true};
    if (number == 2)
        return jvm_way_bare(frame, 0);
    if (!frame->is_leaf && number <= 4)
        return jvm_way_from_patching(
            walk, frame->sp + (number == 3 ? JVM_SMALL_FPU_STATE : JVM_LARGE_FPU_STATE));
    if (number == 3)
        return jvm_way_sent(frame, sender_sp);
    if (number == 4)
        return (struct jvm_way){.sp = sender_sp, .pc = walker_register(&walk->walker, RS_REG_AX)};
    way = jvm_way_bare(frame, (number - 3) * 8ull);
    way.fp_slot = way.sp == frame->fp + 16 ? frame->fp : 0;
    return way;
}

/* `slots` are loaded. A way with a stack pointer of 1 takes the frame pointer's frame as whole. */
WALKER_INLINE struct jvm_way jvm_way_from_interpreter(struct jvm_walk *walk, __u32 number)
{
    const struct run_frame *frame = &walk->doubt.frame;
    __u64 sender_sp = walker_register(&walk->walker, JVM_REG_SENDER_SP);
    __u64 last_sp = jvm_slot(walk, JVM_LAST_SP_SLOT);
    __u64 built = frame->fp - frame->sp;
    switch (number) {
    case 0: /* It is pushing the fixed part of its frame. */
        if (built >= walk->layout.bytecode_slot * 8ull)
            return (struct jvm_way){0};
        return (struct jvm_way){.sp = built ? jvm_slot(walk, JVM_SENDER_SP_SLOT) : sender_sp,
                                .slot = frame->fp + 8,
                                .fp_slot = frame->fp};
    case 1: /* It calls, or has been returned to, and no other frame fits in between. */
        /* Later versions keep it in words from the frame pointer. */
        last_sp = (__s64)last_sp < 0 ? frame->fp + last_sp * 8 : last_sp;
        return (struct jvm_way){.sp = last_sp + 8 - frame->sp <= 32};
    case 2:
        return jvm_way_sent(frame, sender_sp);
    case 3: /* It is clearing its locals. */
        return (struct jvm_way){.sp = sender_sp, .pc = walker_register(&walk->walker, RS_REG_AX)};
    case 4:
        return (struct jvm_way){.sp = sender_sp, .slot = frame->sp + 8, .fp_slot = frame->sp};
    case 5: /* It is returning. */
        return jvm_way_sent(frame, walker_register(&walk->walker, RS_REG_BX));
    default:
        return (struct jvm_way){.sp = walker_register(&walk->walker, RS_REG_BX), .pc = sender_sp};
    }
}
