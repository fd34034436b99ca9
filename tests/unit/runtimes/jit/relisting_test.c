/* When a runtime is asked for all its names again, on a clock of the test's own. */
#include "runtimes/jit/relisting.h"

#include "os/clock.h"
#include "support/test.h"

#define TICK_NS (50 * NS_PER_MS)
#define LAG_NS NS_PER_SECOND
#define HOUR_NS (3600 * NS_PER_SECOND)

struct runtime_played {
    struct code_map map;
    struct relisting relisting;
    uint64_t now;
    uint64_t listing_ns;
    bool lists_it;
    unsigned listings;
};

static void add_name(struct runtime_played *played, uint64_t address)
{
    code_map_add(&played->map,
                 &(struct code_entry){.start = address, .size = 1, .name = "m", .length = 1});
}

/* A sample at the address, and then a refresh. */
static void tick(struct runtime_played *played, uint64_t address)
{
    played->now += TICK_NS;
    if (!code_map_find(&played->map, address, played->now))
        relisting_note_miss(&played->relisting, address, played->now, UINT64_MAX);
    if (!relisting_is_due(&played->relisting, &played->map, played->now - LAG_NS, played->now))
        return;
    if (played->lists_it)
        add_name(played, played->relisting.missed_address);
    uint64_t start = played->now;
    played->now += played->listing_ns;
    relisting_note_listing(&played->relisting, &played->map, start, played->now);
    played->listings++;
}

static void a_name_that_is_only_late_costs_no_listing(void **state)
{
    (void)state;
    struct runtime_played played = {.now = HOUR_NS};
    for (uint64_t address = 1; address < 100; address++) {
        for (uint64_t end = played.now + LAG_NS / 2; played.now < end;)
            tick(&played, address);
        add_name(&played, address);
        tick(&played, address);
    }
    assert_int_equal(played.listings, 0);
    code_map_deinit(&played.map);
}

static void dropped_names_come_at_a_twentieth_of_the_time(void **state)
{
    (void)state;
    struct runtime_played played = {.now = HOUR_NS, .listing_ns = NS_PER_SECOND, .lists_it = true};
    for (uint64_t address = 1; played.now < 2 * HOUR_NS; address++)
        tick(&played, address);
    assert_in_range(played.listings, 170, 180);
    code_map_deinit(&played.map);
}

static void code_that_has_no_name_is_asked_for_ever_less_but_a_gap_at_once(void **state)
{
    (void)state;
    struct runtime_played played = {.now = HOUR_NS, .listing_ns = NS_PER_MS};
    while (played.now < 2 * HOUR_NS)
        tick(&played, 1);
    assert_in_range(played.listings, 50, 70);
    assert_false(relisting_note_miss(&played.relisting, 1, played.now + 1, UINT64_MAX));

    unsigned listings = played.listings;
    played.relisting.has_gap = true;
    for (uint64_t end = played.now + NS_PER_SECOND + TICK_NS; played.now < end;)
        tick(&played, 1);
    assert_int_equal(played.listings, listings + 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_that_is_only_late_costs_no_listing),
        cmocka_unit_test(dropped_names_come_at_a_twentieth_of_the_time),
        cmocka_unit_test(code_that_has_no_name_is_asked_for_ever_less_but_a_gap_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
