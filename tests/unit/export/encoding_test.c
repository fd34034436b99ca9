#include "export/gzip.h"
#include "export/protobuf.h"

#include "base/cursor.h"
#include "support/test.h"

static void each_kind_of_field_has_its_wire_format(void **state)
{
    (void)state;
    CLEANUP(buffer_deinit) struct buffer out = {0};
    protobuf_text(&out, 2, "testing");
    size_t inner = protobuf_begin(&out, 3);
    protobuf_number(&out, 1, 150);
    protobuf_end(&out, inner);
    protobuf_number(&out, 1, (uint64_t)-2);
    protobuf_fixed64(&out, 47, 0x0102);
    static const char expected[] = "\x12\x07testing"
                                   "\x1a\x03\x08\x96\x01"
                                   "\x08\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01"
                                   "\xf9\x02\x02\x01\0\0\0\0\0\0";
    assert_int_equal(out.size, sizeof(expected) - 1);
    assert_memory_equal(out.data, expected, out.size);
}

static void put_random(struct buffer *out, size_t size)
{
    for (size_t i = 0; i < size; i++)
        buffer_put_fixed(out, random_next(), 1);
}

static void nested_lengths_hold_where_they_need_another_byte(void **state)
{
    (void)state;
    static const size_t sizes[] = {0, 1, 125, 126, 127, 128, 16380, 16381, 16383, 16384};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        CLEANUP(buffer_deinit) struct buffer contents = {0};
        CLEANUP(buffer_deinit) struct buffer out = {0};
        put_random(&contents, sizes[i]);
        size_t outer = protobuf_begin(&out, 1);
        size_t inner = protobuf_begin(&out, 2);
        buffer_put(&out, contents.data, contents.size);
        protobuf_end(&out, inner);
        protobuf_end(&out, outer);

        struct cursor in = cursor_over(out.data, out.size);
        for (unsigned field = 1; field <= 2; field++) {
            assert_int_equal(cursor_uleb(&in), field << 3 | 2);
            uint64_t length = cursor_uleb(&in);
            assert_int_equal(length, cursor_left(&in));
        }
        assert_int_equal(cursor_left(&in), sizes[i]);
        assert_memory_equal(in.at, contents.data, sizes[i]);
    }
}

static void gunzip_reads_what_was_written_in_pieces(void **state)
{
    (void)state;
    CLEANUP(buffer_deinit) struct buffer whole = {0};
    AUTO_FCLOSE FILE *file = fopen(scratch_path("pieces.gz").text, "w");
    require(file);
    CLEANUP(gzip_deinit) struct gzip gzip = {.out = file};
    for (int piece = 0; piece < 12; piece++) {
        size_t start = whole.size;
        put_random(&whole, 1 + random_below(piece % 2 ? 200000 : 100));
        buffer_put(&gzip.pending, whole.data + start, whole.size - start);
        gzip_drain(&gzip);
    }
    assert_int_equal(gzip_finish(&gzip), 0);
    assert_int_equal(fflush(file), 0);
    scratch_write("whole", whole.data, whole.size);
    scratch_run("gzip -d pieces.gz && cmp pieces whole");
}

static void a_failed_allocation_is_reported_at_the_end(void **state)
{
    (void)state;
    CLEANUP(gzip_deinit) struct gzip gzip = {.out = stdout};
    size_t mark = protobuf_begin(&gzip.pending, 1);
    assert_null(buffer_extend(&gzip.pending, SIZE_MAX));
    protobuf_end(&gzip.pending, mark);
    assert_int_equal(gzip_finish(&gzip), -ENOMEM);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_of_field_has_its_wire_format),
        seeded_test(nested_lengths_hold_where_they_need_another_byte),
        seeded_test(gunzip_reads_what_was_written_in_pieces),
        cmocka_unit_test(a_failed_allocation_is_reported_at_the_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
