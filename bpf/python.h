/* Adds the current thread's CPython frames to its stack. Part of stack.h. */
#pragma once

#include "abi/python_walk.h"

/* Code is described again after this long, in case the recorder had to drop the record. */
#define DESCRIBED_NS 2000000000ull

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
#ifndef RS_BASIC
    /* Only the recorder adds to it. Before Linux 6.1, a sample may not use such a map. */
    __uint(map_flags, BPF_F_NO_PREALLOC);
#endif
    __type(key, __u32);
    __type(value, struct rs_python);
} pythons SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1 << RS_PYTHON_MEMO_BITS);
    __type(key, __u32);
    __type(value, struct rs_python_memo);
} python_memos SEC(".maps");

/* It lies where a copy of the stack will, later. */
struct python_space {
    __u32 stack_pointers[RS_MAX_USER_FRAMES + 2]; /* the low half of each native frame's */
    struct python_walk walk;
    struct rs_sample header;
    __u64 code[RS_PYTHON_MAX_CODE / 8];
};

#define SCRATCH_OFFSET (__builtin_offsetof(struct scratch, tail) + (RS_MAX_FRAMES + 1) * 8ull)
_Static_assert(sizeof(struct python_space) < 4ull * RS_COPY_PAGE, "a scratch may have no more");

static __always_inline struct python_space *python_space_of(struct scratch *scratch)
{
    return (void *)scratch + SCRATCH_OFFSET;
}

static __always_inline struct scratch *scratch_around(struct python_walk *walk)
{
    return (void *)walk - __builtin_offsetof(struct python_space, walk) - SCRATCH_OFFSET;
}

static __always_inline struct rs_python_memo *memo_of(__u64 key)
{
    __u32 index = key * 0x9e3779b97f4a7c15ull >> (64 - RS_PYTHON_MEMO_BITS);
    return bpf_map_lookup_elem(&python_memos, &index);
}

static __always_inline bool python_load(struct python_walk *walk, __u64 address, __u64 size)
{
    /* A fault costs far more than this test. */
    return address >= RS_COPY_PAGE * 4ull &&
           !bpf_probe_read_user(walk->object, at_most(size, PYTHON_OBJECT_SIZE), (void *)address);
}

static __always_inline __u64 python_field(const struct python_walk *walk, __u64 offset)
{
    return load_word(&walk->object[at_most(offset, PYTHON_OBJECT_SIZE)]);
}

static __always_inline bool python_copy(struct rs_python_code *code, __u64 offset, __u64 address,
                                        __u64 size)
{
    return !bpf_probe_read_user((void *)(code + 1) + at_most(offset, 2ull * RS_PYTHON_MAX_TEXT),
                                at_most(size, RS_PYTHON_MAX_LINES), (void *)address);
}

static __always_inline void python_emit(struct python_walk *walk, __u64 word)
{
    struct scratch *scratch = scratch_around(walk);
    scratch_put_frame(scratch, scratch->walk.depth + walk->count++, word);
}

/* A memo from a later time does not count: that record would reach the recorder after ours. */
GLOBAL int python_send_code(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return 0;
    struct python_space *space = python_space_of(scratch);
    __u64 id = space->walk.id;
    struct rs_python_memo *memo = memo_of(id);
    if (!memo || (memo->key == id && scratch->sample.time - memo->value < DESCRIBED_NS))
        return 0;
    struct rs_python_code *code = (void *)space->code;
    python_describe(&space->walk, code);
    space->header = (struct rs_sample){.kind = RS_RECORD_PYTHON_CODE,
                                       .slot = scratch->sample.slot,
                                       .pid = scratch->sample.pid,
                                       .time = scratch->sample.time,
                                       .image = scratch->sample.image};
    if (ring_send(bpf_get_smp_processor_id(), &space->header,
                  sizeof(space->header) + at_most(code->size, RS_PYTHON_MAX_CODE), false))
        *memo = (struct rs_python_memo){id, scratch->sample.time};
    return 0;
}

static __always_inline void python_remember_thread(struct python_walk *walk, __u64 thread_id,
                                                   __u64 thread)
{
    __u64 key = thread_id ^ walk->python.image;
    struct rs_python_memo *memo = memo_of(key);
    if (memo)
        *memo = (struct rs_python_memo){key, thread};
}

static __always_inline bool python_is_placed(struct python_walk *walk)
{
    struct scratch *scratch = scratch_around(walk);
    if (walk->native + 1 >= scratch->walk.depth)
        return true;
    const __u32 *sp =
        &python_space_of(scratch)->stack_pointers[at_most(walk->native, RS_MAX_USER_FRAMES)];
    return (__u32)walk->entry - sp[0] < sp[1] - sp[0];
}

/* Each step is a function of its own, since all calls together have only 512 bytes of stack. */
GLOBAL int python_step_search(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (scratch)
        python_search(&python_space_of(scratch)->walk);
    return 0;
}

GLOBAL int python_step_frame(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    return scratch && python_take_frame(&python_space_of(scratch)->walk);
}

GLOBAL int python_step_code(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    return scratch && python_take_code(&python_space_of(scratch)->walk);
}

GLOBAL int python_step_place(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (scratch)
        python_place(&python_space_of(scratch)->walk);
    return 0;
}

/* Returns 1 once the walk is over. */
static __always_inline int python_take_turn(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    __u32 phase = scratch ? python_space_of(scratch)->walk.phase : PYTHON_DONE;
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
    if (!scratch || scratch->walk.depth + 3 > RS_MAX_USER_FRAMES)
        return 0;
    const struct rs_python *python = bpf_map_lookup_elem(&pythons, &scratch->sample.pid);
    if (!python || python->image != scratch->sample.image)
        return 0;
    struct python_walk *walk = &python_space_of(scratch)->walk;
    walk->python = *python;
    __u64 thread_pointer = arch_thread_pointer(current_task());
    __u64 key = thread_pointer ^ python->image;
    const struct rs_python_memo *memo = memo_of(key);
    python_begin(walk, thread_pointer, memo && memo->key == key ? memo->value : 0,
                 RS_MAX_USER_FRAMES - 1 - scratch->walk.depth);
    python_walk_frames(index);
    python_end(walk);
    scratch->sample.user_frames += walk->count;
    return 0;
}
