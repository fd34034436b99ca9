/* The process that is read is a child of the test, and so has the test's own files. */
#include "rundown/reading.h"

#include <semaphore.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "os/clock.h"
#include "os/process_handle.h"
#include "support/test.h"

#define PATIENCE_NS (200 * NS_PER_MS)

static int procfs;
static struct workers *workers;
static struct module_cache *modules;
static pid_t child;
static sem_t gate;
static struct worker_job blocker;
static const uint64_t landmark = 0x1122334455667788;

static int set_up(void **state)
{
    (void)state;
    child = fork();
    if (child == 0) {
        pause();
        _exit(0);
    }
    struct error error;
    procfs = procfs_open(&error);
    sem_init(&gate, 0, 0);
    return child < 0 || procfs < 0 || workers_create(PATIENCE_NS, &workers) ||
           module_cache_create(procfs, workers, &modules);
}

static void end_child(void)
{
    if (!child)
        return;
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    child = 0;
}

static int tear_down(void **state)
{
    (void)state;
    end_child();
    module_cache_destroy(modules);
    workers_destroy(workers);
    return close(procfs);
}

static void wait_at_gate(struct worker_job *job __attribute__((unused)))
{
    sem_wait(&gate);
}

static void do_nothing(struct worker_job *job __attribute__((unused)))
{
}

static void stall(uint64_t key)
{
    blocker = (struct worker_job){.key = key, .run = wait_at_gate, .release = do_nothing};
    require(workers_submit(workers, &blocker) == 0);
    assert_false(workers_await(workers, &blocker));
}

static void recover(void)
{
    sem_post(&gate);
    while (workers_is_stalled(workers, blocker.key))
        clock_sleep(NS_PER_MS);
}

static const struct mapping *find_program(const struct process_facts *facts)
{
    require(facts);
    array_for_each(mapping, &facts->mappings) {
        if (mapping->is_program)
            return mapping;
    }
    test_stop("there is a program", __FILE__, __LINE__);
}

static void a_stalled_file_system_leaves_stand_ins(void **state)
{
    (void)state;
    struct process_reading *first = process_reading_order(modules, child);
    const struct mapping *program = find_program(process_reading_await(first));
    assert_int_equal(program->module->kind, MODULE_ELF);
    uint64_t bias = program->bias;
    uint64_t device = program->module->device;
    process_reading_release(first);
    module_cache_destroy(modules);
    require(module_cache_create(procfs, workers, &modules) == 0);

    stall(workers_device_key(device));
    struct process_reading *reading = process_reading_order(modules, child);
    struct process_facts *facts = process_reading_await(reading);
    assert_int_equal(process_reading_status(reading), 0);
    assert_int_equal(find_program(facts)->module->kind, MODULE_UNOPENED);
    recover();
    program = find_program(process_reading_await(reading));
    assert_true(program->module->kind == MODULE_ELF && program->bias == bias);
    process_reading_release(reading);
}

static void a_stalled_process_holds_up_only_its_own_reading(void **state)
{
    (void)state;
    stall(workers_process_key(child));
    struct process_reading *stuck = process_reading_order(modules, child);
    assert_null(process_reading_await(stuck));
    assert_int_equal(process_reading_status(stuck), -ETIMEDOUT);

    struct process_reading *other = process_reading_order(modules, getpid());
    assert_int_equal(find_program(process_reading_await(other))->module->kind, MODULE_ELF);
    process_reading_release(other);
    struct code_sizes *sizes = code_sizes_order(modules, (pid_t[]){INT32_MAX, child}, 2);
    while (code_sizes_status(sizes) == -EINPROGRESS)
        clock_sleep(NS_PER_MS);
    assert_int_equal(code_sizes_status(sizes), 0);

    recover();
    struct process_facts *facts = process_reading_await(stuck);
    require(facts);
    uint64_t total = 0;
    array_for_each(mapping, &facts->mappings)
        total += mapping->end - mapping->start;
    assert_int_equal(code_sizes_get(sizes, 0), 0);
    assert_int_equal(code_sizes_get(sizes, 1), total);
    code_sizes_release(sizes);
    process_reading_release(stuck);
}

static void a_cgroup_is_read_while_its_process_lives(void **state)
{
    (void)state;
    pid_t pid = child;
    struct process_reading *reading = process_reading_order_cgroup(modules, pid);
    const struct process_facts *facts = process_reading_await(reading);
    require(facts);
    assert_non_null(strstr(facts->cgroup, ":/"));
    process_reading_release(reading);
    end_child();
    reading = process_reading_order_cgroup(modules, pid);
    assert_null(process_reading_await(reading));
    assert_int_equal(process_reading_status(reading), -ESRCH);
    process_reading_release(reading);
}

static void a_handle_reads_memory_either_way_until_its_process_ends(void **state)
{
    (void)state;
    CLEANUP(process_handle_deinit) struct process_handle handle;
    require(process_handle_init(&handle, procfs, child) == 0);
    require(process_handle_open(&handle, child) == 0);
    /* As when the mode of /proc/PID/mem keeps us out. */
    struct process_handle by_id = handle;
    by_id.memory = -1;
    by_id.memory_tid = child;
    const struct process_handle *both[] = {&handle, &by_id};
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        assert_true(process_handle_is_alive(both[i]));
        assert_int_equal(process_handle_word(both[i], (uintptr_t)&landmark), landmark);
        assert_int_equal(process_handle_word(both[i], 8), 0);
    }
    end_child();
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        assert_false(process_handle_is_alive(both[i]));
        assert_int_equal(process_handle_word(both[i], (uintptr_t)&landmark), 0);
    }
}

#define with_child(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        with_child(a_stalled_file_system_leaves_stand_ins),
        with_child(a_stalled_process_holds_up_only_its_own_reading),
        with_child(a_cgroup_is_read_while_its_process_lives),
        with_child(a_handle_reads_memory_either_way_until_its_process_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
