#include "symbols/source_text.h"

#include "os/boot.h"
#include "support/test.h"

static enum source_fault fault_of(const char *path, const char *boot, const char *folder)
{
    struct source_text_options options = {
        .folders = &folder, .folder_count = folder != NULL, .is_passed_on = true, .boot = boot};
    CLEANUP(source_text_deinit) struct source_text text = {0};
    int status = source_text_load(&text, &options, &(struct source_query){.path = path});
    assert_int_equal(status == 0, source_text_count(&text) > 0);
    return text.fault;
}

static void another_boot_s_trace_passes_on_only_what_the_user_named(void **state)
{
    (void)state;
    scratch_run("mkdir -p shop shop2 && echo x | tee shop/a.c >shop2/b.c && chmod 644 shop*/*.c");
    struct path file = scratch_path("shop/a.c");
    struct path shop = scratch_path("shop");
    assert_int_equal(fault_of(file.text, NULL, NULL), SOURCE_WITHHELD);
    assert_int_equal(fault_of(file.text, "another", NULL), SOURCE_WITHHELD);
    assert_int_equal(fault_of(file.text, boot_describe()->id, NULL), SOURCE_FOUND);
    assert_int_equal(fault_of(file.text, "another", shop.text), SOURCE_FOUND);
    assert_int_equal(fault_of(scratch_path("shop2/b.c").text, NULL, shop.text), SOURCE_WITHHELD);
    assert_int_equal(fault_of("/usr/include/stdio.h", NULL, NULL), SOURCE_FOUND);
}

static void a_private_file_needs_its_folder_named(void **state)
{
    (void)state;
    scratch_run("mkdir -p own && echo x >own/keys.c && chmod 640 own/keys.c");
    struct path file = scratch_path("own/keys.c");
    assert_int_equal(fault_of(file.text, boot_describe()->id, NULL), SOURCE_WITHHELD);
    assert_int_equal(fault_of(file.text, NULL, scratch_path("own").text), SOURCE_FOUND);
}

static void nothing_leads_out_of_a_named_folder(void **state)
{
    (void)state;
    scratch_run("mkdir -p inner && echo x >outer.c && ln -s ../outer.c inner/link.c");
    struct path inner = scratch_path("inner");
    assert_int_equal(fault_of("/../outer.c", NULL, inner.text), SOURCE_MISSING);
    assert_int_equal(fault_of("/link.c", NULL, inner.text), SOURCE_WITHHELD);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_boot_s_trace_passes_on_only_what_the_user_named),
        cmocka_unit_test(a_private_file_needs_its_folder_named),
        cmocka_unit_test(nothing_leads_out_of_a_named_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
