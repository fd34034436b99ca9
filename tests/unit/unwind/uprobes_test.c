/*
 * x86-64 stacks at each moment of the kernel's handling of a probe, including those that are too
 * short for a sample to find. ROOT calls CALLER, which calls PROBED, whose return address is in
 * word SLOT of the stack.
 */
#include "support/fake_process.h"

#define ROOT 0x100
#define CALLER 0x200
#define PROBED 0x300
#define OTHER 0x400
#define AFTER_CALL 5
#define SLOT 32
#define PAGE 0x7fffffffe000ull
#define CALLED_PAGE 0x560000000000ull
#define BX 0xb0b0

static void add_return(size_t slot, uint64_t function)
{
    struct rs_probed_return added = {fake_slot(slot), fake_pc(function + AFTER_CALL)};
    uint8_t *list = (uint8_t *)fake.stack + fake.copy.size;
    memcpy(list + fake.copy.probes.return_count++ * sizeof(added), &added, sizeof(added));
}

static int start(void **state)
{
    int status = fake_start(state);
    fake.copy.size = 1024;
    fake.copy.probes.page = PAGE;
    fake.copy.registers.value[RS_REG_BX] = BX;
    fake_cfi(ROOT, 16, BYTES("\x07\x10")); /* no caller */
    fake_cfi(CALLER, 16, BYTES(""));
    fake_cfi(PROBED, 16, BYTES(""));
    fake_cfi(OTHER, 16, BYTES(""));
    fake.stack[SLOT + 1] = fake_call(ROOT, CALLER);
    fake.stack[SLOT] = PAGE;
    fake_call(CALLER, PROBED);
    fake_call(OTHER, PROBED);
    return status;
}

static enum rs_stop unwind(enum rs_probe_moment moment, uint64_t pc, size_t top)
{
    fake.copy.probes.moment = moment;
    fake.copy.registers.value[RS_REG_SP] = fake_slot(top);
    return fake_unwind(pc);
}

static void expect_in_probed(enum rs_probe_moment moment, uint64_t pc, size_t top)
{
    assert_int_equal(unwind(moment, pc, top), RS_STOP_WHOLE);
    assert_int_equal(fake.count, 3);
    assert_int_equal(fake.frames[0], fake_pc(PROBED));
    assert_int_equal(fake.frames[1], fake_pc(CALLER + AFTER_CALL - 1));
}

static void expect_returned(uint64_t offset, size_t pushed)
{
    assert_int_equal(unwind(RS_PROBE_IN_PAGE, PAGE + offset, SLOT + 1 - pushed), RS_STOP_WHOLE);
    assert_int_equal(fake.count, 2);
    assert_int_equal(fake.frames[0], fake_pc(CALLER + AFTER_CALL));
}

static void expect_marked(enum rs_probe_moment moment, uint64_t pc, size_t top)
{
    assert_int_equal(unwind(moment, pc, top), RS_STOP_BAD_FRAME);
    assert_int_equal(fake.count, 1);
}

static void a_return_address_is_found_by_its_slot(void **state)
{
    (void)state;
    add_return(SLOT - 2, OTHER);
    expect_marked(RS_PROBE_SETTLED, fake_pc(PROBED), SLOT);
    add_return(SLOT, CALLER);
    add_return(SLOT, OTHER);
    expect_in_probed(RS_PROBE_SETTLED, fake_pc(PROBED), SLOT);
}

static void a_return_address_that_is_in_place_stays(void **state)
{
    (void)state;
    add_return(SLOT, OTHER);
    fake.stack[SLOT] = fake_pc(CALLER + AFTER_CALL);
    expect_in_probed(RS_PROBE_SETTLED, fake_pc(PROBED), SLOT);
}

static void every_instruction_of_the_return_trampolines(void **state)
{
    (void)state;
    add_return(SLOT, CALLER);
    static const uint8_t pending[][2] = {{0, 0}, {1, 0},  {1, 1},  {2, 2},
                                         {4, 3}, {11, 3}, {13, 3}, {13, 0}};
    for (size_t i = 0; i < COUNT_OF(pending); i++)
        expect_returned(pending[i][0], pending[i][1]);
    expect_marked(RS_PROBE_IN_PAGE, PAGE + 128, SLOT + 1);

    fake.copy.probes.return_count = 0;
    fake.stack[SLOT] = fake_pc(CALLER + AFTER_CALL);
    expect_returned(13, 3);
    expect_returned(15, 2);
    expect_returned(16, 1);
    /* The function's result may look like a return address. */
    fake.stack[SLOT] = fake.copy.registers.value[RS_REG_AX] = fake_pc(OTHER + AFTER_CALL);
    expect_marked(RS_PROBE_IN_PAGE, PAGE + 13, SLOT - 2);
}

