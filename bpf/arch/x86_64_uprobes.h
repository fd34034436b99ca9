/* x86-64: how far the current task has got with a probe. Part of core/uprobes.h. */
#pragma once

#define ARCH_CALL_BYTES 8 /* that a call pushes */

/* How far the true stack pointer may be above the walk's. */
#define arch_sp_slack(walk) 0

static __always_inline __u64 probed_bytes(__u32 tid __attribute__((unused)), __u64 address,
                                          __u32 size)
{
    __u64 value = 0;
    bpf_probe_read_user(&value, size, (void *)address);
    return value;
}

/* A probe is a breakpoint or, on a long no-op, a call whose return address the kernel has popped.
 */
static __always_inline bool arch_is_at_probe(const struct scratch *scratch)
{
    const __u64 *value = scratch->registers.value;
    return probed_bytes(0, value[RS_REG_PC], 1) == RS_PROBE_BREAKPOINT ||
           probed_bytes(0, value[RS_REG_PC], 6) == RS_PROBE_LONG_CALL ||
           probed_bytes(0, value[RS_REG_SP] - 8, 8) == value[RS_REG_PC] + RS_PROBE_CALL_SIZE;
}
