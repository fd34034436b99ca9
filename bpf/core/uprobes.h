/* Reads what other tools' uprobes have done to a task. See abi/uprobes.h. */
#pragma once

#include "abi/probe_moment.h"
#include "core/scratch.h"

/* A kernel may be built without them. */
#define kernel_has_uprobes() bpf_core_field_exists(struct task_struct, utask)

#ifdef RS_AARCH64
#include "arch/aarch64_uprobes.h"
#else
#include "arch/x86_64_uprobes.h"
#endif

#define LONGEST_INSTRUCTION 15

static __always_inline struct rs_probed_return *probed_return(struct scratch *scratch, __u64 number)
{
    return &scratch->probed_returns[at_most(number, RS_MAX_PROBED_RETURNS - 1)];
}

/* The true return address of the newest call whose `stack` is within `slack` above `least`; or 0.
 */
GLOBAL long probed_return_find(__u32 index, __u64 least, __u64 slack)
{
    struct scratch *scratch = scratch_of(index);
    for (__u64 i = 0; scratch && i < RS_MAX_PROBED_RETURNS; i++) {
        opaque(i);
        if (i >= scratch->probes.return_count)
            break;
        const struct rs_probed_return *each = probed_return(scratch, i);
        if (each->stack - least <= slack)
            return (long)each->address;
    }
    return 0;
}

/*
 * Adds the kernel's entry at this address to the list, unless its `stack` is below `least`.
 * Returns the address of the next.
 */
GLOBAL long probed_return_add(__u32 index, __u64 entry, __u64 least)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch || !kernel_has_uprobes())
        return 0;
    struct return_instance *instance = (void *)entry;
    struct rs_probed_return *added = probed_return(scratch, scratch->probes.return_count);
    added->stack = BPF_CORE_READ(instance, stack);
    added->address = BPF_CORE_READ(instance, orig_ret_vaddr);
    if (added->stack >= least)
        scratch->probes.return_count++;
    return (long)BPF_CORE_READ(instance, next);
}

GLOBAL int probed_returns_read(__u32 index, __u64 entry, __u64 least)
{
    for (__u64 i = 0; entry && i < RS_MAX_PROBED_RETURNS; i++) {
        opaque(i);
        entry = probed_return_add(index, entry, least);
    }
    return 0;
}

/* A forked child gets its page only on its way out of the kernel. */
static __always_inline __u64 probe_page(struct mm_struct *mm, struct uprobe_task *state)
{
    struct xol_area *area = BPF_CORE_READ(mm, uprobes_state.xol_area);
    if (area)
        return BPF_CORE_READ(area, vaddr);
    return BPF_CORE_READ(state, return_instances) ? BPF_CORE_READ(state, dup_xol_addr) : 0;
}

/* Moves the pc from the copy of an instruction that is being stepped to the original. */
static __always_inline bool leave_stepped_copy(struct scratch *scratch, struct uprobe_task *state)
{
    __u64 *pc = &scratch->registers.value[RS_REG_PC];
    __u64 done = *pc - BPF_CORE_READ(state, xol_vaddr);
    if (!rs_in_probe_page(&scratch->probes, *pc) || done > LONGEST_INSTRUCTION)
        return false;
    *pc = BPF_CORE_READ(state, vaddr) + done;
    return true;
}

enum probed_task {
    PROBED_IN_USER_CODE, /* the current task */
    PROBED_IN_KERNEL,    /* the current task */
    PROBED_LISTED,       /* another task, whose memory cannot be read */
};

/* A function of its own, to keep its locals off the deepest chain of calls. */
GLOBAL int probe_moment_find(__u32 index, int is_in_kernel, int is_in_system_call)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return RS_PROBE_UNREAD;
    return rs_find_probe_moment(0, &scratch->registers, is_in_kernel, is_in_system_call);
}

