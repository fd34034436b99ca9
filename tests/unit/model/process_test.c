#include "model/process.h"
#include "support/test.h"

#define PAGE 4096ull
#define PAGES 48

/* The first reference is the test's, so none is ever freed. */
static struct module modules[] = {{.references = 1}, {.references = 1}, {.references = 1}};

struct page {
    struct module *module;
    uint64_t bias;
    uint64_t replaced_at;
};

static struct mapping pages_of(size_t module, uint64_t first, uint64_t end, uint64_t bias)
{
    return (struct mapping){.start = first * PAGE,
                            .end = end * PAGE,
                            .offset = first * PAGE - bias,
                            .bias = bias,
                            .module = &modules[module]};
}

static struct mapping random_mapping(uint64_t first, uint64_t most)
{
    size_t module = random_below(COUNT_OF(modules));
    uint64_t end = first + 1 + random_below(most);
    return pages_of(module, first, MIN(end, PAGES), random_below(2) * PAGE);
}

static void lay(struct page *pages, const struct mapping *mapping, uint64_t time, bool only_gaps)
{
    for (struct page *page = pages + mapping->start / PAGE; page < pages + mapping->end / PAGE;
         page++)
        if (!page->module ||
            (!only_gaps && (page->module != mapping->module || page->bias != mapping->bias)))
            *page = (struct page){mapping->module, mapping->bias, page->module ? time : 0};
}

static void check(const struct process *process, const struct page *pages)
{
    for (uint64_t i = 0; i < PAGES; i++) {
        const struct mapping *mapping = process_find_mapping(process, i * PAGE);
        assert_ptr_equal(process_find_mapping(process, i * PAGE + PAGE - 1), mapping);
        assert_ptr_equal(mapping ? mapping->module : NULL, pages[i].module);
        if (!mapping)
            continue;
        assert_int_equal(mapping->bias, pages[i].bias);
        assert_int_equal(mapping->offset, mapping->start - mapping->bias);
        assert_true(mapping->since >= pages[i].replaced_at);
    }
}

static void apply_random_facts(struct process *process, struct page *pages, uint64_t time)
{
    struct mapping seen[PAGES];
    struct process_facts facts = {.read_at = time, .mappings.items = seen};
    process->uncertain = random_below(2);
    if (process->uncertain)
        memset(pages, 0, PAGES * sizeof(*pages));
    for (uint64_t at = random_below(8); at < PAGES; facts.mappings.count++) {
        seen[facts.mappings.count] = random_mapping(at, 8);
        lay(pages, &seen[facts.mappings.count], time, true);
        at = seen[facts.mappings.count].end / PAGE + random_below(8);
    }
    assert_int_equal(process_apply_facts(process, &facts, time), 0);
    assert_false(process->uncertain);
}

static void mappings_agree_with_a_table_of_pages(void **state)
{
    (void)state;
    for (int round = 0; round < 300; round++) {
        struct page pages[PAGES] = {0};
        struct process *process = process_create(1);
        struct process *child = process_create(2);
        require(process && child);
        for (uint64_t time = 1; time < 40; time++) {
            if (random_below(8) == 0) {
                apply_random_facts(process, pages, time);
            } else {
                struct mapping mapping = random_mapping(random_below(PAGES), 12);
                assert_int_equal(process_map(process, &mapping, time), 0);
                lay(pages, &mapping, time, false);
            }
            check(process, pages);
        }
        assert_int_equal(process_inherit(child, process), 0);
        process_destroy(process);
        check(child, pages);
        process_destroy(child);
        for (size_t i = 0; i < COUNT_OF(modules); i++)
            assert_int_equal(modules[i].references, 1);
    }
}

static struct mapping *map(struct process *process, struct mapping mapping, uint64_t time)
{
    assert_int_equal(process_map(process, &mapping, time), 0);
    struct mapping *added = process_find_mapping(process, mapping.start);
    require(added);
    return added;
}

