/*
 * Event source: the scheduler. Every switch of a target is accounted for, so the totals are exact.
 *
 * A user stack can be read only while its thread is current, so it is walked at every switch out
 * and kept. Whether to send it is decided at the switch in, when the wait's length is known. In a
 * storm, brief waits are added up until they fill a quantum, and the one that fills it stands for
 * all; long ones are always sent. Each CPU adapts its quantum to keep to a rate.
 */
#pragma once

#include "account.h"

#define PERIOD_NS 100000000ull
#define RECORDS_A_PERIOD 500
#define MIN_QUANTUM_NS 100000ull
#define MAX_QUANTUM_NS 800000000ull
#define BRIEF_FRACTION 8 /* of the quantum */
/* Stacks that are too deep to keep, or need a copy: each thread's own, and a CPU's spare ones. */
#define THREAD_STACKS_A_PERIOD 4
#define CPU_STACKS_A_PERIOD 200
/* A stack is sent again after this long, in case the recorder had to drop it. */
#define SENT_STACK_NS 1000000000ull

static __always_inline void pace_follow_time(struct rs_pace *pace, __u64 now)
{
    __u64 elapsed = now - pace->since;
    if (elapsed < PERIOD_NS)
        return;
    if (pace->records < RECORDS_A_PERIOD / 4)
        pace->quantum =
            pace->quantum <= MIN_QUANTUM_NS || elapsed > 2 * PERIOD_NS ? 0 : pace->quantum / 4;
    pace->since = now;
    pace->records = pace->stacks = 0;
}

static __always_inline void pace_count_record(struct rs_pace *pace, __u64 now)
{
    if (++pace->records < RECORDS_A_PERIOD)
        return;
    pace->quantum = at_most(later(pace->quantum * 2, MIN_QUANTUM_NS), MAX_QUANTUM_NS);
    pace->since = now;
    pace->records = 0;
}

static __always_inline bool may_send_stack(struct rs_pace *pace, struct account *account, __u64 now)
{
    if (now - account->stacks_since >= PERIOD_NS) {
        account->stacks_since = now;
        account->stacks_sent = 0;
    }
    if (account->stacks_sent < THREAD_STACKS_A_PERIOD)
        return ++account->stacks_sent;
    return pace->stacks < CPU_STACKS_A_PERIOD && ++pace->stacks;
}

static __always_inline bool refer_to_sent(struct account *account, __u64 hash, __u64 now)
{
    for (int way = 0; way < RS_SENT_STACKS; way++) {
        if (account->sent[way].hash != hash || now - account->sent[way].time > SENT_STACK_NS)
            continue;
        account->stack_way = way;
        account->stack_time = account->sent[way].time;
        return true;
    }
    return false;
}

/* Returns whether the recorder has the stack, or will have. */
static __always_inline bool send_stack(struct scratch *scratch, struct rs_cpu *cpu,
                                       struct task_struct *task, struct account *account,
                                       bool wants_copy)
{
    struct rs_sample *sample = &scratch->sample;
    __u64 hash = scratch->frames_hash + sample->table_time;
    if (!wants_copy && refer_to_sent(account, hash, sample->time))
        return true;
    if (!may_send_stack(&cpu->pace, account, sample->time))
        return false;
    __u64 way = at_most(account->next_way++ % RS_SENT_STACKS, RS_SENT_STACKS - 1);
    sample->kind = RS_RECORD_WAIT_STACK;
    sample->slot = account->slot;
    sample->tid = task_tid(task);
    sample->sequence = way;
    __u64 size =
        scratch_size_to_frames_end(scratch) + (wants_copy ? stack_copy(scratch->index) : 0);
    if (!ring_send(bpf_get_smp_processor_id(), sample, at_most(size, RS_MAX_RECORD),
                   wants_table(cpu, sample)))
        return false;
    account->stack_way = way;
    account->sent[way] = (struct sent_stack){wants_copy ? 0 : hash, sample->time};
    return true;
}

