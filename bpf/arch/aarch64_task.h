/* arm64: a task's user registers. */
#pragma once

#include "abi/registers.h"
#include "core/state.h"

#define SYSTEM_CALL_SIGRETURN 139
#define SYSTEM_CALL_CLONE 220
#define SYSTEM_CALL_CLONE3 435

/* The start of the kernel's. */
struct pt_regs {
    struct user_pt_regs user;
    __u64 orig_x0;
    __s32 syscallno;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct thread_struct___arm64 {
    struct {
        unsigned long tp_value;
    } uw;
};

struct task_struct___arm64 {
    struct thread_struct___arm64 thread;
};

#pragma clang attribute pop

static __always_inline bool arch_sampled_kernel(struct bpf_perf_event_data *context)
{
    __u64 state = context->regs.pstate;
    opaque(state);
    return (state & PSR_MODE_MASK) != PSR_MODE_EL0t;
}

/* Whether it has just returned from the call that made it, on a stack of its own. */
static __always_inline bool is_newborn(const struct pt_regs *raw)
{
    const struct user_pt_regs *user = &raw->user;
    return user->regs[0] == 0 &&
           (raw->syscallno == SYSTEM_CALL_CLONE3 ||
            (user->regs[8] == SYSTEM_CALL_CLONE && user->regs[1] == user->sp));
}

/* Every kernel that is supported has bpf_task_pt_regs. */
#define arch_find_registers(recorder) true

/* Returns whether the task runs 64-bit code. `raw` is working space. */
static __always_inline bool arch_user_registers(struct task_struct *task, struct pt_regs *raw,
                                                struct rs_registers *registers)
{
    bpf_probe_read_kernel(raw, sizeof(*raw), (void *)bpf_task_pt_regs(task));
    __builtin_memcpy(registers->value, &raw->user, sizeof(registers->value));
    /* After the trampoline's last instruction comes another function. */
    if (raw->syscallno == SYSTEM_CALL_SIGRETURN)
        registers->value[RS_REG_PC] -= 4;
    /* Its link register is still its parent's. */
    if (is_newborn(raw))
        registers->value[RS_REG_LR] = 0;
    registers->known = RS_REGS_ALL;
    return !(raw->user.pstate & PSR_MODE32_BIT);
}

/*
 * Thread libraries put this just above a thread's stack. A program sets its first thread's without
 * the kernel, which sees that at the thread's next switch.
 */
static __always_inline __u64 arch_thread_pointer(struct task_struct *task)
{
    return ((struct task_struct___arm64 *)task)->thread.uw.tp_value;
}

static __always_inline __s32 arch_system_call(const struct pt_regs *raw)
{
    return raw->syscallno;
}

static __always_inline __u64 arch_first_argument(const struct pt_regs *raw)
{
    return raw->orig_x0;
}

/* Keeps loads in order, and stores. BPF has no fence but an atomic that returns a value. */
static __always_inline void arch_keep_order(void)
{
    __u64 word = 0;
    atomic_add_fenced(&word, 1);
}
