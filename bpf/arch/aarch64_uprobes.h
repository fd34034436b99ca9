/* arm64: how far the current task has got with a probe. Part of core/uprobes.h. */
#pragma once

#define ARCH_CALL_BYTES 0 /* that a call pushes */
#define PROBE_BREAKPOINT 0xd42000a0

/* How far the true stack pointer may be above the walk's. */
#define arch_sp_slack(walk) ((walk)->sp_is_least ? WALK_MAX_FRAME : 0)

/* The kernel never steps a branch. */
#define arch_undo_stepped_call(index, is_current) false

static __always_inline bool arch_is_at_probe(const struct scratch *scratch)
{
    __u32 instruction = 0;
    bpf_probe_read_user(&instruction, sizeof(instruction),
                        (void *)scratch->registers.value[RS_REG_PC]);
    return instruction == PROBE_BREAKPOINT;
}
