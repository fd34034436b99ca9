/* Task iterators for the waits that no switch reports, since they are still going on. */
#pragma once

#include "core/listing.h"
#include "sources/offcpu/events.h"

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
    return account && account->waiting && !account->is_elsewhere && account->stack_time == 0;
}

/* Each try is a system call. These are enough to outlast a switch on a virtual CPU that is
 * descheduled. */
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
    struct rs_wait *wait = scratch_wait(scratch);
    account_describe_last(account, 0, wait);
    bpf_seq_write(context->meta->seq, &scratch->event,
                  wait_event(scratch, task, account, wait->end));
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
    struct rs_wait *wait = scratch_wait(scratch);
    __u64 version = describe_so_far(account, wait);
    if (version & 1)
        return 0;
    wait->totals.blocked += wait->blocked;
    wait->totals.runnable += wait->runnable;
    __u64 size = wait_event(scratch, task, account, wait->end);
    arch_keep_order();
    /* It has moved on, so that stack may be another wait's. */
    if (version != *(volatile __u64 *)&account->version) {
        wait->count = wait->blocked = wait->runnable = 0;
        size = wait_event(scratch, task, account, wait->end);
    }
    bpf_seq_write(context->meta->seq, &scratch->event, size);
    return 0;
}
