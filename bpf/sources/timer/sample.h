/* Sends a stack event each time that a perf event overflows in a target. */
#pragma once

#include "core/capture.h"

#ifdef RS_BASIC
GLOBAL int timer_with_id(__u32 id)
{
    const struct rs_cpu *cpu = this_cpu();
    for (int number = 0; cpu && number < RS_TIMERS; number++)
        if (cpu->timer.ids[at_most(number, RS_TIMERS - 1)] == id)
            return number;
    return RS_TIMERS;
}

/* Returns RS_TIMERS for a timer that is not enabled yet. Attach cookies came with Linux 5.15. */
static __always_inline __u64 timer_number(struct bpf_perf_event_data *context)
{
    struct bpf_perf_event_data_kern *real = (void *)context;
    return (__u32)timer_with_id(BPF_CORE_READ(real, event, id));
}
#else
#define timer_number(context) bpf_get_attach_cookie(context)
#endif

/* The kernel never nests perf event programs, so a CPU's scratch and counters have one user. */
SEC("perf_event")
int on_sample(struct bpf_perf_event_data *context)
{
    struct task_struct *task = current_task();
    __u32 pid = task_pid(task);
    __u64 timer = pid ? timer_number(context) : RS_TIMERS;
    if (timer >= RS_TIMERS)
        return 0;
    __u64 slot = at_most(timer / RS_EVENTS, RS_SLOTS - 1);
    struct rs_process *process = bpf_map_lookup_elem(&processes, &pid);
    __u32 tid = slot_wants(slot, task, process) ? task_tid(task) : 0;
    struct rs_cpu *cpu = tid ? this_cpu() : NULL;
    if (!cpu)
        return 0;

    struct scratch *scratch = scratch_claim(SCRATCH_OF_PERF_EVENTS);
    struct rs_counter *counter = &cpu->samples[slot];
    writer_enter(cpu);
    bool is_open = gate_is_open(slot);
    if (is_open && !scratch) {
        counter->taken++;
        counter->dropped++;
    } else if (is_open) {
        struct rs_sample *values = event_begin(scratch, RS_RECORD_SAMPLE, slot, sizeof(*values));
        struct rs_record *header = &scratch->event.header;
        header->event = timer % RS_EVENTS;
        header->pid = pid;
        header->tid = tid;
        header->time = bpf_ktime_get_ns();
        /* After the clock: whoever reads the counter and then the time is later than the sample. */
        values->sequence = ++counter->taken;
        values->weight = context->sample_period;
        task_read_name(task, scratch->event.name);
        if (arch_sampled_kernel(context))
            event_add_kernel_frames(
                scratch, bpf_get_stack(context, event_kernel_frames(scratch, sizeof(*values)),
                                       KERNEL_FRAMES_SIZE, 0));
        bool wants_copy = capture_stack(scratch->index);
        if (!event_send(scratch->index, wants_copy))
            counter->dropped++;
    }
    writer_leave(cpu);
    scratch_release(scratch);
    return 0;
}
