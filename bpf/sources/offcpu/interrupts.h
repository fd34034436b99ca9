/*
 * Counts the interrupt handlers that are running on each CPU, since a wake-up from one has nothing
 * to do with the thread that was interrupted. The kernel's own count is in a per-CPU variable whose
 * name changes, and which BPF can find only on kernels with CONFIG_KALLSYMS_ALL.
 */
#pragma once

#include "core/state.h"

static __always_inline int count_interrupt(int change)
{
    struct rs_cpu *cpu = this_cpu();
    if (cpu && (change > 0 || cpu->offcpu.interrupts > 0))
        cpu->offcpu.interrupts += change;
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
