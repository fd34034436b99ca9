#include "support/fake_process.h"
#include "unwind/rows.h"

static struct cfi_row row_at(uint64_t address)
{
    struct cfi_row row;
    require(cfi_find_row(fake_index(), address, &row));
    return row;
}

static void state_is_remembered_and_restored(void **state)
{
    (void)state;
    /* +1: push fp. +5: remember, pop fp. +6: restore. */
    fake_cfi(0x100, 0x20, BYTES("\x41\x0e\x10\x86\x02\x44\x0a\x0e\x08\xc6\x41\x0b"));
    static const uint64_t rows[][3] = {
        {0x100, 0x101, 8}, {0x101, 0x105, 16}, {0x105, 0x106, 8}, {0x106, 0x120, 16}};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct cfi_row row = row_at(rows[i][1] - 1);
        assert_true(row.start == rows[i][0] && row.end == rows[i][1]);
        assert_int_equal(row.cfa.offset, rows[i][2]);
        assert_int_equal(row.registers[RS_REG_FP].kind, i % 2 ? CFI_AT_OFFSET : CFI_SAME);
    }
    assert_null(cfi_find_function(&fake.cfi, 0xff));
    assert_null(cfi_find_function(&fake.cfi, 0x120));
}

static void a_bad_instruction_costs_only_the_rest_of_its_function(void **state)
{
    (void)state;
    fake_cfi(0x100, 0x20, BYTES("\x44\x0b")); /* restores what was not remembered */
    fake_cfi(0x120, 0x20, BYTES("\x0e\x18"));
    fake_cfi(0, 0x1000, BYTES("")); /* discarded by the linker */
    CLEANUP(rows_deinit) struct rows rows;
    require(rows_init(&rows, fake_index()) == 0);
    const struct rs_row expected[] = {{0, RS_RULE_AT_ENTRY | RS_RULE_DOUBTED},
                                      {4, RS_RULE_NO_DATA},
                                      {0x20, RS_RULE(RS_RULE_SP, 0, 3)},
                                      {0x40, RS_RULE_NO_DATA}};
    assert_true(rows.base == 0x100 && rows.list.count == COUNT_OF(expected));
    assert_memory_equal(rows.list.items, expected, sizeof(expected));
}

static void a_wrong_size_does_not_swallow_the_functions_that_follow(void **state)
{
    (void)state;
    fake_cfi(0x100, 0x7fffffff, BYTES(""));
    fake_cfi(0x200, 0x20, BYTES("\x0e\x18"));
    fake_cfi(0x300, 0x20, BYTES("\x0e\x28"));
    assert_int_equal(row_at(0x100).cfa.offset, 8);
    assert_int_equal(row_at(0x200).cfa.offset, 24);
    assert_int_equal(row_at(0x300).cfa.offset, 40);
}

static void offsets_that_do_not_fit_are_left_to_user_space(void **state)
{
    (void)state;
    fake_cfi(0x100, 1, BYTES("\x0e\xf8\xff\xff\x01\x86\xff\x01"));
    fake_cfi(0x101, 1, BYTES("\x0e\x80\x80\x80\x02"));
    fake_cfi(0x102, 1, BYTES("\x86\x80\x02"));
    fake_cfi(0x103, 1, BYTES("\x0e\x0c"));
    fake_cfi(0x104, 1, BYTES("\x13\x01"));
    struct cfi_row row = row_at(0x100);
    assert_int_equal(rows_compact(&row),
                     RS_RULE(RS_RULE_SP, RS_RULE_MAX_FP_SLOT, RS_RULE_MAX_OFFSET));
    for (uint64_t address = 0x101; address <= 0x104; address++) {
        row = row_at(address);
        assert_int_equal(rows_compact(&row), RS_RULE_COMPLEX);
    }
}

static void check_sorted(const struct cfi *cfi)
{
    uint64_t covered = 0;
    array_for_each(function, &cfi->functions) {
        assert_true(function->start >= covered && function->size > 0);
        covered = function->start + function->size;
    }
    CLEANUP(rows_deinit) struct rows rows;
    require(rows_init(&rows, cfi) == 0 && rows.list.count > 0);
    for (size_t i = 1; i < rows.list.count; i++)
        assert_true(rows.list.items[i - 1].start < rows.list.items[i].start);
    assert_int_equal(rows.list.items[rows.list.count - 1].rule, RS_RULE_NO_DATA);
}

static void damaged_instructions_give_sorted_rows_and_an_ending(void **state)
{
    (void)state;
    fake_cfi(0x100, 0x20, BYTES("\x41\x0e\x10\x86\x02\x44\x0a\x0e\x08\xc6\x41\x0b"));
    fake_cfi(0x120, 0x20, BYTES("\x0f\x03\x77\x08\x06\x10\x06\x02\x77\x00\x02\x04\x09\x10\x03"));
    CLEANUP(buffer_deinit) struct buffer good = {0};
    buffer_put(&good, fake.debug_frame.data, fake.debug_frame.size);
    for (size_t i = 0; i < 32; i++)
        fake.stack[i] = i % 2 ? fake_slot(random_below(32)) : fake_pc(0x100 + random_below(0x40));
    for (int round = 0; round < 10000; round++) {
        memcpy(fake.debug_frame.data, good.data, good.size);
        random_damage(fake.debug_frame.data, good.size);
        assert_in_range(fake_unwind(fake_pc(0x100 + random_below(0x40))), RS_STOP_WHOLE,
                        RS_STOP_COUNT - 1);
        check_sorted(&fake.cfi);
    }
}

static void a_damaged_eh_frame_gives_sorted_rows(void **state)
{
    (void)state;
    CLEANUP(cfi_deinit) struct cfi own = {0};
    AUTO_FCLOSE FILE *program = fopen("/proc/self/exe", "re");
    require(program && cfi_init(&own, &(struct elf_origin){fileno(program), -1, "", NULL}) == 0);
    const struct elf_data *good = &own.sections[CFI_EH_FRAME];
    require(good->size > 1024);
    for (int round = 0; round < 5000; round++) {
        size_t size = 1 + random_below(1024);
        CLEANUP(cfi_deinit)
        struct cfi cfi = {.sections[CFI_EH_FRAME] = {malloc(size), size, good->address}};
        require(cfi.sections[CFI_EH_FRAME].bytes);
        random_damage(memcpy(cfi.sections[CFI_EH_FRAME].bytes, good->bytes, size), size);
        assert_int_equal(cfi_index(&cfi), 0);
        check_sorted(&cfi);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fake_test(state_is_remembered_and_restored),
        fake_test(a_bad_instruction_costs_only_the_rest_of_its_function),
        fake_test(a_wrong_size_does_not_swallow_the_functions_that_follow),
        fake_test(offsets_that_do_not_fit_are_left_to_user_space),
        fake_test(damaged_instructions_give_sorted_rows_and_an_ending),
        fake_test(a_damaged_eh_frame_gives_sorted_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
