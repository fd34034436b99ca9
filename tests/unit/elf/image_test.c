/* ELF images inside other files. */
#include "elf/image.h"
#include "support/programs.h"

#define START (3 * ELF_IMAGE_ALIGNMENT)

/* The program "a" from START on, with other bytes on both sides. */
static void build_bundle(const char *flags)
{
    program_build("a", flags);
    scratch_run("(yes | head -c %d; cat a; yes | head -c 9000) > bundle", START);
}

static int open_image(void)
{
    int fd = scratch_open("bundle");
    require(lseek(fd, START, SEEK_SET) == START);
    return fd;
}

static void an_image_reads_like_its_own_file(void **state)
{
    (void)state;
    build_bundle("-Wl,--build-id");
    AUTO_CLOSE int plain_fd = scratch_open("a");
    AUTO_CLOSE int image_fd = open_image();
    CLEANUP(elf_file_close) struct elf_file plain = {0};
    CLEANUP(elf_file_close) struct elf_file image = {0};
    require(elf_file_open(&plain, plain_fd) == 0 && elf_file_open(&image, image_fd) == 0);
    assert_int_equal(image.size, START + plain.size);
    static const char *const names[] = {".text", ".eh_frame", ".symtab", ".strtab", ".shstrtab"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        CLEANUP(elf_data_deinit) struct elf_data expected = {0};
        CLEANUP(elf_data_deinit) struct elf_data found = {0};
        require(elf_read_section(&plain, names[i], &expected) == 0);
        require(elf_read_section(&image, names[i], &found) == 0);
        assert_int_equal(found.size, expected.size);
        assert_memory_equal(found.bytes, expected.bytes, found.size);
    }
}

static void an_image_without_sections_has_its_segments(void **state)
{
    (void)state;
    program_build("a", "-Wl,--build-id");
    program_drop_section_headers("a");
    scratch_run("(yes | head -c %d; cat a) > bundle", START);
    AUTO_CLOSE int plain_fd = scratch_open("a");
    AUTO_CLOSE int image_fd = open_image();
    CLEANUP(elf_summary_deinit) struct elf_summary plain = {0};
    CLEANUP(elf_summary_deinit) struct elf_summary image = {0};
    require(elf_summary_init(&plain, plain_fd) == 0 && elf_summary_init(&image, image_fd) == 0);
    assert_true(elf_same_build_id(&plain.build_id, &image.build_id));
    assert_int_equal(image.code.items[0].offset, START + plain.code.items[0].offset);
}

static void only_its_code_leads_to_an_image(void **state)
{
    (void)state;
    build_bundle("");
    AUTO_CLOSE int fd = open_image();
    CLEANUP(elf_summary_deinit) struct elf_summary summary = {0};
    require(elf_summary_init(&summary, fd) == 0);
    struct elf_segment code = summary.code.items[0];
    struct elf_image_place place;
    uint64_t pages = 0;
    assert_true(elf_image_find(fd, code.offset, 1, &place, &pages));
    assert_true(place.start == START && place.code_end == code.offset + code.size);
    assert_false(elf_image_find(fd, code.offset + code.size, 1, &place, &pages));
    assert_false(elf_image_find(fd, START - 1, 1, &place, &pages));
    assert_false(elf_image_find(fd, UINT64_MAX - 1, 1, &place, &pages));
}

static void a_traces_path_gives_a_copy(void **state)
{
    (void)state;
    build_bundle("");
    AUTO_CLOSE int copy = elf_image_open_path(scratch_path("bundle@0x3000").text);
    require(copy >= 0);
    scratch_run("cmp a /proc/%d/fd/%d", getpid(), copy);
    assert_int_equal(elf_image_open_path(scratch_path("bundle@0x2000").text), -ENOEXEC);
    assert_int_equal(elf_image_open_path(scratch_path("bundle@0x3000x").text), -ENOENT);
}

static void damaged_headers_stay_within_the_outer_file(void **state)
{
    (void)state;
    build_bundle("-Wl,--build-id");
    CLEANUP(buffer_deinit) struct buffer bundle = {0};
    scratch_load("bundle", &bundle);
    Elf64_Ehdr header;
    memcpy(&header, bundle.data + START, sizeof(header));
    AUTO_FREE uint8_t *bytes = malloc(bundle.size);
    require(bytes);
    for (int round = 0; round < 3000; round++) {
        memcpy(bytes, bundle.data, bundle.size);
        if (round % 2)
            random_damage(bytes + START, header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr));
        else
            random_damage(bytes + START + header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
        scratch_write("bundle", bytes, bundle.size);
        AUTO_CLOSE int fd = open_image();
        struct elf_image_place place;
        if (elf_image_find(fd, START + ELF_IMAGE_ALIGNMENT, 1, &place, &(uint64_t){0}))
            assert_in_range(place.code_end, place.code_start, bundle.size);
        CLEANUP(elf_file_close) struct elf_file file = {0};
        if (elf_file_open(&file, fd) == 0)
            assert_in_range(file.size, START, bundle.size);
        CLEANUP(elf_summary_deinit) struct elf_summary summary = {0};
        elf_summary_init(&summary, fd);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_image_reads_like_its_own_file),
        cmocka_unit_test(an_image_without_sections_has_its_segments),
        cmocka_unit_test(only_its_code_leads_to_an_image),
        cmocka_unit_test(a_traces_path_gives_a_copy),
        seeded_test(damaged_headers_stay_within_the_outer_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
