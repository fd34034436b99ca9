/* x86-64: the kernel decides on a restart after the stop, by the call's result. */
#include "suspend/restart.h"

#include <errno.h>
#include <stddef.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <unistd.h>

/* The kernel's ERESTARTNOHAND: make the call again, or fail with EINTR if a handler runs. */
#define RESTART_UNLESS_HANDLED 514L

void restart_call(pid_t tid, uint64_t first_argument __attribute__((unused)))
{
    struct user_regs_struct registers;
    if (syscall(SYS_ptrace, PTRACE_GETREGS, tid, 0L, &registers) ||
        (int64_t)registers.orig_rax < 0 || (int64_t)registers.rax != -EINTR)
        return;
    syscall(SYS_ptrace, PTRACE_POKEUSER, tid, offsetof(struct user_regs_struct, rax),
            -RESTART_UNLESS_HANDLED);
}
