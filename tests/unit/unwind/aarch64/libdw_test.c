/*
 * arm64's unwinding, on any machine, against libdw's reading of Debian's arm64 libraries: the rows,
 * and the kernel's walker as it steps by the compact ones.
 */
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>

#include "core/walk.h"
#include "elf/plt.h"
#include "support/test.h"
#include "unwind/rows.h"
#include "unwind/stubs.h"

#define SP 0x7f0000000000ull
#define FP 0x7f0000100000ull
#define LR 0x550000000040ull
#define SIGNATURE (0x2aull << 48)

struct scratch {
    struct elf_file file;
    Dwarf_CFI *reference;
    struct cfi cfi;
    uint32_t rule;
    size_t rows;
    size_t complex;
};

/* Each word says where it is, and looks signed. */
static uint64_t memory(uint64_t address)
{
    return (address ^ 0x100000000000) | SIGNATURE;
}

static bool walk_read(struct scratch *scratch, __u64 address, __u64 *word)
{
    (void)scratch;
    *word = memory(address);
    return true;
}

static __u32 walk_find_rule(struct scratch *scratch, __u64 address)
{
    (void)address;
    return scratch->rule;
}

static void walk_emit(struct scratch *scratch, __u32 depth, __u64 address)
{
    (void)scratch;
    (void)depth;
    (void)address;
}

static struct walk first_frame(void)
{
    return (struct walk){
        .sp = SP, .fp = FP, .interrupted = true, .lr = LR | SIGNATURE, .code_mask = rs_code_mask()};
}

static enum rs_stop step(struct scratch *scratch, uint32_t rule, struct walk *walk)
{
    scratch->rule = rule;
    return walk_step(scratch, walk);
}

/* Only the forms that a compact rule can have. */
static uint64_t restored(Dwarf_Frame *frame, int number, uint64_t cfa, uint64_t unchanged)
{
    Dwarf_Op space[3];
    Dwarf_Op *ops = NULL;
    size_t count = 0;
    require(dwarf_frame_register(frame, number, space, &ops, &count) == 0);
    if (count == 0)
        return unchanged;
    require(count <= 2 && ops[0].atom == DW_OP_call_frame_cfa);
    require(count == 1 || ops[1].atom == DW_OP_plus_uconst);
    return memory(cfa + (count == 2 ? ops[1].number : 0));
}

static void check_walk(struct scratch *scratch, uint64_t address, uint32_t rule)
{
    AUTO_FREE Dwarf_Frame *frame = NULL;
    Dwarf_Op *ops = NULL;
    size_t count = 0;
    require(dwarf_cfi_addrframe(scratch->reference, address, &frame) == 0);
    require(dwarf_frame_cfa(frame, &ops, &count) == 0 && count == 1 && ops->atom == DW_OP_bregx);
    assert_int_equal(dwarf_frame_info(frame, NULL, NULL, NULL), RS_REG_LR);
    assert_in_set(ops->number, ((LargestIntegralType[]){RS_REG_SP, RS_REG_FP}), 2);
    uint64_t cfa = (ops->number == RS_REG_SP ? SP : FP) + ops->number2;
    struct walk walk = first_frame();
    assert_int_equal(step(scratch, rule, &walk), RS_STOP_NONE);
    assert_int_equal(walk.sp, cfa);
    assert_int_equal(walk.fp, restored(frame, RS_REG_FP, cfa, FP));
    assert_int_equal(walk.pc, restored(frame, RS_REG_LR, cfa, LR) & ~SIGNATURE);

    /* A stub's rule stands for a row, which must be this one again. */
    struct cfi_row row = {0};
    cfi_stub_row(rule, &row);
    row.kernel_rule = 0;
    assert_int_equal(rows_compact(&row), rule);
}

static bool check_row(void *context, const struct cfi_row *row)
{
    struct scratch *scratch = context;
    uint32_t rule = rows_compact(row);
    scratch->rows++;
    scratch->complex += rule == RS_RULE_COMPLEX;
    if (rule == RS_RULE_COMPLEX || rule == RS_RULE_OUTERMOST)
        return true;
    check_walk(scratch, row->start, rule);
    check_walk(scratch, row->end - 1, rule);
    return true;
}

