/* Runs a command as a process with a chosen id: with_pid PID COMMAND... */
#include <linux/sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "workload.h"

int main(int argc, char **argv)
{
    CHECK(argc > 2);
    pid_t wanted = atoi(argv[1]);
    struct clone_args arguments = {
        .exit_signal = SIGCHLD, .set_tid = (uintptr_t)&wanted, .set_tid_size = 1};
    long child = syscall(SYS_clone3, &arguments, sizeof(arguments));
    if (child == 0)
        CHECK(execv(argv[2], argv + 2) == 0);
    int status;
    CHECK(child == wanted && waitpid(wanted, &status, 0) == wanted);
    return status != 0;
}
