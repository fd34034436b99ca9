/* Each test forks a stand-in for Ringside, which starts a group. */
#include "os/thread_group.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "os/leftovers.h"
#include "support/test.h"

static int told[2];

static void tell_pid_and_sleep(void *argument, int procfs)
{
    (void)argument, (void)procfs;
    pid_t pid = getpid();
    if (write(told[1], &pid, sizeof(pid)) == sizeof(pid))
        pause();
}

static void exit_with_7(void *argument, int procfs)
{
    (void)argument, (void)procfs;
    _exit(7);
}

static pid_t start_owner(void (*run)(void *, int))
{
    require(pipe(told) == 0);
    pid_t pid = fork();
    require(pid >= 0);
    if (pid == 0) {
        struct thread_group *group;
        if (thread_group_start(run, NULL, &group) == 0)
            pause();
        _exit(1);
    }
    close(told[1]);
    return pid;
}

static pid_t hear_pid(void)
{
    pid_t pid;
    require(read(told[0], &pid, sizeof(pid)) == sizeof(pid));
    return pid;
}

/* Also waits for the pipe to close. */
static int await_end(pid_t owner)
{
    int status;
    assert_int_equal(waitpid(owner, &status, 0), owner);
    char byte;
    assert_int_equal(read(told[0], &byte, 1), 0);
    close(told[0]);
    return status;
}

static void an_exit_in_the_group_is_the_owners_too(void **state)
{
    (void)state;
    int status = await_end(start_owner(exit_with_7));
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) == 7);
}

static void killing_the_group_kills_its_owner(void **state)
{
    (void)state;
    pid_t owner = start_owner(tell_pid_and_sleep);
    pid_t group = hear_pid();
    assert_int_not_equal(group, owner);
    kill(group, SIGKILL);
    int status = await_end(owner);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void the_group_takes_no_signal_and_its_owner_can_stop(void **state)
{
    (void)state;
    pid_t owner = start_owner(tell_pid_and_sleep);
    pid_t group = hear_pid();
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        kill(group, numbers[i]);
    assert_int_equal(poll(&(struct pollfd){.fd = told[0], .events = POLLIN}, 1, 50), 0);
    int status;
    kill(owner, SIGSTOP);
    assert_true(waitpid(owner, &status, WUNTRACED) == owner && WIFSTOPPED(status));
    kill(owner, SIGKILL);
    await_end(owner);
}

/* A lock lasts while its file is open or mapped. */
static void lock_and_map(const char *name, int access)
{
    int fd = open(scratch_path(name).text, access);
    if (flock(fd, LOCK_EX) ||
        (access == O_RDWR && mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0) == MAP_FAILED))
        _exit(1);
}

static bool is_locked(const char *name)
{
    AUTO_CLOSE int fd = scratch_open(name);
    return flock(fd, LOCK_EX | LOCK_NB) != 0;
}

static void all_is_let_go_but_files_that_are_only_read(void **state)
{
    (void)state;
    scratch_write_text("ours", "x");
    scratch_write_text("theirs", "x");
    require(pipe(told) == 0);
    pid_t pid = fork();
    require(pid >= 0);
    if (pid == 0) {
        lock_and_map("ours", O_RDWR);
        lock_and_map("theirs", O_RDONLY);
        leftovers_release(open("/proc", O_RDONLY));
        raise(SIGSTOP);
    }
    close(told[1]);
    int status;
    assert_true(waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status));
    bool is_closed = poll(&(struct pollfd){.fd = told[0], .events = POLLIN}, 1, 0) == 1;
    bool locked[] = {is_locked("ours"), is_locked("theirs")};
    kill(pid, SIGKILL);
    await_end(pid);
    assert_true(is_closed && !locked[0] && locked[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_exit_in_the_group_is_the_owners_too),
        cmocka_unit_test(killing_the_group_kills_its_owner),
        cmocka_unit_test(the_group_takes_no_signal_and_its_owner_can_stop),
        cmocka_unit_test(all_is_let_go_but_files_that_are_only_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
