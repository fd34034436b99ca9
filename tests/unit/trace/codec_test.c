#include "support/test.h"
#include "trace/codec.h"

static struct trace_record random_record(unsigned type)
{
    static uint8_t pool[400];
    for (size_t i = 0; i < sizeof(pool); i += 7)
        pool[i] = (uint8_t)random_below(256);
    const struct trace_schema *schema = trace_schema(type);
    struct trace_record record = {.type = type};
    for (size_t i = 0; i < schema->field_count; i++) {
        const struct trace_field *field = &schema->fields[i];
        if (TRACE_KIND_IS_NUMBER(field->kind))
            *trace_number_field(&record, field) = random_wide();
        else
            *trace_bytes_field(&record, field) = (struct trace_bytes){pool + i, random_below(300)};
    }
    return record;
}

/* Fields from `present` on must be empty. */
static void check_fields(const struct trace_record *got, const struct trace_record *put,
                         size_t present)
{
    const struct trace_schema *schema = trace_schema(put->type);
    assert_true(got->type == put->type && got->time == put->time && got->late == put->late);
    for (size_t i = 0; i < schema->field_count; i++) {
        const struct trace_field *field = &schema->fields[i];
        if (TRACE_KIND_IS_NUMBER(field->kind)) {
            assert_int_equal(*trace_number_field(got, field),
                             i < present ? *trace_number_field(put, field) : 0);
            continue;
        }
        const struct trace_bytes *bytes = trace_bytes_field(got, field);
        assert_int_equal(bytes->size, i < present ? trace_bytes_field(put, field)->size : 0);
        assert_memory_equal(bytes->data, trace_bytes_field(put, field)->data, bytes->size);
    }
}

static void every_type_round_trips_and_no_part_of_one_decodes(void **state)
{
    (void)state;
    uint64_t write_clock = 0;
    uint64_t read_clock = 0;
    for (unsigned i = 0; i < 100 * TRACE_TYPE_LIMIT; i++) {
        if (!trace_schema(i % TRACE_TYPE_LIMIT))
            continue;
        struct trace_record put = random_record(i % TRACE_TYPE_LIMIT);
        put.time = random_below(3) ? write_clock + (random_wide() >> 24) : 0;
        put.late = random_below(3) ? 0 : random_wide();
        CLEANUP(buffer_deinit) struct buffer bytes = {0};
        trace_encode_record(&bytes, &put, &write_clock);
        struct trace_record got;
        struct cursor in = cursor_over(bytes.data, bytes.size);
        require(trace_decode_record(&in, &got, &read_clock) == 1);
        assert_int_equal(cursor_left(&in), 0);
        check_fields(&got, &put, SIZE_MAX);
        in = cursor_over(bytes.data, random_below(bytes.size));
        assert_int_equal(trace_decode_record(&in, &got, &(uint64_t){0}), -EBADMSG);
    }
}

/* As a release would write it whose type has `count` fields. */
static void encode_with_fields(struct buffer *out, const struct trace_record *record, size_t count)
{
    const struct trace_schema *schema = trace_schema(record->type);
    CLEANUP(buffer_deinit) struct buffer fields = {0};
    for (size_t i = 0; i < count; i++) {
        if (i >= schema->field_count) {
            buffer_put_uleb(&fields, random_wide());
        } else if (TRACE_KIND_IS_NUMBER(schema->fields[i].kind)) {
            buffer_put_uleb(&fields, *trace_number_field(record, &schema->fields[i]));
        } else {
            const struct trace_bytes *bytes = trace_bytes_field(record, &schema->fields[i]);
            buffer_put_uleb(&fields, bytes->size);
            buffer_put(&fields, bytes->data, bytes->size);
        }
    }
    buffer_put_uleb(out, (uint64_t)record->type << 2);
    buffer_put_uleb(out, fields.size);
    buffer_put(out, fields.data, fields.size);
}

static void missing_fields_are_empty_and_extra_ones_are_left(void **state)
{
    (void)state;
    for (unsigned type = 0; type < TRACE_TYPE_LIMIT; type++) {
        const struct trace_schema *schema = trace_schema(type);
        for (size_t count = 0; schema && count < schema->field_count + 3; count++) {
            struct trace_record put = random_record(type);
            CLEANUP(buffer_deinit) struct buffer bytes = {0};
            encode_with_fields(&bytes, &put, count);
            struct trace_record got;
            memset(&got, 0xff, sizeof(got));
            struct cursor in = cursor_over(bytes.data, bytes.size);
            require(trace_decode_record(&in, &got, &(uint64_t){0}) == 1);
            assert_int_equal(cursor_left(&in), 0);
            check_fields(&got, &put, count);
        }
    }
}

static void an_unknown_type_is_passed_over_but_moves_the_clock(void **state)
{
    (void)state;
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    buffer_put_uleb(&bytes, (uint64_t)TRACE_TYPE_LIMIT << 2 | 1);
    buffer_put_text(&bytes, "\x05\x03xyz");
    trace_encode_record(&bytes, &(struct trace_record){.type = TRACE_EXIT, .time = 107},
                        &(uint64_t){105});
    struct cursor in = cursor_over(bytes.data, bytes.size);
    struct trace_record got;
    uint64_t clock = 100;
    assert_int_equal(trace_decode_record(&in, &got, &clock), 0);
    assert_int_equal(trace_decode_record(&in, &got, &clock), 1);
    assert_true(got.type == TRACE_EXIT && got.time == 107);
}

#define CHECK(literal) trace_check_manifest(cursor_over(literal, sizeof(literal) - 1))

static void a_manifest_may_add_but_not_change(void **state)
{
    (void)state;
    CLEANUP(buffer_deinit) struct buffer ours = {0};
    trace_encode_manifest(&ours);
    assert_int_equal(trace_check_manifest(cursor_over(ours.data, ours.size)), 0);
    assert_int_equal(trace_check_manifest(cursor_over(ours.data, ours.size - 1)), -EBADMSG);
    assert_int_equal(CHECK("\1\2\6string\2\4text\1\4more\0"), 0);
    assert_int_equal(CHECK("\xff\x7f\1\3new\1\1x\0"), 0);
    assert_int_equal(CHECK("\1\1\6strung\1\4text\1"), -EBADMSG);
    assert_int_equal(CHECK("\1\1\6string\1\4test\1"), -EBADMSG);
    assert_int_equal(CHECK("\1\1\6string\1\4text\0"), -EBADMSG);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(every_type_round_trips_and_no_part_of_one_decodes),
        seeded_test(missing_fields_are_empty_and_extra_ones_are_left),
        cmocka_unit_test(an_unknown_type_is_passed_over_but_moves_the_clock),
        cmocka_unit_test(a_manifest_may_add_but_not_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
