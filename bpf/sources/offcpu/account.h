/* An account says where one thread's time has gone, for one slot. */
#pragma once

#include "core/scratch.h"
#include "core/target.h"

/* So that an account takes about 1 KiB. A deeper stack is sent when its wait begins. */
#define SAVED_WORDS 100

struct sent_stack {
    __u64 hash;
    __u64 time;
};

struct account {
    __u64 life;
    __u64 task;    /* its address as a number, which a global function can take */
    __u64 since;   /* the last switch */
    __u64 left_at; /* when it left the cgroup or the user, or 0 */
    __u64 woken_at;
    __u64 version;  /* odd while a switch changes the account */
    __u64 listings; /* how often list_last_waits has come to it */
    struct rs_thread_times totals;
    __u64 brief_blocked; /* brief waits that are not in the totals yet */
    __u64 brief_runnable;
    __u32 brief_count;
    __u32 waker_pid;
    __u32 waker_tid;
    __u8 slot;
    bool by_interrupt;
    bool waiting;
    bool preempted;
    bool is_elsewhere; /* the present stretch began on a CPU that the slot leaves out */
    bool ended;        /* its thread is sending its last record */
    bool closed;       /* a switch has sent its last record */
    /* The user stack of the wait. */
    __u8 stop;
    __u8 runtime_stop;
    __u16 word_count;
    __u16 stacks_sent; /* since `stacks_since` */
    __u8 stack_way;
    __u8 next_way;
    __u32 mappings_version;
    struct sent_stack sent[RS_SENT_STACKS];
    __u64 stacks_since;
    __u64 stack_time;
    __u64 image;
    __u64 table_time;
    __u64 words[SAVED_WORDS];
};

_Static_assert(sizeof(struct account) <= RS_ACCOUNT_SIZE, "the recorder budgets for less");

/* Preallocated, since allocating under the scheduler's lock is not safe. */
HASH_MAP(accounts, struct rs_account_key, struct account);
static const struct account empty_account;

static __always_inline __u64 slot_of(const struct account *account)
{
    return at_most(account->slot, RS_SLOTS - 1);
}

static __always_inline __u64 later(__u64 a, __u64 b)
{
    return a > b ? a : b;
}

/* When the task became a target within the window; 0 if it is not one. */
static __always_inline __u64 wanted_since(struct task_struct *task, __u64 slot)
{
    __u32 pid = task_pid(task);
    if (pid == 0)
        return 0;
    const struct rs_process *process = bpf_map_lookup_elem(&processes, &pid);
    if (!slot_wants(slot, task, process))
        return 0;
    __u64 since = later(shared.offcpu.windows[slot].since, task->start_time);
    return process && shared.slots[slot].scope == RS_SCOPE_CGROUP ? later(since, process->moved_at)
                                                                  : since;
}

static __always_inline __u64 last_move(struct task_struct *task)
{
    __u32 pid = task_pid(task);
    const struct rs_process *process = bpf_map_lookup_elem(&processes, &pid);
    return process && process->moved_at ? process->moved_at : bpf_ktime_get_ns();
}

/* When the account stopped counting; 0 while it counts. */
static __always_inline __u64 account_end(const struct account *account)
{
    __u64 until = *(volatile __u64 *)&shared.offcpu.windows[slot_of(account)].until;
    return account->left_at && (!until || account->left_at < until) ? account->left_at : until;
}

enum first_state {
    FIRST_RUNNING,
    FIRST_BLOCKED,
    FIRST_RUNNABLE,
    FIRST_EXITING,
};

