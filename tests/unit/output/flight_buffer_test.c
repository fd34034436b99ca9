#include "output/flight_buffer.h"

#include "base/text.h"
#include "support/test.h"

#define FLIGHTS 16
#define MAX_TRACE (16 * KIB)

static void add_trace(struct flight_buffer *flight, uint64_t second)
{
    static const char bytes[MAX_TRACE];
    struct storage *storage = flight_buffer_storage(flight);
    const char *name;
    assert_int_equal(storage->begin(storage, &name), 0);
    assert_int_equal(storage_write(storage, bytes, 1 + random_below(MAX_TRACE)), 0);
    assert_int_equal(storage->end(storage, second * NS_PER_SECOND, (second + 1) * NS_PER_SECOND),
                     0);
}

static void flights_that_want_too_much_together_get_a_share_each(void **state)
{
    (void)state;
    struct budget budget = {.limit = 6 * MIB};
    struct budget kept = {.limit = 2 * MIB};
    struct flight_buffer *flights[FLIGHTS];
    for (size_t i = 0; i < FLIGHTS; i++)
        require(flights[i] = flight_buffer_create(
                    &(struct flight_buffer_options){3600 * NS_PER_SECOND, MIB, &budget, &kept}));

    uint64_t second = 1;
    for (; second < 200; second++)
        add_trace(flights[0], second);
    assert_in_range(flight_buffer_contents(flights[0], 0).bytes, MIB / 2, MIB);

    for (; second < 400; second++) {
        for (size_t i = 0; i < FLIGHTS; i++)
            add_trace(flights[i], second);
        assert_in_range(budget.used, 0, kept.limit + FLIGHTS * MAX_TRACE);
    }
    for (size_t i = 0; i < FLIGHTS; i++) {
        assert_in_range(flight_buffer_contents(flights[i], 0).bytes,
                        kept.limit / FLIGHTS - MAX_TRACE, MIB);
        flight_buffer_destroy(flights[i]);
    }
    assert_int_equal(budget.used, 0);
    assert_int_equal(kept.used, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(flights_that_want_too_much_together_get_a_share_each)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
