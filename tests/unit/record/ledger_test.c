#include "record/ledger.h"
#include "support/test.h"

static void expect_news(struct ledger *ledger, struct rs_wait wait, struct rs_thread_times wanted)
{
    struct rs_thread_times news;
    assert_int_equal(ledger_advance(ledger, &wait, &news), 0);
    assert_memory_equal(&news, &wanted, sizeof(news));
}

static void time_is_given_once_whatever_is_dropped_or_repeated(void **state)
{
    (void)state;
    struct ledger ledger = {0};
    expect_news(&ledger, (struct rs_wait){.life = 1, .totals = {5, 7, 1}},
                (struct rs_thread_times){5, 7, 1});
    expect_news(&ledger, (struct rs_wait){.life = 2, .totals = {1, 1, 1}},
                (struct rs_thread_times){1, 1, 1});
    struct rs_wait last = {.life = 1, .totals = {50, 70, 1}, .last = true, .exited = true};
    expect_news(&ledger, last, (struct rs_thread_times){45, 63, 0});
    expect_news(&ledger, last, (struct rs_thread_times){0});
    expect_news(&ledger, (struct rs_wait){.life = 1, .totals = {6, 8, 1}},
                (struct rs_thread_times){0});

    expect_news(&ledger, (struct rs_wait){.life = 2, .totals = {2, 1, 1}, .exited = true},
                (struct rs_thread_times){1, 0, 0});
    assert_int_equal(ledger.threads.count, 1);
    ledger_deinit(&ledger);
}

static void a_listing_that_an_exit_overtook_adds_nothing(void **state)
{
    (void)state;
    struct ledger ledger = {0};
    for (uint64_t life = 1; life <= (uint64_t)3 * LEDGER_EXITS; life++) {
        expect_news(&ledger,
                    (struct rs_wait){.life = life, .totals = {5, 7, 1}, .end = 20, .exited = true},
                    (struct rs_thread_times){5, 7, 1});
        struct rs_wait listed = {.life =
                                     life - random_below(life < LEDGER_EXITS ? life : LEDGER_EXITS),
                                 .totals = {4, 7, 1},
                                 .end = 19};
        assert_int_equal(ledger_advance(&ledger, &listed, &(struct rs_thread_times){0}), -ESTALE);
    }
    assert_int_equal(ledger.threads.count, 0);
    /* One that comes back into a cgroup is counted again. */
    expect_news(
        &ledger,
        (struct rs_wait){.life = (uint64_t)3 * LEDGER_EXITS, .totals = {1, 0, 0}, .end = 21},
        (struct rs_thread_times){1, 0, 0});
    ledger_deinit(&ledger);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(time_is_given_once_whatever_is_dropped_or_repeated),
        seeded_test(a_listing_that_an_exit_overtook_adds_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