/* Walks the stack of the current task, whose wait has just begun, for its account in this slot. */
GLOBAL int keep_stack(__u32 index, __u64 slot)
{
    struct task_struct *task = current_task();
    struct rs_account_key key = {(__u64)task, slot};
    struct account *account = bpf_map_lookup_elem(&accounts, &key);
    struct scratch *scratch = scratch_of(index);
    struct rs_cpu *cpu = this_cpu();
    if (!account || !scratch || !cpu)
        return 0;
    struct rs_sample *sample = &scratch->sample;
    *sample = (struct rs_sample){.pid = task_pid(task), .time = account->since};
    bool wants_copy = stack_walk(scratch, shared.slots[slot_of(account)].unwind);
    bool fits = !wants_copy && sample->user_frames <= SAVED_FRAMES;
    if (!fits && send_stack(scratch, cpu, task, account, wants_copy)) {
        account->stop = RS_STOP_SENT_EARLIER;
        return 0;
    }
    __u64 count = at_most(sample->user_frames, SAVED_FRAMES);
    bpf_probe_read_kernel(account->frames, count * sizeof(__u64), scratch->tail);
    account->frame_count = count;
    account->stop = fits ? sample->stop : RS_STOP_STORM;
    account->image = sample->image;
    account->table_time = sample->table_time;
    return 0;
}

/* Returns whether the wait is to be sent; it may then stand for brief ones before it. */
static __always_inline bool choose_wait(const struct rs_pace *pace, struct account *account,
                                        struct rs_wait *wait)
{
    __u64 quantum = pace->quantum;
    if (wait->blocked + wait->runnable >= quantum / BRIEF_FRACTION)
        return true;
    account->brief_blocked += wait->blocked;
    account->brief_runnable += wait->runnable;
    account->brief_count++;
    if (account->stop == RS_STOP_STORM)
        return false;
    /* It varies from one quantum to the next, so that no rhythm of waits keeps step with it. */
    __u64 noise =
        (account->totals.blocked + account->totals.runnable) * 0x9e3779b97f4a7c15ull >> 56;
    bool just_sent = account->stop == RS_STOP_SENT_EARLIER && account->stack_time == account->since;
    __u64 enough = just_sent ? 0 : quantum / 2 + quantum * noise / 256;
    /* Each kind fills its own, or a preemption could come to stand for time spent blocked. */
    wait->blocked = wait->blocked && account->brief_blocked >= enough ? account->brief_blocked : 0;
    wait->runnable = account->brief_runnable >= enough ? account->brief_runnable : 0;
    if (wait->blocked + wait->runnable == 0 || (enough && account->brief_count < 2))
        return false;
    wait->count = account->brief_count;
    account->brief_blocked -= wait->blocked;
    account->brief_runnable -= wait->runnable;
    account->brief_count = 0;
    return true;
}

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
    bool chosen = account->waiting && choose_wait(&cpu->pace, account, wait);
    if (chosen) {
        wait->totals.blocked += wait->blocked;
        wait->totals.runnable += wait->runnable;
        pace_count_record(&cpu->pace, now);
    }
    account->totals = wait->totals;
    account->since = now;
    return chosen;
}

static __always_inline void send_wait(__u64 slot, void *record, __u64 size)
{
    if (!ring_send(bpf_get_smp_processor_id(), record, size, false))
        atomic_add(&shared.wait_windows[slot].dropped, 1);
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
        step(shared.lone_wait_slot, event);                     \
    }
#else
#define DEFINE_SLOT_LOOP(name, step) DEFINE_LOOP(name, RS_SLOTS, step, const struct event *)
#endif

