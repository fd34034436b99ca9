/* Forks in four lines at once, and every tenth child runs the program: storm COUNT SECONDS PROGRAM
 */
#include <sys/wait.h>

#include "workload.h"

#define LINES 4

static FRAME void child(int number, const char *program)
{
    if (number % 10 == 0)
        CHECK(execl(program, program, "1", NULL) == 0);
    _exit(0);
}

static FRAME int line(int count, long long deadline, const char *program)
{
    int number = 0;
    for (int status; number < count && nanoseconds(CLOCK_MONOTONIC) < deadline; number++) {
        pid_t pid = fork();
        if (pid == 0)
            child(number, program);
        CHECK(pid > 0 && waitpid(pid, &status, 0) == pid && status == 0);
    }
    return number;
}

int main(int argc, char **argv)
{
    CHECK(argc == 4);
    /* With -a, a trace has the forks of a new process only from its first sample on. */
    for (long long sampled = cpu_deadline(50); before(sampled);)
        continue;
    long long deadline = nanoseconds(CLOCK_MONOTONIC) + atoi(argv[2]) * 1000000000LL;
    for (int i = 0; i < LINES; i++)
        if (fork() == 0)
            return printf("%d\n", line(atoi(argv[1]) / LINES, deadline, argv[3])) < 0;
    for (int i = 0, status; i < LINES; i++)
        CHECK(wait(&status) > 0 && status == 0);
    return 0;
}
