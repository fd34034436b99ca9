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

static void *sleep_for_good(void *argument)
{
    pause();
    return argument;
}

/* Its main thread exits at SIGUSR1, and leaves another behind. */
static pid_t start_child(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    pid_t pid = fork();
    require(pid >= 0);
    if (pid == 0) {
        pthread_t thread;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (pthread_create(&thread, NULL, sleep_for_good, NULL) == 0)
            sigwaitinfo(&signals, NULL);
        syscall(SYS_exit, 0);
    }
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
    pid_t pid = start_child();
    require(process_handle_init(&child, procfs, pid) == 0);
    assert_int_equal(process_handle_load_maps(&child, &maps), pid);
    assert_non_null(strstr(buffer_text(&maps), "/process_handle_test\n"));

    kill(pid, SIGUSR1);
    await_zombie(procfs, pid);
    /* The oldest after the main one, which may be a sanitizer's own. */
    CLEANUP(pid_list_deinit) struct pid_list threads = {0};
    require(procfs_list_threads(procfs, pid, &threads) == 0 && threads.pids.count > 1);
    assert_int_equal(process_handle_load_maps(&child, &maps), threads.pids.items[1]);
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
