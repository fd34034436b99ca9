#include "base/cursor.h"
#include "support/test.h"

#define OVER(literal) cursor_over(literal, sizeof(literal) - 1)

static void numbers_round_trip(void **state)
{
    (void)state;
    for (int i = 0; i < 5000; i++) {
        CLEANUP(buffer_deinit) struct buffer bytes = {0};
        uint64_t value = random_wide();
        size_t size = 1 + random_below(8);
        buffer_put_uleb(&bytes, value);
        buffer_put_fixed(&bytes, value, size);
        struct cursor in = cursor_over(bytes.data, bytes.size);
        assert_int_equal(cursor_uleb(&in), value);
        assert_int_equal(cursor_fixed(&in, size), value & UINT64_MAX >> (64 - 8 * size));
        assert_false(in.failed || cursor_left(&in));
    }
}

static void signs_are_extended(void **state)
{
    (void)state;
    struct cursor in = OVER("\x7e\xff\x00\x80\x7f\x80\x80\x80\x80\x80\x80\x80\x80\x80\x7f\xfe\xff");
    assert_int_equal(cursor_sleb(&in), -2);
    assert_int_equal(cursor_sleb(&in), 127);
    assert_int_equal(cursor_sleb(&in), -128);
    assert_int_equal(cursor_sleb(&in), INT64_MIN);
    assert_int_equal(cursor_fixed_signed(&in, 2), -2);
    assert_false(in.failed);
}

static void failure_is_for_good(void **state)
{
    (void)state;
    struct cursor in = OVER("abc");
    assert_false(cursor_match_literal(&in, "abcd") || in.failed);
    assert_null(cursor_take(&in, UINT64_MAX));
    assert_int_equal(cursor_byte(&in), 0);
    assert_true(cursor_split(&in, 0).failed);

    in = OVER("no end");
    assert_string_equal(cursor_string(&in), "");
    assert_true(in.failed);
    in = OVER("\x80\x80");
    assert_true(cursor_uleb(&in) == 0 && in.failed);
    in = OVER("\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01");
    assert_true(cursor_uleb(&in) == 0 && in.failed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(numbers_round_trip),
        cmocka_unit_test(signs_are_extended),
        cmocka_unit_test(failure_is_for_good),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
