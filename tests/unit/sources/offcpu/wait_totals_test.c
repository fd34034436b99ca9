#include "sources/offcpu/wait_totals.h"
#include "support/test.h"

static void expect_news(struct wait_totals *wait_totals, struct rs_wait wait,
                        struct rs_thread_times wanted)
{
    struct rs_thread_times news;
    assert_int_equal(wait_totals_advance(wait_totals, &wait, &news), 0);
    assert_memory_equal(&news, &wanted, sizeof(news));
}

static void time_is_given_once_whatever_is_dropped_or_repeated(void **state)
{
    (void)state;
    struct wait_totals wait_totals = {0};
    expect_news(&wait_totals, (struct rs_wait){.life = 1, .totals = {5, 7, 1}},
                (struct rs_thread_times){5, 7, 1});
    expect_news(&wait_totals, (struct rs_wait){.life = 2, .totals = {1, 1, 1}},
                (struct rs_thread_times){1, 1, 1});
    struct rs_wait last = {.life = 1, .totals = {50, 70, 1}, .last = true, .exited = true};
    expect_news(&wait_totals, last, (struct rs_thread_times){45, 63, 0});
    expect_news(&wait_totals, last, (struct rs_thread_times){0});
    expect_news(&wait_totals, (struct rs_wait){.life = 1, .totals = {6, 8, 1}},
                (struct rs_thread_times){0});

    expect_news(&wait_totals, (struct rs_wait){.life = 2, .totals = {2, 1, 1}, .exited = true},
                (struct rs_thread_times){1, 0, 0});
    assert_int_equal(wait_totals.threads.count, 1);
    wait_totals_deinit(&wait_totals);
}

static void a_listing_that_an_exit_overtook_adds_nothing(void **state)
{
    (void)state;
    struct wait_totals wait_totals = {0};
    for (uint64_t life = 1; life <= (uint64_t)3 * WAIT_TOTALS_EXITS; life++) {
        expect_news(&wait_totals,
                    (struct rs_wait){.life = life, .totals = {5, 7, 1}, .end = 20, .exited = true},
                    (struct rs_thread_times){5, 7, 1});
        struct rs_wait listed = {
            .life = life - random_below(life < WAIT_TOTALS_EXITS ? life : WAIT_TOTALS_EXITS),
            .totals = {4, 7, 1},
            .end = 19};
        assert_int_equal(wait_totals_advance(&wait_totals, &listed, &(struct rs_thread_times){0}),
                         -ESTALE);
    }
    assert_int_equal(wait_totals.threads.count, 0);
    /* One that comes back into a cgroup is counted again. */
    expect_news(
        &wait_totals,
        (struct rs_wait){.life = (uint64_t)3 * WAIT_TOTALS_EXITS, .totals = {1, 0, 0}, .end = 21},
        (struct rs_thread_times){1, 0, 0});
    wait_totals_deinit(&wait_totals);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(time_is_given_once_whatever_is_dropped_or_repeated),
        seeded_test(a_listing_that_an_exit_overtook_adds_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
