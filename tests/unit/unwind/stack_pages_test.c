/* Pages are kept within their share, and a paged copy reads what they hold or says why not. */
#include "unwind/stack_pages.h"

#include "base/shares.h"
#include "base/text.h"
#include "support/test.h"
#include "unwind/frame.h"

#define MEMORY (48 * MIB)
#define FIRST_PAGE 0x7000u

static struct budget budget;
static struct stack_pages pages;

static int start(void **state)
{
    (void)state;
    budget = (struct budget){.limit = MEMORY};
    pages = (struct stack_pages){.budget = &budget};
    return 0;
}

static int stop(void **state)
{
    (void)state;
    stack_pages_deinit(&pages);
    return budget.used != 0;
}

/* Each of the page's bytes is the low byte of its key. */
static void put(uint64_t key)
{
    struct rs_stack_page page = {.key = key};
    memset(page.words, (uint8_t)key, sizeof(page.words));
    stack_pages_put(&pages, &page);
}

static void a_page_lasts_while_it_is_used_or_sent_again(void **state)
{
    (void)state;
    for (uint64_t key = 1; key <= 3; key++)
        put(key);
    stack_pages_age(&pages);
    assert_non_null(stack_pages_get(&pages, 1));
    put(2);
    stack_pages_age(&pages);
    assert_int_equal(stack_pages_get(&pages, 1)[RS_COPY_PAGE - 1], 1);
    assert_int_equal(stack_pages_get(&pages, 2)[0], 2);
    assert_null(stack_pages_get(&pages, 3));
    stack_pages_age(&pages);
    stack_pages_age(&pages);
    assert_int_equal(budget.used, 0);
}

/* Key 1 stands for a page of outer frames, which every stack needs. */
static void flood(size_t limit)
{
    for (uint64_t key = 2; key < 5000; key++) {
        put(key);
        /* A map may grow after the room for a page was made. */
        assert_true(pages.charged <= limit + limit / 100);
        assert_non_null(stack_pages_get(&pages, 1));
    }
    assert_true(pages.charged >= limit / 3);
}

static void a_flood_stays_within_the_allowance_and_spares_the_pages_in_use(void **state)
{
    (void)state;
    put(1);
    flood(share_cap(MEMORY, SHARE_STACK_PAGES));
    budget_force(&budget, MEMORY);
    put(UINT64_MAX);
    assert_true(pages.charged <= share_of(MEMORY, SHARE_STACK_PAGES));
    put(1);
    flood(share_of(MEMORY, SHARE_STACK_PAGES));
    budget_return(&budget, MEMORY);
}

/* Reads from a copy of pages 1, 2, unreadable, never sent and 5. Gives the word or the fault. */
static uint64_t read_at(unsigned page, int offset)
{
    const uint64_t keys[] = {1, 2, RS_NO_PAGE, 4, 5};
    struct paged_copy paged = {
        {.start = FIRST_PAGE + 16, .size = 4 * RS_COPY_PAGE, .readable = RS_COPY_PAGED},
        keys,
        &pages};
    struct frame frame = {.copy = &paged.copy};
    uint64_t word;
    uint64_t address = FIRST_PAGE + page * RS_COPY_PAGE + (uint64_t)offset;
    return frame_read(&frame, address, sizeof(word), &word) ? word : frame.fault;
}

static void a_copy_reads_across_pages_and_stops_at_those_that_it_lacks(void **state)
{
    (void)state;
    put(1);
    put(2);
    put(5);
    assert_int_equal(read_at(0, 8), RS_STOP_COPY_ENDED);
    assert_int_equal(read_at(0, 16), 0x0101010101010101);
    assert_int_equal(read_at(1, -3), 0x0202020202010101);
    assert_int_equal(read_at(2, -3), RS_STOP_UNREADABLE);
    assert_int_equal(read_at(3, 0), RS_STOP_COPY_ENDED);
    assert_int_equal(read_at(4, 8), 0x0505050505050505);
    assert_int_equal(read_at(4, 9), RS_STOP_COPY_ENDED);
}

#define pages_test(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        pages_test(a_page_lasts_while_it_is_used_or_sent_again),
        pages_test(a_flood_stays_within_the_allowance_and_spares_the_pages_in_use),
        pages_test(a_copy_reads_across_pages_and_stops_at_those_that_it_lacks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
