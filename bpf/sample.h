/* Event source: perf events. */
#pragma once

#include "stack.h"

#ifdef RS_BASIC

GLOBAL int slot_with_timer(__u64 id)
{
    const struct rs_cpu *cpu = this_cpu();
    for (int slot = 0; cpu && slot < RS_SLOTS; slot++)
        if (cpu->timer_ids[at_most(slot, RS_SLOTS - 1)] == id)
            return slot;
    return RS_SLOTS;
}

/* Returns RS_SLOTS for a timer that is not enabled yet. Attach cookies came with Linux 5.15. */
static __always_inline __u64 sampled_slot(struct bpf_perf_event_data *context)
{
    struct bpf_perf_event_data_kern *real = (void *)context;
    return (__u32)slot_with_timer(BPF_CORE_READ(real, event, id));
}

#else

#define sampled_slot(context) bpf_get_attach_cookie(context)

#endif

/* The kernel never nests perf event programs, so a CPU's scratch and counters have one user. */
SEC("perf_event")
int on_sample(struct bpf_perf_event_data *context)
{
    struct task_struct *task = current_task();
    __u32 pid = task_pid(task);
    if (pid == 0)
        return 0;
    __u64 slot = sampled_slot(context);
    if (slot >= RS_SLOTS)
        return 0;
    slot = at_most(slot, RS_SLOTS - 1);
    struct rs_process *process = bpf_map_lookup_elem(&processes, &pid);
    __u32 tid = slot_wants(slot, task, process) ? task_tid(task) : 0;
    if (tid == 0)
        return 0;

    __u32 number = bpf_get_smp_processor_id();
    struct rs_cpu *cpu = bpf_map_lookup_elem(&cpus, &number);
    if (!cpu)
        return 0;

    struct scratch *scratch = scratch_claim(number, false);
    writer_enter(cpu);
    bool open = gate_is_open(slot);
    if (open && !scratch) {
        cpu->samples[slot].taken++;
        cpu->samples[slot].dropped++;
    } else if (open) {
        struct rs_sample *sample = &scratch->sample;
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
                bpf_get_stack(context, scratch->tail, RS_MAX_KERNEL_FRAMES * sizeof(__u64), 0);
            sample->kernel_frames = bytes > 0 ? (__u64)bytes / sizeof(__u64) : 0;
        }

        bool wants_copy = stack_walk(scratch, shared.slots[slot].unwind);
        __u64 size =
            scratch_size_to_frames_end(scratch) + (wants_copy ? stack_copy(scratch->index) : 0);
        if (!ring_send(number, sample, at_most(size, RS_MAX_RECORD), wants_table(cpu, sample)))
            cpu->samples[slot].dropped++;
    }
    writer_leave(cpu);
    scratch_release(scratch);
    return 0;
}
