#include "suspend/restart.h"

#include <string.h>

#include "base/array.h"
#include "os/syscalls.h"

bool restart_is_needed(const struct rs_thread *thread)
{
    /* Those of signal(7), and io_uring's. Calls on a socket count if it has a time limit. */
    static const char *const calls[] = {
        "epoll_wait",      "epoll_pwait",  "epoll_pwait2",   "semop",    "semtimedop",
        "rt_sigtimedwait", "io_getevents", "io_uring_enter", "accept",   "accept4",
        "connect",         "read",         "readv",          "recvfrom", "recvmsg",
        "recvmmsg",        "write",        "writev",         "sendto",   "sendmsg",
        "sendmmsg"};
    const char *name = syscall_name(thread->system_call);
    if (!name || thread->state == RS_THREAD_UNINTERRUPTIBLE)
        return false;
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        if (strcmp(name, calls[i]) == 0)
            return true;
    return false;
}
