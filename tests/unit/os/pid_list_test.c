#include "os/pid_list.h"
#include "support/test.h"

static void lists_are_taken_as_tools_print_them(void **state)
{
    (void)state;
    static const char *const lists[] = {
        "7,4194304",        "7 4194304\n",           "7\n4194304\n",  "7, 4194304,",
        "7\r\n4194304\r\n", "    PID\n  7\n4194304", "7,7\t4194304,7"};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        CLEANUP(pid_list_deinit) struct pid_list list = {0};
        assert_int_equal(pid_list_parse(&list, lists[i]), 0);
        assert_int_equal(list.pids.count, 2);
        assert_memory_equal(list.pids.items, ((pid_t[]){7, 4194304}), 2 * sizeof(pid_t));
    }
}

static void an_empty_list_is_told_from_a_wrong_one(void **state)
{
    (void)state;
    CLEANUP(pid_list_deinit) struct pid_list list = {0};
    static const char *const empty[] = {"", " \n", ",", "    PID\n"};
    for (size_t i = 0; i < COUNT_OF(empty); i++)
        assert_int_equal(pid_list_parse(&list, empty[i]), -ENODATA);
    static const char *const wrong[] = {"0",          "-1",    "nginx", "7 nginx",
                                        "2147483648", "7 PID", "1.5"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(pid_list_parse(&list, wrong[i]), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_are_taken_as_tools_print_them),
        cmocka_unit_test(an_empty_list_is_told_from_a_wrong_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
