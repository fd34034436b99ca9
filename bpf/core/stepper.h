/*
 * BPF's side of abi/runtimes/stepper.h. DEFINE_STEPPER(NAME) gives NAME_finish_walk(index), which
 * capture_stack calls when the native walk has stopped in the runtime's code. Runs and native
 * frames then take turns in one loop, since a loop inside a loop would be too long a chain of
 * calls.
 *
 * The native walk keeps the first frame of each run, and the run's group stands for that frame.
 * Until the native frames are complete, the groups wait beyond the room for those.
 */
#pragma once

#include "abi/runtimes/stepper.h"
#include "core/runtime.h"
#include "core/unwind.h"

enum stepping_next {
    NEXT_NOTHING,
    NEXT_RUNTIME,
    NEXT_NATIVE,
    NEXT_PROBED,
};

WALKER_WORLD bool stepper_read_stack(struct walker *walker, void *out, __u64 size, __u64 address)
{
    return walker_read(walker, out, size, address);
}

static __always_inline bool has_stopped_in_stepped_code(const struct scratch *scratch)
{
    return rs_code_range_has(scratch->stepped_code, scratch->walk.pc) &&
           scratch->event.stop != RS_STOP_TOO_DEEP && scratch->event.stop != RS_STOP_BAD_FRAME &&
           scratch->probes.moment == RS_PROBE_SETTLED;
}

static __always_inline void stepper_enter(struct walker *walker, struct run_frame *frame)
{
    const struct walk *native = &scratch_around(walker)->walk;
    *frame = (struct run_frame){.pc = native->pc,
                                .sp = native->sp,
                                .fp = native->fp,
                                .interrupted = native->interrupted,
                                .is_leaf = native->depth == 1};
#ifdef RS_AARCH64
    frame->link = native->lr;
#endif
    walker->anchor = walker->count;
    walker->is_over = false;
    walker_emit(walker, RS_ANCHOR(native->depth - 1, 0) | RS_ANCHOR_STANDS_FOR);
}

/* Hands the walk back after a run. Returns whether there may be more to do. */
static __always_inline bool stepper_leave(struct walker *walker, const struct run_frame *frame)
{
    struct scratch *scratch = scratch_around(walker);
    struct walk *native = &scratch->walk;
    walker->is_over = true;
    if (walker->stop == RS_STOP_COMPLEX_RULE) {
        walker->count = walker->anchor;
        walker->stop = RS_STOP_WHOLE;
        return false;
    }
    if (walker->stop != RS_STOP_WHOLE)
        return false;
    native->pc = frame->pc;
    native->sp = frame->sp;
    native->fp = frame->fp;
    native->interrupted = false;
#ifdef RS_AARCH64
    native->sp_is_least = false;
#endif
    if (scratch->has_rules || native->depth >= RS_MAX_USER_FRAMES) {
        scratch->event.stop = scratch->has_rules ? RS_STOP_NONE : RS_STOP_TOO_DEEP;
        return true;
    }
    walk_emit(scratch, native->depth++, native->pc - 1);
    return false;
}

/* Puts the groups after the native frames. */
GLOBAL int stepper_finish(__u32 index)
{
    struct walker *walker = walk_of(index);
    if (!walker)
        return 0;
    struct scratch *scratch = scratch_around(walker);
    struct rs_stack_event *event = &scratch->event;
    __u64 first = at_most(scratch->first_user_word, RS_MAX_VALUE_WORDS + RS_MAX_KERNEL_FRAMES);
    __u64 natives = at_most(scratch->walk.depth, RS_MAX_USER_FRAMES);
    __u64 count = at_most(walker->count, RS_MAX_USER_FRAMES + 2);
    bpf_probe_read_kernel(&scratch->tail[first + natives], count * sizeof(__u64),
                          &scratch->tail[first + RS_MAX_USER_FRAMES]);
    event->user_words = natives + count;
    bool is_cut = !walker->is_over || event->stop == RS_STOP_NONE;
    event->runtime_stop = is_cut ? RS_STOP_TOO_DEEP : walker->stop;
    if (event->runtime_stop != RS_STOP_WHOLE)
        event->stop = event->runtime_stop;
    scratch->has_stepped = true;
    return 0;
}

#define DEFINE_STEPPER(name)                                                                     \
    DEFINE_WALKER_START(name)                                                                    \
    GLOBAL int name##_advance(__u32 index)                                                       \
    {                                                                                            \
        struct name##_walk *walk = walk_of(index);                                               \
        if (!walk)                                                                               \
            return NEXT_NOTHING;                                                                 \
        const struct scratch *scratch = scratch_around(walk);                                    \
        if (walk->walker.is_over) {                                                              \
            if (scratch->event.stop == RS_STOP_NONE)                                             \
                return scratch->probes.page ? NEXT_PROBED : NEXT_NATIVE;                         \
            if (!has_stopped_in_stepped_code(scratch) || !walker_has_room(&walk->walker, 1))     \
                return NEXT_NOTHING;                                                             \
            stepper_enter(&walk->walker, &walk->frame);                                          \
            name##_enter(walk);                                                                  \
            return NEXT_RUNTIME;                                                                 \
        }                                                                                        \
        _Pragma("nounroll") for (__u64 turn = 0; turn < WALKER_TURNS_A_CALL; turn++)             \
        {                                                                                        \
            if (name##_turn(walk))                                                               \
                return stepper_leave(&walk->walker, &walk->frame) ? NEXT_RUNTIME : NEXT_NOTHING; \
        }                                                                                        \
        return NEXT_RUNTIME;                                                                     \
    }                                                                                            \
    static __always_inline bool name##_next_call(__u32 index)                                    \
    {                                                                                            \
        int next = name##_advance(index);                                                        \
        if (next == NEXT_NATIVE)                                                                 \
            stack_step(index);                                                                   \
        else if (next == NEXT_PROBED)                                                            \
            probed_step(index);                                                                  \
        return next == NEXT_NOTHING;                                                             \
    }                                                                                            \
    DEFINE_LONG_LOOP(name##_make_calls, STEPPER_MAX_CALLS, name##_next_call)                     \
    static __always_inline void name##_finish_walk(struct scratch *scratch, __u32 index)         \
    {                                                                                            \
        scratch->event.user_words = RS_MAX_USER_FRAMES;                                          \
        walker_begin(index, RS_FRAME_##name);                                                    \
        struct walker *walker = (void *)scratch_walk_space(scratch)->runtime;                    \
        walker->room = RS_MAX_USER_FRAMES + 2;                                                   \
        walker->is_over = true;                                                                  \
        if (name##_start(index))                                                                 \
            name##_make_calls(index);                                                            \
        stepper_finish(index);                                                                   \
    }                                                                                            \
    static __always_inline void name##_add_frames(__u32 index __attribute__((unused)))           \
    {                                                                                            \
    }
