#include "base/extents.h"
#include "base/map.h"
#include "support/test.h"

#define KEYS 200
#define SLOTS 128

static bool drop_multiples(struct map_entry *entry, void *divisor)
{
    return entry->value % *(uint64_t *)divisor == 0;
}

static void check_map(const struct map *map, const uint64_t *keys, const uint64_t *values)
{
    size_t count = 0;
    for (size_t i = 0; i < KEYS; i++) {
        assert_int_equal(map_get(map, keys[i]), values[i]);
        count += values[i] != 0;
    }
    assert_int_equal(map->count, count);
    map_for_each(entry, map)
        count--;
    assert_int_equal(count, 0);
}

static void map_agrees_with_a_table(void **state)
{
    (void)state;
    for (int round = 0; round < 60; round++) {
        CLEANUP(map_deinit) struct map map = {0};
        uint64_t keys[KEYS] = {0};
        uint64_t values[KEYS] = {0};
        for (size_t i = 1; i < KEYS; i++)
            keys[i] = random_wide() << 8 | i;
        /* Small maps too: their clusters wrap round the end most often. */
        size_t used = round % 2 ? KEYS : 12;
        for (int step = 0; step < 500; step++) {
            size_t i = random_below(used);
            uint64_t action = random_below(40);
            if (action == 0) {
                uint64_t divisor = 1 + random_below(4);
                map_remove_if(&map, drop_multiples, &divisor);
                for (size_t k = 0; k < KEYS; k++)
                    values[k] = values[k] % divisor ? values[k] : 0;
            } else if (action < 10) {
                map_remove(&map, keys[i]);
                values[i] = 0;
            } else {
                values[i] = 1 + random_below(1000);
                assert_int_equal(map_put(&map, keys[i], values[i]), 0);
            }
            check_map(&map, keys, values);
        }
    }
}

static int first_fit(const bool *used, uint32_t count)
{
    for (uint32_t at = 0, run = 0; at < SLOTS; at++) {
        run = used[at] ? 0 : run + 1;
        if (run == count)
            return (int)(at + 1 - count);
    }
    return -1;
}

static void extents_are_first_fit_and_join_again(void **state)
{
    (void)state;
    CLEANUP(extents_deinit) struct extents extents;
    require(extents_init(&extents, SLOTS) == 0);
    bool used[SLOTS] = {0};
    struct extent held[24] = {0};
    for (int step = 0; step < 20000; step++) {
        struct extent *extent = &held[random_below(COUNT_OF(held))];
        extents_return(&extents, *extent);
        memset(used + extent->start, false, extent->count);
        *extent = (struct extent){0};
        uint32_t count = 1 + (uint32_t)random_below(16);
        int expected = first_fit(used, count);
        assert_int_equal(extents_take(&extents, count, extent), expected < 0 ? -ENOSPC : 0);
        assert_int_equal(extent->start, MAX(expected, 0));
        memset(used + extent->start, true, extent->count);
    }
    for (size_t i = 0; i < COUNT_OF(held); i++)
        extents_return(&extents, held[i]);
    assert_int_equal(extents.free.count, 1);
    assert_int_equal(extents.free.items[0].count, SLOTS);
}

static void a_buffer_remembers_failure(void **state)
{
    (void)state;
    CLEANUP(buffer_deinit) struct buffer buffer = {0};
    buffer_printf(&buffer, "%d", 42);
    assert_string_equal(buffer_text(&buffer), "42");
    assert_null(buffer_extend(&buffer, SIZE_MAX));
    buffer_put_text(&buffer, "more");
    assert_true(buffer.failed);
    assert_string_equal(buffer_text(&buffer), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(map_agrees_with_a_table),
        seeded_test(extents_are_first_fit_and_join_again),
        cmocka_unit_test(a_buffer_remembers_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
