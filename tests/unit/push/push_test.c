/* The queue of traces, and what a store's responses mean. */
#include "os/file.h"
#include "push/formats.h"
#include "push/queue.h"
#include "push/verdict.h"
#include "support/test.h"
#include "trace/writer.h"

/* Appends a whole trace with this much noise in it, and returns its size. */
static size_t put_trace(int fd, size_t noise)
{
    struct trace_writer *writer = NULL;
    require(trace_writer_create(write_to_fd, &fd, &writer) == 0);
    for (size_t i = 0; i < noise; i += sizeof(uint64_t)) {
        trace_writer_put(
            writer, &(struct trace_record){.type = TRACE_FRAME, .frame.offset = random_next()});
        if (random_below(4000) == 0)
            assert_int_equal(trace_writer_flush(writer, NULL, 0), 0);
    }
    assert_int_equal(trace_writer_flush(writer, NULL, 0), 0);
    assert_int_equal(trace_writer_close(writer, &(struct trace_totals){0}), 0);
    trace_writer_destroy(writer);
    return (size_t)lseek(fd, 0, SEEK_CUR);
}

static void traces_are_cut_apart_and_a_large_one_is_skipped(void **state)
{
    (void)state;
    AUTO_CLOSE int fd = file_from_memory("", 0);
    size_t ends[] = {put_trace(fd, 50000), put_trace(fd, 200000), put_trace(fd, 0)};
    lseek(fd, 0, SEEK_SET);
    struct push_item *item;
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        assert_int_equal(push_item_read(fd, ends[0], &item), i == 1 ? -EFBIG : 0);
        assert_int_equal(lseek(fd, 0, SEEK_CUR), ends[i]);
        assert_int_equal(item ? item->trace.size : 0, i == 1 ? 0 : ends[i] - (i ? ends[i - 1] : 0));
        push_item_destroy(item);
    }
    assert_int_equal(push_item_read(fd, ends[0], &item), 0);
    assert_null(item);

    for (size_t size = ends[0] - 1; size; size = random_below(size)) {
        require(ftruncate(fd, (off_t)size) == 0 && lseek(fd, 0, SEEK_SET) == 0);
        assert_int_equal(push_item_read(fd, ends[0], &item), -ENODATA);
        assert_null(item);
    }
}

static struct push_item *item_of(size_t size)
{
    struct push_item *item = calloc(1, sizeof(*item));
    require(item && buffer_extend(&item->trace, size));
    require(push_item_put_part(item, (struct push_part){0}) == 0);
    return item;
}

static void empty(struct push_queue *queue)
{
    while (queue->count)
        push_item_destroy(push_queue_take(queue, true));
    assert_int_equal(queue->bytes, 0);
    assert_null(push_queue_take(queue, true));
}

static void the_oldest_make_room(void **state)
{
    (void)state;
    struct push_queue queue = {.limit = 1000};
    for (size_t size = 301; size <= 303; size++)
        assert_int_equal(push_queue_put(&queue, item_of(size)), 0);
    struct push_item *tried = push_queue_take(&queue, false);
    assert_int_equal(tried->trace.size, 301);
    assert_int_equal(push_queue_put(&queue, tried), 0);
    assert_ptr_equal(push_queue_take(&queue, false), tried);
    assert_int_equal(push_queue_put(&queue, item_of(600)), 1);
    require(push_item_put_part(tried, (struct push_part){0}) == 0);
    assert_int_equal(push_queue_put(&queue, tried), 2);
    assert_int_equal(queue.bytes, 303 + 600);

    size_t dropped = 0;
    for (size_t i = 0; i < 2 * PUSH_QUEUE_MAX_COUNT; i++)
        dropped += push_queue_put(&queue, item_of(1));
    assert_int_equal(dropped, 2 + PUSH_QUEUE_MAX_COUNT);
    assert_int_equal(push_queue_count_parts(&queue), PUSH_QUEUE_MAX_COUNT);
    empty(&queue);
}

static void what_has_failed_comes_last_and_takes_turns(void **state)
{
    (void)state;
    struct push_queue queue = {.limit = 1000};
    for (size_t size = 1; size <= 3; size++)
        push_queue_put(&queue, item_of(size));
    for (uint64_t turn = 0; turn < 9; turn++) {
        struct push_item *item = push_queue_take(&queue, false);
        assert_int_equal(item != NULL, turn < 3);
        item = item ? item : push_queue_take(&queue, true);
        assert_int_equal(item->trace.size, turn % 3 + 1);
        item->parts.items[0].failed = true;
        item->tried_at = turn + 1;
        push_queue_put(&queue, item);
    }
    push_queue_put(&queue, item_of(4));
    struct push_item *item = push_queue_take(&queue, true);
    assert_int_equal(item->trace.size, 4);

    require(push_item_put_part(item, (struct push_part){.number = 1, .failed = true}) == 0);
    require(push_item_put_part(item, (struct push_part){.number = 2}) == 0);
    for (uint32_t turn = 0; turn < 3; turn++)
        assert_int_equal(push_item_take_part(item).number, (turn + 2) % 3);
    push_item_destroy(item);
    empty(&queue);
}

