/* What is read from a file with V8 in it, and what makes it unusable. */
#include "runtimes/node/library.h"
#include "support/test.h"

static struct library library;
static struct rs_node layout;

static void build_with(const char *prefix, uint32_t value)
{
    library_build(&library, NODE_26);
    size_t i = 0;
    while (strncmp(library_symbols[i].name, prefix, strlen(prefix)) != 0)
        i++;
    library.values[i] = value;
    library.symbols[i + 1].st_shndx = value ? 1 : SHN_UNDEF;
}

static void expect_problem(const char *text)
{
    struct error problem;
    assert_true(library_detect(&library, &layout, &problem));
    if (!strstr(problem.text, text) || !*text != !*problem.text)
        fail_msg("the problem is \"%s\"", problem.text);
}

static void offsets_and_builtins_come_from_the_file(void **state)
{
    (void)state;
    build_with("v8dbg_class_JSFunction__shared", 72);
    expect_problem("");
    assert_int_equal(layout.function_shared, 72);
    assert_int_equal(layout.builtins, LIBRARY_BUILTINS);
    assert_int_equal(layout.builtins_size, LIBRARY_BUILTINS_SIZE);
    assert_int_equal(layout.text, LIBRARY_TEXT);
}

static void nothing_is_guessed(void **state)
{
    (void)state;
    build_with(LIBRARY_MINOR, 7);
    expect_problem("has V8 14.7");
    build_with("v8dbg_TaggedSize", 4);
    expect_problem("Electron");
    build_with(LIBRARY_MAJOR, 0);
    expect_problem("Electron");
    build_with("v8dbg_type_Script__", 0);
    expect_problem("no usable v8dbg_type_Script");
    build_with("v8dbg_class_Code__flags", 4000);
    expect_problem("no usable v8dbg_class_Code__flags");
    build_with("v8dbg_DeoptimizationDataInliningPositionsIndex", 9);
    expect_problem("no usable v8dbg_DeoptimizationDataInliningPositionsIndex");
    library_build(&library, NODE_26);
    library.index.entry[3] = LIBRARY_BUILTINS_SIZE;
    expect_problem("where V8's builtins are");
}

static void a_file_without_v8_is_not_node(void **state)
{
    (void)state;
    build_with("_ZN2v87Isolate", 0);
    struct error problem;
    assert_false(library_detect(&library, &layout, &problem));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(offsets_and_builtins_come_from_the_file),
        cmocka_unit_test(nothing_is_guessed),
        cmocka_unit_test(a_file_without_v8_is_not_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
