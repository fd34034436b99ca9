/*
 * BPF's side of abi/runtimes/walker.h. DEFINE_WALKER makes a runtime's walk into the global
 * function NAME_add_frames(index), which capture_stack calls after the native walk, for a process
 * whose rs_runtimes has that runtime.
 */
#pragma once

#include "abi/runtimes/walker.h"
#include "core/ring.h"
#include "core/scratch.h"
#include "core/target.h"

/* By PID. Before Linux 6.1, a sample may not use a map that grows. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
#ifndef RS_BASIC
    __uint(map_flags, BPF_F_NO_PREALLOC);
#endif
    __type(key, __u32);
    __type(value, struct rs_runtimes);
} process_runtimes SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __type(key, __u32);
    __type(value, struct rs_memo);
} memos SEC(".maps");

/* Lets the recorder fill in process_runtimes for a process that has sent no record yet. */
SEC("iter/task")
int list_images(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (!task || task->pid != task->tgid)
        return 0;
    struct rs_image listed = {task_pid(task), task_image(task)};
    bpf_seq_write(context->meta->seq, &listed, sizeof(listed));
    return 0;
}

static __always_inline bool any_runtime_is_known(void)
{
    return settings.walks_runtimes && shared.has_runtimes;
}

/* NULL if the recorder knows of none in the program that the event's process runs. */
static __always_inline const struct rs_runtimes *runtimes_of_event(const struct scratch *scratch)
{
    if (!any_runtime_is_known())
        return NULL;
    const struct rs_runtimes *runtimes =
        bpf_map_lookup_elem(&process_runtimes, &scratch->event.header.pid);
    return runtimes && runtimes->image == scratch->event.image ? runtimes : NULL;
}

WALKER_WORLD void *walk_of(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return NULL;
    /* The compiler would add the offset before the test, which the verifier refuses. */
    opaque(scratch);
    return scratch_walk_space(scratch)->runtime;
}

/* The scratch that a walker lies in. */
static __always_inline struct scratch *scratch_around(void *walker)
{
    return walker - __builtin_offsetof(struct walk_space, runtime) - WALK_SPACE_OFFSET;
}

WALKER_WORLD bool walker_read(struct walker *walker __attribute__((unused)), void *out, __u64 size,
                              __u64 address)
{
    /* A fault costs far more than this test. */
    return address >= RS_COPY_PAGE * 4ull && !bpf_probe_read_user(out, size, (void *)address);
}

WALKER_WORLD __u64 walker_register(struct walker *walker, __u32 number)
{
    return scratch_around(walker)->registers.value[at_most(number, RS_REG_COUNT - 1)];
}

WALKER_WORLD void walker_put(struct walker *walker, __u32 number, __u64 word)
{
    struct scratch *scratch = scratch_around(walker);
    scratch_put_word(scratch, scratch->event.user_words + number, word);
}

WALKER_WORLD __u32 walker_native_count(struct walker *walker)
{
    return scratch_around(walker)->walk.depth;
}

WALKER_WORLD bool walker_native_is_whole(struct walker *walker)
{
    enum rs_stop stop = scratch_around(walker)->event.stop;
    return stop == RS_STOP_WHOLE || stop == RS_STOP_TOO_DEEP;
}

WALKER_WORLD __u64 walker_native_address(struct walker *walker, __u32 native)
{
    const struct scratch *scratch = scratch_around(walker);
    return scratch->tail[at_most(scratch->first_user_word + native, RS_MAX_STACK_WORDS)];
}

WALKER_WORLD __u32 walker_native_sp(struct walker *walker, __u32 native)
{
    return scratch_walk_space(scratch_around(walker))
        ->stack_pointers[at_most(native, RS_MAX_USER_FRAMES)];
}

/* The place for this key, which may hold another key's memo. */
static __always_inline volatile struct rs_memo *memo_of(__u64 key)
{
    __u32 index = key * 0x9e3779b97f4a7c15ull >> 40 & settings.memo_mask;
    return bpf_map_lookup_elem(&memos, &index);
}

WALKER_WORLD __u64 walker_recall(struct walker *walker __attribute__((unused)), __u64 key)
{
    const volatile struct rs_memo *memo = memo_of(key);
    if (!memo)
        return 0;
    __u64 value = memo->value;
    return (memo->check ^ value) == key ? value : 0;
}

