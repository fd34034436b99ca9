/*
 * Watches which threads of one process have been on a CPU. With it, a snapshot need not list
 * thousands of threads again to find the few that have woken.
 */
#pragma once

#include "core/target.h"

#define KEY_EXISTS (-17)

/* From a thread's id to its first enum rs_switch since the recorder took its entry out. */
HASH_MAP(switched_threads, __u32, __u32);

static __always_inline void note_thread(struct task_struct *task, __u32 kind)
{
    __u32 tid = task_pid(task) == shared.watched_pid ? task_tid(task) : 0;
    if (tid == 0 || bpf_map_lookup_elem(&switched_threads, &tid))
        return;
    int status = (int)bpf_map_update_elem(&switched_threads, &tid, &kind, BPF_NOEXIST);
    if (status && status != KEY_EXISTS)
        shared.missed_switches = true;
}

/* A new thread counts as having come onto a CPU, so that it is known before it has run. */
SEC("tp_btf/sched_process_fork")
int on_watched_fork(const __u64 *arguments)
{
    note_thread((void *)arguments[1], RS_SWITCH_IN);
    return 0;
}

SEC("tp_btf/sched_switch")
int on_watched_switch(const __u64 *arguments)
{
    note_thread((void *)arguments[1], RS_SWITCH_OUT);
    note_thread((void *)arguments[2], RS_SWITCH_IN);
    return 0;
}
