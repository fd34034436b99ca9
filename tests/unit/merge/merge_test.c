#include <pthread.h>

#include "merge/merge.h"
#include "support/test.h"

#define SOURCES 5
#define RECORDS 3000
#define JITTER 20
#define THREAD_RECORDS 50000

struct item {
    uint64_t time;
    uint32_t source;
    uint32_t serial;
};

static struct budget budget;
static uint64_t watermarks[SOURCES];

static struct merge *create(size_t sources, size_t limit, size_t guaranteed, size_t cap)
{
    budget = (struct budget){.limit = limit};
    for (size_t i = 0; i < SOURCES; i++)
        watermarks[i] = i < sources ? 0 : MERGE_IDLE;
    struct merge *merge = NULL;
    require(merge_create(&(struct merge_options){sources, &budget, guaranteed, cap}, &merge) == 0);
    return merge;
}

static void destroy(struct merge *merge)
{
    merge_destroy(merge);
    assert_int_equal(budget.used, 0);
}

static void publish(struct merge *merge, size_t source, uint64_t watermark)
{
    watermarks[source] = watermark;
    merge_publish(merge_source(merge, source), watermark);
}

static uint64_t lowest_watermark(void)
{
    uint64_t lowest = MERGE_IDLE;
    for (size_t i = 0; i < SOURCES; i++)
        lowest = MIN(lowest, watermarks[i]);
    return lowest;
}

static size_t padding(const struct item *item)
{
    return item->serial % 499 ? item->serial % 37 : 100000;
}

static void push(struct merge *merge, struct item item)
{
    struct item *space =
        merge_push(merge_source(merge, item.source), item.time, sizeof(item) + padding(&item));
    require(space);
    *space = item;
    memset(space + 1, (int)item.serial, padding(&item));
}

static int compare_items(const void *left, const void *right)
{
    const struct item *a = left;
    const struct item *b = right;
    int order = COMPARE(a->time, b->time);
    order = order ? order : COMPARE(a->source, b->source);
    return order ? order : COMPARE(a->serial, b->serial);
}

static size_t drain(struct merge *merge, struct item *out, size_t count)
{
    merge_collect(merge, false);
    for (struct merge_record record; merge_next(merge, &record);) {
        const struct item *item = record.data;
        require(count < RECORDS);
        assert_true(record.time == item->time && record.source == item->source && !record.late);
        assert_true(record.time <= lowest_watermark());
        assert_int_equal(record.size, sizeof(*item) + padding(item));
        if (padding(item))
            assert_int_equal(((uint8_t *)record.data)[record.size - 1], item->serial & 0xff);
        out[count++] = *item;
    }
    return count;
}

static void check_order(const struct item *items)
{
    struct item last[SOURCES] = {0};
    for (size_t i = 0; i < RECORDS; i++) {
        assert_true(i == 0 || items[i - 1].time <= items[i].time);
        assert_true(compare_items(&last[items[i].source], &items[i]) < 0);
        last[items[i].source] = items[i];
    }
}

static void nearly_sorted_sources_come_out_as_a_sort_gives_them(void **state)
{
    (void)state;
    static struct item in[RECORDS];
    static struct item out[RECORDS];
    for (int round = 0; round < 30; round++) {
        struct merge *merge = create(SOURCES, SIZE_MAX, 0, SIZE_MAX);
        bool idle[SOURCES] = {0};
        uint64_t now = 100;
        size_t count = 0;
        for (uint32_t serial = 0; serial < RECORDS; serial++) {
            uint32_t index = (uint32_t)random_below(SOURCES);
            now += random_below(3);
            if (idle[index])
                publish(merge, index, 0);
            in[serial] = (struct item){now + random_below(JITTER), index, serial};
            push(merge, in[serial]);
            /* Source 0 is never idle, as the clock must hold back what is stamped ahead of it. */
            idle[index] = index > 0 && random_below(20) == 0;
            if (idle[index] || random_below(5) == 0)
                publish(merge, index, idle[index] ? MERGE_IDLE : now - 1);
            if (random_below(50))
                continue;
            count = drain(merge, out, count);
            size_t due = 0;
            for (size_t i = 0; i <= serial; i++)
                due += in[i].time <= lowest_watermark();
            assert_true(count >= due);
        }
        for (size_t i = 0; i < SOURCES; i++)
            publish(merge, i, MERGE_IDLE);
        assert_int_equal(drain(merge, out, count), RECORDS);
        assert_int_equal(budget.used, 0);
        check_order(out);
        qsort(in, RECORDS, sizeof(*in), compare_items);
        qsort(out, RECORDS, sizeof(*out), compare_items);
        assert_memory_equal(in, out, sizeof(in));
        destroy(merge);
    }
}

static void only_a_source_that_is_not_idle_holds_records_back(void **state)
{
    (void)state;
    struct merge *merge = create(2, SIZE_MAX, 0, SIZE_MAX);
    struct item out[2] = {0};
    push(merge, (struct item){10, 0, 1});
    push(merge, (struct item){30, 0, 2});
    publish(merge, 0, 20);
    assert_int_equal(drain(merge, out, 0), 0);
    publish(merge, 1, MERGE_IDLE);
    assert_int_equal(drain(merge, out, 0), 1);
    assert_int_equal(out[0].time, 10);
    push(merge, (struct item){40, 0, 3});
    destroy(merge);
}

