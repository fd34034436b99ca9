/*
 * Prints its PID, and then the number and value of each signal that it gets, a line each. SIGRTMAX
 * ends it with status 7. With an argument, it first leaves its process group.
 */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv __attribute__((unused)))
{
    sigset_t set;
    sigfillset(&set);
    sigdelset(&set, SIGTSTP);
    sigdelset(&set, SIGCONT);
    sigprocmask(SIG_SETMASK, &set, NULL);
    if (argc > 1)
        setpgid(0, 0);
    dprintf(STDOUT_FILENO, "%d\n", getpid());
    for (;;) {
        siginfo_t got;
        int number = sigwaitinfo(&set, &got);
        if (number == SIGRTMAX)
            return 7;
        if (number > 0)
            dprintf(STDOUT_FILENO, "%d %d\n", number, got.si_code == SI_QUEUE ? got.si_int : 0);
    }
}
