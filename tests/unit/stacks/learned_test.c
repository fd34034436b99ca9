/* A block of learned rules gives back, for each byte, the last rule that was set there. */
#include "stacks/learned.h"
#include "support/test.h"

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
        assert_int_equal(learned_set(&block, first, end, rule), fits);
        refused += !fits;
        if (fits)
            memcpy(model, wanted, sizeof(model));
        for (size_t place = 0; place < RS_BLOCK_SIZE; place++) {
            unsigned choice = RS_CHOICE(block.choices[place / 2], place);
            assert_int_equal(choice ? block.rules[choice - 1] : 0, model[place]);
        }
    }
    assert_in_range(refused, 100, 19000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(a_block_refuses_a_rule_only_when_it_is_full),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
