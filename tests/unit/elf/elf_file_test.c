
#include "os/file.h"
#include "support/programs.h"
#include "symbols/elf_symbols.h"
#include "unwind/rows.h"

#define NO_EH_FRAME "-g -fno-asynchronous-unwind-tables"

static struct elf_build_id build_id_of(const char *name)
{
    AUTO_CLOSE int fd = scratch_open(name);
    CLEANUP(elf_summary_deinit) struct elf_summary summary;
    require(elf_summary_init(&summary, fd) == 0);
    return summary.build_id;
}

static bool has_row(const char *name, uint64_t address)
{
    AUTO_CLOSE int fd = scratch_open(name);
    CLEANUP(cfi_deinit) struct cfi cfi;
    struct path path = scratch_path(name);
    require(cfi_init(&cfi, &(struct elf_origin){fd, -1, path.text, NULL}) == 0);
    struct cfi_row row;
    return cfi_find_row(&cfi, address, &row) && row.start == address && row.cfa.offset == 8;
}

static void read_debug_frame(const char *name, struct elf_data *data, GElf_Shdr *header)
{
    AUTO_CLOSE int fd = scratch_open(name);
    CLEANUP(elf_file_close) struct elf_file file = {0};
    require(elf_file_open(&file, fd) == 0 && elf_find_section(&file, ".debug_frame", header));
    require(elf_read_section(&file, ".debug_frame", data) == 0);
}

static void build_ids_and_unwind_data_need_no_section_headers(void **state)
{
    (void)state;
    program_build("none", "-Wl,--build-id=none");
    struct elf_build_id id = build_id_of("none");
    assert_false(id.size || elf_same_build_id(&id, &id));

    program_build("odd", "-Wl,--build-id=0x0102030405");
    uint64_t address = program_address("odd", "private_work");
    for (int stripped = 0; stripped < 2; stripped++) {
        if (stripped)
            program_drop_section_headers("odd");
        id = build_id_of("odd");
        assert_int_equal(id.size, 5);
        assert_memory_equal(id.bytes, "\1\2\3\4\5", 5);
        assert_true(has_row("odd", address));
    }
}

static void check_compression(const char *method)
{
    char probe[96];
    snprintf(probe, sizeof(probe), "objcopy --help | grep compress-debug-sections.*%s", method);
    scratch_need("an objcopy that has this compression", probe);
    program_build("plain", NO_EH_FRAME);
    scratch_run("objcopy --compress-debug-sections=%s plain packed", method);
    CLEANUP(elf_data_deinit) struct elf_data plain = {0};
    CLEANUP(elf_data_deinit) struct elf_data unpacked = {0};
    GElf_Shdr header;
    read_debug_frame("plain", &plain, &header);
    read_debug_frame("packed", &unpacked, &header);
    assert_true(header.sh_flags & SHF_COMPRESSED);
    assert_int_equal(unpacked.size, plain.size);
    assert_memory_equal(unpacked.bytes, plain.bytes, plain.size);
    assert_true(has_row("packed", program_address("plain", "private_work")));
}

static void zlib_sections_are_unpacked(void **state)
{
    (void)state;
    check_compression("zlib");
}

static void zstd_sections_are_unpacked(void **state)
{
    (void)state;
    check_compression("zstd");
}

static void a_small_section_may_not_unpack_to_a_huge_one(void **state)
{
    (void)state;
    program_build("plain", NO_EH_FRAME);
    for (int mebibytes = 8; mebibytes <= 20; mebibytes += 12) {
        scratch_run("head -c %dM /dev/zero > zeros && xz -0kf zeros && objcopy --update-section "
                    ".debug_frame=zeros --add-section .gnu_debugdata=zeros.xz plain large && "
                    "objcopy --compress-debug-sections=zlib large packed",
                    mebibytes);
        AUTO_CLOSE int fd = scratch_open("packed");
        CLEANUP(elf_file_close) struct elf_file file = {0};
        CLEANUP(elf_data_deinit) struct elf_data data = {0};
        require(elf_file_open(&file, fd) == 0);
        int expected = mebibytes == 8 ? 0 : -EBADMSG;
        assert_int_equal(elf_read_section(&file, ".debug_frame", &data), expected);
        AUTO_CLOSE int unpacked = elf_open_mini_debug_info(&file);
        assert_int_equal(MIN(unpacked, 0), expected);
    }
}

static void unwind_data_is_found_in_the_debug_file(void **state)
{
    (void)state;
    program_build("full", NO_EH_FRAME);
    uint64_t address = program_address("full", "private_work");
    scratch_run("objcopy --only-keep-debug full full.debug && objcopy -S full bare && "
                "objcopy --add-gnu-debuglink=full.debug bare linked");
    assert_false(has_row("bare", address));
    assert_true(has_row("linked", address));
}

/* Returns how many names the file still gives. */
static size_t use_everything(const struct buffer *bytes)
{
    AUTO_CLOSE int fd = file_from_memory(bytes->data, bytes->size);
    struct elf_origin origin = {fd, -1, "/nowhere/a", NULL};
    CLEANUP(elf_summary_deinit) struct elf_summary summary;
    CLEANUP(cfi_deinit) struct cfi cfi;
    CLEANUP(rows_deinit) struct rows rows = {0};
    CLEANUP(symbol_table_deinit) struct symbol_table table = {0};
    CLEANUP(buffer_deinit) struct buffer names = {0};
    int status = elf_summary_init(&summary, fd);
    assert_true(status == 0 || status == -ENOEXEC);
    assert_int_equal(cfi_init(&cfi, &origin), status);
    assert_int_equal(rows_init(&rows, &cfi), 0);
    assert_int_equal(elf_symbols_load(&table, &origin), status);
    array_for_each(symbol, &table.symbols) {
        assert_ptr_equal(symbol_table_find(&table, symbol->start), symbol);
        symbol_put_name(&table, symbol, &names);
    }
    return table.symbols.count;
}

static void damaged_files_never_crash(void **state)
{
    (void)state;
    /* With no padding, most bytes matter. */
    program_build("0", NO_EH_FRAME " -gz -Wl,-z,noseparate-code,-z,norelro,--build-id");
    scratch_run("cp 0 1 && xz -k 1 && objcopy -S --add-section .gnu_debugdata=1.xz "
                "--add-gnu-debuglink=1 0 2");
    program_drop_section_headers("1");
    static const char *const names[] = {"0", "1", "2"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        CLEANUP(buffer_deinit) struct buffer good = {0};
        scratch_load(names[i], &good);
        size_t all = use_everything(&good);
        size_t harmed = 0;
        for (int round = 0; round < 1000; round++) {
            CLEANUP(buffer_deinit) struct buffer bad = {0};
            buffer_put(&bad, good.data, random_below(20) ? good.size : 1 + random_below(good.size));
            random_damage(bad.data, bad.size);
            /* The headers of segments are at the start, and those of sections at the end. */
            size_t headers = MIN(bad.size, 2304);
            random_damage(bad.data + random_below(2) * (bad.size - headers), headers);
            harmed += use_everything(&bad) != all;
        }
        assert_in_range(harmed, 10, 990);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(build_ids_and_unwind_data_need_no_section_headers),
        cmocka_unit_test(zlib_sections_are_unpacked),
        cmocka_unit_test(zstd_sections_are_unpacked),
        cmocka_unit_test(a_small_section_may_not_unpack_to_a_huge_one),
        cmocka_unit_test(unwind_data_is_found_in_the_debug_file),
        seeded_test(damaged_files_never_crash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