static void only_other_code_outdates_the_kernels_table(void **state)
{
    (void)state;
    struct process *process = process_create(1);
    require(process);
    map(process, pages_of(0, 1, 9, 0), 10)->sampled = true;
    struct mapping *again = map(process, pages_of(0, 2, 4, 0), 20);
    assert_true(again->since == 10 && again->sampled && !process->table.outdated);
    struct mapping *other = map(process, pages_of(1, 5, 6, 0), 30);
    assert_true(other->since == 30 && !other->sampled && process->table.outdated);
    assert_int_equal(other[1].since, 10);
    struct mapping empty = pages_of(0, 3, 3, 0);
    assert_int_equal(process_map(process, &empty, 40), -EINVAL);
    process_destroy(process);
}

static void what_proc_fills_in_is_known_only_from_its_reading(void **state)
{
    (void)state;
    struct process *process = process_create(1);
    require(process);
    map(process, pages_of(0, 2, 3, 0), 10);
    struct mapping seen = pages_of(0, 1, 4, 0);
    struct thread_name thread = {.tid = 7};
    struct process_facts facts = {
        .read_at = 50, .threads = {&thread, 1, 1}, .mappings = {&seen, 1, 1}};
    assert_int_equal(map_put(&process->threads, 8, true), 0);
    process->uncertain = true;
    require(process_apply_facts(process, &facts, 60) == 0 && process->mappings.count == 3);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(process->mappings.items[i].known_from, i == 1 ? 0 : 50);
    assert_true(map_get(&process->threads, 7) && !map_get(&process->threads, 8));
    process_destroy(process);
}

/* Moving the others for each new one would take quadratic time. */
static void a_run_of_mappings_seldom_moves_the_others(void **state)
{
    (void)state;
    const uint64_t count = 60000;
    for (int upwards = 0; upwards < 2; upwards++) {
        struct process *process = process_create(1);
        require(process);
        map(process, pages_of(0, 1, 2, 0), 1);
        map(process, pages_of(0, count + 2, count + 3, 0), 1);
        uint64_t oldest = upwards ? 2 : count + 1;
        const struct mapping *place = NULL;
        size_t moves = 0;
        for (uint64_t i = 0; i < count; i++) {
            uint64_t page = upwards ? oldest + i : oldest - i;
            map(process, pages_of(1, page, page + 1, 0), 2);
            moves += process_find_mapping(process, oldest * PAGE) != place;
            place = process_find_mapping(process, oldest * PAGE);
        }
        assert_int_equal(process->mappings.count, count + 2);
        assert_true(moves < 100);
        process_destroy(process);
    }
}

static void a_loss_spoils_only_later_versions_of_the_mappings(void **state)
{
    (void)state;
    struct process *process = process_create(1);
    process_note_version(process, UINT32_MAX - 1);
    process_note_version(process, 2);
    /* A long wait ends, and brings an older version. */
    process_note_version(process, UINT32_MAX);
    assert_true(process_knows_mappings(process, 4));
    process->uncertain = true;
    process_note_version(process, 4);
    assert_true(process_knows_mappings(process, UINT32_MAX));
    assert_true(process_knows_mappings(process, 2));
    assert_false(process_knows_mappings(process, 3));
    assert_false(process_knows_mappings(process, 0));
    process_clear_mappings(process);
    assert_false(process_knows_mappings(process, 2));
    assert_false(process_knows_mappings(process, UINT32_MAX));
    process_destroy(process);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(mappings_agree_with_a_table_of_pages),
        cmocka_unit_test(only_other_code_outdates_the_kernels_table),
        cmocka_unit_test(what_proc_fills_in_is_known_only_from_its_reading),
        cmocka_unit_test(a_run_of_mappings_seldom_moves_the_others),
        cmocka_unit_test(a_loss_spoils_only_later_versions_of_the_mappings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
