#include "support/test.h"
#include "symbols/kallsyms.h"

#define LIST                                  \
    "0000000000000000 A fixed_percpu_data\n"  \
    "ffffffff81000000 T _stext\n"             \
    "ffffffff81000000 t startup\n"            \
    "ffffffff810000f0 T __pfx_schedule\n"     \
    "ffffffff81000100 T schedule\n"           \
    "ffffffff81000200 W weak_one\n"           \
    "ffffffff82000000 D jiffies\n"            \
    "ffffffffc0000000 t ext4_read\t[ext4]\n"  \
    "ffffffffc0000800 d ext4_table\t[ext4]\n" \
    "ffffffffc0100000 t bpf_prog_0123_filter\t[bpf]\n"
#define MODULES "ext4 4096 1 - Live 0xffffffffc0000000\n"

static struct budget budget;
static struct kallsyms *kallsyms;
static int procfs;

static void start(const char *list)
{
    scratch_write_text("kallsyms", list);
    scratch_write_text("modules", MODULES);
    procfs = scratch_open(".");
    require(kallsyms_create(procfs, &budget, &kallsyms) == 0);
}

static void stop(void)
{
    kallsyms_destroy(kallsyms);
    close(procfs);
    assert_int_equal(budget.used, 0);
}

static void check(uint64_t address, const char *expected, const char *module)
{
    CLEANUP(buffer_deinit) struct buffer name = {0};
    struct kernel_name found;
    bool known = kallsyms_find(kallsyms, address, &found, &name);
    assert_string_equal(buffer_text(&name), expected);
    assert_int_equal(known, *expected != 0);
    assert_string_equal(found.module, module);
}

static void code_is_named_with_its_module(void **state)
{
    (void)state;
    start(LIST "junk\n\nffffffffc0200000 t unended\t[last]");
    assert_true(kallsyms_visible(procfs));
    check(0xffffffff81000000, "startup", "[kernel]");
    check(0xffffffff810001ff, "schedule", "[kernel]");
    check(0xffffffff81000200, "weak_one", "[kernel]");
    check(0xffffffff82000000, "", "[kernel]");
    check(0xffffffffc0000010, "ext4_read", "[ext4]");
    check(0xffffffffc0100010, "bpf_prog_0123_filter", "[bpf]");
    check(0xffffffffc0200000, "unended", "[last]");
    stop();
}

static void a_modules_last_function_ends_with_the_module(void **state)
{
    (void)state;
    start(LIST);
    check(0xffffffffc0001000, "", "[kernel]");
    stop();
}

static void code_that_comes_later_is_named(void **state)
{
    (void)state;
    start(LIST);
    check(0xffffffffc0000010, "ext4_read", "[ext4]");
    scratch_write_text("kallsyms", LIST "ffffffffc0002000 t nfs_read\t[nfs]\n");
    scratch_write_text("modules", MODULES "nfs 4096 0 - Live 0xffffffffc0002000 (E)\n");
    check(0xffffffffc0002010, "nfs_read", "[nfs]");
    kallsyms_add(kallsyms, 0xffffffffc0100100, 0xffffffffc0100200, "bpf_prog_old");
    kallsyms_add(kallsyms, 0xffffffffc0100100, 0xffffffffc0100180, "bpf_prog_new");
    check(0xffffffffc0100100, "bpf_prog_new", "[bpf]");
    stop();
}

static void hidden_addresses_give_no_names(void **state)
{
    (void)state;
    start("0000000000000000 T _stext\n0000000000000000 T schedule\n");
    assert_false(kallsyms_visible(procfs));
    check(0xffffffff81000100, "", "[kernel]");
    check(0x10, "", "[kernel]");
    stop();
}

static void the_module_list_is_parsed(void **state)
{
    (void)state;
    char list[] = "broken\nnfs 8192 2 a,b, Live 0xffffffffc0002000 (OE)\n";
    char *text = list;
    struct kernel_module module;
    require(kallsyms_next_module(&text, &module));
    assert_string_equal(module.name, "nfs");
    assert_true(module.size == 8192 && module.start == 0xffffffffc0002000);
    assert_false(kallsyms_next_module(&text, &module));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(code_is_named_with_its_module),
        cmocka_unit_test(a_modules_last_function_ends_with_the_module),
        cmocka_unit_test(code_that_comes_later_is_named),
        cmocka_unit_test(hidden_addresses_give_no_names),
        cmocka_unit_test(the_module_list_is_parsed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
