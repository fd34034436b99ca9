/* The walk that BPF runs, and the naming of its frames, on an engine that is built here. */
#include "runtimes/php/engine.h"
#include "support/test.h"

#define NEWEST (COUNT_OF(engine_builds) - 1)

static void expect_stack(const char *text, enum rs_stop stop)
{
    struct played_stack stack = engine_walk();
    assert_string_equal(stack.text, text);
    assert_int_equal(stack.stop, stop);
}

static void every_version_has_every_kind_of_frame(void **state)
{
    (void)state;
    for (size_t version = 0; version < COUNT_OF(engine_builds); version++) {
        engine_build_scene(version);
        expect_stack(ENGINE_SCENE, RS_STOP_WHOLE);
        struct played_stack stack = engine_walk();
        assert_int_equal(stack.words[0], RS_ANCHOR_IN_LOOP(RS_FRAME_php));
        assert_int_equal(stack.words[6], RS_ANCHOR_AT_ROOT);
    }
}

static void closures_are_named_alike_in_every_version(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {NULL, "{closure}", "|{closure} a.php:12;"},
        {NULL, "A\\B\\{closure}", "|A\\B\\{closure} a.php:12;"},
        {NULL, "{closure:/srv/a\\b.php:3}", "|{closure} a.php:12;"},
        {NULL, "{closure:{closure:A\\B\\run():3}:4}", "|A\\B\\{closure} a.php:12;"},
        {"A\\C", "{closure:A\\C::run():3}", "|A\\C::{closure} a.php:12;"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        engine_reset(NEWEST);
        engine_call(cases[i][0], cases[i][1], RS_PHP_CALL_TOP);
        expect_stack(cases[i][2], RS_STOP_WHOLE);
    }
}

static void leaf_goes_by_its_register_only_if_that_is_its_own(void **state)
{
    (void)state;
    static const unsigned pairs[][2] = {{RS_PHP_REG_FRAME, RS_PHP_REG_OP},
                                        {RS_PHP_REG_TAIL_FRAME, RS_PHP_REG_TAIL_OP}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        engine_reset(NEWEST);
        uint64_t function = engine_function(RS_PHP_USER, NULL, "f");
        engine_push(function, RS_PHP_CALL_TOP);
        __u64 *registers = engine.thread.registers.value;
        registers[pairs[i][0]] = engine_push(function, 0);
        registers[pairs[i][1]] = engine_op(function, 5);
        expect_stack("|f a.php:15;f a.php:12;", RS_STOP_WHOLE);
        registers[pairs[i][1]] = engine_op(function, ENGINE_OPS);
        expect_stack("|f a.php:12;f a.php:12;", RS_STOP_WHOLE);
        registers[pairs[i][1]] = engine_op(function, 5);
        registers[pairs[i][0]] = 0;
        played_store(engine.leaf + RS_PHP_FRAME_OP, engine_op(function, 2) + 8, 8);
        expect_stack("|f a.php:0;f a.php:12;", RS_STOP_WHOLE);
    }
}

static void lines_far_from_the_first_are_exact(void **state)
{
    (void)state;
    static const uint32_t lines[] = {9, 10, 8199, 8200, 8201, 8202, 1000000};
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        engine_reset(NEWEST);
        uint64_t function = engine_function(RS_PHP_USER, NULL, "f");
        engine_push(function, RS_PHP_CALL_TOP);
        played_store(engine_op(function, 2) + RS_PHP_OP_LINE, lines[i], 4);
        CLEANUP(buffer_deinit) struct buffer text = {0};
        buffer_printf(&text, "|f a.php:%u;", lines[i]);
        expect_stack(buffer_text(&text), RS_STOP_WHOLE);
    }
}

static void another_text_in_the_same_place_has_another_id(void **state)
{
    (void)state;
    engine_reset(NEWEST);
    uint64_t function = engine_function(RS_PHP_USER, "App\\Shop", "a_long_name_of_a_method");
    engine_push(function, RS_PHP_CALL_TOP);
    const uint64_t strings[] = {
        engine_word(function + RS_PHP_FUNCTION_NAME),
        engine_word(engine_word(function + RS_PHP_FUNCTION_CLASS) + RS_PHP_CLASS_NAME),
        engine_word(function + engine.facts.layout.function_file)};
    uint64_t first = engine_walk().words[1];
    for (size_t i = 0; i < COUNT_OF(strings); i++) {
        for (char *at = played_at(strings[i] + RS_PHP_STRING_TEXT); *at; at++) {
            *at ^= 1;
            assert_int_not_equal(engine_walk().words[1], first);
            *at ^= 1;
        }
    }
    /* What follows a short text differs from request to request, and must not make new ids. */
    played_store(strings[2] + RS_PHP_STRING_TEXT + sizeof("a.php"), 0x55, 1);
    assert_int_equal(engine_walk().words[1], first);
}

