/*
 * arm64: the kernel has decided against a restart before the stop, so the thread is set back to its
 * `svc`. The result has overwritten the first argument.
 */
#include "suspend/restart.h"

#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "os/syscalls.h"

/* The kernel's struct user_pt_regs. */
struct user_registers {
    uint64_t x[31];
    uint64_t sp;
    uint64_t pc;
    uint64_t state;
};

static bool has_queued_signal(pid_t tid, uint32_t queue)
{
    siginfo_t signal;
    struct __ptrace_peeksiginfo_args first = {.flags = queue, .nr = 1};
    return syscall(SYS_ptrace, PTRACE_PEEKSIGINFO, tid, &first, &signal) != 0;
}

/* A handler would run before the call, which would then wait although a signal has come. */
static bool may_get_signal(pid_t tid)
{
    siginfo_t stop;
    return syscall(SYS_ptrace, PTRACE_GETSIGINFO, tid, 0L, &stop) ||
           stop.si_code >> 8 != PTRACE_EVENT_STOP || has_queued_signal(tid, 0) ||
           has_queued_signal(tid, PTRACE_PEEKSIGINFO_SHARED);
}

/* A call with a mask of its own promises that no signal can slip in just before it. */
static bool has_signal_mask(const struct user_registers *registers)
{
    const char *call = syscall_name((int)registers->x[8]);
    return call && registers->x[4] &&
           (strncmp(call, "epoll_pwait", strlen("epoll_pwait")) == 0 ||
            strcmp(call, "io_uring_enter") == 0);
}

void restart_call(pid_t tid, uint64_t first_argument)
{
    struct user_registers registers;
    struct iovec all = {&registers, sizeof(registers)};
    if (syscall(SYS_ptrace, PTRACE_GETREGSET, tid, (long)NT_PRSTATUS, &all) ||
        (int64_t)registers.x[0] != -EINTR || has_signal_mask(&registers) || may_get_signal(tid))
        return;
    registers.x[0] = first_argument;
    registers.pc -= sizeof(uint32_t);
    syscall(SYS_ptrace, PTRACE_SETREGSET, tid, (long)NT_PRSTATUS, &all);
}
