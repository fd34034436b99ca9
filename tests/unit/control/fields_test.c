#include "control/fields.h"
#include "support/test.h"

static json_t *parse(const char *text)
{
    json_t *object = json_loads(text, 0, NULL);
    require(object);
    return object;
}

static void members_are_taken_and_the_request_is_left_whole(void **state)
{
    (void)state;
    AUTO_JSON json_t *object = parse("{\"n\":7,\"path\":\"/a\"}");
    struct error error;
    struct fields fields = fields_over(object, &error);
    assert_int_equal(fields_number(&fields, "n", 7, 7, 0), 7);
    const char *path = fields_text(&fields, "path");
    assert_int_equal(fields_amount(&fields, "absent"), 0);
    assert_null(fields_text(&fields, "absent"));
    assert_int_equal(fields_finish(&fields), 0);
    assert_string_equal(path, "/a");
    assert_int_equal(json_object_size(object), 2);
}

static void the_first_fault_is_the_one_told(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"[]", "an object is missing"},
        {"{\"n\":1.0,\"path\":1}", "'n' has the wrong type"},
        {"{\"n\":null}", "'n' has the wrong type"},
        {"{\"n\":-1}", "'n' must be from 1 to"},
        {"{\"n\":0}", "'n' must be from 1 to"},
        {"{\"n\":9223372036854775807}", "'n' must be from 1 to"},
        {"{\"path\":1,\"slip\":1}", "'path' has the wrong type"},
        {"{\"slip\":1}", "'slip' means nothing here"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_JSON json_t *object = parse(cases[i][0]);
        struct error error;
        struct fields fields = fields_over(object, &error);
        assert_int_equal(fields_amount(&fields, "n"), 0);
        assert_null(fields_text(&fields, "path"));
        assert_int_equal(fields_finish(&fields), -EINVAL);
        assert_non_null(strstr(error.text, cases[i][1]));
        AUTO_JSON json_t *reply = control_failure(&error);
        assert_string_equal(json_string_value(json_object_get(reply, "code")), "bad-request");
    }
}

/* A long name is cut short in the message, perhaps within a character. */
static void any_name_gives_a_reply(void **state)
{
    (void)state;
    static const char *const characters[] = {"a", "\n", "\"", "é", "€", "😀"};
    for (int round = 0; round < 200; round++) {
        CLEANUP(buffer_deinit) struct buffer name = {0};
        for (uint64_t left = random_below(60); left > 0; left--)
            buffer_put_text(&name, characters[random_below(COUNT_OF(characters))]);
        AUTO_JSON json_t *object = json_pack("{s:i}", buffer_text(&name), 1);
        struct error error;
        struct fields fields = fields_over(object, &error);
        assert_int_equal(fields_finish(&fields), -EINVAL);
        CLEANUP(buffer_deinit) struct buffer line = {0};
        control_put_line(&line, control_failure(&error));
        assert_false(line.failed);
        assert_ptr_equal(memchr(line.data, '\n', line.size), line.data + line.size - 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(members_are_taken_and_the_request_is_left_whole),
        cmocka_unit_test(the_first_fault_is_the_one_told),
        seeded_test(any_name_gives_a_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
