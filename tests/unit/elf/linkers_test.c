/* What differs between linkers: where code is put, and what its PLT looks like. */
#include "elf/plt.h"
#include "support/programs.h"
#include "symbols/elf_symbols.h"
#include "unwind/cfi.h"

#define PAGE 4096ull

static void check_bias(int fd)
{
    CLEANUP(elf_summary_deinit) struct elf_summary summary;
    require(elf_summary_init(&summary, fd) == 0 && summary.native && summary.code.count > 0);
    uint64_t bias = summary.fixed_address ? 0 : 0x7f1234000000;
    array_for_each(segment, &summary.code) {
        uint64_t start = bias + (segment->address & -PAGE);
        uint64_t end = bias + roundup(segment->address + segment->size, PAGE);
        /* mprotect can split a mapping at any page. */
        for (uint64_t cut = 0; start + cut < end; cut += PAGE)
            assert_int_equal(
                elf_summary_bias(&summary, start + cut, end, (segment->offset & -PAGE) + cut),
                bias);
    }
}

/* objdump says where the call to puts goes. */
static void check_stub(int fd)
{
    scratch_run(
        "objdump -d --disassemble=private_work linked | sed -n 's/.*\\tcallq* *//p' > target");
    CLEANUP(buffer_deinit) struct buffer text = {0};
    scratch_load("target", &text);
    uint64_t stub = strtoull(buffer_text(&text), NULL, 16);
    struct elf_origin origin = {fd, -1, "", NULL};
    CLEANUP(symbol_table_deinit) struct symbol_table table = {0};
    require(elf_symbols_load(&table, &origin) == 0);
    const struct symbol *symbol = symbol_table_find(&table, stub);
    require(symbol && symbol->start == stub);
    text.size = 0;
    symbol_put_name(&table, symbol, &text);
    assert_string_equal(buffer_text(&text), "puts@plt");

    CLEANUP(cfi_deinit) struct cfi cfi;
    struct cfi_row row;
    require(cfi_init(&cfi, &origin) == 0 && cfi_find_row(&cfi, stub, &row));
    assert_true(row.cfa.kind == CFI_IS_EXPRESSION ||
                (row.cfa.number == RS_REG_SP && row.cfa.offset == 8));
}

static void check_linker(const char *linker, const char *special)
{
    program_need_linker(linker);
    const char *const variants[] = {"-pie -fPIE", "-no-pie", "-Wl,-z,now", special};
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        char flags[128];
        snprintf(flags, sizeof(flags), "-fuse-ld=%s %s", linker, variants[i]);
        program_build("linked", flags);
        AUTO_CLOSE int fd = scratch_open("linked");
        check_bias(fd);
        check_stub(fd);
    }
}

static void gnu_ld(void **state)
{
    (void)state;
    check_linker("bfd", "-fcf-protection -Wl,-z,ibtplt,-Ttext-segment=0x12340000");
}

static void gold(void **state)
{
    (void)state;
    check_linker("gold", "-Wl,--rosegment");
}

static void lld(void **state)
{
    (void)state;
    check_linker("lld", "-Wl,--image-base=0x12400000,-z,max-page-size=0x200000");
}

static void mold(void **state)
{
    (void)state;
    check_linker("mold", "-Wl,-z,separate-code");
}

static void segments_that_share_a_page_are_told_apart(void **state)
{
    (void)state;
    struct elf_segment code[] = {{0x1600, 0x600, 0x1000}, {0x202600, 0x1600, 0x2000}};
    struct elf_summary summary = {.code = {code, 2, 2}};
    assert_int_equal(elf_summary_bias(&summary, 0x501000, 0x503000, 0), 0x500000);
    assert_int_equal(elf_summary_bias(&summary, 0x702000, 0x705000, 0x1000), 0x500000);
    summary.fixed_address = true;
    assert_int_equal(elf_summary_bias(&summary, 0x2000, 0x3000, 0x1000), 0);
}

static void a_lazy_plt_gives_the_stack_depth_at_each_instruction(void **state)
{
    (void)state;
    uint8_t bytes[] = "\xff\x35\0\0\0\0\xff\x25\0\0\0\0\x0f\x1f\x40\0"
                      "\xff\x25\x10\0\0\0\x68\0\0\0\0\xe9\xe0\xff\xff\xff";
    CLEANUP(plt_deinit) struct plt plt = {0};
    require(plt_decode(&plt, &(struct elf_data){bytes, sizeof(bytes) - 1, 0x1000, false}) == 0);
    static const uint64_t expected[][4] = {{0x1000, 0x1006, 16, 0},
                                           {0x1006, 0x100c, 24, 0},
                                           {0x1010, 0x101b, 8, 0x1026},
                                           {0x101b, 0x1020, 16, 0x1026}};
    require(plt.pieces.count == COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        const struct plt_piece *piece = &plt.pieces.items[i];
        uint64_t got[] = {piece->start, piece->end, piece->depth, piece->slot};
        assert_memory_equal(got, expected[i], sizeof(got));
    }
    assert_int_equal(plt_jump_target(bytes + 27, 5, 0x101b), 0x1000);
    assert_int_equal(plt_jump_target(bytes + 27, 4, 0x101b), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gnu_ld),
        cmocka_unit_test(gold),
        cmocka_unit_test(lld),
        cmocka_unit_test(mold),
        cmocka_unit_test(segments_that_share_a_page_are_told_apart),
        cmocka_unit_test(a_lazy_plt_gives_the_stack_depth_at_each_instruction),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
