#include "support/fake_process.h"

#define ROOT 0x100
#define LEAF 0x200
#define FRAMED 0x300

static void add_functions(void)
{
    fake_cfi(ROOT, 0x100, BYTES("\x07\x10")); /* the return address is undefined */
    fake_cfi(LEAF, 0x100, BYTES(""));
    fake_cfi(FRAMED, 0x100, BYTES("\x0c\x06\x10\x86\x02")); /* CFA = fp + 16; fp at CFA - 16 */
}

static void recurse(size_t depth)
{
    for (size_t i = 0; i < depth; i++)
        fake.stack[i] = fake_pc(LEAF + 9);
    fake.stack[depth] = fake_pc(ROOT + 9);
}

static void a_whole_stack_names_each_call_instruction(void **state)
{
    (void)state;
    add_functions();
    /* The call is its function's last instruction. */
    fake.stack[0] = fake_pc(FRAMED + 0x100);
    fake.copy.registers.value[RS_REG_FP] = fake_slot(5);
    fake.stack[6] = fake_pc(ROOT + 9);
    assert_int_equal(fake_unwind(fake_pc(LEAF)), RS_STOP_WHOLE);
    uint64_t expected[] = {fake_pc(LEAF), fake_pc(FRAMED + 0xff), fake_pc(ROOT + 8)};
    assert_int_equal(fake.count, 3);
    assert_memory_equal(fake.frames, expected, sizeof(expected));
}

static void a_hole_or_the_end_of_the_copy_is_the_reason(void **state)
{
    (void)state;
    add_functions();
    recurse(600);
    fake.copy.readable = ~2u;
    assert_int_equal(fake_unwind(fake_pc(LEAF)), RS_STOP_UNREADABLE);
    assert_int_equal(fake.count, 513);
    fake.copy.size = 87;
    assert_int_equal(fake_unwind(fake_pc(LEAF)), RS_STOP_COPY_ENDED);
    assert_int_equal(fake.count, 11);
}

static void a_word_that_reaches_into_a_hole_is_unreadable(void **state)
{
    (void)state;
    add_functions();
    fake.copy.start = fake.copy.registers.value[RS_REG_SP] = FAKE_STACK + 4092;
    fake.copy.readable = 1;
    assert_int_equal(fake_unwind(fake_pc(LEAF)), RS_STOP_UNREADABLE);
}

static void the_depth_limit_is_exact(void **state)
{
    (void)state;
    add_functions();
    for (size_t over = 0; over < 2; over++) {
        recurse(RS_MAX_USER_FRAMES - 2 + over);
        assert_int_equal(fake_unwind(fake_pc(LEAF)), over ? RS_STOP_TOO_DEEP : RS_STOP_WHOLE);
        assert_int_equal(fake.count, RS_MAX_USER_FRAMES);
    }
}

static void a_loop_of_any_length_repeats_no_frame(void **state)
{
    (void)state;
    add_functions();
    for (size_t length = 1; length < 6; length++) {
        for (size_t i = 0; i < length; i++) {
            fake.stack[2 * i] = fake_slot(2 * ((i + 1) % length));
            fake.stack[2 * i + 1] = fake_pc(FRAMED + 9);
        }
        fake.copy.registers.value[RS_REG_FP] = fake_slot(2 * (length / 2));
        assert_int_equal(fake_unwind(fake_pc(FRAMED)), RS_STOP_BAD_FRAME);
        assert_int_equal(fake.count, length + 1);
    }
}

static void a_switch_to_a_lower_stack_is_no_loop(void **state)
{
    (void)state;
    add_functions();
    fake.copy.registers.value[RS_REG_FP] = fake_slot(20);
    fake.stack[20] = fake_slot(4);
    fake.stack[21] = fake_pc(FRAMED + 9);
    fake.stack[5] = fake_pc(ROOT + 9);
    assert_int_equal(fake_unwind(fake_pc(FRAMED)), RS_STOP_WHOLE);
    assert_int_equal(fake.count, 3);
}

static void a_register_that_a_callee_saved_finds_the_callers_frame(void **state)
{
    (void)state;
    add_functions();
    fake_cfi(0x400, 0x100, BYTES("\x0e\x10\x83\x02")); /* rbx was pushed */
    fake_cfi(0x500, 0x100, BYTES("\x0c\x03\x08"));     /* CFA = rbx + 8 */
    fake_cfi(0x600, 0x100, BYTES("\x0e\x10\x07\x03")); /* rbx is lost */
    fake.stack[0] = fake_slot(9);
    fake.stack[1] = fake_pc(0x509);
    fake.stack[9] = fake_pc(ROOT + 9);
    assert_int_equal(fake_unwind(fake_pc(0x400)), RS_STOP_WHOLE);
    assert_int_equal(fake.count, 3);
    fake.copy.registers.value[RS_REG_BX] = fake_slot(9);
    assert_int_equal(fake_unwind(fake_pc(0x600)), RS_STOP_BAD_FRAME);
    assert_int_equal(fake.count, 2);
}

static void where_a_return_address_leads_gives_the_ending(void **state)
{
    (void)state;
    add_functions();
    assert_int_equal(fake_unwind(fake_pc(LEAF)), RS_STOP_WHOLE);
    fake.stack[0] = 0x1234;
    assert_int_equal(fake_unwind(fake_pc(LEAF)), RS_STOP_NOT_CODE);
    fake.stack[0] = FAKE_GONE + 9;
    assert_int_equal(fake_unwind(fake_pc(LEAF)), RS_STOP_FILE_GONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fake_test(a_whole_stack_names_each_call_instruction),
        fake_test(a_hole_or_the_end_of_the_copy_is_the_reason),
        fake_test(a_word_that_reaches_into_a_hole_is_unreadable),
        fake_test(the_depth_limit_is_exact),
        fake_test(a_loop_of_any_length_repeats_no_frame),
        fake_test(a_switch_to_a_lower_stack_is_no_loop),
        fake_test(a_register_that_a_callee_saved_finds_the_callers_frame),
        fake_test(where_a_return_address_leads_gives_the_ending),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
