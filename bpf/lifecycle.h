/* Event source: tracepoints that keep the set of targets, and their tables, right. */
#pragma once

#include "cgroups.h"

#define EXIT_SIGNAL_MASK 0x7f

/* From the last thread of a process that has exited to its PID, which is gone when it is freed. */
HASH_MAP(dying, __u64, __u32);

/* Runs before the child's first instruction. Always writes or deletes, since PIDs are reused. */
SEC("tp_btf/sched_process_fork")
int on_fork(const __u64 *arguments)
{
    struct task_struct *parent = (void *)arguments[0];
    struct task_struct *child = (void *)arguments[1];
    __u32 pid = child->pid == child->tgid ? task_tid(child) : 0;
    if (pid == 0)
        return 0;
    report_birthplace(parent, child, pid);
    __u32 parent_pid = task_pid(parent);
    const struct rs_process *forker = bpf_map_lookup_elem(&processes, &parent_pid);
    __u32 inherited = forker ? forker->slots & ~shared.uninherited_slots : 0;
    if (!inherited) {
        process_delete(pid);
        return 0;
    }
    struct rs_process process = {.slots = inherited, .exec_id = child->self_exec_id};
    if (process_put(pid, &process, BPF_ANY))
        atomic_add(&shared.untracked, 1);
    return 0;
}

static __always_inline void report_death(struct task_struct *task, __u32 pid,
                                         const struct rs_process *process)
{
    __u32 number = bpf_get_smp_processor_id();
    struct rs_cpu *cpu = bpf_map_lookup_elem(&cpus, &number);
    struct rs_sample death = {.kind = RS_RECORD_DEATH,
                              .pid = pid,
                              .weight =
                                  BPF_CORE_READ(task, signal, group_exit_code) & EXIT_SIGNAL_MASK};
    if (!cpu || !pid || !death.weight)
        return;
    bpf_get_current_comm(death.name, sizeof(death.name));
    writer_enter(cpu);
    death.time = bpf_ktime_get_ns();
    for (__u64 turn = 0; turn < RS_SLOTS; turn++) {
        __u64 slot = at_most(turn, RS_SLOTS - 1);
        death.slot = slot;
        if (shared.slots[slot].in_use && slot_wants(slot, task, process))
            ring_send(number, &death, sizeof(death), true);
    }
    writer_leave(cpu);
}

/* The entry stays for now, so that the work of exiting is sampled too. */
SEC("tp_btf/sched_process_exit")
int on_exit_thread(const __u64 *arguments)
{
    struct task_struct *task = (void *)arguments[0];
    if (BPF_CORE_READ(task, signal, live.counter) != 0)
        return 0;
    __u32 pid = task_pid(task);
    struct rs_process *process = bpf_map_lookup_elem(&processes, &pid);
    report_death(task, pid, process);
    if (!process)
        return 0;
    process->exited = true;
    __u64 key = arguments[0];
    if (bpf_map_update_elem(&dying, &key, &pid, BPF_ANY))
        process_delete(pid);
    return 0;
}

SEC("tp_btf/sched_process_free")
int on_free_thread(const __u64 *arguments)
{
    __u64 key = arguments[0];
    const __u32 *pid = bpf_map_lookup_elem(&dying, &key);
    if (!pid)
        return 0;
    const struct rs_process *process = bpf_map_lookup_elem(&processes, pid);
    if (process && process->exited)
        process_delete(*pid);
    bpf_map_delete_elem(&dying, &key);
    return 0;
}

/*
 * A library may be swapped for one of the same size between two samples. Looking whenever mmap
 * chooses an address sees the moment when the old one is gone and the new one not yet there.
 */
SEC("raw_tp/vm_unmapped_area")
int on_choose_address(void *context __attribute__((unused)))
{
    struct task_struct *task = current_task();
    __u32 pid = task_pid(task);
    struct rs_process *process = bpf_map_lookup_elem(&processes, &pid);
    struct mm_struct *mm = process ? BPF_CORE_READ(task, mm) : NULL;
    if (mm)
        process_watch_code(process, BPF_CORE_READ(mm, exec_vm), bpf_ktime_get_ns());
    return 0;
}

/* Wakes the recorder if that is news for any of the slots. */
GLOBAL int mark_visited(__u32 number, __u32 slots)
{
    struct rs_cpu *cpu = bpf_map_lookup_elem(&cpus, &number);
    if (!cpu)
        return 0;
    bool is_news = false;
    for (__u64 slot = 0; slot < RS_SLOTS; slot++) {
        __u8 *visited = &cpu->visited[at_most(slot, RS_SLOTS - 1)];
        if (slots >> slot & 1 && !*visited)
            is_news = *visited = true;
    }
    __u64 record = RS_RECORD_WAKE;
    if (is_news)
        ring_send(bpf_get_smp_processor_id(), &record, sizeof(record), true);
    return 0;
}

static __always_inline int ask_for_timer(struct task_struct *task, __u32 destination)
{
    struct rs_cpu *cpu = bpf_map_lookup_elem(&cpus, &destination);
    if (!cpu || !cpu->unarmed)
        return 0;
    __u32 pid = task_pid(task);
    const struct rs_process *process = bpf_map_lookup_elem(&processes, &pid);
    __u32 wanted = process ? process->slots & cpu->unarmed : 0;
    if (wanted)
        mark_visited(destination, wanted);
    return 0;
}

/* These two are attached only while some CPU has no timer. A target may move there, or start there.
 */
SEC("tp_btf/sched_migrate_task")
int on_migrate(const __u64 *arguments)
{
    return ask_for_timer((void *)arguments[0], arguments[1]);
}

SEC("tp_btf/sched_wakeup_new")
int on_first_placing(const __u64 *arguments)
{
    struct task_struct *task = (void *)arguments[0];
    struct task_struct___before_5_16 *older = (void *)task;
    if (bpf_core_field_exists(older->cpu))
        return ask_for_timer(task, BPF_CORE_READ(older, cpu));
    return ask_for_timer(task, BPF_CORE_READ(task, thread_info.cpu));
}
