/* x86-64: applies one compact rule. Part of walk.h. */
#pragma once

#define ARCH_CALL_PUSHES true

/* A register of the leaf. The including file defines this too. */
static __u64 walk_register(struct scratch *scratch, __u32 number);

/* Past the leaf, the walk has no registers but pc, sp and fp. */
#define arch_walk_begin(walk, registers, code_mask) ((void)0)
#define arch_walk_export(walk, registers) ((void)0)

static inline __attribute__((always_inline)) enum rs_stop arch_step(struct scratch *scratch,
                                                                    struct walk *walk, __u32 rule)
{
    __u64 offset = RS_RULE_OFFSET(rule) * 8ull;
    __u64 fp_below = RS_RULE_FP_SLOT(rule) * 8ull;
    __u64 cfa = 0;
    __u64 cfa_at = 0;
    __u64 fp_at = 0;
    __u64 pc_at = 0;

    /* A saved depth is known to be there only during the call that follows the switch. */
    bool by_fp = RS_RULE_KIND(rule) == RS_RULE_SAVED_DEPTH && walk->interrupted;
    switch (by_fp ? RS_RULE_FRAME_POINTER : RS_RULE_KIND(rule)) {
    case RS_RULE_SP:
        cfa = walk->sp + offset;
        break;
    case RS_RULE_FP:
        cfa = walk->fp + offset;
        break;
    case RS_RULE_PLT:
        cfa = walk->sp + ((walk->pc & 15) >= RS_RULE_OFFSET(rule) ? 16 : 8);
        break;
    case RS_RULE_SP_INDIRECT:
        cfa = 8;
        cfa_at = walk->sp + offset;
        break;
    case RS_RULE_FP_INDIRECT:
        cfa_at = walk->fp - offset;
        fp_at = walk->fp;
        break;
    case RS_RULE_REGISTER:
        cfa =
            walk_register(scratch, RS_RULE_OFFSET(rule) & 15) + (RS_RULE_OFFSET(rule) >> 4) * 8ull;
        if (walk->depth != 1 || cfa - walk->sp > WALK_MAX_FRAME)
            return RS_STOP_COMPLEX_RULE;
        break;
    case RS_RULE_STORED:
        cfa = (RS_RULE_OFFSET(rule) >> 1 & RS_STORED_MAX_ADDEND) * 8ull;
        cfa_at = (RS_RULE_OFFSET(rule) & 1 ? walk->fp : walk->sp) +
                 ((__u64)(RS_RULE_OFFSET(rule) >> 6) - RS_STORED_BIAS) * 8;
        break;
    case RS_RULE_SIGNAL:
        cfa_at = walk->sp + RS_SIGNAL_SP_OFFSET;
        fp_at = walk->sp + RS_SIGNAL_FP_OFFSET;
        pc_at = walk->sp + RS_SIGNAL_PC_OFFSET;
        break;
    case RS_RULE_FRAME_POINTER:
        if (walk->fp == 0 && RS_AT_STACK_TOP(walk->sp, walk->stack_top))
            return RS_STOP_WHOLE;
        if (walk->fp - walk->sp > WALK_MAX_FRAME || walk->fp & 7)
            return RS_STOP_BAD_FRAME;
        cfa = walk->fp + 16;
        fp_below = 16;
        break;
    case RS_RULE_SAVED_DEPTH:
        /* A callback may have moved the old stack, which leaves the frame pointer stale. */
        if (!walk_read(scratch, walk->sp + offset, &cfa) ||
            !walk_read(scratch, walk->sp + offset + 8, &cfa_at))
            return RS_STOP_UNREADABLE;
        /* With no descriptor, the depth is the old stack pointer itself. */
        cfa = (cfa_at ? -cfa : cfa) + (fp_below ? 16 : 8);
        cfa_at += cfa_at ? RS_DESCRIPTOR_END_OFFSET : 0;
        break;
    default:
        return RS_STOP_COMPLEX_RULE;
    }

    __u64 word = 0;
    if (cfa_at && !walk_read(scratch, cfa_at, &word))
        return RS_STOP_UNREADABLE;
    cfa += word;
    if (fp_below)
        fp_at = cfa - fp_below;
    __u64 fp = walk->fp;
    __u64 pc = 0;
    if (fp_at && !walk_read(scratch, fp_at, &fp))
        return RS_STOP_UNREADABLE;
    if (!walk_read(scratch, pc_at ? pc_at : cfa - 8, &pc))
        return RS_STOP_UNREADABLE;
    if (pc == 0)
        return RS_STOP_BAD_FRAME;

    walk->pc = pc;
    walk->sp = cfa;
    walk->fp = fp;
    walk->interrupted = RS_RULE_KIND(rule) == RS_RULE_SIGNAL;
    return RS_STOP_NONE;
}
