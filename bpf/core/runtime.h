/*
 * What a runtime's walker may use. A walker is a global function NAME_add_frames(index), which
 * capture_stack calls after the native walk, for a process whose rs_runtimes has that runtime.
 */
#pragma once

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
    __uint(max_entries, 1 << RS_MEMO_BITS);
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

/* The place for this key, which may hold another key's memo. */
static __always_inline struct rs_memo *memo_of(__u64 key)
{
    __u32 index = key * 0x9e3779b97f4a7c15ull >> (64 - RS_MEMO_BITS);
    return bpf_map_lookup_elem(&memos, &index);
}

/* Defines NAME_space(scratch), which gives the walker's own state, a `struct NAME_space`. */
#define DEFINE_RUNTIME_SPACE(name)                                                           \
    _Static_assert(sizeof(struct name##_space) <= sizeof(((struct walk_space *)0)->runtime), \
                   "a scratch has no more room");                                            \
    static __always_inline struct name##_space *name##_space(struct scratch *scratch)        \
    {                                                                                        \
        return (void *)scratch_walk_space(scratch)->runtime;                                 \
    }

/* The scratch that a walker's state lies in. */
static __always_inline struct scratch *scratch_around(void *space)
{
    return space - __builtin_offsetof(struct walk_space, runtime) - WALK_SPACE_OFFSET;
}

/* How many words the walker may add. */
static __always_inline __u32 runtime_room(const struct scratch *scratch)
{
    return RS_MAX_USER_FRAMES - at_most(scratch->event.user_words, RS_MAX_USER_FRAMES);
}

/* Sets one of the walker's words, which it numbers from 0. */
static __always_inline void runtime_put_word(struct scratch *scratch, __u32 number, __u64 word)
{
    scratch_put_word(scratch, scratch->event.user_words + number, word);
}

/* Makes the walker's first `words` part of the event. */
static __always_inline void runtime_finish(struct scratch *scratch, __u32 words, enum rs_stop stop)
{
    scratch->event.user_words += words;
    if (scratch->event.runtime_stop == RS_STOP_NONE || stop != RS_STOP_WHOLE)
        scratch->event.runtime_stop = stop;
}

/* Whether this native frame holds the address, or is the last that the walk has reached. */
static __always_inline bool native_frame_may_hold(struct scratch *scratch, __u32 native,
                                                  __u64 address)
{
    if (native + 1 >= scratch->walk.depth)
        return true;
    const __u32 *sp =
        &scratch_walk_space(scratch)->stack_pointers[at_most(native, RS_MAX_USER_FRAMES)];
    return (__u32)address - sp[0] < sp[1] - sp[0];
}

/* `size` bytes of the runtime's own follow the note. It reaches the recorder before the event. */
static __always_inline bool runtime_send_note(const struct scratch *scratch,
                                              enum rs_frame_kind kind, struct rs_runtime_note *note,
                                              __u64 size)
{
    note->header = scratch->event.header;
    note->header.type = RS_RECORD_RUNTIME_NOTE;
    note->image = scratch->event.image;
    note->runtime = kind;
    return ring_send(&note->header, sizeof(*note) + size, false);
}