/* `is_new` says that the thread started within the window. */
GLOBAL int account_open(__u64 task, __u64 slot, __u64 since, enum first_state first, __u32 is_new)
{
    struct rs_account_key key = {task, slot};
    slot = at_most(slot, RS_SLOTS - 1);
    bpf_map_update_elem(&accounts, &key, &empty_account, BPF_NOEXIST);
    struct account *account = bpf_map_lookup_elem(&accounts, &key);
    if (!account) {
        atomic_add(&shared.offcpu.windows[slot].unaccounted, 1);
        return 0;
    }
    __u32 number = task_cpu((struct task_struct *)task);
    const struct rs_cpu *cpu = bpf_map_lookup_elem(&cpus, &number);
    account->slot = slot;
    account->waiting = first == FIRST_BLOCKED || first == FIRST_RUNNABLE;
    /* Nothing reports a change of user. The stretch in which a thread makes one is the new user's.
     */
    if (cpu && shared.slots[slot].has_user && !account->waiting)
        since = later(since, cpu->offcpu.switched_at);
    account->since = since;
    account->is_elsewhere = cpu && cpu->absent_slots >> slot & 1;
    account->preempted = first == FIRST_RUNNABLE;
    account->stop = is_new ? RS_STOP_NO_STACK : RS_STOP_SENT_EARLIER;
    account->task = task;
    arch_keep_order();
    /* Mixed, so that the record shows no kernel address. */
    *(volatile __u64 *)&account->life = (account->task * 0x9e3779b97f4a7c15ull >> 8) + since;
    return 0;
}

static __always_inline void account_note_leaving(struct account *account, struct task_struct *task,
                                                 __u64 slot)
{
    if (is_other_users(&shared.slots[slot], task))
        account->left_at = account->since;
    else if (shared.slots[slot].scope == RS_SCOPE_CGROUP && !wanted_since(task, slot))
        account->left_at = last_move(task);
}

/* A thread with no account has not switched since it became a target, so `first` held all along. */
static __always_inline struct account *account_of(struct task_struct *task, __u64 slot,
                                                  enum first_state first)
{
    struct rs_account_key key = {(__u64)task, slot};
    struct account *account = bpf_map_lookup_elem(&accounts, &key);
    if (account) {
        if (!account->left_at)
            account_note_leaving(account, task, slot);
        /* Another CPU may be only just filling it in. */
        return *(volatile __u64 *)&account->life && !account->ended ? account : NULL;
    }
    __u64 since = wanted_since(task, slot);
    if (!since)
        return NULL;
    if ((task->flags & PF_EXITING && first != FIRST_EXITING) ||
        (shared.offcpu.windows[slot].until && since > shared.offcpu.windows[slot].until))
        return NULL;

    /* The verifier takes a pointer for a number once it has been read back. */
    __u64 address;
    bpf_probe_read_kernel(&address, sizeof(address), &key.task);
    account_open(address, slot, since, first, since == task->start_time);
    return bpf_map_lookup_elem(&accounts, &key);
}

/* Describes the present stretch as if it ended at `now`. Its wait is left out of the totals. */
static __always_inline void account_describe(const struct account *account, __u64 now,
                                             struct rs_wait *wait)
{
    now = later(now, account->since);
    *wait = (struct rs_wait){.life = account->life,
                             .totals = account->totals,
                             .end = now,
                             .stack_time = account->stack_time,
                             .stack_way = account->stack_way};
    if (account->is_elsewhere)
        return;
    if (!account->waiting) {
        wait->totals.running += now - account->since;
        return;
    }
    /* A wake-up can overtake the switch, and then the thread was never really blocked. */
    bool woken = !account->preempted && account->woken_at && account->woken_at <= now;
    __u64 ready_at = account->preempted ? account->since
                     : woken            ? later(account->woken_at, account->since)
                                        : now;
    wait->blocked = ready_at - account->since;
    wait->runnable = now - ready_at;
    wait->count = 1;
    if (woken) {
        wait->waker_pid = account->waker_pid;
        wait->waker_tid = account->waker_tid;
        wait->by_interrupt = account->by_interrupt;
    }
}

/* Describes the present stretch for a thread's last record, whose totals include everything. */
static __always_inline void account_describe_last(const struct account *account, __u64 now,
                                                  struct rs_wait *wait)
{
    __u64 end = account_end(account);
    account_describe(account, end ? end : now, wait);
    wait->exited = account->left_at != 0;
    wait->last = shared.offcpu.windows[slot_of(account)].until != 0;
    wait->totals.blocked += wait->blocked + account->brief_blocked;
    wait->totals.runnable += wait->runnable + account->brief_runnable;
}
