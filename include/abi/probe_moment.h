/*
 * Tells from a thread's registers and memory how far the kernel may have got with a probe. BPF runs
 * it on the current task, and the recorder on a thread that it has listed. The answer is only a
 * suspicion, which the unwinder checks against the file's code (user/unwind/uprobes.h).
 */
#pragma once

#include <stdbool.h>

#include "abi/registers.h"
#include "abi/uprobes.h"

#ifdef RS_AARCH64

/* A breakpoint leaves the pc where it was, and the kernel never moves the stack pointer. */
#define rs_find_probe_moment(tid, registers, is_in_kernel, is_in_system_call) \
    ((void)(is_in_kernel), (void)(is_in_system_call), RS_PROBE_SETTLED)

#else

#define RS_PROBE_BREAKPOINT 0xcc
#define RS_PROBE_SHORT_JUMP_SIZE 2
#define RS_PROBE_JUMP_SIZE 5
/* A probed no-op may become a call or, if it has ten bytes, `lea -128(%rsp), %rsp` and a call. */
#define RS_PROBE_CALL_SIZE 5
#define RS_PROBE_LONG_CALL 0xe88024648d48 /* its first six bytes */
#define RS_PROBE_LONG_CALL_SIZE 10
#define RS_CALLED_TRAMPOLINE_SIZE 32
#define RS_CALLED_TRAMPOLINE_START 0x50c0c74850534151 /* push rcx, r11, rax; mov $336, %rax */

/* The including file defines this. Reads up to 8 bytes of the thread's memory, or returns 0. */
static __u64 probed_bytes(__u32 tid, __u64 address, __u32 size);

static inline __attribute__((always_inline)) enum rs_probe_moment
rs_find_probe_moment(__u32 tid, const struct rs_registers *registers, bool is_in_kernel,
                     bool is_in_system_call)
{
    const __u64 *value = registers->value;
    __u64 pc = value[RS_REG_PC];
    __u64 sp = value[RS_REG_SP];
    __u64 inside = pc % RS_PROBE_PAGE_SIZE;
    if (inside < RS_CALLED_TRAMPOLINE_SIZE &&
        probed_bytes(tid, pc - inside, 8) == RS_CALLED_TRAMPOLINE_START)
        return RS_PROBE_IN_CALLED_PAGE;
    if (probed_bytes(tid, pc + RS_PROBE_CALL_SIZE - RS_PROBE_LONG_CALL_SIZE, 6) ==
        RS_PROBE_LONG_CALL)
        return RS_PROBE_BEFORE_CALL;
    if (!is_in_kernel)
        return RS_PROBE_SETTLED;
    /*
     * A trampoline that makes a system call pushes three registers. For the probe's handlers the
     * kernel takes them off and moves the pc, and afterwards it undoes both, one at a time.
     */
    __u64 ahead = probed_bytes(tid, sp + 24, 8) - pc;
    if (ahead == RS_PROBE_CALL_SIZE || ahead == RS_PROBE_LONG_CALL_SIZE)
        return RS_PROBE_CALLING;
    if (is_in_system_call)
        return RS_PROBE_SETTLED;
    /* To do a direct call itself, the kernel moves the pc past it, pushes that, and jumps. */
    if (probed_bytes(tid, sp, 8) == pc)
        return RS_PROBE_CALLING;
    if (probed_bytes(tid, pc, 1) == RS_PROBE_BREAKPOINT)
        return RS_PROBE_AT_BREAKPOINT;
    if (probed_bytes(tid, pc - 1, 1) == RS_PROBE_BREAKPOINT)
        return RS_PROBE_AFTER_BREAKPOINT;
    bool has_pushed = probed_bytes(tid, sp + 16, 8) == value[RS_REG_AX] &&
                      probed_bytes(tid, sp + 8, 8) == value[RS_REG_CX] &&
                      probed_bytes(tid, sp, 8) == value[RS_REG_R8 + 3];
    if (has_pushed)
        return RS_PROBE_RETURNING;
    bool may_jump = probed_bytes(tid, pc - RS_PROBE_SHORT_JUMP_SIZE, 1) == RS_PROBE_BREAKPOINT ||
                    probed_bytes(tid, pc - RS_PROBE_JUMP_SIZE, 1) == RS_PROBE_BREAKPOINT;
    return may_jump ? RS_PROBE_JUMPING : RS_PROBE_SETTLED;
}

#endif
