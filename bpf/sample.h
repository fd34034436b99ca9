/* Event source: perf events. The attach cookie is the recording's slot. */
#pragma once

#include "stack.h"

/* The kernel never nests perf event programs, so a CPU's world and counters have one user. */
SEC("perf_event")
int on_sample(struct bpf_perf_event_data *context)
{
    struct task_struct *task = bpf_get_current_task_btf();
    __u32 pid = task_pid(task);
    if (pid == 0)
        return 0;
    __u64 slot = at_most(bpf_get_attach_cookie(context), RS_SLOTS - 1);
    struct rs_process *process = bpf_map_lookup_elem(&processes, &pid);
    __u32 tid = slot_wants(slot, task, process) ? task_tid(task) : 0;
    if (tid == 0)
        return 0;

    __u32 number = bpf_get_smp_processor_id();
    struct rs_cpu *cpu = bpf_map_lookup_elem(&cpus, &number);
    if (!cpu)
        return 0;

    struct walk_world *world = world_claim(number, false);
    writer_enter(cpu);
    bool open = *(volatile __u32 *)&slots[slot].open;
    if (open && !world) {
        cpu->samples[slot].taken++;
        cpu->samples[slot].dropped++;
    } else if (open) {
        struct rs_sample *sample = &world->sample;
        *sample = (struct rs_sample){.kind = RS_RECORD_SAMPLE,
                                     .slot = slot,
                                     .pid = pid,
                                     .tid = tid,
                                     .time = bpf_ktime_get_ns(),
                                     .weight = context->sample_period};
        /* After the clock: whoever reads the counter and then the time is later than the sample. */
        sample->sequence = ++cpu->samples[slot].taken;
        task_read_name(task, sample->name);
        if (arch_sampled_kernel(context)) {
            long bytes =
                bpf_get_stack(context, world->tail, RS_MAX_KERNEL_FRAMES * sizeof(__u64), 0);
            sample->kernel_frames = bytes > 0 ? (__u64)bytes / sizeof(__u64) : 0;
        }

        bool wants_copy = stack_walk(world, task, process, slots[slot].unwind);
        __u64 size = world_size_to_frames_end(world) + (wants_copy ? stack_copy(world, task) : 0);
        if (!ring_send(number, sample, at_most(size, RS_MAX_RECORD), wants_table(cpu, sample)))
            cpu->samples[slot].dropped++;
    }
    writer_leave(cpu);
    world_release(world);
    return 0;
}
