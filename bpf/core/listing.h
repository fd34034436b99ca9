/* A task iterator that reads threads where they sleep. The recorder runs one listing at a time. */
#pragma once

#include "core/capture.h"

/* Whether a source's filter in shared.listing lets the task in. See sources/registry.h. */
static bool sources_allow_listing(struct task_struct *task);

static __always_inline enum rs_thread_state thread_state(struct task_struct *task)
{
    __u32 state = task_state(task);
    if (task->exit_state)
        return RS_THREAD_ZOMBIE;
    if (state & TASK_TRACED)
        return RS_THREAD_TRACED;
    if (state & TASK_STOPPED)
        return RS_THREAD_STOPPED;
    if (state & TASK_INTERRUPTIBLE)
        return RS_THREAD_SLEEPING;
    return state == TASK_RUNNING || state == TASK_WAKING ? RS_THREAD_RUNNING
                                                         : RS_THREAD_UNINTERRUPTIBLE;
}

static __always_inline __u64 task_switches(struct task_struct *task)
{
    return *(volatile unsigned long *)&task->nvcsw + *(volatile unsigned long *)&task->nivcsw;
}

static __always_inline bool is_chosen(struct task_struct *task)
{
    if (!shared.listing.chosen[0])
        return true;
    __u32 tid = task_tid(task);
    for (__u64 i = 0; i < RS_CHOSEN_THREADS; i++) {
        __u32 chosen = shared.listing.chosen[at_most(i, RS_CHOSEN_THREADS - 1)];
        if (!chosen || chosen == tid)
            return chosen;
    }
    return false;
}

SEC("iter/task")
int list_threads(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    struct scratch *scratch = scratch_take(LISTING_SCRATCH);
    if (!task || !scratch || (shared.listed_pid && task_pid(task) != shared.listed_pid) ||
        !is_chosen(task))
        return 0;
    /* A thread that has run at all has switched out since, or is still on its CPU. */
    __u64 switches = task_switches(task);
    arch_keep_order();
    bool was_on_cpu = task_is_on_cpu(task);
    arch_keep_order();
    if (!sources_allow_listing(task))
        return 0;

    struct rs_thread *thread = (void *)scratch->tail;
    thread->pid = task_pid(task);
    thread->tid = task_tid(task);
    struct pid *ids = BPF_CORE_READ(task, thread_pid);
    struct upid *own = upid_at(ids, BPF_CORE_READ(ids, level));
    thread->own_tid = BPF_CORE_READ(own, nr);
    thread->thread_count = BPF_CORE_READ(task, signal, nr_threads);
    thread->state = thread_state(task);
    thread->switches = switches;
    scratch_read_task(scratch, task);
    thread->stop = task_user_registers(scratch, task, &scratch->registers);
    scratch_read_probes(scratch, task, PROBED_LISTED);
    thread->registers = scratch->registers;
    thread->probes = scratch->probes;
    thread->system_call =
        thread->stop == RS_STOP_NONE ? arch_system_call(&scratch->raw_registers) : -1;
    thread->first_argument = arch_first_argument(&scratch->raw_registers);
    thread->image = scratch->task.image;
    thread->code_pages = scratch->task.code_pages;
    thread->stack_top = scratch->task.stack_top;
    thread->thread_pointer = arch_thread_pointer(task);
    bpf_probe_read_kernel(thread->name, sizeof(thread->name), task->comm);
    long bytes = shared.listing.with_frames && !was_on_cpu
                     ? bpf_get_task_stack(task, thread + 1, RS_MAX_KERNEL_FRAMES * sizeof(__u64), 0)
                     : 0;
    __u64 frames = at_most(bytes > 0 ? (__u64)bytes / sizeof(__u64) : 0, RS_MAX_KERNEL_FRAMES);
    thread->kernel_frames = frames;
    __u64 size = sizeof(*thread) + frames * sizeof(__u64);
    size += probed_returns_put(scratch, (void *)thread + size);
    arch_keep_order();
    bool is_on_cpu = task_is_on_cpu(task);
    arch_keep_order();
    thread->still = !was_on_cpu && !is_on_cpu && task_switches(task) == switches;
    bpf_seq_write(context->meta->seq, thread, size);
    return 0;
}
