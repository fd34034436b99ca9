/* Goroutines, labels and growing stacks, in a process that the test builds. */
#include "support/test.h"

#include "runtimes/go/process.h"

#define LABELS "a=a longer one\nb=2\nc=\n"
#define GROWING "inner outer goexit "
#define FIRST "1 [select] gopark inner outer goexit "
#define THIRD "3 [runnable] asyncPreempt inner goexit ;"
#define LISTED FIRST LABELS ";" THIRD "4 [running] " LABELS "!;"

static struct buffer text;

static const char *read_thread(void)
{
    process_read_thread(&text);
    return buffer_text(&text);
}

static uint64_t id_of_labels(uint64_t g, const char *const texts[6])
{
    give_labels(g, texts);
    const struct buffer *words = &process_read_thread(&text)->words;
    return ((const uint64_t *)words->data)[words->size / sizeof(uint64_t) - 1];
}

static void lists_the_living_with_reasons_and_labels(void **state __attribute__((unused)))
{
    for (int is_map = 0; is_map < 2; is_map++) {
        process_build(is_map);
        assert_string_equal(process_list(&text, SIZE_MAX), LISTED);
    }
}

static void a_full_list_says_that_it_is_cut(void **state __attribute__((unused)))
{
    process_build(false);
    assert_string_equal(process_list(&text, 100), FIRST LABELS ";cut");
}

static void a_goroutine_yet_to_run_is_in_its_function(void **state __attribute__((unused)))
{
    process_begin(false);
    uint64_t g = add_goroutine(NEW_G(GOEXIT, INNER), G_RUNNABLE, 0);
    const struct rs_go *go = &process.facts.layout;
    store_word(g + go->g_pc, process.code + (uint64_t)INNER * FUNCTION_SIZE);
    store_word(g + go->g_sp, word_at(g + go->g_sp) + FRAME_DEPTH);
    store_word(g + go->g_lr, pc_in(GOEXIT));
    assert_string_equal(process_list(&text, SIZE_MAX), "1 [runnable] inner goexit ;");
}

static void a_stack_is_not_read_beyond_its_end(void **state __attribute__((unused)))
{
    process_begin(false);
    uint64_t g = add_goroutine(NEW_G(GOEXIT, OUTER, GOPARK), G_WAITING, 77);
    store_word(g + RS_GO_STACK_END, word_at(g + process.facts.layout.g_sp) + FRAME_DEPTH);
    assert_non_null(strstr(process_list(&text, SIZE_MAX), "1 [waiting] gopark "));
    assert_null(strstr(buffer_text(&text), "goexit"));
    assert_non_null(strstr(buffer_text(&text), "!;"));
}

static void a_growing_stack_has_its_goroutine(void **state __attribute__((unused)))
{
    uint64_t g = process_build(false);
    const struct thread_reading *reading = process_read_thread(&text);
    assert_string_equal(buffer_text(&text), GROWING LABELS);
    assert_int_equal(reading->other.sp, word_at(g + process.facts.layout.g_sp));
}

static void a_goroutine_taken_up_after_preemption_is_no_caller(void **state __attribute__((unused)))
{
    process_begin(false);
    begin_growing(NEW_G(MORESTACK, NEWSTACK, SCHEDULE, OUTER));
    assert_string_equal(read_thread(), "");
}

static void labels_are_known_by_their_texts_in_any_order(void **state __attribute__((unused)))
{
    for (int is_map = 0; is_map < 2; is_map++) {
        uint64_t g = process_build(is_map);
        uint64_t id = id_of_labels(g, (const char *[]){"a", "1", "b", "2", "c", "3"});
        assert_int_equal(id, id_of_labels(g, (const char *[]){"c", "3", "a", "1", "b", "2"}));
        assert_int_not_equal(id, id_of_labels(g, (const char *[]){"a", "2", "b", "1", "c", "3"}));
        assert_int_not_equal(id, id_of_labels(g, (const char *[]){"1", "a", "b", "2", "c", "3"}));
    }
}

static bool has_all_labels_or_none(const char *found)
{
    const char *first = strchr(found, '=');
    return !first || strncmp(first - 1, LABELS, strlen(LABELS)) == 0;
}

static void a_failed_read_gives_nothing_false(void **state __attribute__((unused)))
{
    for (int is_map = 0; is_map < 2; is_map++) {
        process_build(is_map);
        read_thread();
        for (size_t failing = played_memory.reads; failing > 0; failing--) {
            played_memory.failing = failing;
            const char *found = read_thread();
            assert_true(has_all_labels_or_none(found));
            assert_true(!strstr(found, "inner") || strstr(found, GROWING) || strchr(found, '!'));
        }
        played_memory.failing = 0;
        process_list(&text, SIZE_MAX);
        for (size_t failing = played_memory.reads; failing > 0; failing--) {
            played_memory.failing = failing;
            const char *found = process_list(&text, SIZE_MAX);
            assert_true(has_all_labels_or_none(found));
            assert_true(strstr(found, THIRD) || strstr(found, "asyncPreempt !") ||
                        strstr(found, "cut"));
            assert_true(strstr(found, "4 [running]") || strstr(found, "cut"));
        }
    }
}

static void empty_cells_may_lie_in_an_absent_page(void **state __attribute__((unused)))
{
    /* The last label ends with the first cell of the second bucket. */
    const uint64_t needed = GO_BUCKET_SIZE + GO_BUCKET_VALUES + GO_STRING_SIZE;
    for (uint64_t present = 0; present < 2ull * GO_BUCKET_SIZE; present += 8) {
        uint64_t g = process_build(true);
        uint64_t map = word_at(word_at(g + process.facts.layout.g_labels));
        uint64_t room = played_allocate(3ull * RS_COPY_PAGE);
        uint64_t page = (room / RS_COPY_PAGE + 2) * RS_COPY_PAGE;
        uint64_t buckets = page - present;
        store_word(map + GO_MAP_BUCKETS, buckets);
        store_cell(buckets + GO_BUCKET_SIZE, 0, 200, (const char *[]){"b", "2"});
        store_cell(buckets, 0, 200, (const char *[]){"c", ""});
        played_memory.absent = page;
        const char *found = read_thread();
        assert_true(present >= needed ? strstr(found, LABELS) != NULL : !strchr(found, '='));
    }
}

static void damage_keeps_within_bounds(void **state __attribute__((unused)))
{
    for (int round = 0; round < 500; round++) {
        process_build(round % 2);
        for (int spot = 0; spot < 30; spot++)
            random_damage(played_memory.bytes, played_memory.used);
        read_thread();
        process_list(&text, 1 << 16);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_the_living_with_reasons_and_labels),
        cmocka_unit_test(a_full_list_says_that_it_is_cut),
        cmocka_unit_test(a_goroutine_yet_to_run_is_in_its_function),
        cmocka_unit_test(a_stack_is_not_read_beyond_its_end),
        cmocka_unit_test(a_growing_stack_has_its_goroutine),
        cmocka_unit_test(a_goroutine_taken_up_after_preemption_is_no_caller),
        cmocka_unit_test(labels_are_known_by_their_texts_in_any_order),
        cmocka_unit_test(a_failed_read_gives_nothing_false),
        cmocka_unit_test(empty_cells_may_lie_in_an_absent_page),
        seeded_test(damage_keeps_within_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
