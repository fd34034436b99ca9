/* Adds the current thread's CPython frames to a stack event. */
#pragma once

#include "abi/runtimes/python/walk.h"
#include "core/runtime.h"

/* Code is described again after this long, in case the recorder had to drop the record. */
#define DESCRIBED_NS 2000000000ull

struct python_space {
    struct python_walk walk; /* first, so that its address is the space's */
    struct rs_runtime_note note;
    __u64 code[RS_PYTHON_MAX_CODE / 8];
};

DEFINE_RUNTIME_SPACE(python)

static __always_inline bool python_load(struct python_walk *walk, __u64 address, __u64 size)
{
    /* A fault costs far more than this test. */
    return address >= RS_COPY_PAGE * 4ull &&
           !bpf_probe_read_user(walk->object, at_most(size, RS_PYTHON_OBJECT_SIZE),
                                (void *)address);
}

static __always_inline __u64 python_field(const struct python_walk *walk, __u64 offset)
{
    return load_word(&walk->object[at_most(offset, RS_PYTHON_OBJECT_SIZE)]);
}

static __always_inline bool python_copy(struct rs_python_code *code, __u64 offset, __u64 address,
                                        __u64 size)
{
    return !bpf_probe_read_user((void *)(code + 1) + at_most(offset, 2ull * RS_PYTHON_MAX_TEXT),
                                at_most(size, RS_PYTHON_MAX_LINES), (void *)address);
}

static __always_inline void python_put(struct python_walk *walk, __u32 number, __u64 word)
{
    runtime_put_word(scratch_around(walk), number, word);
}

/* A memo from a later time does not count: that record would reach the recorder after ours. */
GLOBAL int python_send_code(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return 0;
    struct python_space *space = python_space(scratch);
    __u64 id = space->walk.id;
    struct rs_memo *memo = memo_of(id);
    if (!memo || (memo->key == id && scratch->event.header.time - memo->value < DESCRIBED_NS))
        return 0;
    struct rs_python_code *code = (void *)space->code;
    python_describe(&space->walk, code);
    if (runtime_send_note(scratch, RS_FRAME_python, &space->note,
                          at_most(code->size, RS_PYTHON_MAX_CODE)))
        *memo = (struct rs_memo){id, scratch->event.header.time};
    return 0;
}

static __always_inline void python_remember_thread(struct python_walk *walk, __u64 thread_id,
                                                   __u64 thread)
{
    __u64 key = thread_id ^ walk->image;
    struct rs_memo *memo = memo_of(key);
    if (memo)
        *memo = (struct rs_memo){key, thread};
}

static __always_inline bool python_is_placed(struct python_walk *walk)
{
    return native_frame_may_hold(scratch_around(walk), walk->native, walk->entry);
}

/* Each step is a function of its own, since all calls together have only 512 bytes of stack. */
GLOBAL int python_step_search(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (scratch)
        python_search(&python_space(scratch)->walk);
    return 0;
}

GLOBAL int python_step_frame(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    return scratch && python_take_frame(&python_space(scratch)->walk);
}

GLOBAL int python_step_code(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    return scratch && python_take_code(&python_space(scratch)->walk);
}

GLOBAL int python_step_place(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (scratch)
        python_place(&python_space(scratch)->walk);
    return 0;
}

/* Returns 1 once the walk is over. */
static __always_inline int python_take_turn(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    __u32 phase = scratch ? python_space(scratch)->walk.phase : PYTHON_DONE;
    if (phase == PYTHON_DONE)
        return 1;
    if (phase == PYTHON_SEARCHING)
        python_step_search(index);
    else if (phase == PYTHON_PLACING)
        python_step_place(index);
    else if (python_step_frame(index) && python_step_code(index))
        python_send_code(index);
    return 0;
}

/* Few enough calls that the basic tier's verifier can go through each. */
#define PYTHON_TURNS_A_CALL 32

GLOBAL int python_take_turns(__u32 index)
{
#pragma nounroll
    for (__u64 turn = 0; turn < PYTHON_TURNS_A_CALL; turn++)
        if (python_take_turn(index))
            return true;
    return false;
}

static __always_inline bool python_next_turns(__u64 turn __attribute__((unused)), __u32 index)
{
    return python_take_turns(index);
}
DEFINE_LOOP(python_walk_frames, PYTHON_MAX_STEPS / PYTHON_TURNS_A_CALL, python_next_turns, __u32)

GLOBAL int python_add_frames(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    const struct rs_runtimes *runtimes = scratch ? runtimes_of_event(scratch) : NULL;
    if (!runtimes)
        return 0;
    struct python_walk *walk = &python_space(scratch)->walk;
    walk->python = runtimes->python;
    walk->image = scratch->event.image;
    __u64 thread_pointer = arch_thread_pointer(current_task());
    __u64 key = thread_pointer ^ walk->image;
    const struct rs_memo *memo = memo_of(key);
    python_begin(walk, thread_pointer, memo && memo->key == key ? memo->value : 0,
                 runtime_room(scratch));
    python_walk_frames(index);
    runtime_finish(scratch, walk->count, python_end(walk));
    return 0;
}
