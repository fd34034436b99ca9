/* x86-64: a task's user registers. */
#pragma once

#include "abi/registers.h"
#include "kernel.h"

#define USER32_CS 0x23

static __always_inline bool arch_sampled_kernel(struct bpf_perf_event_data *context)
{
    __u64 selector = context->regs.cs;
    opaque(selector);
    return (selector & 3) == 0;
}

/* Returns whether the task runs 64-bit code. `raw` is working space. */
static __always_inline bool arch_user_registers(struct task_struct *task, struct pt_regs *raw,
                                                struct rs_registers *registers)
{
    bpf_probe_read_kernel(raw, sizeof(*raw), (void *)bpf_task_pt_regs(task));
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
    return task->thread.fsbase;
}

static __always_inline __s32 arch_system_call(const struct pt_regs *raw)
{
    return (__s32)raw->orig_rax;
}

/* Keeps loads in order, and stores. The CPU does that by itself. */
static __always_inline void arch_keep_order(void)
{
    __asm__ volatile("" ::: "memory");
}
