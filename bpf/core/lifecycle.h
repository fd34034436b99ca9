/* Keeps the maps of processes right as they fork, map code and exit. */
#pragma once

#include "core/cgroups.h"
#include "core/runtime.h"

#define EXIT_SIGNAL_MASK 0x7f

/* From the last thread of a process that has exited to its PID, which is gone when it is freed. */
HASH_MAP(dying, __u64, __u32);

/* A child that blocks at once has no other chance to get its runtimes' frames for that wait. */
static __always_inline void inherit_runtimes(struct task_struct *parent, struct task_struct *child,
                                             __u32 pid)
{
    if (!any_runtime_is_known())
        return;
    __u32 parent_pid = task_pid(parent);
    const struct rs_runtimes *inherited = bpf_map_lookup_elem(&process_runtimes, &parent_pid);
    if (!inherited || inherited->image != task_image(parent))
        return;
    if (bpf_map_update_elem(&process_runtimes, &pid, inherited, BPF_ANY))
        return;
    struct rs_runtimes *own = bpf_map_lookup_elem(&process_runtimes, &pid);
    if (own)
        own->image = image_of(child->start_time, child->self_exec_id);
}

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
    inherit_runtimes(parent, child, pid);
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

static __always_inline void report_death(struct task_struct *task, __u32 pid)
{
    struct rs_cpu *cpu = this_cpu();
    struct rs_death death = {.header = {.type = RS_RECORD_DEATH, .is_urgent = true, .pid = pid},
                             .signal =
                                 BPF_CORE_READ(task, signal, group_exit_code) & EXIT_SIGNAL_MASK};
    if (!cpu || !pid || !death.signal)
        return;
    bpf_get_current_comm(death.name, sizeof(death.name));
    writer_enter(cpu);
    death.header.time = bpf_ktime_get_ns();
    for (__u64 slot = 0; slot < RS_SLOTS; slot++) {
        death.header.slot = slot;
        if (bit_if_wanted(slot, pid))
            ring_send(&death.header, sizeof(death), true);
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
    report_death(task, pid);
    if (any_runtime_is_known())
        bpf_map_delete_elem(&process_runtimes, &pid);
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

/*
 * The recorder runs this with an rs_slots_change. From user space it could only replace the whole
 * entry, and would undo what other programs store in it meanwhile. Returns 1 if there is no room.
 */
SEC("raw_tp")
int change_slots(const struct rs_slots_change *change)
{
    __u32 pid = change->pid;
    struct rs_process first_seen = {0};
    if (!change->removed)
        process_put(pid, &first_seen, BPF_NOEXIST);
    struct rs_process *process = bpf_map_lookup_elem(&processes, &pid);
    if (process)
        process->slots = (process->slots | change->added) & ~change->removed;
    return !process;
}