static void a_late_record_is_kept_and_flagged(void **state)
{
    (void)state;
    struct merge *merge = create(1, SIZE_MAX, 0, SIZE_MAX);
    static const uint64_t cases[][3] = {{50, 50, 0}, {43, 50, 7}, {50, 50, 0}, {60, 60, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        push(merge, (struct item){cases[i][0], 0, 1});
        publish(merge, 0, 100);
        merge_collect(merge, false);
        struct merge_record record;
        require(merge_next(merge, &record));
        assert_int_equal(record.time, cases[i][1]);
        assert_int_equal(record.late, cases[i][2]);
    }
    destroy(merge);
}

/* Returns the bytes that the source was charged. */
static size_t fill(struct merge *merge, size_t index)
{
    size_t before = budget.used;
    while (merge_push(merge_source(merge, index), 1, 48))
        continue;
    publish(merge, index, MERGE_IDLE);
    return budget.used - before;
}

static void room_follows_the_cap_the_budget_and_the_guarantee(void **state)
{
    (void)state;
    struct merge *merge = create(4, 8192, 1024, 4096);
    for (int round = 0; round < 2; round++) {
        assert_non_null(merge_push_always(merge_source(merge, 0), 1, 48));
        assert_int_equal(fill(merge, 0), 4096 - 64);
        /* Each leaves as much as it takes, until that is less than its guarantee. */
        assert_int_equal(fill(merge, 1), 2048);
        assert_int_equal(fill(merge, 2), 1024);
        assert_int_equal(fill(merge, 3), 1024);
        assert_non_null(merge_push_always(merge_source(merge, 0), 1, 48));
        publish(merge, 0, MERGE_IDLE);
        merge_collect(merge, false);
        size_t count = 0;
        for (struct merge_record record; merge_next(merge, &record);)
            count++;
        assert_int_equal(count, (4096 + 2048 + 1024 + 1024) / 64 + 1);
        assert_int_equal(budget.used, 0);
    }
    destroy(merge);
}

static void the_cap_binds_a_larger_guarantee(void **state)
{
    (void)state;
    struct merge *merge = create(1, SIZE_MAX, 4096, 1024);
    assert_int_equal(fill(merge, 0), 1024);
    destroy(merge);
}

static void it_is_empty_only_once_every_record_is_taken(void **state)
{
    (void)state;
    struct merge *merge = create(2, SIZE_MAX, 4096, 4096);
    struct merge_record record;
    assert_true(merge_is_empty(merge));
    require(merge_push(merge_source(merge, 1), 10, 8));
    assert_false(merge_is_empty(merge));
    merge_publish(merge_source(merge, 1), MERGE_IDLE);
    merge_collect(merge, false);
    assert_false(merge_next(merge, &record));
    assert_false(merge_is_empty(merge));
    merge_publish(merge_source(merge, 0), MERGE_IDLE);
    merge_collect(merge, false);
    assert_true(merge_next(merge, &record));
    assert_false(merge_next(merge, &record));
    assert_true(merge_is_empty(merge));
    destroy(merge);
}

struct producer {
    pthread_t thread;
    struct merge *merge;
    uint64_t index;
    atomic_bool done;
};

static void *produce(void *context)
{
    struct producer *producer = context;
    struct merge_source *source = merge_source(producer->merge, producer->index);
    for (uint64_t i = 0; i < THREAD_RECORDS;) {
        uint64_t time = 1 + 2 * i + producer->index;
        uint64_t *space = merge_push(source, time, sizeof(time));
        if (space) {
            *space = time;
            i++;
        }
        if (!space || i % 100 == 0) {
            merge_publish(source, time - 1);
            merge_wake(producer->merge);
        }
        if (!space)
            usleep(100);
    }
    merge_publish(source, MERGE_IDLE);
    producer->done = true;
    merge_wake(producer->merge);
    return NULL;
}

static void threads_lose_nothing_in_a_small_budget(void **state)
{
    (void)state;
    struct merge *merge = create(2, 65536, 16384, 65536);
    struct producer producers[] = {{.merge = merge}, {.merge = merge, .index = 1}};
    for (size_t i = 0; i < COUNT_OF(producers); i++)
        require(pthread_create(&producers[i].thread, NULL, produce, &producers[i]) == 0);
    uint64_t count = 0;
    uint64_t wrong = 0;
    for (bool done = false; !done;) {
        done = producers[0].done && producers[1].done;
        merge_collect(merge, !done);
        for (struct merge_record record; merge_next(merge, &record);) {
            count++;
            wrong += record.time != count || record.late || *(uint64_t *)record.data != count;
        }
    }
    for (size_t i = 0; i < COUNT_OF(producers); i++)
        pthread_join(producers[i].thread, NULL);
    assert_int_equal(wrong, 0);
    assert_int_equal(count, 2 * THREAD_RECORDS);
    destroy(merge);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(nearly_sorted_sources_come_out_as_a_sort_gives_them),
        cmocka_unit_test(only_a_source_that_is_not_idle_holds_records_back),
        cmocka_unit_test(a_late_record_is_kept_and_flagged),
        cmocka_unit_test(room_follows_the_cap_the_budget_and_the_guarantee),
        cmocka_unit_test(the_cap_binds_a_larger_guarantee),
        cmocka_unit_test(it_is_empty_only_once_every_record_is_taken),
        cmocka_unit_test(threads_lose_nothing_in_a_small_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