static void check_library(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        print_message("skipped: needs %s\n", path);
        skip();
    }
    struct scratch scratch = {0};
    require(elf_file_open(&scratch.file, fd) == 0);
    scratch.reference = dwarf_getcfi_elf(scratch.file.elf);
    require(scratch.reference &&
            cfi_init(&scratch.cfi, &(struct elf_origin){fd, -1, path, NULL}) == 0);
    array_for_each(function, &scratch.cfi.functions)
        if (function->source == CFI_EH_FRAME)
            assert_int_equal(cfi_visit_rows(&scratch.cfi, function, check_row, &scratch), 0);
    print_message("%s: %zu rows, %zu complex\n", path, scratch.rows, scratch.complex);
    assert_true(scratch.rows > 10000 && scratch.complex * 200 < scratch.rows);

    CLEANUP(plt_deinit) struct plt plt = {0};
    GElf_Shdr relocations;
    require(plt_init(&plt, &scratch.file, 0, UINT64_MAX) == 0 &&
            elf_find_section(&scratch.file, ".rela.plt", &relocations));
    size_t stubs = 0;
    array_for_each(piece, &plt.pieces)
        stubs += piece->slot != 0;
    /* Thread-local descriptors have relocations there too. */
    assert_in_range(stubs, relocations.sh_size / sizeof(Elf64_Rela) - 8,
                    relocations.sh_size / sizeof(Elf64_Rela));
    cfi_deinit(&scratch.cfi);
    dwarf_cfi_end(scratch.reference);
    elf_file_close(&scratch.file);
}

static void libc_agrees(void **state)
{
    (void)state;
    check_library("/usr/aarch64-linux-gnu/lib/libc.so.6");
}

static void libstdcxx_agrees(void **state)
{
    (void)state;
    check_library("/usr/aarch64-linux-gnu/lib/libstdc++.so.6");
}

static void only_an_interrupted_frame_has_a_link_register(void **state)
{
    (void)state;
    struct scratch scratch;
    struct walk walk = first_frame();
    uint32_t leaf = RS_RULE(RS_RULE_SP, RS_LR_UNSAVED, RS_FP_UNSAVED, 2);
    assert_int_equal(step(&scratch, leaf, &walk), RS_STOP_NONE);
    assert_int_equal(step(&scratch, leaf, &walk), RS_STOP_BAD_FRAME);
    assert_int_equal(step(&scratch, RS_RULE_SIGNAL, &walk), RS_STOP_NONE);
    assert_int_equal(step(&scratch, leaf, &walk), RS_STOP_NONE);
    assert_int_equal(walk.pc, memory(SP + 16 + RS_SIGNAL_LR_OFFSET) & ~SIGNATURE);
}

static void a_frame_record_does_not_tell_the_stack_pointer(void **state)
{
    (void)state;
    struct scratch scratch;
    struct walk after = first_frame();
    assert_int_equal(step(&scratch, RS_RULE_FRAME_POINTER, &after), RS_STOP_NONE);
    after.fp = FP + 256;
    struct walk walk = after;
    assert_int_equal(step(&scratch, RS_RULE(RS_RULE_SP, 1, RS_FP_UNSAVED, 8), &walk),
                     RS_STOP_COMPLEX_RULE);
    assert_int_equal(step(&scratch, RS_RULE(RS_RULE_SP, 5, RS_FP_ONE_BELOW_LR, 8), &walk),
                     RS_STOP_NONE);
    assert_int_equal(walk.sp, after.fp + 48);
    assert_int_equal(walk.pc, memory(after.fp + 8) & ~SIGNATURE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(libc_agrees, random_restart),
        cmocka_unit_test_setup(libstdcxx_agrees, random_restart),
        cmocka_unit_test(only_an_interrupted_frame_has_a_link_register),
        cmocka_unit_test(a_frame_record_does_not_tell_the_stack_pointer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
