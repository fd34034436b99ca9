#include "base/shares.h"

#include "base/text.h"
#include "support/test.h"

static void figures_are_exact_for_any_budget(void **state)
{
    (void)state;
    assert_int_equal(share_cap(32 * MIB, SHARE_RINGS), 8 * MIB);
    assert_int_equal(share_of(256 * MIB, SHARE_FLIGHT), 16 * MIB);
    assert_int_equal(share_cap(SIZE_MAX, SHARE_RINGS), SIZE_MAX / 4);
}

static void a_user_borrows_only_what_is_free(void **state)
{
    (void)state;
    struct budget budget = {.limit = SHARES_WHOLE * MIB};
    assert_int_equal(share_allowance(&budget, SHARE_RUNTIMES, 0), 80 * MIB);
    budget.used = 440 * MIB;
    assert_int_equal(share_allowance(&budget, SHARE_RUNTIMES, 40 * MIB), 50 * MIB);
    budget.used = 500 * MIB;
    assert_int_equal(share_allowance(&budget, SHARE_RUNTIMES, 40 * MIB), 30 * MIB);
}

static void caches_give_way_before_queues(void **state)
{
    (void)state;
    struct budget budget = {.limit = SHARES_WHOLE * MIB, .used = 410 * MIB};
    assert_true(share_allowance(&budget, SHARE_BINARIES, 60 * MIB) < 60 * MIB);
    assert_true(share_allowance(&budget, SHARE_FILE_COPIES, 20 * MIB) < 20 * MIB);
    assert_true(share_allowance(&budget, SHARE_QUEUES, 60 * MIB) > 60 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(figures_are_exact_for_any_budget),
        cmocka_unit_test(a_user_borrows_only_what_is_free),
        cmocka_unit_test(caches_give_way_before_queues),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
