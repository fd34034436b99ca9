/*
 * Adds the current goroutine's labels to a stack event, and takes the native walk on from
 * runtime.morestack to the goroutine whose stack is growing.
 */
#pragma once

#include "abi/runtimes/go/walk.h"
#include "core/runtime.h"

/* runtime.schedule is among this many frames above runtime.morestack, if it is there at all. */
#define GO_SCHEDULER_FRAMES 6

WALKER_WORLD bool go_is_left_to_copy(struct walker *walker)
{
    const struct scratch *scratch = scratch_around(walker);
    return scratch->event.stop != RS_STOP_WHOLE && !scratch->has_stepped;
}

DEFINE_WALKER(go, GO_MAX_TURNS)

/* A goroutine that is preempted leaves its thread there, which may since have taken up another. */
static __always_inline bool go_has_rescheduled(struct go_walk *walk)
{
    __u32 count = walker_native_count(&walk->walker);
    for (__u32 i = 2; i <= GO_SCHEDULER_FRAMES && i <= count; i++)
        if (rs_go_code_has(&walk->layout.schedule, walker_native_address(&walk->walker, count - i)))
            return true;
    return false;
}

/* For a thread that has only entered runtime.morestack, which makes no frame. */
static __always_inline void go_save_as_morestack_will(struct go_walk *walk,
                                                      const struct walk *native)
{
#ifdef RS_AARCH64
    walk->saved = (struct go_saved){native->lr, native->sp, native->fp,
                                    walker_register(&walk->walker, RS_REG_X0 + 3)};
#else
    walk->saved =
        (struct go_saved){walker_word_at(&walk->walker, native->sp), native->sp + 8, native->fp, 0};
#endif
}

/* After a whole walk. Returns whether it has set the walk to a caller on another stack. */
GLOBAL int go_resume_walk(__u32 index)
{
    struct go_walk *walk = walk_of(index);
    if (!walk)
        return false;
    struct scratch *scratch = scratch_around(walk);
    struct walk *native = &scratch->walk;
    const struct rs_runtimes *runtimes = runtimes_of_event(scratch);
    if (!runtimes || !rs_go_code_has(&runtimes->go.morestack, native->pc - !native->interrupted))
        return false;
    walker_begin(index, RS_FRAME_go);
    if (!go_start(index) || go_has_rescheduled(walk))
        return false;
    if (native->depth == 1 && walk->running == walk->goroutine)
        go_save_as_morestack_will(walk, native);
    else if (native->interrupted && walk->running != walk->own)
        return false;
    if (!go_has_called_morestack(walk))
        return false;
    native->sp = walk->saved.sp;
    native->fp = walk->saved.fp;
#ifdef RS_AARCH64
    /* The caller has no frame yet, and the walk takes a link register only from a leaf. */
    native->pc = walk->saved.pc - 4;
    native->lr = walk->saved.lr;
    native->interrupted = true;
    native->sp_is_least = false;
#else
    native->pc = walk->saved.pc;
    native->interrupted = false;
#endif
    return true;
}