static void a_pc_that_the_kernel_may_have_set_is_not_trusted(void **state)
{
    (void)state;
    add_return(SLOT, CALLER);
    expect_marked(RS_PROBE_RETURNING, fake_pc(OTHER + AFTER_CALL), SLOT + 1);
    expect_marked(RS_PROBE_CALLING, fake_pc(PROBED), SLOT);
    expect_in_probed(RS_PROBE_RETURNING, fake_pc(PROBED), SLOT);
}

static void a_probed_push_may_or_may_not_have_been_done(void **state)
{
    (void)state;
    add_return(SLOT, CALLER);
    fake_code(PROBED, BYTES("\x53"));
    fake.stack[SLOT - 1] = BX;
    for (size_t pushed = 0; pushed < 2; pushed++) {
        expect_in_probed(RS_PROBE_AT_BREAKPOINT, fake_pc(PROBED), SLOT - pushed);
        expect_in_probed(RS_PROBE_AFTER_BREAKPOINT, fake_pc(PROBED + 1), SLOT - pushed);
    }
    fake_code(PROBED, BYTES("\x5b"));
    expect_marked(RS_PROBE_AFTER_BREAKPOINT, fake_pc(PROBED + 1), SLOT);
}

static void a_pc_just_after_a_probed_jump_is_not_trusted(void **state)
{
    (void)state;
    add_return(SLOT, CALLER);
    expect_in_probed(RS_PROBE_JUMPING, fake_pc(PROBED), SLOT);
    fake_code(PROBED - 2, BYTES("\xeb"));
    expect_marked(RS_PROBE_JUMPING, fake_pc(PROBED), SLOT);
    fake_code(PROBED - 5, BYTES("\xe9\0\0\0\0"));
    expect_marked(RS_PROBE_JUMPING, fake_pc(PROBED), SLOT);
}

static void padding_is_not_a_breakpoint(void **state)
{
    (void)state;
    add_return(SLOT, CALLER);
    fake_code(PROBED - 1, BYTES("\xcc"));
    expect_in_probed(RS_PROBE_AFTER_BREAKPOINT, fake_pc(PROBED), SLOT);
}

static void a_no_op_that_has_become_a_call(void **state)
{
    (void)state;
    add_return(SLOT, CALLER);
    fake.stack[SLOT - 1] = fake_code(PROBED, BYTES("\x0f\x1f\x44\0\0"));
    expect_in_probed(RS_PROBE_IN_CALLED_PAGE, CALLED_PAGE, SLOT - 1);
    expect_in_probed(RS_PROBE_IN_CALLED_PAGE, CALLED_PAGE + 13, SLOT - 4);
    expect_marked(RS_PROBE_IN_CALLED_PAGE, CALLED_PAGE + 13, SLOT);

    size_t lowered = SLOT - RS_RED_ZONE / 8;
    fake.stack[lowered - 1] = fake_code(PROBED, BYTES("\x66\x2e\x0f\x1f\x84\0\0\0\0\0"));
    expect_in_probed(RS_PROBE_BEFORE_CALL, fake_pc(PROBED + 5), lowered);
    expect_in_probed(RS_PROBE_IN_CALLED_PAGE, CALLED_PAGE + 14, lowered - 3);
}

#define probe_test(test) cmocka_unit_test_setup_teardown(test, start, fake_stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        probe_test(a_return_address_is_found_by_its_slot),
        probe_test(a_return_address_that_is_in_place_stays),
        probe_test(every_instruction_of_the_return_trampolines),
        probe_test(a_pc_that_the_kernel_may_have_set_is_not_trusted),
        probe_test(a_probed_push_may_or_may_not_have_been_done),
        probe_test(a_pc_just_after_a_probed_jump_is_not_trusted),
        probe_test(padding_is_not_a_breakpoint),
        probe_test(a_no_op_that_has_become_a_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
