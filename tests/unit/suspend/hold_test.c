#include <signal.h>
#include <sys/wait.h>

#include "os/clock.h"
#include "support/test.h"
#include "suspend/hold.h"

struct held_child {
    pid_t pid;
    int procfs;
    struct hold hold;
    struct hold_report report;
    struct error error;
};

static int start_child(void **state)
{
    static struct held_child child;
    child.pid = fork();
    while (child.pid == 0)
        pause();
    child.procfs = procfs_open(&child.error);
    *state = &child;
    return hold_init(&child.hold, child.procfs, child.pid, 60 * NS_PER_SECOND, &child.error);
}

static int end_child(void **state)
{
    struct held_child *child = *state;
    hold_deinit(&child->hold);
    close(child->procfs);
    kill(child->pid, SIGKILL);
    return waitpid(child->pid, NULL, 0) != child->pid;
}

/* The helper is our child's sibling, so under Yama only root may hold it. */
static void suspend(struct held_child *child)
{
    int status = hold_suspend(&child->hold, &child->report, &child->error);
    if (status == -EPERM && geteuid() != 0) {
        print_message("holding a process needs root here\n");
        skip();
    }
    assert_int_equal(status, 0);
}

static struct procfs_status status_of(const struct held_child *child)
{
    struct procfs_status status;
    assert_int_equal(procfs_read_status(child->procfs, child->pid, &status), 0);
    return status;
}

static void expect_error(const struct held_child *child, int status, int number, const char *code)
{
    assert_int_equal(status, number);
    assert_memory_equal(child->error.text, code, strlen(code));
}

static void misuse_has_distinct_errors(void **state)
{
    struct held_child *child = *state;
    struct hold *hold = &child->hold;
    expect_error(child, hold_resume(hold, &child->error), -ENOENT, "not-suspended:");
    for (int round = 0; round < 2; round++) {
        suspend(child);
        expect_error(child, hold_suspend(hold, &child->report, &child->error), -EALREADY,
                     "already-suspended:");
        hold_release_threads(hold);
        assert_int_equal(status_of(child).state, 't');
        assert_int_equal(hold_resume(hold, &child->error), 0);
        assert_int_equal(status_of(child).tracer, 0);
        expect_error(child, hold_resume(hold, &child->error), -ENOENT, "not-suspended:");
    }
}

static void a_lease_runs_out(void **state)
{
    struct held_child *child = *state;
    suspend(child);
    assert_int_equal(hold_renew(&child->hold, 200 * NS_PER_MS, &child->error), 0);
    while (status_of(child).tracer)
        clock_sleep(NS_PER_MS);
    expect_error(child, hold_resume(&child->hold, &child->error), -ENOENT, "not-suspended:");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(misuse_has_distinct_errors, start_child, end_child),
        cmocka_unit_test_setup_teardown(a_lease_runs_out, start_child, end_child),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
