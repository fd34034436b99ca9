/*
 * Runs a thread of another process one instruction at a time, until its input ends. Samples of that
 * thread then fall on each instruction alike, also on those that a timer seldom interrupts.
 * Usage: steps TID
 */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

int main(int count, char **words)
{
    pid_t tid = count == 2 ? (pid_t)strtol(words[1], NULL, 10) : 0;
    if (ptrace(PTRACE_SEIZE, tid, 0, 0) || ptrace(PTRACE_INTERRUPT, tid, 0, 0))
        return 1;
    puts("stepping");
    fflush(stdout);
    int status;
    for (unsigned step = 1; waitpid(tid, &status, __WALL) == tid && WIFSTOPPED(status); step++) {
        long signal = WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status);
        if (step % 1024 == 0 && poll(&(struct pollfd){.events = POLLIN}, 1, 0))
            return ptrace(PTRACE_DETACH, tid, 0, signal) != 0;
        ptrace(PTRACE_SINGLESTEP, tid, 0, signal);
    }
    return 1;
}
