/* The least that a profiler can do: one process's frame-pointer stack, into a ring. */
#include "core/kernel.h"

#define STACK_BYTES (64 * sizeof(__u64))

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4 << 20);
} ring SEC(".maps");

SEC("perf_event")
int on_sample(struct bpf_perf_event_data *context)
{
    void *stack = bpf_ringbuf_reserve(&ring, STACK_BYTES, 0);
    if (!stack)
        return 0;
    bpf_get_stack(context, stack, STACK_BYTES, BPF_F_USER_STACK);
    bpf_ringbuf_submit(stack, BPF_RB_NO_WAKEUP);
    return 0;
}

/* The floor: what the timer costs by itself. */
SEC("perf_event")
int do_nothing(void *context __attribute__((unused)))
{
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
