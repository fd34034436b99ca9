/* Notices CPUs that come and go. One that goes takes its perf events with it, for good. */
#pragma once

#include "core/ring.h"

enum cpuhp_state {
    CPUHP_AP_PERF_ONLINE,
};

/* In both directions. On the way up this step is before the CPU runs any process. */
SEC("tp_btf/cpuhp_exit")
int on_hotplug(const __u64 *arguments)
{
    __u32 number = arguments[0];
    if ((__u32)arguments[2] != bpf_core_enum_value(enum cpuhp_state, CPUHP_AP_PERF_ONLINE))
        return 0;
    struct rs_cpu *cpu = bpf_map_lookup_elem(&cpus, &number);
    if (!cpu)
        return 0;
    cpu->plugged_at = bpf_ktime_get_ns();
    ring_wake_recorder(shared.home_cpu);
    return 0;
}
