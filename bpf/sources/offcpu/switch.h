/*
 * Accounts for every switch of a target, so that the totals are exact.
 *
 * A user stack can be read only while its thread is current, so it is walked at every switch out
 * and kept. Whether to send it is decided at the switch in, when the wait's length is known.
 */
#pragma once

#include "sources/offcpu/events.h"
#include "sources/offcpu/stacks.h"

/* Returns whether `wait` is to be sent, which it is not if list_last_waits has come first. */
static __always_inline bool close_account(struct account *account, __u64 now, struct rs_wait *wait)
{
    if (account->closed || *(volatile __u64 *)&account->listings)
        return false;
    account->closed = true;
    account_describe_last(account, now, wait);
    return true;
}

/* Returns whether `wait` is to be sent. */
static __always_inline bool end_stretch(struct rs_cpu *cpu, struct account *account, __u64 now,
                                        struct rs_wait *wait)
{
    account_describe(account, now, wait);
    bool chosen = wait->count && choose_wait(&cpu->offcpu.pace, account, wait);
    if (chosen) {
        wait->totals.blocked += wait->blocked;
        wait->totals.runnable += wait->runnable;
        pace_count_record(&cpu->offcpu.pace, now);
    }
    account->totals = wait->totals;
    account->since = now;
    account->is_elsewhere = cpu->absent_slots >> slot_of(account) & 1;
    return chosen;
}

enum direction {
    SWITCH_IN,
    SWITCH_IN_SEEN_LATE,
    SWITCH_OUT_TO_BLOCK,
    SWITCH_OUT_READY,
};

static __always_inline bool is_inward(enum direction direction)
{
    return direction == SWITCH_IN || direction == SWITCH_IN_SEEN_LATE;
}

/* What a tracepoint says, for each slot in turn. */
struct event {
    struct task_struct *task;
    enum direction direction; /* of a switch */
};

/*
 * A task cannot be passed to a global function, so without bpf_loop the verifier would go through
 * all of a switch once for each slot. The basic tier therefore records the waits of one slot only.
 */
#ifdef RS_BASIC
#define DEFINE_SLOT_LOOP(name, step)                            \
    static __always_inline void name(const struct event *event) \
    {                                                           \
        step(shared.offcpu.lone_slot, event);                   \
    }
#else
#define DEFINE_SLOT_LOOP(name, step) DEFINE_LOOP(name, RS_SLOTS, step, const struct event *)
#endif

