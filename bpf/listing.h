/* Event source: task iterators, which read threads where they sleep. One runs at a time. */
#pragma once

#include "account.h"

#define LISTING_SCRATCH 0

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

static __always_inline struct account *account_as_found(struct task_struct *task)
{
    enum first_state idle =
        thread_state(task) == RS_THREAD_RUNNING ? FIRST_RUNNABLE : FIRST_BLOCKED;
    return account_of(task, at_most(shared.listing.slot, RS_SLOTS - 1),
                      task_is_on_cpu(task) ? FIRST_RUNNING : idle);
}

/* This opens its account, which is what shows later that it was in the cgroup from the start. */
static __always_inline bool is_in_first_wait(struct task_struct *task)
{
    const struct account *account = account_as_found(task);
    return account && account->waiting && account->stack_time == 0;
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
    if (shared.listing.first_waits_only && !is_in_first_wait(task))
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
    thread->stop = task_user_registers(scratch, task, &thread->registers);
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
    arch_keep_order();
    bool is_on_cpu = task_is_on_cpu(task);
    arch_keep_order();
    thread->still = !was_on_cpu && !is_on_cpu && task_switches(task) == switches;
    bpf_seq_write(context->meta->seq, thread, sizeof(*thread) + frames * sizeof(__u64));
    return 0;
}

/* Each is a system call. Enough to outlast a switch on a virtual CPU that is descheduled. */
#define CLOSING_TRIES 1000000

/* The kernel runs this again for a task whose record did not fit, and it must give the same. */
SEC("iter/task")
int list_last_waits(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    struct scratch *scratch = scratch_take(LISTING_SCRATCH);
    if (!task || !scratch)
        return 0;
    struct account *account = account_as_found(task);
    if (!account)
        return 0;
    /* Pairs with account_next_version: a switch that this does not see will see the listing. */
    atomic_add_fenced(&account->listings, 1);
    if (*(volatile __u64 *)&account->version & 1 && account->listings < CLOSING_TRIES)
        return TRY_TASK_AGAIN;
    arch_keep_order();
    if (*(volatile bool *)&account->closed)
        return 0;
    struct rs_wait wait;
    account_describe_last(account, 0, &wait);
    bpf_seq_write(context->meta->seq, &scratch->sample,
                  wait_record(scratch, task, account, &wait, wait.end));
    return 0;
}

#define CHECKPOINT_TRIES 8

/* Returns the version that `wait` describes, which is odd if the account never held still. */
static __always_inline __u64 describe_so_far(const struct account *account, struct rs_wait *wait)
{
    for (int i = 0; i < CHECKPOINT_TRIES; i++) {
        __u64 version = *(volatile __u64 *)&account->version;
        arch_keep_order();
        account_describe(account, bpf_ktime_get_ns(), wait);
        arch_keep_order();
        if (!(version & 1) && version == *(volatile __u64 *)&account->version)
            return version;
    }
    return 1;
}

/* Each thread's time so far, with the wait that it is in. The accounts go on unchanged. */
SEC("iter/task")
int list_waits_so_far(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    struct scratch *scratch = scratch_take(LISTING_SCRATCH);
    const struct account *account = task && scratch ? account_as_found(task) : NULL;
    if (!account || account->left_at)
        return 0;
    struct rs_wait wait;
    __u64 version = describe_so_far(account, &wait);
    if (version & 1)
        return 0;
    wait.totals.blocked += wait.blocked;
    wait.totals.runnable += wait.runnable;
    __u64 size = wait_record(scratch, task, account, &wait, wait.end);
    arch_keep_order();
    /* It has moved on, so that stack may be another wait's. */
    if (version != *(volatile __u64 *)&account->version) {
        wait.count = wait.blocked = wait.runnable = 0;
        size = wait_record(scratch, task, account, &wait, wait.end);
    }
    bpf_seq_write(context->meta->seq, &scratch->sample, size);
    return 0;
}
