/*
 * Starts brief processes until its input ends, and prints how many ended well: churn RATE PROGRAM
 * Each second one of them is a program never seen before, and one dies of a signal.
 */
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#include "../../e2e/workloads/workload.h"

static _Noreturn void become(const char *program, long second, long place)
{
    char size[32];
    snprintf(size, sizeof(size), "%ld", second);
    if (place == 0)
        execlp("sh", "sh", "-ec", "cp $0 $0-$1; truncate -s +$1 $0-$1; $0-$1 30; rm $0-$1", program,
               size, NULL);
    else if (place == 1)
        raise(SIGKILL);
    else
        execl(program, program, "1", NULL);
    _exit(127);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    int rate = atoi(argv[1]);
    long started = 0, ended = 0;
    long long began = nanoseconds(CLOCK_MONOTONIC);
    for (int over = 0; !over;) {
        over = poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 1000 / rate);
        for (long due = (nanoseconds(CLOCK_MONOTONIC) - began) * rate / 1000000000; started < due;
             started++)
            if (fork() == 0)
                become(argv[2], started / rate, started % rate);
        for (int status; waitpid(-1, &status, over ? 0 : WNOHANG) > 0;)
            ended += status == 0 || status == SIGKILL;
    }
    printf("%ld\n", ended);
    return 0;
}
