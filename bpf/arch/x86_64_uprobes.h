/* x86-64: how far the current task has got with a probe. Part of core/uprobes.h. */
#pragma once

#define ARCH_CALL_BYTES 8 /* that a call pushes */
#define UPROBE_FIX_CALL 0x02

/* How far the true stack pointer may be above the walk's. */
#define arch_sp_slack(walk) 0

static __always_inline __u64 probed_bytes(__u32 tid __attribute__((unused)), __u64 address,
                                          __u32 size)
{
    __u64 value = 0;
    bpf_probe_read_user(&value, size, (void *)address);
    return value;
}

/* The size of the instruction that is being stepped, if it is a call; else 0. */
static __always_inline __u64 arch_stepped_call_size(struct uprobe_task *state)
{
    struct uprobe *probe = BPF_CORE_READ(state, active_uprobe);
    if (!probe || !(BPF_CORE_READ(probe, arch.defparam.fixups) & UPROBE_FIX_CALL))
        return 0;
    return BPF_CORE_READ(probe, arch.defparam.ilen);
}

/*
 * A stepped call leaves the pc in the callee, and pushes an address in the copy. The kernel pops
 * that and pushes the true one. This goes back to before the call, from any point of that. It is
 * a function of its own to keep its locals off the deepest chain of calls.
 */
GLOBAL int arch_undo_stepped_call(__u32 index, int is_current)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch || !kernel_has_uprobes())
        return false;
    struct uprobe_task *state = (void *)scratch->task.uprobes;
    __u64 size = arch_stepped_call_size(state);
    if (!size)
        return false;
    if (!is_current) {
        scratch->probes.moment = RS_PROBE_CALLING;
        return true;
    }
    __u64 *value = scratch->registers.value;
    __u64 call = BPF_CORE_READ(state, vaddr);
    __u64 pushed_by = probed_bytes(0, value[RS_REG_SP], 8) - size;
    if (pushed_by == call || pushed_by == BPF_CORE_READ(state, xol_vaddr))
        value[RS_REG_SP] += ARCH_CALL_BYTES;
    value[RS_REG_PC] = call;
    return true;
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
