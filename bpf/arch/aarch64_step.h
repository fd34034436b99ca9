/* arm64: applies one compact rule. Part of walk.h. */
#pragma once

#define ARCH_CALL_PUSHES false

/* More than the frame of the C library's function that entry code calls. */
#define WALK_ENTRY_FRAME 512

static inline __attribute__((always_inline)) void
arch_walk_begin(struct walk *walk, const struct rs_registers *registers, __u64 code_mask)
{
    walk->lr = registers->value[RS_REG_LR];
    walk->code_mask = code_mask;
}

/* Corrects registers in which pc, sp and fp are the walk's, and known. */
static inline __attribute__((always_inline)) void arch_walk_export(const struct walk *walk,
                                                                   struct rs_registers *registers)
{
    registers->value[RS_REG_LR] = walk->lr;
    if (walk->interrupted)
        registers->known |= RS_REG_BIT(RS_REG_LR);
    if (walk->sp_is_least)
        registers->known &= ~RS_REG_BIT(RS_REG_SP);
}

/* The addresses of the caller's registers, or 0 for those that it shares with this frame. */
struct saved_places {
    __u64 cfa;
    __u64 pc_at;
    __u64 fp_at;
};

static inline __attribute__((always_inline)) enum rs_stop
places_of_rule(const struct walk *walk, __u32 rule, __u64 base, struct saved_places *places)
{
    __u64 offset = RS_RULE_OFFSET(rule) * 8ull;
    __u64 lr_place = RS_RULE_LR_PLACE(rule);
    __u64 fp_place = RS_RULE_FP_PLACE(rule);
    __u64 lr_words = (lr_place & RS_LR_MAX_WORDS) * 8;
    __u64 lr_offset = lr_place & RS_LR_ABOVE_BASE ? lr_words : offset - lr_words;
    /* A step by frame pointer leaves sp unknown, but then fp is where this frame has its record. */
    if (walk->sp_is_least && RS_RULE_KIND(rule) == RS_RULE_SP) {
        base = walk->fp + 8 - lr_offset;
        if (fp_place != RS_FP_ONE_BELOW_LR || base - walk->sp > WALK_MAX_FRAME)
            return RS_STOP_COMPLEX_RULE;
    }
    places->cfa = base + offset;
    if (lr_place == RS_LR_UNSAVED)
        return walk->interrupted ? RS_STOP_NONE : RS_STOP_BAD_FRAME;
    places->pc_at = base + lr_offset;
    places->fp_at = fp_place ? places->pc_at + (__u64)RS_FP_DISTANCE((__s64)fp_place) : 0;
    return RS_STOP_NONE;
}

static inline __attribute__((always_inline)) enum rs_stop arch_step(struct scratch *scratch,
                                                                    struct walk *walk, __u32 rule)
{
    struct saved_places places = {0};
    __u64 lr = walk->lr;
    __u64 base = RS_RULE_KIND(rule) == RS_RULE_FP ? walk->fp : walk->sp;
    enum rs_stop stop = RS_STOP_NONE;

    switch (RS_RULE_KIND(rule)) {
    case RS_RULE_SAVED_DEPTH:
        if (walk->sp_is_least)
            return RS_STOP_COMPLEX_RULE;
        if (!walk_read(scratch, walk->sp + 8, &base) || !walk_read(scratch, walk->sp, &lr))
            return RS_STOP_UNREADABLE;
        /* With no descriptor, the depth is the old stack pointer itself. */
        if (lr) {
            if (!walk_read(scratch, lr + RS_DESCRIPTOR_END_OFFSET, &lr))
                return RS_STOP_UNREADABLE;
            base = lr - base;
        }
        __attribute__((fallthrough));
    case RS_RULE_SP:
    case RS_RULE_FP:
        stop = places_of_rule(walk, rule, base, &places);
        break;
    case RS_RULE_SIGNAL:
        if (walk->sp_is_least)
            return RS_STOP_COMPLEX_RULE;
        if (!walk_read(scratch, walk->sp + RS_SIGNAL_LR_OFFSET, &lr) ||
            !walk_read(scratch, walk->sp + RS_SIGNAL_SP_OFFSET, &places.cfa))
            return RS_STOP_UNREADABLE;
        places.fp_at = walk->sp + RS_SIGNAL_FP_OFFSET;
        places.pc_at = walk->sp + RS_SIGNAL_PC_OFFSET;
        break;
    case RS_RULE_FRAME_POINTER:
        /* Entry code clears fp, and the stack pointer is too vague to tell that code by. */
        if (walk->fp == 0 && walk->sp_is_least && walk->stack_top - walk->sp <= WALK_ENTRY_FRAME)
            return RS_STOP_WHOLE;
        /* Go's record is just below its stack pointer. */
        if (walk->fp + 8 - walk->sp > WALK_MAX_FRAME || walk->fp & 7)
            return RS_STOP_BAD_FRAME;
        places = (struct saved_places){walk->fp + 16, walk->fp + 8, walk->fp};
        break;
    default:
        return RS_STOP_COMPLEX_RULE;
    }
    if (stop != RS_STOP_NONE)
        return stop;

    __u64 fp = walk->fp;
    __u64 pc = lr;
    if (places.fp_at && !walk_read(scratch, places.fp_at, &fp))
        return RS_STOP_UNREADABLE;
    if (places.pc_at && !walk_read(scratch, places.pc_at, &pc))
        return RS_STOP_UNREADABLE;
    if (pc == 0)
        return RS_STOP_BAD_FRAME;

    walk->pc = pc & walk->code_mask;
    walk->sp = places.cfa;
    walk->fp = fp;
    walk->lr = lr;
    walk->sp_is_least = RS_RULE_KIND(rule) == RS_RULE_FRAME_POINTER;
    walk->interrupted = RS_RULE_KIND(rule) == RS_RULE_SIGNAL;
    return RS_STOP_NONE;
}