static void only_the_thread_that_runs_the_engine_has_its_frames(void **state)
{
    (void)state;
    static const struct {
        uint64_t sp, thread_pointer, bailout;
        bool has_frames;
    } cases[] = {
        {0x9000, 0x1000, 0x9800, true},  /* the main thread */
        {0x9000, 0x1000, 0, true},       /* the main thread of a host that catches nothing */
        {0x2000, 0x3000, 0x2800, true},  /* another thread */
        {0x2000, 0x3000, 0x9800, false}, /* a bystander below the main thread */
        {0x2000, 0x3000, 0, false},      /* a bystander in a host that catches nothing */
        {0x9000, 0x1000, 0x2800, false}, /* the main thread as a bystander */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        engine_reset(NEWEST);
        engine_call(NULL, "f", RS_PHP_CALL_TOP);
        engine.thread.registers.value[RS_REG_SP] = cases[i].sp;
        engine.thread.thread_pointer = cases[i].thread_pointer;
        played_store(engine.facts.layout.globals + RS_PHP_GLOBALS_BAILOUT, cases[i].bailout, 8);
        expect_stack(cases[i].has_frames ? "|f a.php:12;" : "", RS_STOP_WHOLE);
    }
}

static void deep_stacks_and_cycles_are_cut(void **state)
{
    (void)state;
    engine_reset(NEWEST);
    uint64_t function = engine_function(RS_PHP_USER, NULL, "f");
    for (size_t i = 0; i < RS_MAX_USER_FRAMES; i++)
        engine_push(function, RS_PHP_CALL_TOP);
    struct played_stack stack = engine_walk();
    assert_true(stack.stop == RS_STOP_WHOLE && stack.frames == RS_MAX_USER_FRAMES);
    assert_in_range(played_memory.reads, 1, RS_MAX_USER_FRAMES + 16);

    engine_enter(engine.leaf);
    stack = engine_walk();
    assert_true(stack.stop == RS_STOP_TOO_DEEP && stack.frames == RS_MAX_USER_FRAMES);
}

static void garbage_ends_the_walk_and_says_so(void **state)
{
    (void)state;
    for (int kind = 0; kind < 3; kind++) {
        engine_reset(NEWEST);
        uint64_t function = engine_function(RS_PHP_USER, NULL, "caller");
        engine_push(function, RS_PHP_CALL_TOP);
        engine_call(NULL, "f", 0);
        if (kind == 0)
            played_store(function, 0x40, 1);
        else if (kind == 1)
            played_store(engine_word(function + RS_PHP_FUNCTION_NAME) + RS_PHP_STRING_TYPE, 7, 1);
        else
            played_store(engine.leaf + RS_PHP_FRAME_PREVIOUS, 0x1000, 8);
        expect_stack("|f a.php:12;", RS_STOP_BAD_FRAME);
    }
}

/* Each frame is the true one at its place, or has lost its name or its line. */
static void expect_no_wrong_frame(const char *text, bool is_whole)
{
    const char *truth = ENGINE_SCENE;
    for (; *text; text = strchr(text, ';') + 1, truth = strchr(truth, ';') + 1) {
        require(*truth);
        text += *text == '|';
        truth += *truth == '|';
        bool is_unnamed = *text == ' ';
        bool is_true = strncmp(text, truth, (size_t)(strchr(truth, ' ') + 1 - truth)) == 0;
        if (!is_unnamed && !is_true)
            fail_msg("read %zu failed, and gave %s", played_memory.failing, text);
    }
    assert_true(!is_whole || !*truth);
}

static void a_read_that_fails_gives_no_wrong_frame(void **state)
{
    (void)state;
    engine_build_scene(NEWEST);
    engine_walk();
    /* Without the first, of the globals, there are no frames. The recorder marks such a stack. */
    size_t whole = 0;
    size_t reads = played_memory.reads;
    for (played_memory.failing = 2; played_memory.failing <= reads; played_memory.failing++) {
        struct played_stack stack = engine_walk();
        expect_no_wrong_frame(stack.text, stack.stop == RS_STOP_WHOLE);
        whole += strcmp(stack.text, ENGINE_SCENE) == 0;
    }
    /* What the walk cannot read of a function, the recorder reads. */
    assert_in_range(whole, reads / 2, reads);
}

static void only_known_builds_get_offsets(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"API20220829,TS", "thread-safe"},    {"API20220829,TS,debug", "thread-safe"},
        {"API20220829,NTS,debug", "debug"},   {"API20180731,NTS", "unknown"},
        {"API20250926,NTS", "unknown"},       {"", "unknown"},
        {"API20220829,NTS,other", "unknown"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct rs_php layout = {0};
        struct error problem;
        assert_int_equal(php_choose_layout(cases[i][0], "php", &layout, &problem), -ENOTSUP);
        assert_non_null(strstr(problem.text, cases[i][1]));
        assert_int_equal(layout.globals_frame, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_version_has_every_kind_of_frame),
        cmocka_unit_test(closures_are_named_alike_in_every_version),
        cmocka_unit_test(leaf_goes_by_its_register_only_if_that_is_its_own),
        cmocka_unit_test(lines_far_from_the_first_are_exact),
        cmocka_unit_test(another_text_in_the_same_place_has_another_id),
        cmocka_unit_test(only_the_thread_that_runs_the_engine_has_its_frames),
        cmocka_unit_test(deep_stacks_and_cycles_are_cut),
        cmocka_unit_test(garbage_ends_the_walk_and_says_so),
        cmocka_unit_test(a_read_that_fails_gives_no_wrong_frame),
        cmocka_unit_test(only_known_builds_get_offsets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
