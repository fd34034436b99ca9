#include "engine/memory_plan.h"

#include <errno.h>

#include "base/text.h"
#include "support/test.h"

static struct cpus online;
static unsigned absent; /* CPUs that may come later */

static int choose(struct memory_plan *memory_plan, unsigned cpu_count, size_t memory)
{
    online = (struct cpus){0};
    for (unsigned cpu = 0; cpu < cpu_count; cpu++)
        cpus_add(&online, cpu);
    struct error error;
    return memory_plan_choose(memory_plan,
                              &(struct engine_options){.memory = memory, .has_thread_maps = true},
                              &online, cpu_count + absent, &error);
}

static void expect_a_copy_to_fit(const struct kernel_options *sizes)
{
    size_t record = RS_MAX_RECORD - (size_t)(RS_COPY_PAGES - sizes->copy_pages) * RS_COPY_PAGE;
    assert_true(record < sizes->ring_size);
    assert_true(sizes->copy_pages >= 4);
}

/* The daemon's budget in a container is at least half of the limit. */
static void a_sidecar_of_64_mib_fits_192_cpus(void **state)
{
    (void)state;
    for (size_t memory = 32 * MIB; memory <= 64 * MIB; memory += MIB) {
        struct memory_plan memory_plan;
        assert_int_equal(choose(&memory_plan, 192, memory), 0);
        assert_true(memory_plan.bytes <= memory / 4 * 3);
        assert_true(memory_plan.kernel.shared_scratches >= 12);
        expect_a_copy_to_fit(&memory_plan.kernel);
    }
}

static void the_default_budget_fits_up_to_1024_cpus(void **state)
{
    (void)state;
    for (unsigned count = 1; count <= 1024; count++) {
        struct memory_plan memory_plan;
        assert_int_equal(choose(&memory_plan, count, ENGINE_DEFAULT_MEMORY), 0);
        assert_int_equal(memory_plan.kernel.cpu_count, count);
        expect_a_copy_to_fit(&memory_plan.kernel);
        if (count <= 128)
            assert_true(memory_plan.kernel.copy_pages == RS_COPY_PAGES &&
                        !memory_plan.kernel.shared_scratches);
    }
}

static void paged_copies_reach_as_far_as_the_rings_and_the_budget_bear(void **state)
{
    (void)state;
    struct memory_plan memory_plan;
    assert_int_equal(choose(&memory_plan, 32, ENGINE_DEFAULT_MEMORY), 0);
    assert_int_equal(memory_plan.kernel.paged_copy_pages, 4 * MIB / RS_COPY_PAGE);
    assert_int_equal(choose(&memory_plan, 2, 32 * MIB), 0);
    assert_int_equal(memory_plan.kernel.paged_copy_pages, MIB / RS_COPY_PAGE);
    assert_int_equal(choose(&memory_plan, 192, 32 * MIB), 0);
    assert_int_equal(memory_plan.kernel.paged_copy_pages, 64 * KIB / RS_COPY_PAGE);
}

static void too_many_cpus_for_the_budget_are_refused(void **state)
{
    (void)state;
    struct memory_plan memory_plan;
    assert_int_equal(choose(&memory_plan, 1024, 16 * MIB), -EINVAL);
}

static void tables_give_way_to_rings_that_were_asked_for(void **state)
{
    (void)state;
    struct memory_plan usual;
    struct memory_plan large;
    struct error error;
    assert_int_equal(choose(&usual, 2, 32 * MIB), 0);
    struct engine_options options = {
        .memory = 32 * MIB, .ring_size = 8 * MIB, .has_thread_maps = true};
    assert_int_equal(memory_plan_choose(&large, &options, &online, 4, &error), 0);
    assert_int_equal(large.kernel.ring_size, 8 * MIB);
    assert_true(large.kernel.rows < usual.kernel.rows);
}

static void cpus_that_may_never_come_take_little(void **state)
{
    (void)state;
    struct memory_plan alone;
    struct memory_plan among_many;
    assert_int_equal(choose(&alone, 2, ENGINE_DEFAULT_MEMORY), 0);
    absent = 238;
    int status = choose(&among_many, 2, ENGINE_DEFAULT_MEMORY);
    absent = 0;
    assert_int_equal(status, 0);
    assert_int_equal(among_many.kernel.cpu_count, 240);
    assert_int_equal(among_many.kernel.private_cpus, 2);
    assert_true(among_many.kernel.shared_scratches > 0);
    assert_int_equal(among_many.kernel.ring_size, alone.kernel.ring_size);
    assert_true(among_many.bytes < alone.bytes + 3 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sidecar_of_64_mib_fits_192_cpus),
        cmocka_unit_test(the_default_budget_fits_up_to_1024_cpus),
        cmocka_unit_test(cpus_that_may_never_come_take_little),
        cmocka_unit_test(paged_copies_reach_as_far_as_the_rings_and_the_budget_bear),
        cmocka_unit_test(tables_give_way_to_rings_that_were_asked_for),
        cmocka_unit_test(too_many_cpus_for_the_budget_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
