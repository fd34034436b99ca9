#include <dwarf.h>

#include "support/fake_process.h"
#include "unwind/frame.h"

static bool evaluate(const uint8_t *bytes, size_t size, const uint64_t *cfa, uint64_t *value)
{
    struct frame frame = {.process = &(struct unwind_process){0},
                          .copy = &fake.copy,
                          .registers = fake.copy.registers,
                          .code.bias = 0x100};
    struct cfi_rule rule = {.expression = bytes, .expression_size = (uint32_t)size};
    return frame_evaluate(&frame, &rule, cfa, value);
}

#define PROGRAM(...) (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__})

static uint64_t result(const uint8_t *bytes, size_t size)
{
    uint64_t value = 0;
    assert_true(evaluate(bytes, size, NULL, &value));
    return value;
}

#define gives(value, ...) assert_int_equal(result(PROGRAM(__VA_ARGS__)), value)
#define fails(...) assert_false(evaluate(PROGRAM(__VA_ARGS__), NULL, &(uint64_t){0}))

static void constants_and_arithmetic(void **state)
{
    (void)state;
    gives(31, DW_OP_lit31);
    gives(0xfffe, DW_OP_const2u, 0xfe, 0xff);
    gives(-2, DW_OP_const4s, 0xfe, 0xff, 0xff, 0xff);
    gives(128, DW_OP_constu, 0x80, 1);
    gives(0x101, DW_OP_addr, 1, 0, 0, 0, 0, 0, 0, 0);
    gives(2, DW_OP_consts, 0x7e, DW_OP_abs);
    gives(-6, DW_OP_lit5, DW_OP_not);
    gives(9, DW_OP_lit5, DW_OP_plus_uconst, 4);
    gives(INT64_MIN, DW_OP_lit1, DW_OP_const1u, 63, DW_OP_shl, DW_OP_consts, 0x7f, DW_OP_div);
    gives(0, DW_OP_lit1, DW_OP_const1u, 64, DW_OP_shl);

    static const struct {
        uint8_t operation;
        int64_t value;
    } of_minus_7_and_2[] = {
        {DW_OP_plus, -5},
        {DW_OP_minus, -9},
        {DW_OP_mul, -14},
        {DW_OP_div, -3},
        {DW_OP_mod, 1},
        {DW_OP_and, 0},
        {DW_OP_or, -5},
        {DW_OP_xor, -5},
        {DW_OP_shl, -28},
        {DW_OP_shra, -2},
        {DW_OP_shr, 0x3ffffffffffffffe},
        {DW_OP_lt, 1},
        {DW_OP_le, 1},
        {DW_OP_gt, 0},
        {DW_OP_ge, 0},
        {DW_OP_eq, 0},
        {DW_OP_ne, 1},
    };
    for (size_t i = 0; i < COUNT_OF(of_minus_7_and_2); i++)
        gives(of_minus_7_and_2[i].value, DW_OP_lit7, DW_OP_neg, DW_OP_lit2,
              of_minus_7_and_2[i].operation);
}

static void the_stack_and_branches(void **state)
{
    (void)state;
    gives(1, DW_OP_lit1, DW_OP_lit2, DW_OP_swap);
    gives(1, DW_OP_lit1, DW_OP_lit2, DW_OP_over);
    gives(1, DW_OP_lit1, DW_OP_lit2, DW_OP_lit3, DW_OP_pick, 2);
    gives(2, DW_OP_lit1, DW_OP_lit2, DW_OP_lit3, DW_OP_rot);
    gives(3, DW_OP_lit1, DW_OP_lit2, DW_OP_lit3, DW_OP_rot, DW_OP_drop, DW_OP_drop);
    gives(1, DW_OP_lit1, DW_OP_skip, 1, 0, DW_OP_lit2);
    gives(0, DW_OP_lit3, DW_OP_lit1, DW_OP_minus, DW_OP_dup, DW_OP_bra, 0xfa, 0xff);
    uint64_t value = 0;
    assert_true(evaluate(PROGRAM(DW_OP_lit2, DW_OP_minus), &(uint64_t){10}, &value));
    assert_int_equal(value, 8);
}

static void registers_and_memory(void **state)
{
    (void)state;
    fake.stack[1] = 0x1122334455667788;
    gives(0x1122334455667788, DW_OP_breg7, 8, DW_OP_deref);
    gives(0x7788, DW_OP_bregx, 7, 8, DW_OP_deref_size, 2);
    fails(DW_OP_breg7, 0x78, DW_OP_deref);
    fails(DW_OP_breg7, 0, DW_OP_deref_size, 9);
    fails(DW_OP_breg31, 0);
    fake.copy.registers.known &= ~RS_REG_BIT(RS_REG_BX);
    fails(DW_OP_breg3, 0);
}

static void bad_programs_fail(void **state)
{
    (void)state;
    fails(DW_OP_nop);
    fails(DW_OP_lit1, DW_OP_plus);
    fails(DW_OP_lit1, DW_OP_lit0, DW_OP_div);
    fails(DW_OP_lit1, DW_OP_lit0, DW_OP_mod);
    fails(DW_OP_lit1, DW_OP_lit1, DW_OP_call_frame_cfa);
    fails(DW_OP_const4u, 1);
    fails(DW_OP_lit1, DW_OP_skip, 0xfd, 0xff);
    fails(DW_OP_lit1, DW_OP_skip, 0xfc, 0xff);
    fails(DW_OP_lit1, DW_OP_skip, 0xf0, 0xff);
    fails(DW_OP_lit1, DW_OP_skip, 1, 0);
}

static void random_programs_end_and_repeat_their_result(void **state)
{
    (void)state;
    for (int i = 0; i < 50000; i++) {
        uint8_t bytes[8] = {DW_OP_breg7, 0};
        for (size_t k = 2; k < sizeof(bytes); k++)
            bytes[k] = (uint8_t)random_below(random_below(4) ? DW_OP_lit4 : 256);
        uint64_t first = 1;
        uint64_t second = 2;
        bool good = evaluate(bytes, sizeof(bytes), &(uint64_t){7}, &first);
        assert_int_equal(evaluate(bytes, sizeof(bytes), &(uint64_t){7}, &second), good);
        assert_true(!good || first == second);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fake_test(constants_and_arithmetic),
        fake_test(the_stack_and_branches),
        fake_test(registers_and_memory),
        fake_test(bad_programs_fail),
        fake_test(random_programs_end_and_repeat_their_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
