/*
 * Runs brief children, each in a cgroup that lasts only as long: cgroup_children HOW PARENT COUNT
 * With "write" a child moves itself there, and with "clone" it is born there.
 */
#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "workload.h"

static FRAME void in_child(void)
{
    burn(2);
}

static FRAME void in_parent(void)
{
    burn(1);
}

static pid_t start_in(int cgroup, const char *how)
{
    struct clone_args arguments = {
        .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = (__u64)cgroup};
    if (strcmp(how, "clone") == 0)
        return (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));
    pid_t child = fork();
    if (child == 0)
        CHECK(write(openat(cgroup, "cgroup.procs", O_WRONLY), "0", 1) == 1);
    return child;
}

int main(int argc, char **argv)
{
    CHECK(argc == 4);
    for (int number = 0; number < atoi(argv[3]); number++) {
        char path[4096];
        snprintf(path, sizeof(path), "%s/child-%d", argv[2], number);
        CHECK(mkdir(path, 0755) == 0);
        int cgroup = open(path, O_RDONLY | O_DIRECTORY);
        CHECK(cgroup >= 0);
        pid_t child = start_in(cgroup, argv[1]);
        if (child == 0) {
            in_child();
            _exit(0);
        }
        CHECK(child > 0 && waitpid(child, NULL, 0) == child);
        close(cgroup);
        CHECK(rmdir(path) == 0);
        in_parent();
    }
    return 0;
}
