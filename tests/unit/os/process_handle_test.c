/* Reads the maps of a forked child at each stage of its end. */
#include "os/process_handle.h"

#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "os/clock.h"
#include "os/procfs.h"
#include "support/test.h"

static int told[2];

static void *tell_id_and_sleep(void *argument)
{
    pid_t tid = gettid();
    if (write(told[1], &tid, sizeof(tid)) == sizeof(tid))
        pause();
    return argument;
}

/* Its main thread exits at SIGUSR1, and `second` stays. */
static pid_t start_child(pid_t *second)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    require(pipe(told) == 0);
    pid_t pid = fork();
    require(pid >= 0);
    if (pid == 0) {
        pthread_t thread;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pthread_sigmask(SIG_BLOCK, &signals, NULL);
        if (pthread_create(&thread, NULL, tell_id_and_sleep, NULL) == 0)
            sigwaitinfo(&signals, NULL);
        syscall(SYS_exit, 0);
    }
    close(told[1]);
    require(read(told[0], second, sizeof(*second)) == sizeof(*second));
    close(told[0]);
    return pid;
}

static void await_zombie(int procfs, pid_t pid)
{
    struct procfs_status status;
    while (procfs_read_status(procfs, pid, &status) == 0 && status.state != 'Z')
        clock_sleep(NS_PER_MS);
}

static void maps_come_through_a_thread_that_lives(void **state)
{
    (void)state;
    AUTO_CLOSE int procfs = procfs_open(&(struct error){0});
    CLEANUP(buffer_deinit) struct buffer maps = {0};
    CLEANUP(process_handle_deinit) struct process_handle child = PROCESS_HANDLE_EMPTY;
    pid_t second;
    pid_t pid = start_child(&second);
    require(process_handle_init(&child, procfs, pid) == 0);
    assert_int_equal(process_handle_load_maps(&child, &maps), pid);
    assert_non_null(strstr(buffer_text(&maps), "/process_handle_test\n"));

    kill(pid, SIGUSR1);
    await_zombie(procfs, pid);
    assert_int_equal(process_handle_load_maps(&child, &maps), second);
    assert_non_null(strstr(buffer_text(&maps), "/process_handle_test\n"));

    kill(pid, SIGKILL);
    assert_int_equal(waitpid(pid, NULL, 0), pid);
    assert_int_equal(process_handle_load_maps(&child, &maps), -ESRCH);
    assert_int_equal(maps.size, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(maps_come_through_a_thread_that_lives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
