/*
 * A stepper is a walker (walker.h) for a runtime whose frames lie on the native stack, and which
 * only its own tables can get through. Whenever the native walk comes to the runtime's code, the
 * stepper takes over for one *run* of frames, up to the next native caller.
 *
 * It is compiled into BPF (bpf/core/stepper.h), and into the recorder for copies of a stack
 * (user/runtimes/stepper.h). A runtime NAME has a `struct rs_code_range code` in its rs_NAME, and:
 *
 *     struct NAME_walk { struct walker walker; struct rs_NAME layout; struct run_frame frame; ...
 * }; WALKER_INLINE void NAME_begin(struct NAME_walk *walk);  before the runs of one stack
 *     WALKER_INLINE void NAME_enter(struct NAME_walk *walk);  `frame` is the first of a run
 *     WALKER_INLINE bool NAME_turn(struct NAME_walk *walk);   returns true once the run is over
 *
 * A run emits frames and no anchor. It ends with one of these in `stop`:
 *
 *     RS_STOP_WHOLE          `frame` is the native caller
 *     RS_STOP_COMPLEX_RULE   BPF drops the run, and leaves it to the recorder
 *     any other              the stack ends with the frames so far
 */
#pragma once

#include "abi/runtimes/walker.h"

/* A run in which each frame is new takes many turns. One that has no more is RS_STOP_TOO_DEEP. */
#define STEPPER_MAX_CALLS 1536

struct run_frame {
    __u64 pc;
    __u64 sp;
    __u64 fp;
    __u64 link;        /* arm64's link register, while interrupted */
    __u32 interrupted; /* pc is an instruction about to run, not a return address */
    __u32 is_leaf;     /* walker_register gives this frame's registers */
};

/* As walker_read, for the thread's stack, which may have been copied. */
WALKER_WORLD bool stepper_read_stack(struct walker *walker, void *out, __u64 size, __u64 address);
