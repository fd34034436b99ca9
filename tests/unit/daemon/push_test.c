/* The queue of traces, and what a store's responses mean. */
#include "daemon/push_formats.h"
#include "os/file.h"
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
    return item;
}

static void the_oldest_make_room(void **state)
{
    (void)state;
    struct push_queue queue = {.limit = 1000};
    for (size_t size = 301; size <= 303; size++)
        assert_int_equal(push_queue_put(&queue, item_of(size), false), 0);
    struct push_item *tried = push_queue_take(&queue);
    assert_int_equal(tried->trace.size, 301);
    assert_int_equal(push_queue_put(&queue, tried, true), 0);
    assert_ptr_equal(push_queue_take(&queue), tried);
    assert_int_equal(push_queue_put(&queue, item_of(600), false), 1);
    assert_int_equal(push_queue_put(&queue, tried, true), 1);
    assert_int_equal(queue.bytes, 303 + 600);

    size_t dropped = 0;
    for (size_t i = 0; i < 2 * PUSH_QUEUE_MAX_COUNT; i++)
        dropped += push_queue_put(&queue, item_of(1), false);
    assert_int_equal(dropped, 2 + PUSH_QUEUE_MAX_COUNT);
    while (queue.count)
        push_item_destroy(push_queue_take(&queue));
    assert_int_equal(queue.bytes, 0);
    assert_null(push_queue_take(&queue));
}

static void statuses_are_judged_by_each_protocol(void **state)
{
    (void)state;
    static const struct {
        long code;
        enum push_verdict pyroscope;
        enum push_verdict otlp;
    } cases[] = {
        {200, PUSH_TAKEN, PUSH_TAKEN},         {204, PUSH_TAKEN, PUSH_TAKEN},
        {302, PUSH_REFUSED, PUSH_REFUSED},     {400, PUSH_REFUSED, PUSH_REFUSED},
        {408, PUSH_TRY_LATER, PUSH_REFUSED},   {413, PUSH_TRY_SMALLER, PUSH_TRY_SMALLER},
        {429, PUSH_TRY_LATER, PUSH_TRY_LATER}, {500, PUSH_TRY_LATER, PUSH_REFUSED},
        {502, PUSH_TRY_LATER, PUSH_TRY_LATER}, {504, PUSH_TRY_LATER, PUSH_TRY_LATER},
    };
    struct error why;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct push_response response = {.code = cases[i].code};
        assert_int_equal(push_judge(PUSH_PYROSCOPE, &response, &why), cases[i].pyroscope);
        assert_int_equal(push_judge(PUSH_OTLP, &response, &why), cases[i].otlp);
    }
    /* A google.rpc.Status, and a partial success that rejects nothing. */
    struct push_response status = {.code = 400, .size = 7, .body = "\x08\x03\x12\x03odd"};
    push_judge(PUSH_OTLP, &status, &why);
    assert_string_equal(why.text, "the server answered 400: odd");
    struct push_response hint = {.code = 200, .size = 7, .body = "\x0a\x05\x12\x03odd"};
    assert_int_equal(push_judge(PUSH_OTLP, &hint, &why), PUSH_TAKEN);
}

static void any_body_gives_one_line(void **state)
{
    (void)state;
    for (int round = 0; round < 5000; round++) {
        struct push_response response = {.code = round % 2 ? 200 : 400,
                                         .size = 1 + random_below(20),
                                         .body = "\x0a\x0c\x08\x01\x12\x08too ugly"};
        random_damage((uint8_t *)response.body, response.size);
        struct error why;
        push_judge(PUSH_OTLP, &response, &why);
        assert_memory_equal(why.text, "the server answered ", 20);
        assert_null(strpbrk(why.text, "\n\r\033"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(traces_are_cut_apart_and_a_large_one_is_skipped),
        cmocka_unit_test(the_oldest_make_room),
        cmocka_unit_test(statuses_are_judged_by_each_protocol),
        seeded_test(any_body_gives_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