static __always_inline enum rs_probe_moment probe_moment(const struct scratch *scratch,
                                                         enum probed_task where)
{
    const __u64 *value = scratch->registers.value;
    if (rs_in_probe_page(&scratch->probes, value[RS_REG_PC]))
        return RS_PROBE_IN_PAGE;
    bool is_in_kernel = where != PROBED_IN_USER_CODE;
    bool is_in_system_call = arch_system_call(&scratch->raw_registers) >= 0;
    enum rs_probe_moment moment = RS_PROBE_UNREAD;
    if (where != PROBED_LISTED)
        moment = probe_moment_find(scratch->index, is_in_kernel, is_in_system_call);
    if (moment > RS_PROBE_UNREAD || !is_in_kernel || is_in_system_call)
        return moment;
    /* On its way to the true return address, the kernel sets the pc to each that longjmp left. */
    __u64 address = probed_return_find(scratch->index, value[RS_REG_SP] - ARCH_CALL_BYTES, 0);
    return address && address != value[RS_REG_PC] ? RS_PROBE_RETURNING : moment;
}

/* After task_user_registers, for a task that may have met a probe. May correct scratch->registers.
 */
GLOBAL int probes_read(__u32 index, enum probed_task where)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch || !kernel_has_uprobes())
        return 0;
    struct uprobe_task *state = (void *)scratch->task.uprobes;
    struct rs_probes *probes = &scratch->probes;
    const __u64 *value = scratch->registers.value;
    probes->page = probe_page((void *)scratch->task.memory, state);
    bool is_stepping =
        leave_stepped_copy(scratch, state) || arch_undo_stepped_call(index, where != PROBED_LISTED);
    /*
     * At a function's entry the kernel replaces the return address first, and only then drops the
     * calls that longjmp has left. So one with this stack pointer may be another caller's. The
     * trampoline is a breakpoint too, but no entry.
     */
    bool is_entering = !is_stepping && where == PROBED_IN_KERNEL &&
                       !rs_in_probe_page(probes, value[RS_REG_PC]) && arch_is_at_probe(scratch);
    probed_returns_read(index, (__u64)BPF_CORE_READ(state, return_instances),
                        is_entering ? value[RS_REG_SP] + 1 : 0);
    if (!is_stepping)
        probes->moment = probe_moment(scratch, where);
    return 0;
}

/* The kernel gives a task its uprobe_task only some way into its first breakpoint. */
static __always_inline bool may_be_in_first_probe(const struct scratch *scratch,
                                                  enum probed_task where)
{
    if (where == PROBED_IN_USER_CODE || arch_system_call(&scratch->raw_registers) >= 0)
        return false;
    struct mm_struct *mm = (void *)scratch->task.memory;
    struct mm_struct___since_6_18 *newer = (void *)mm;
    if (bpf_core_field_exists(newer->flags.__mm_flags))
        return BPF_CORE_READ(newer, flags.__mm_flags[0]) & MMF_HAS_UPROBES;
    return BPF_CORE_READ(mm, flags) & MMF_HAS_UPROBES;
}

/* Sets scratch->probes. With no probes it costs one load, or two in a fault or an interrupt. */
static __always_inline void scratch_read_probes(struct scratch *scratch, struct task_struct *task,
                                                enum probed_task where)
{
    scratch->probes = (struct rs_probes){0};
    if (!kernel_has_uprobes())
        return;
    scratch->task.uprobes = (__u64)TASK_READ(task, utask);
    if (scratch->task.uprobes || may_be_in_first_probe(scratch, where))
        probes_read(scratch->index, where);
}

static __always_inline bool is_in_trampoline(const struct rs_probes *probes)
{
    return probes->moment == RS_PROBE_IN_PAGE || probes->moment == RS_PROBE_IN_CALLED_PAGE;
}

/* Writes the list out, where there is room for a full one. Returns its size. */
static __always_inline __u64 probed_returns_put(struct scratch *scratch, void *out)
{
    __u64 size = at_most(scratch->probes.return_count, RS_MAX_PROBED_RETURNS) *
                 sizeof(struct rs_probed_return);
    if (size)
        bpf_probe_read_kernel(out, size, scratch->probed_returns);
    return size;
}
