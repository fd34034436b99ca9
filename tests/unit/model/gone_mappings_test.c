/* Which mappings a reading of /proc shows to be gone, and when they are let go. */
#include "model/process.h"
#include "support/test.h"

#define PAGE 4096ull
#define MAPPED_AT 10
#define ASKED_AT 20
#define READ_AT 30

/* The first reference is the test's, so none is ever freed. */
static struct module program = {.references = 1, .inode = 1};
static struct module library = {.references = 1, .inode = 2};
static struct module generated = {.references = 1, .kind = MODULE_GENERATED};
static struct process *process;

static struct mapping pages(struct module *module, uint64_t first, uint64_t end)
{
    return (struct mapping){.start = first * PAGE, .end = end * PAGE, .module = module};
}

static void map(struct module *module, uint64_t first, uint64_t end, uint64_t time)
{
    struct mapping mapping = pages(module, first, end);
    require(process_map(process, &mapping, time) == 0);
}

static int start(void **state)
{
    (void)state;
    process = process_create(1);
    map(&program, 1, 2, MAPPED_AT);
    map(&library, 4, 8, MAPPED_AT);
    map(&generated, 10, 11, MAPPED_AT);
    return 0;
}

static int stop(void **state)
{
    (void)state;
    process_destroy(process);
    assert_true(program.references == 1 && library.references == 1 && generated.references == 1);
    return 0;
}

/* /proc shows the program, and `other` unless its module is NULL. */
static void read_proc(struct mapping other)
{
    struct mapping seen[] = {pages(&program, 1, 2), other};
    struct process_facts facts = {.asked_at = ASKED_AT,
                                  .read_at = READ_AT,
                                  .mappings = {seen, .count = other.module ? 2 : 1}};
    process_note_gone_mappings(process, &facts);
}

static void count_dropped(void *count, const struct mapping *mapping)
{
    assert_ptr_equal(mapping->module, &library);
    assert_true(library.references > 1);
    (*(size_t *)count)++;
}

static size_t drop(struct process *from, uint64_t time)
{
    size_t count = 0;
    process_drop_gone_mappings(from, time, count_dropped, &count);
    return count;
}

static void a_file_is_kept_for_samples_up_to_the_end_of_the_reading(void **state)
{
    (void)state;
    read_proc((struct mapping){0});
    assert_int_equal(drop(process, READ_AT), 0);
    assert_true(process->has_gone_mappings);
    assert_non_null(process_find_mapping(process, 4 * PAGE));

    assert_int_equal(drop(process, READ_AT + 1), 1);
    assert_false(process->has_gone_mappings);
    assert_null(process_find_mapping(process, 4 * PAGE));
    assert_int_equal(library.references, 1);
    assert_non_null(process_find_mapping(process, 1 * PAGE));
    /* It holds no file, and a JIT takes away and gives back the right to execute all the time. */
    assert_non_null(process_find_mapping(process, 10 * PAGE));
}

static void any_part_of_a_mapping_keeps_it(void **state)
{
    (void)state;
    read_proc(pages(&library, 3, 5));
    read_proc(pages(&library, 5, 6));
    read_proc(pages(&library, 7, 9));
    assert_false(process->has_gone_mappings);
    assert_int_equal(drop(process, UINT64_MAX), 0);
}

static void neither_another_file_there_nor_the_same_file_beside_keeps_it(void **state)
{
    (void)state;
    const struct mapping others[] = {pages(&program, 4, 8), pages(&library, 2, 4),
                                     pages(&library, 8, 9)};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        map(&library, 4, 8, MAPPED_AT);
        read_proc(others[i]);
        assert_int_equal(drop(process, UINT64_MAX), 1);
    }
}

static void a_mapping_newer_than_the_reading_is_not_gone(void **state)
{
    (void)state;
    map(&library, 4, 8, ASKED_AT + 1);
    read_proc((struct mapping){0});
    assert_int_equal(drop(process, UINT64_MAX), 0);
}

static void a_file_that_is_mapped_again_before_the_drop_stays(void **state)
{
    (void)state;
    read_proc((struct mapping){0});
    map(&library, 4, 8, READ_AT - 1);
    assert_int_equal(drop(process, UINT64_MAX), 0);
}

static void a_child_keeps_what_its_parent_unmaps(void **state)
{
    (void)state;
    read_proc((struct mapping){0});
    struct process *child = process_create(2);
    require(child && process_inherit(child, process) == 0);
    assert_int_equal(drop(process, UINT64_MAX), 1);
    assert_int_equal(drop(child, UINT64_MAX), 0);
    assert_int_equal(library.references, 2);
    process_destroy(child);
}

static void the_kernels_table_is_outdated_if_it_had_the_mapping(void **state)
{
    (void)state;
    for (int sampled = 0; sampled < 2; sampled++) {
        map(&library, 4, 8, MAPPED_AT);
        process_find_mapping(process, 4 * PAGE)->sampled = sampled;
        process->table.outdated = false;
        read_proc((struct mapping){0});
        assert_int_equal(drop(process, UINT64_MAX), 1);
        assert_int_equal(process->table.outdated, sampled);
    }
}

#define process_test(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(a_file_is_kept_for_samples_up_to_the_end_of_the_reading),
        process_test(any_part_of_a_mapping_keeps_it),
        process_test(neither_another_file_there_nor_the_same_file_beside_keeps_it),
        process_test(a_mapping_newer_than_the_reading_is_not_gone),
        process_test(a_file_that_is_mapped_again_before_the_drop_stays),
        process_test(a_child_keeps_what_its_parent_unmaps),
        process_test(the_kernels_table_is_outdated_if_it_had_the_mapping),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