/* Defines NAME_for_all, which calls NAME(event, slot) for each slot whose window is open. */
#define FOR_OPEN_WINDOWS(name)                                                        \
    static __always_inline bool name##_if_open(__u64 turn, const struct event *event) \
    {                                                                                 \
        __u64 slot = at_most(turn, RS_SLOTS - 1);                                     \
        __u32 rest = *(volatile __u32 *)&shared.wait_slots >> slot;                   \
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
    struct rs_wait wait;
    if (!frozen)
        account->waiting = is_inward(direction);
    pace_follow_time(&cpu->pace, now);
    bool chosen = frozen ? scratch && close_account(account, now, &wait)
                         : end_stretch(cpu, account, now, &wait);
    int settled = frozen ? 0 : SETTLED_GOES_ON;
    if (!chosen || !scratch)
        return settled;
    wait.under_tracer = direction == SWITCH_IN_SEEN_LATE;
    scratch->wait = wait;
    scratch->sample.time = now;
    return settled | SETTLED_TO_SEND;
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
    account->frame_count = 0;
    account->stack_time = account->since;
    if (scratch)
        keep_stack(scratch->index, slot_of(account));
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
    struct scratch *scratch = scratch_claim(bpf_get_smp_processor_id(), true);
    writer_enter(cpu);
    if (gate_is_open(slot)) {
        account_next_version(account);
        int settled = settle(scratch ? scratch->index : 0, account->task, slot, direction);
        if (scratch && settled & SETTLED_TO_SEND)
            send_wait(slot, &scratch->sample,
                      wait_record(scratch, task, account, &scratch->wait, scratch->sample.time));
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

SEC("tp_btf/sched_switch")
int on_switch(const __u64 *arguments)
{
    if (!shared.wait_slots)
        return 0;
    struct rs_cpu *cpu = this_cpu();
    if (cpu) {
        /* No handler spans a switch. This mends the count if the kernel skipped one of its ends. */
        cpu->interrupts = 0;
        cpu->switched_to = arguments[2];
    }
    struct task_struct *task = (void *)arguments[1];
    /*
     * The tracepoint has the state only since Linux 5.18. The task's own will do: until a thread
     * that blocks is off its CPU, a wake-up takes it no further than TASK_WAKING.
     */
    bool ready = (__u8)arguments[0] || task_state(task) == TASK_RUNNING;
    switched_for_all(&(struct event){task, ready ? SWITCH_OUT_READY : SWITCH_OUT_TO_BLOCK});
    switched_for_all(&(struct event){(void *)arguments[2], SWITCH_IN});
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
    const struct rs_cpu *cpu = shared.wait_slots && has_switched ? this_cpu() : NULL;
    if (!cpu || cpu->switched_to == bpf_get_current_task())
        return 0;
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
    bool by_interrupt = cpu->interrupts > 0 || TASK_READ(waker, pid) == 0;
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
    if (shared.wait_slots)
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
    struct {
        struct rs_sample sample;
        struct rs_wait wait;
    } record;
    /* Odd for good, so that no listing reports the thread after this. */
    account_next_version(account);
    wait_header(&record.sample, slot, task, bpf_ktime_get_ns());
    account_describe_last(account, record.sample.time, &record.wait);
    record.wait.exited = true;
    send_wait(slot_of(account), &record, sizeof(record));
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
    if (shared.wait_slots)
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

/*
 * A wake-up from an interrupt has nothing to do with the thread that was interrupted. The kernel's
 * own count is in a per-CPU variable whose name changes, and which BPF can find only on kernels
 * with CONFIG_KALLSYMS_ALL; so we keep one.
 */
static __always_inline int count_interrupt(int change)
{
    struct rs_cpu *cpu = this_cpu();
    if (cpu && (change > 0 || cpu->interrupts > 0))
        cpu->interrupts += change;
    return 0;
}

#define COUNT_INTERRUPT(tracepoint, change)                                               \
    SEC("tp_btf/" #tracepoint) int on_##tracepoint(void *context __attribute__((unused))) \
    {                                                                                     \
        return count_interrupt(change);                                                   \
    }

COUNT_INTERRUPT(irq_handler_exit, -1)
COUNT_INTERRUPT(softirq_exit, -1)
COUNT_INTERRUPT(hrtimer_expire_exit, -1)
COUNT_INTERRUPT(irq_handler_entry, 1)
COUNT_INTERRUPT(softirq_entry, 1)
COUNT_INTERRUPT(hrtimer_expire_entry, 1)
