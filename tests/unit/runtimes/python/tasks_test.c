/* The listing of asyncio's tasks, on the memory of each version of CPython. */
#include "support/test.h"
#include "tasks_image.h"

#define NO_DEADLINE UINT64_MAX

static const char *state_of(size_t entry)
{
    return parked_text(&tasks.list, tasks.list.entries.items[entry].state);
}

/* A failed read may cost a frame its name, its file or its line, but nothing may be wrong. */
static bool is_as_built(size_t entry)
{
    char expected[64];
    snprintf(expected, sizeof(expected), "t%zu", entry);
    assert_string_equal(parked_text(&tasks.list, tasks.list.entries.items[entry].name), expected);
    assert_int_equal(tasks.list.entries.items[entry].id, tasks.objects[entry]);
    assert_string_equal(state_of(entry), "await Future");
    struct played_stack stack = name_task(entry);
    assert_int_equal(stack.stop, RS_STOP_WHOLE);
    assert_int_equal(stack.frames, 2);
    snprintf(expected, sizeof(expected), "|inner%zu a.py:3;outer%zu a.py:3;", entry, entry);
    if (strcmp(stack.text, expected) == 0)
        return true;
    assert_true(strstr(stack.text, "[python]") || strstr(stack.text, ":0;"));
    return false;
}

static void every_version_gives_all_tasks(void **state)
{
    (void)state;
    for_each_version(version)
    {
        build_tasks(*version);
        list_tasks(NO_DEADLINE);
        assert_string_equal(tasks.list.cut.text, "");
        assert_int_equal(tasks.list.entries.count, TASK_COUNT);
        for (size_t i = 0; i < TASK_COUNT; i++)
            assert_true(is_as_built(i));
    }
}

static void a_failed_read_never_loses_a_task_in_silence(void **state)
{
    (void)state;
    for_each_version(version)
    {
        build_tasks(*version);
        list_tasks(NO_DEADLINE);
        size_t reads = played_memory.reads;
        for (size_t failing = 1; failing <= reads; failing++) {
            played_memory.failing = failing;
            list_tasks(NO_DEADLINE);
            played_memory.failing = 0;
            if (*tasks.list.cut.text)
                continue;
            assert_int_equal(tasks.list.entries.count, TASK_COUNT);
            assert_true(is_as_built(0) + is_as_built(1) + is_as_built(2) >= 2);
        }
    }
}

static void a_running_task_is_left_out_and_a_torn_one_is_marked(void **state)
{
    (void)state;
    for_each_version(version)
    {
        build_tasks(*version);
        set_running(word_at(tasks.objects[0] + tasks.coroutine_offset), true);
        set_running(tasks.leaves[1], true);
        list_tasks(NO_DEADLINE);
        assert_int_equal(tasks.list.entries.count, 2);
        assert_string_equal(state_of(0), "changing");
        struct played_stack stack = name_task(0);
        assert_int_equal(stack.stop, RS_STOP_NOT_CAPTURED);
        assert_int_equal(stack.frames, 0);
    }
}

static void an_awaitable_of_compiled_code_is_an_unnamed_frame(void **state)
{
    (void)state;
    for_each_version(version)
    {
        build_tasks(*version);
        store_word(tasks.leaves[0] + HEAD - 8, make_type("_cython_3_0_0.coroutine", 0, 0));
        list_tasks(NO_DEADLINE);
        assert_non_null(strstr(name_task(0).text, " [python]:0;outer0 a.py:3;"));
    }
}

static void a_circle_of_awaits_is_cut(void **state)
{
    (void)state;
    build_tasks((struct version){13, false});
    store_word(frame_of(tasks.leaves[0]) + 80, tasks.leaves[0]);
    list_tasks(NO_DEADLINE);
    assert_int_equal(name_task(0).stop, RS_STOP_TOO_DEEP);
}

static void a_list_that_stays_broken_or_takes_too_long_is_cut(void **state)
{
    (void)state;
    build_tasks((struct version){14, false});
    list_tasks(0);
    assert_non_null(strstr(tasks.list.cut.text, "too long"));
    store_word(node_of(1), node_of(0));
    list_tasks(NO_DEADLINE);
    assert_non_null(strstr(tasks.list.cut.text, "could not be read"));
}

static void damaged_memory_stays_within_every_bound(void **state)
{
    (void)state;
    for (size_t round = 0; round < 100; round++) {
        build_tasks(versions[round % COUNT_OF(versions)]);
        for (int i = 0; i < 10; i++) {
            random_damage(played_memory.bytes, played_memory.used);
            list_tasks(NO_DEADLINE);
            for (size_t entry = 0; entry < tasks.list.entries.count; entry++)
                assert_true(name_task(entry).word_count < RS_MAX_USER_WORDS);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_version_gives_all_tasks),
        cmocka_unit_test(a_failed_read_never_loses_a_task_in_silence),
        cmocka_unit_test(a_running_task_is_left_out_and_a_torn_one_is_marked),
        cmocka_unit_test(an_awaitable_of_compiled_code_is_an_unnamed_frame),
        cmocka_unit_test(a_circle_of_awaits_is_cut),
        cmocka_unit_test(a_list_that_stays_broken_or_takes_too_long_is_cut),
        seeded_test(damaged_memory_stays_within_every_bound),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    parked_deinit(&tasks.list);
    return failures;
}
