/* A block of learned rules gives back, for each byte, the last rule that was set there. */
#include "stacks/learned.h"
#include "support/test.h"

static uint32_t rule_at(const struct rs_learned *block, size_t place)
{
    unsigned choice = RS_CHOICE(block->choices[place / 2], place);
    return choice ? block->rules[choice - 1] : 0;
}

static size_t count_distinct(const uint32_t *rules)
{
    uint32_t seen = 0;
    for (size_t place = 0; place < RS_BLOCK_SIZE; place++)
        seen |= rules[place] ? 1u << rules[place] : 0;
    return (size_t)__builtin_popcount(seen);
}

static void a_block_refuses_a_rule_only_when_it_is_full(void **state)
{
    (void)state;
    struct rs_learned block = {0};
    uint32_t model[RS_BLOCK_SIZE] = {0};
    size_t refused = 0;
    for (int round = 0; round < 20000; round++) {
        size_t first = random_below(RS_BLOCK_SIZE);
        size_t end = MIN(first + 1 + random_below(8), (size_t)RS_BLOCK_SIZE);
        uint32_t rule = 1 + (uint32_t)random_below(20);
        uint32_t wanted[RS_BLOCK_SIZE];
        for (size_t place = 0; place < RS_BLOCK_SIZE; place++)
            wanted[place] = place >= first && place < end ? rule : model[place];
        bool fits = count_distinct(wanted) <= RS_BLOCK_RULES;
        assert_int_equal(learned_set(&block, first, end, (struct learned_rule){.rule = rule}),
                         fits);
        refused += !fits;
        if (fits)
            memcpy(model, wanted, sizeof(model));
        for (size_t place = 0; place < RS_BLOCK_SIZE; place++)
            assert_int_equal(rule_at(&block, place), model[place]);
    }
    assert_in_range(refused, 100, 19000);
}

static void a_rule_goes_with_its_witness(void **state)
{
    (void)state;
    struct rs_learned block = {0};
    uint8_t first = learned_add_witness(&block, (struct rs_witness){64, 1});
    assert_true(learned_set(&block, 0, 8, (struct learned_rule){7, first}));
    uint8_t second = learned_add_witness(&block, (struct rs_witness){128, 2});
    assert_true(learned_set(&block, 8, 12, (struct learned_rule){7, second}));
    assert_true(learned_set(&block, 12, 16, (struct learned_rule){7, 0}));
    assert_int_equal(learned_add_witness(&block, (struct rs_witness){64, 1}), first);
    assert_true(rule_at(&block, 0) == 7 && rule_at(&block, 8) == 7);

    assert_int_equal(learned_add_witness(&block, (struct rs_witness){64, 3}), first);
    assert_true(rule_at(&block, 0) == 0 && rule_at(&block, 8) == 7 && rule_at(&block, 12) == 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(a_block_refuses_a_rule_only_when_it_is_full),
        cmocka_unit_test(a_rule_goes_with_its_witness),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