/* Defines NAME_for_all, which calls NAME(event, slot) for each slot whose window is open. */
#define FOR_OPEN_WINDOWS(name)                                                        \
    static __always_inline bool name##_if_open(__u64 turn, const struct event *event) \
    {                                                                                 \
        __u64 slot = at_most(turn, RS_SLOTS - 1);                                     \
        __u32 rest = *(volatile __u32 *)&shared.offcpu.open_slots >> slot;            \
        if (rest & 1)                                                                 \
            name(event, slot);                                                        \
        return rest <= 1;                                                             \
    }                                                                                 \
    DEFINE_SLOT_LOOP(name##_for_all, name##_if_open)

static __always_inline void account_next_version(struct account *account)
{
    atomic_add_fenced(&account->version, 1);
}

enum settled {
    SETTLED_GOES_ON = 1, /* a new stretch begins */
    SETTLED_TO_SEND = 2, /* the scratch has the wait */
};

/*
 * Ends the present stretch of a task's account in this slot, and returns flags of enum settled.
 * `index` is that of a scratch, or 0 for none. Global, since it has too many paths for a loop's
 * step.
 */
GLOBAL int settle(__u32 index, __u64 task, __u64 slot, enum direction direction)
{
    struct rs_account_key key = {task, slot};
    struct account *account = bpf_map_lookup_elem(&accounts, &key);
    struct scratch *scratch = index ? scratch_of(index) : NULL;
    struct rs_cpu *cpu = this_cpu();
    if (!account || !cpu)
        return 0;
    __u64 now = bpf_ktime_get_ns();
    bool frozen = account_end(account);
    struct rs_wait *wait = &cpu->offcpu.wait;
    if (!frozen)
        account->waiting = is_inward(direction);
    pace_follow_time(&cpu->offcpu.pace, now);
    bool chosen = frozen ? scratch && close_account(account, now, wait)
                         : end_stretch(cpu, account, now, wait);
    int settled = frozen ? 0 : SETTLED_GOES_ON;
    if (!chosen || !scratch)
        return settled;
    wait->under_tracer = direction == SWITCH_IN_SEEN_LATE;
    *scratch_wait(scratch) = *wait;
    scratch->event.header.time = now;
    return settled | SETTLED_TO_SEND;
}

GLOBAL int send_wait(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (scratch && !ring_send(&scratch->event.header, event_size(scratch), false))
        count_dropped(scratch->event.header.slot, RS_RECORD_WAIT);
    return 0;
}

static __always_inline void begin_stretch(struct scratch *scratch, struct task_struct *task,
                                          struct account *account, enum direction direction)
{
    account->waiting = !is_inward(direction);
    if (is_inward(direction)) {
        account->woken_at = 0;
        return;
    }
    account->preempted = direction == SWITCH_OUT_READY;
    /* Unless a wake-up is overtaking this switch, it ended a sleep that never began. */
    if (task_state(task) != TASK_WAKING)
        account->woken_at = 0;
    account->stop = RS_STOP_STORM;
    account->word_count = 0;
    account->stack_time = account->since;
    if (!scratch || account->is_elsewhere)
        return;
    event_begin(scratch, RS_RECORD_WAIT_STACK, account->slot, sizeof(struct rs_wait_stack));
    scratch->event.header.time = account->since;
    scratch->event.header.pid = task_pid(task);
    bool wants_copy = capture_stack(scratch->index);
    keep_stack(scratch->index, wants_copy);
}

/* Preemption is off, so only a sample can nest here; and that has another scratch. */
static __always_inline void switched(const struct event *event, __u64 slot)
{
    struct task_struct *task = event->task;
    enum direction direction = event->direction;
    struct account *account =
        task->pid ? account_of(task, slot, is_inward(direction) ? FIRST_RUNNABLE : FIRST_RUNNING)
                  : NULL;
    if (!account)
        return;
    struct rs_cpu *cpu = this_cpu();
    if (!cpu)
        return;

    /* Without one there is no stack and no record, but the totals still have the time. */
    struct scratch *scratch = scratch_claim(SCRATCH_OF_SCHEDULER);
    writer_enter(cpu);
    if (gate_is_open(slot)) {
        account_next_version(account);
        int settled = settle(scratch ? scratch->index : 0, account->task, slot, direction);
        if (scratch && settled & SETTLED_TO_SEND) {
            wait_event(scratch, task, account, scratch->event.header.time);
            send_wait(scratch->index);
        }
        if (settled & SETTLED_GOES_ON)
            begin_stretch(scratch, task, account, direction);
        account_next_version(account);
    }
    writer_leave(cpu);
    scratch_release(scratch);
    /* One that is not closed is for a later switch, or for list_last_waits, to send. */
    if (account->left_at && account->closed) {
        struct rs_account_key key = {(__u64)task, slot};
        bpf_map_delete_elem(&accounts, &key);
    }
}
FOR_OPEN_WINDOWS(switched)

/* For account_open, should the thread that comes in change its user. */
GLOBAL int note_switch_time(void)
{
    struct rs_cpu *cpu = shared.user_slots & shared.offcpu.open_slots ? this_cpu() : NULL;
    if (cpu)
        cpu->offcpu.switched_at = bpf_ktime_get_ns();
    return 0;
}

SEC("tp_btf/sched_switch")
int on_switch(const __u64 *arguments)
{
    if (!shared.offcpu.open_slots)
        return 0;
    struct rs_cpu *cpu = this_cpu();
    if (cpu) {
        /* No handler spans a switch. This mends the count if the kernel skipped one of its ends. */
        cpu->offcpu.interrupts = 0;
        cpu->offcpu.switched_to = arguments[2];
    }
    struct task_struct *task = (void *)arguments[1];
    /*
     * The tracepoint has the state only since Linux 5.18. The task's own will do: until a thread
     * that blocks is off its CPU, a wake-up takes it no further than TASK_WAKING.
     */
    bool ready = (__u8)arguments[0] || task_state(task) == TASK_RUNNING;
    struct event event = {task, ready ? SWITCH_OUT_READY : SWITCH_OUT_TO_BLOCK};
    switched_for_all(&event);
    note_switch_time();
    event = (struct event){(void *)arguments[2], SWITCH_IN};
    switched_for_all(&event);
    return 0;
}

/*
 * sched_switch fires in the thread that leaves, and some kernels run no BPF program in certain
 * threads. The wait of the one that comes next would then count as running time. This fires in
 * that one, a moment later. Linux has it since 6.16.
 */
SEC("raw_tp/sched_exit_tp")
int on_resume(const __u64 *arguments)
{
    /* Makes the rest dead code where there is no such tracepoint, and perhaps no typed task. */
    if (!settings.has_sched_exit)
        return 0;
    bool has_switched = (__u8)arguments[0];
    const struct rs_cpu *cpu = shared.offcpu.open_slots && has_switched ? this_cpu() : NULL;
    if (!cpu || cpu->offcpu.switched_to == bpf_get_current_task())
        return 0;
    note_switch_time();
    switched_for_all(&(struct event){bpf_get_current_task_btf(), SWITCH_IN_SEEN_LATE});
    return 0;
}

static __always_inline void woken(const struct event *event, __u64 slot)
{
    struct task_struct *task = event->task;
    struct account *account =
        account_of(task, slot, task_is_on_cpu(task) ? FIRST_RUNNING : FIRST_BLOCKED);
    const struct rs_cpu *cpu = account ? this_cpu() : NULL;
    if (!account || !cpu)
        return;
    struct task_struct *waker = current_task();
    bool by_interrupt = cpu->offcpu.interrupts > 0 || TASK_READ(waker, pid) == 0;
    account->woken_at = bpf_ktime_get_ns();
    account->by_interrupt = by_interrupt;
    account->waker_pid = by_interrupt ? 0 : task_pid(waker);
    account->waker_tid = by_interrupt ? 0 : task_tid(waker);
}
FOR_OPEN_WINDOWS(woken)

/* Unlike sched_wakeup, this always runs in the waker's context. */
SEC("tp_btf/sched_waking")
int on_waking(const __u64 *arguments)
{
    if (shared.offcpu.open_slots)
        woken_for_all(&(struct event){.task = (void *)arguments[0]});
    return 0;
}

/* Sends the last record of the current task, which is exiting, for its account in this slot. */
GLOBAL int send_last_wait(__u64 slot)
{
    struct task_struct *task = current_task();
    struct rs_account_key key = {(__u64)task, slot};
    struct account *account = bpf_map_lookup_elem(&accounts, &key);
    if (!account)
        return 0;
    /* This program may be preempted by a switch, so it cannot use that scratch. */
    struct {
        struct rs_stack_event event;
        struct rs_wait wait;
    } last = {.event = {.header = {.type = RS_RECORD_WAIT, .slot = slot},
                        .value_words = sizeof(last.wait) / sizeof(__u64),
                        .stop = RS_STOP_NO_STACK}};
    /* Odd for good, so that no listing reports the thread after this. */
    account_next_version(account);
    last.event.header.time = bpf_ktime_get_ns();
    last.event.header.pid = task_pid(task);
    last.event.header.tid = task_tid(task);
    bpf_get_current_comm(last.event.name, sizeof(last.event.name));
    account_describe_last(account, last.event.header.time, &last.wait);
    last.wait.exited = true;
    if (!ring_send(&last.event.header, sizeof(last), false))
        count_dropped(slot, RS_RECORD_WAIT);
    return 0;
}

static __always_inline void ended(const struct event *event, __u64 slot)
{
    struct account *account = account_of(event->task, slot, FIRST_EXITING);
    struct rs_cpu *cpu = this_cpu();
    if (!account || !cpu)
        return;
    /* Newer kernels may preempt this, and a switch must not report the thread after its end. */
    account->ended = true;
    writer_enter(cpu);
    if (gate_is_open(slot))
        send_last_wait(slot);
    writer_leave(cpu);
    struct rs_account_key key = {(__u64)event->task, slot};
    bpf_map_delete_elem(&accounts, &key);
}
FOR_OPEN_WINDOWS(ended)

/* A thread's life ends here, while it still has its ids. */
SEC("tp_btf/sched_process_exit")
int on_end_of_life(const __u64 *arguments)
{
    if (shared.offcpu.open_slots)
        ended_for_all(&(struct event){.task = (void *)arguments[0]});
    return 0;
}

/* So that a process which joins or leaves a cgroup is charged only for its time inside. */
SEC("tp_btf/cgroup_attach_task")
int on_move(const __u64 *arguments)
{
    struct task_struct *task = (void *)arguments[2];
    __u32 pid = task_pid(task);
    if (pid == 0 || task->flags & PF_EXITING)
        return 0;
    struct rs_process first_seen = {0};
    process_put(pid, &first_seen, BPF_NOEXIST);
    struct rs_process *process = bpf_map_lookup_elem(&processes, &pid);
    if (process)
        process->moved_at = bpf_ktime_get_ns();
    return 0;
}