WALKER_WORLD void walker_remember(struct walker *walker __attribute__((unused)), __u64 key,
                                  __u64 value)
{
    volatile struct rs_memo *memo = memo_of(key);
    if (!memo)
        return;
    memo->check = key ^ value;
    memo->value = value;
}

/* A memo from a later time does not count: that note would reach the recorder after our event. */
WALKER_WORLD bool walker_needs_note(struct walker *walker, __u64 id)
{
    __u64 sent_at = walker_recall(walker, id);
    return !sent_at || scratch_around(walker)->event.header.time - sent_at >= WALKER_NOTED_NS;
}

WALKER_WORLD void walker_send_note(struct walker *walker, __u64 id)
{
    struct rs_runtime_note *note = &walker->note;
    note->header = scratch_around(walker)->event.header;
    note->header.type = RS_RECORD_RUNTIME_NOTE;
    note->image = walker->image;
    note->runtime = walker->kind;
    __u64 size = sizeof(*note) + at_most(walker->note_words, WALKER_NOTE_WORDS) * sizeof(__u64);
    if (ring_send(&note->header, size, false))
        walker_remember(walker, id, note->header.time);
}

GLOBAL int walker_begin(__u32 index, enum rs_frame_kind kind)
{
    struct walker *walker = walk_of(index);
    if (!walker)
        return 0;
    const struct rs_stack_event *event = &scratch_around(walker)->event;
    walker->image = event->image;
    walker->thread_pointer = arch_thread_pointer(current_task());
    walker->tid = event->header.tid;
    walker->scratch = index;
    walker->kind = kind;
    walker->stop = RS_STOP_WHOLE;
    walker->is_over = false;
    walker->count = walker->anchor = walker->native = walker->note_words = 0;
    walker->room = RS_MAX_USER_WORDS - at_most(event->user_words, RS_MAX_USER_WORDS);
    return 0;
}

/*
 * Makes the walker's words part of the event. Another runtime's broken walk outweighs a whole one.
 */
GLOBAL int walker_finish(__u32 index)
{
    struct walker *walker = walk_of(index);
    if (!walker)
        return 0;
    struct rs_stack_event *event = &scratch_around(walker)->event;
    enum rs_stop stop = walker->is_over ? walker->stop : RS_STOP_TOO_DEEP;
    event->user_words += walker->count;
    if (event->runtime_stop == RS_STOP_NONE || stop != RS_STOP_WHOLE)
        event->runtime_stop = stop;
    return 0;
}

#define DEFINE_WALKER_START(name)                                                           \
    _Static_assert(sizeof(struct name##_walk) <= sizeof(((struct walk_space *)0)->runtime), \
                   "a scratch has no more room");                                           \
    GLOBAL int name##_start(__u32 index)                                                    \
    {                                                                                       \
        struct name##_walk *walk = walk_of(index);                                          \
        const struct rs_runtimes *runtimes =                                                \
            walk ? runtimes_of_event(scratch_around(walk)) : NULL;                          \
        if (!runtimes)                                                                      \
            return false;                                                                   \
        walk->layout = runtimes->name;                                                      \
        name##_begin(walk);                                                                 \
        return true;                                                                        \
    }

/* Old verifiers go through every turn of a call, so a call takes few. */
#define DEFINE_WALKER(name, max_turns)                                                            \
    DEFINE_WALKER_START(name)                                                                     \
    GLOBAL int name##_take_turns(__u32 index)                                                     \
    {                                                                                             \
        struct name##_walk *walk = walk_of(index);                                                \
        if (!walk)                                                                                \
            return true;                                                                          \
        _Pragma("nounroll") for (__u64 turn = 0; turn < WALKER_TURNS_A_CALL; turn++)              \
        {                                                                                         \
            if (name##_turn(walk)) {                                                              \
                walk->walker.is_over = true;                                                      \
                return true;                                                                      \
            }                                                                                     \
        }                                                                                         \
        return false;                                                                             \
    }                                                                                             \
    DEFINE_LONG_LOOP(name##_take_all_turns, (max_turns) / WALKER_TURNS_A_CALL, name##_take_turns) \
    GLOBAL int name##_add_frames(__u32 index)                                                     \
    {                                                                                             \
        walker_begin(index, RS_FRAME_##name);                                                     \
        if (!name##_start(index))                                                                 \
            return 0;                                                                             \
        name##_take_all_turns(index);                                                             \
        return walker_finish(index);                                                              \
    }
