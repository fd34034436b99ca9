/* A wait gets the stack that was sent for it, or none; and no kept stack outlasts its files. */
#include "sources/offcpu/wait_stacks.h"
#include "support/test.h"

#define PID 100
#define OTHER_PID 200

/* The first reference is the test's, so none is ever freed. */
static struct module program = {.references = 1, .inode = 1};
static struct module library = {.references = 1, .inode = 2};
static struct module generated = {.references = 1, .kind = MODULE_GENERATED};
static struct wait_stacks stacks;
static struct user_stack stack;

static int clear(void **state)
{
    (void)state;
    wait_stacks_clear(&stacks);
    assert_true(program.references == 1 && library.references == 1 && generated.references == 1);
    return 0;
}

/* The leaf is in `module`, at an address that tells the stacks apart, and the program calls it. */
static void put(struct wait_stack_key key, struct module *module, uint64_t address)
{
    stack = (struct user_stack){RS_STOP_WHOLE, .count = 2, {{module, address}, {&program, 1}}};
    wait_stacks_put(&stacks, &key, &stack);
}

/* The leaf's address, or 0 if the wait has no stack. */
static uint64_t get(uint32_t tid, unsigned way, uint64_t stack_time, uint64_t end)
{
    struct rs_wait wait = {.stack_way = (uint8_t)way, .stack_time = stack_time, .end = end};
    wait_stacks_get(&stacks, tid, &wait, &stack);
    assert_int_equal(stack.stop, stack.count ? RS_STOP_WHOLE : RS_STOP_NOT_CAPTURED);
    return stack.count ? stack.frames[0].address : 0;
}

static void each_thread_and_way_has_its_own_stack(void **state)
{
    (void)state;
    for (uint32_t tid = PID; tid < PID + 3; tid++)
        for (unsigned way = 0; way < RS_SENT_STACKS; way++)
            put((struct wait_stack_key){PID, tid, way, .time = 10}, &library, tid * 10 + way);
    wait_stacks_drop_thread(&stacks, PID + 1);
    for (uint32_t tid = PID; tid < PID + 3; tid++)
        for (unsigned way = 0; way < RS_SENT_STACKS; way++)
            assert_int_equal(get(tid, way, 10, 20), tid == PID + 1 ? 0 : tid * 10 + way);
}

static void a_wait_whose_stack_was_lost_does_not_get_an_older_one(void **state)
{
    (void)state;
    put((struct wait_stack_key){PID, PID, .time = 10}, &library, 7);
    assert_int_equal(get(PID, 0, 30, 40), 0);
    put((struct wait_stack_key){PID, PID, .time = 50}, &program, 8);
    assert_int_equal(library.references, 1);
    assert_int_equal(get(PID, 0, 10, 60), 0);
    assert_int_equal(get(PID, 0, 50, 60), 8);
}

static void a_copy_made_after_the_wait_ended_is_not_used(void **state)
{
    (void)state;
    put((struct wait_stack_key){PID, PID, .copied_at = 100}, &library, 7);
    assert_int_equal(get(PID, 0, 0, 99), 0);
    assert_int_equal(get(PID, 0, 0, 100), 7);
}

static void put_in_two_processes(void)
{
    put((struct wait_stack_key){PID, PID, 0, .time = 10}, &library, 1);
    put((struct wait_stack_key){PID, PID, 1, .time = 10}, &generated, 2);
    put((struct wait_stack_key){PID, PID + 1, 3, .time = 10}, &library, 3);
    put((struct wait_stack_key){OTHER_PID, OTHER_PID, 0, .time = 10}, &library, 4);
}

static void expect_only_one_process_to_lose_the_library(void)
{
    assert_int_equal(get(PID, 0, 10, 20), 0);
    assert_int_equal(get(PID, 1, 10, 20), 2);
    assert_int_equal(get(PID + 1, 3, 10, 20), 0);
    assert_int_equal(get(OTHER_PID, 0, 10, 20), 4);
    assert_int_equal(library.references, 2);
}

static void stacks_in_an_unmapped_module_are_dropped(void **state)
{
    (void)state;
    put_in_two_processes();
    wait_stacks_drop_module(&stacks, PID, &library);
    expect_only_one_process_to_lose_the_library();
}

static void stacks_in_a_file_that_is_no_longer_among_the_mappings_are_dropped(void **state)
{
    (void)state;
    put_in_two_processes();
    /* A file may have several modules in turn, as when it is opened late. */
    struct mapping mapping = {.module = &(struct module){.inode = program.inode}};
    struct process process = {.pid = PID, .mappings = {&mapping, .count = 1}};
    struct mapped_files files = {0};
    mapped_files_add(&files, &process);
    wait_stacks_keep_mapped(&stacks, &files);
    mapped_files_deinit(&files);
    expect_only_one_process_to_lose_the_library();
}

#define stacks_test(test) cmocka_unit_test_teardown(test, clear)

int main(void)
{
    const struct CMUnitTest tests[] = {
        stacks_test(each_thread_and_way_has_its_own_stack),
        stacks_test(a_wait_whose_stack_was_lost_does_not_get_an_older_one),
        stacks_test(a_copy_made_after_the_wait_ended_is_not_used),
        stacks_test(stacks_in_an_unmapped_module_are_dropped),
        stacks_test(stacks_in_a_file_that_is_no_longer_among_the_mappings_are_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
