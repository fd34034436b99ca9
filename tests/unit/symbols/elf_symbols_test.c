#include "support/programs.h"
#include "symbols/elf_symbols.h"

static void check_name_in(int root, const char *file, uint64_t address, const char *expected)
{
    AUTO_CLOSE int fd = scratch_open(file);
    struct path path = scratch_path(file);
    CLEANUP(symbol_table_deinit) struct symbol_table table = {0};
    require(elf_symbols_load(&table, &(struct elf_origin){fd, root, path.text, NULL}) == 0);
    const struct symbol *symbol = symbol_table_find(&table, address);
    assert_string_equal(symbol ? symbol_name(&table, symbol) : "", expected);
}

static void check_name(const char *file, uint64_t address, const char *expected)
{
    check_name_in(-1, file, address, expected);
}

static void a_stripped_file_has_only_its_exported_names(void **state)
{
    (void)state;
    program_build("full", "");
    uint64_t local = program_address("full", "private_work");
    uint64_t global = program_address("full", "exported");
    check_name("full", local + 1, "private_work");
    scratch_run("objcopy -S full stripped");
    for (int round = 0; round < 2; round++) {
        check_name("stripped", local, "");
        check_name("stripped", global + 1, "exported");
        program_drop_section_headers("stripped");
    }
}

static void check_debug_link(const char *flags)
{
    program_build("full", flags);
    uint64_t local = program_address("full", "private_work");
    scratch_run("mkdir -p .debug && objcopy --only-keep-debug full .debug/names && "
                "objcopy -S --add-gnu-debuglink=.debug/names full stripped");
    check_name("stripped", local, "private_work");
    program_build(".debug/names", "-Wl,--build-id=0xdddd -Dprivate_work=impostor");
    check_name("stripped", local, "");
}

static void a_debug_link_is_checked_by_build_id(void **state)
{
    (void)state;
    check_debug_link("-Wl,--build-id");
}

static void a_debug_link_is_checked_by_checksum(void **state)
{
    (void)state;
    check_debug_link("-Wl,--build-id=none");
}

static void the_build_id_folder_is_looked_for_in_the_processs_root(void **state)
{
    (void)state;
    program_build("full", "-Wl,--build-id=0xab0123456789");
    scratch_run("d=root/usr/lib/debug/.build-id/ab && mkdir -p $d && "
                "objcopy --only-keep-debug full $d/0123456789.debug && objcopy -S full stripped");
    AUTO_CLOSE int root = scratch_open("root");
    check_name_in(root, "stripped", program_address("full", "private_work"), "private_work");
}

static void mini_debug_info_adds_to_the_exported_names(void **state)
{
    (void)state;
    program_build("full", "");
    static const char *const options[] = {"", "--keep-file-symbols"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        scratch_run("objcopy -S -K private_work %s full mini && xz -f mini && "
                    "objcopy -S --add-section .gnu_debugdata=mini.xz full stripped",
                    options[i]);
        check_name("stripped", program_address("full", "private_work"), "private_work");
        check_name("stripped", program_address("full", "exported"), "exported");
    }
}

static void assembly_labels_count_in_code_and_versions_are_cut(void **state)
{
    (void)state;
    scratch_write_text("code.s", ".text\nfirst: .fill 8\nsecond: .fill 8\n"
                                 ".globl __old\n.type __old, @function\n__old: .fill 8\n"
                                 ".size __old, 8\n.symver __old, versioned@V1\n"
                                 ".data\ntable: .fill 8\n");
    scratch_write_text("versions", "V1 {};");
    scratch_run(
        "gcc -shared -nostdlib -Wl,--version-script=versions,-z,noexecstack code.s -o code.so");
    uint64_t first = program_address("code.so", "first");
    check_name("code.so", first + 7, "first");
    check_name("code.so", first + 15, "second");
    check_name("code.so", first + 16, "versioned");
    check_name("code.so", first + 24, "");
    check_name("code.so", program_address("code.so", "table"), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stripped_file_has_only_its_exported_names),
        cmocka_unit_test(a_debug_link_is_checked_by_build_id),
        cmocka_unit_test(a_debug_link_is_checked_by_checksum),
        cmocka_unit_test(the_build_id_folder_is_looked_for_in_the_processs_root),
        cmocka_unit_test(mini_debug_info_adds_to_the_exported_names),
        cmocka_unit_test(assembly_labels_count_in_code_and_versions_are_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
