/* Makes an RS_RECORD_WAIT from an account. */
#pragma once

#include "core/capture.h"
#include "sources/offcpu/account.h"

/* Where the event's values are, which wait_event leaves as it finds them. */
static __always_inline struct rs_wait *scratch_wait(struct scratch *scratch)
{
    return (void *)scratch->tail;
}

/* Builds the event round scratch_wait, and returns its size. A task that waits is off its CPU. */
static __always_inline __u64 wait_event(struct scratch *scratch, struct task_struct *task,
                                        const struct account *account, __u64 now)
{
    const struct rs_wait *wait = event_begin(scratch, RS_RECORD_WAIT, account->slot, sizeof(*wait));
    struct rs_stack_event *event = &scratch->event;
    event->header.time = now;
    event->header.pid = task_pid(task);
    event->header.tid = task_tid(task);
    bpf_probe_read_kernel(event->name, sizeof(event->name), task->comm);
    if (wait->count) {
        /* Unlike its user stack, a sleeping task's kernel stack can be read as late as this. */
        event_add_kernel_frames(
            scratch, bpf_get_task_stack(task, event_kernel_frames(scratch, sizeof(*wait)),
                                        KERNEL_FRAMES_SIZE, 0));
        bpf_probe_read_kernel(&scratch->tail[scratch_words(scratch)],
                              at_most(account->word_count, SAVED_WORDS) * sizeof(__u64),
                              account->words);
        event->user_words = account->word_count;
        event->stop = account->stop;
        event->runtime_stop = account->runtime_stop;
        event->image = account->image;
        event->mappings_version = account->mappings_version;
        event->table_time = account->table_time;
    }
    __u64 size = event_size(scratch);
    event->header.size = size;
    return size;
}
