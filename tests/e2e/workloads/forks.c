/* A child works in the code that it inherited, then runs another program: forks MS PROGRAM */
#include <sys/wait.h>

#include "workload.h"

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    pid_t child = fork();
    if (child == 0) {
        work(atoi(argv[1]));
        CHECK(execl(argv[2], argv[2], argv[1], NULL) == 0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status != 0;
}
