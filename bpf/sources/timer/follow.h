/*
 * Asks for a timer on a CPU that a target moves to, or starts on. These programs are attached only
 * while some CPU has none.
 */
#pragma once

#include "core/ring.h"
#include "core/target.h"

/* Notes that targets of these slots have come to the CPU. Wakes the recorder the first time. */
GLOBAL int mark_visited(__u32 number, __u32 slots)
{
    struct rs_cpu *cpu = bpf_map_lookup_elem(&cpus, &number);
    if (!cpu)
        return 0;
    bool is_news = false;
    for (__u64 slot = 0; slot < RS_SLOTS; slot++) {
        __u8 *visited = &cpu->timer.visited[at_most(slot, RS_SLOTS - 1)];
        if (slots >> slot & 1 && !*visited)
            is_news = *visited = true;
    }
    if (is_news)
        ring_wake_recorder(bpf_get_smp_processor_id());
    return 0;
}

static __always_inline int ask_for_timer(struct task_struct *task, __u32 destination)
{
    struct rs_cpu *cpu = bpf_map_lookup_elem(&cpus, &destination);
    if (!cpu || !cpu->timer.unarmed)
        return 0;
    __u32 pid = task_pid(task);
    const struct rs_process *process = bpf_map_lookup_elem(&processes, &pid);
    __u32 wanted = process ? process->slots & cpu->timer.unarmed : 0;
    if (wanted)
        mark_visited(destination, wanted);
    return 0;
}

SEC("tp_btf/sched_migrate_task")
int on_migrate(const __u64 *arguments)
{
    return ask_for_timer((void *)arguments[0], arguments[1]);
}

SEC("tp_btf/sched_wakeup_new")
int on_first_placing(const __u64 *arguments)
{
    struct task_struct *task = (void *)arguments[0];
    return ask_for_timer(task, task_cpu(task));
}