static void no_profile_is_too_old_when_it_ends(void **state)
{
    (void)state;
    assert_int_equal(push_profile_length(15 * NS_PER_SECOND), 15 * NS_PER_SECOND);
    assert_int_equal(push_profile_length(1800 * NS_PER_SECOND), 1800 * NS_PER_SECOND);
    assert_int_equal(push_profile_length(3600 * NS_PER_SECOND), 1800 * NS_PER_SECOND);
}

static enum push_verdict judge(enum push_format format, long code, const char *answer,
                               struct error *why)
{
    struct push_exchange exchange = {.code = code,
                                     .answer = {.data = (uint8_t *)answer, .size = strlen(answer)}};
    return push_judge(format, &exchange, why);
}

static void statuses_are_judged_by_each_protocol(void **state)
{
    (void)state;
    static const struct {
        long code;
        enum push_verdict pyroscope;
        enum push_verdict otlp;
    } cases[] = {
        {200, PUSH_TAKEN, PUSH_TAKEN},           {204, PUSH_TAKEN, PUSH_TAKEN},
        {302, PUSH_REFUSED, PUSH_REFUSED},       {400, PUSH_REFUSED, PUSH_REFUSED},
        {408, PUSH_TRY_LATER, PUSH_REFUSED},     {413, PUSH_TRY_SMALLER, PUSH_TRY_SMALLER},
        {429, PUSH_TRY_SLOWER, PUSH_TRY_SLOWER}, {500, PUSH_TRY_LATER, PUSH_REFUSED},
        {502, PUSH_TRY_LATER, PUSH_TRY_LATER},   {504, PUSH_TRY_LATER, PUSH_TRY_LATER},
        {0, PUSH_TRY_LATER, PUSH_TRY_LATER},     {422, PUSH_REFUSED, PUSH_REFUSED},
    };
    struct error why;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(judge(PUSH_PYROSCOPE, cases[i].code, "", &why), cases[i].pyroscope);
        assert_int_equal(judge(PUSH_OTLP, cases[i].code, "", &why), cases[i].otlp);
    }
    /* A google.rpc.Status, and a partial success that rejects nothing. */
    judge(PUSH_OTLP, 400, "\x08\x03\x12\x03odd", &why);
    assert_string_equal(why.text, "the server answered 400: odd");
    assert_int_equal(judge(PUSH_OTLP, 200, "\x0a\x05\x12\x03odd", &why), PUSH_TAKEN);
}

static void pyroscope_is_judged_by_its_words_but_not_by_labels(void **state)
{
    (void)state;
    static const struct {
        const char *answer;
        enum push_verdict verdict;
    } cases[] = {
        {"invalid_argument: decompressed size exceeds maximum allowed size of 9", PUSH_TRY_SMALLER},
        {"invalid_argument: '{a=\"b\"}' (max_profile_stacktrace_samples, ...)", PUSH_TRY_SMALLER},
        {"failed: resource_exhausted: push rate limit (4.0 MiB) exceeded", PUSH_TRY_SLOWER},
        {"failed: resource_exhausted: Maximum active series limit exceeded", PUSH_REFUSED},
        {"failed: unavailable: service is unavailable", PUSH_TRY_LATER},
        {"failed: unknown: too few replicas", PUSH_TRY_LATER},
        {"failed: unknown: series '{a=\"}' size exceeds\"}' has 31 label names", PUSH_REFUSED},
        {"invalid_argument: '{a=\"unavailable\"}' is outside of ingestion window", PUSH_TOO_OLD},
        {"invalid_argument: sample type contains -", PUSH_REFUSED},
    };
    struct error why;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(judge(PUSH_PYROSCOPE, 422, cases[i].answer, &why), cases[i].verdict);
        assert_int_equal(judge(PUSH_OTLP, 500, cases[i].answer, &why), cases[i].verdict);
    }
}

static void any_body_gives_one_line(void **state)
{
    (void)state;
    for (int round = 0; round < 5000; round++) {
        uint8_t answer[] = "\x0a\x0c\x08\x01\x12\x08'{too}' ugly";
        struct push_exchange exchange = {
            .code = round % 2 ? 200 : 400,
            .answer = {.data = answer, .size = 1 + random_below(sizeof(answer))}};
        random_damage(answer, exchange.answer.size);
        struct error why;
        push_judge(PUSH_OTLP, &exchange, &why);
        assert_memory_equal(why.text, "the server answered ", 20);
        assert_null(strpbrk(why.text, "\n\r\033"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(traces_are_cut_apart_and_a_large_one_is_skipped),
        cmocka_unit_test(the_oldest_make_room),
        cmocka_unit_test(what_has_failed_comes_last_and_takes_turns),
        cmocka_unit_test(no_profile_is_too_old_when_it_ends),
        cmocka_unit_test(statuses_are_judged_by_each_protocol),
        cmocka_unit_test(pyroscope_is_judged_by_its_words_but_not_by_labels),
        seeded_test(any_body_gives_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
