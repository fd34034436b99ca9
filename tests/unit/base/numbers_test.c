#include "base/numbers.h"

#include "support/test.h"

static uint64_t ticks;

static uint64_t read_clock(void)
{
    return ticks += 10;
}

static void the_time_left_is_right_when_the_clock_passes_the_deadline(void **state)
{
    (void)state;
    for (uint64_t due = 0; due < 200; due++) {
        ticks = 0;
        uint64_t expected = due < 10 ? 0 : due > 110 ? 100 : due - 10;
        assert_int_equal(MIN(due - MIN(due, read_clock()), 100), expected);
        assert_int_equal(MAX(read_clock(), due), due > 20 ? due : 20);
        assert_int_equal(ticks, 20);
    }
}

static void both_are_compared_in_their_common_type(void **state)
{
    (void)state;
    assert_int_equal(MAX((uint8_t)200, UINT64_MAX), UINT64_MAX);
    assert_int_equal(MIN(UINT32_MAX, 1ull << 32), UINT32_MAX);
    assert_true(MIN(1, -0.5) == -0.5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_time_left_is_right_when_the_clock_passes_the_deadline),
        cmocka_unit_test(both_are_compared_in_their_common_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
