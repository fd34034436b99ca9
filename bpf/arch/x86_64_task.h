/* x86-64: a task's user registers. */
#pragma once

#include "abi/registers.h"
#include "core/state.h"

#define USER32_CS 0x23

static __always_inline bool arch_sampled_kernel(struct bpf_perf_event_data *context)
{
    __u64 selector = context->regs.cs;
    opaque(selector);
    return (selector & 3) == 0;
}

#ifdef RS_BASIC

#define USER_CS 0x33
#define SYSTEM_CALL_BPF 321
#define LEAST_KERNEL_STACK 16384u
#define MOST_KERNEL_STACK 65536u
#define FRED_PADDING 16

/* There is no bpf_task_pt_regs before Linux 5.15. */
static __always_inline void *registers_of(struct task_struct *task)
{
    return BPF_CORE_READ(task, stack) + shared.registers_offset;
}

static __always_inline bool has_registers_before(struct task_struct *recorder, __u32 end)
{
    struct pt_regs raw;
    shared.registers_offset = end - sizeof(raw);
    return !bpf_probe_read_kernel(&raw, sizeof(raw), registers_of(recorder)) &&
           raw.orig_rax == SYSTEM_CALL_BPF && (__u16)raw.cs == USER_CS;
}

/*
 * User registers are at the top of a kernel stack, whose size and padding depend on the kernel's
 * configuration. The recorder's own are recognised by the system call that runs this program.
 */
static __always_inline bool arch_find_registers(struct task_struct *recorder)
{
    for (__u32 size = LEAST_KERNEL_STACK; size <= MOST_KERNEL_STACK; size *= 2)
        if (has_registers_before(recorder, size) ||
            has_registers_before(recorder, size - FRED_PADDING))
            return true;
    return false;
}

#else

#define registers_of(task) ((void *)bpf_task_pt_regs(task))
#define arch_find_registers(recorder) true

#endif

/* Returns whether the task runs 64-bit code. `raw` is working space. */
static __always_inline bool arch_user_registers(struct task_struct *task, struct pt_regs *raw,
                                                struct rs_registers *registers)
{
    bpf_probe_read_kernel(raw, sizeof(*raw), registers_of(task));
    __u64 *value = registers->value;
    value[RS_REG_AX] = raw->rax;
    value[RS_REG_DX] = raw->rdx;
    value[RS_REG_CX] = raw->rcx;
    value[RS_REG_BX] = raw->rbx;
    value[RS_REG_SI] = raw->rsi;
    value[RS_REG_DI] = raw->rdi;
    value[RS_REG_FP] = raw->rbp;
    value[RS_REG_SP] = raw->rsp;
    value[RS_REG_R8] = raw->r8;
    value[RS_REG_R8 + 1] = raw->r9;
    value[RS_REG_R8 + 2] = raw->r10;
    value[RS_REG_R8 + 3] = raw->r11;
    value[RS_REG_R8 + 4] = raw->r12;
    value[RS_REG_R8 + 5] = raw->r13;
    value[RS_REG_R8 + 6] = raw->r14;
    value[RS_REG_R8 + 7] = raw->r15;
    value[RS_REG_PC] = raw->rip;
    registers->known = RS_REGS_ALL;
    return (__u16)raw->cs != USER32_CS;
}

/* Thread libraries put this just above a thread's stack. */
static __always_inline __u64 arch_thread_pointer(struct task_struct *task)
{
    return TASK_READ(task, thread.fsbase);
}

static __always_inline __s32 arch_system_call(const struct pt_regs *raw)
{
    return (__s32)raw->orig_rax;
}

static __always_inline __u64 arch_first_argument(const struct pt_regs *raw)
{
    return raw->rdi;
}

/* Keeps loads in order, and stores. The CPU does that by itself. */
static __always_inline void arch_keep_order(void)
{
    __asm__ volatile("" ::: "memory");
}
