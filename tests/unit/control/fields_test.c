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
    AUTO_JSON json_t *object = parse("{\"n\":7,\"on\":false,\"path\":\"/a\"}");
    struct error error;
    struct fields fields = fields_over(object, &error);
    assert_int_equal(fields_number(&fields, "n", 7, 7, 0), 7);
    assert_false(fields_flag(&fields, "on", true));
    const char *path = fields_path(&fields, "path");
    assert_true(fields_flag(&fields, "absent", true));
    assert_int_equal(fields_amount(&fields, "absent"), 0);
    assert_null(fields_text(&fields, "absent"));
    assert_int_equal(fields_finish(&fields), 0);
    assert_string_equal(path, "/a");
    assert_int_equal(json_object_size(object), 3);
}

static void the_first_fault_is_the_one_told(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"[]", "an object is missing"},
        {"{\"n\":1.0,\"path\":\"a\"}", "'n' has the wrong type"},
        {"{\"n\":null}", "'n' has the wrong type"},
        {"{\"n\":-1}", "'n' must be from 1 to"},
        {"{\"n\":0}", "'n' must be from 1 to"},
        {"{\"n\":9223372036854775807}", "'n' must be from 1 to"},
        {"{\"path\":\"\",\"slip\":1}", "'path' must be an absolute path"},
        {"{\"on\":1}", "'on' has the wrong type"},
        {"{\"slip\":1}", "'slip' means nothing here"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_JSON json_t *object = parse(cases[i][0]);
        struct error error;
        struct fields fields = fields_over(object, &error);
        assert_int_equal(fields_amount(&fields, "n"), 0);
        assert_null(fields_path(&fields, "path"));
        assert_false(fields_flag(&fields, "on", false));
        assert_int_equal(fields_finish(&fields), -EINVAL);
        assert_non_null(strstr(error.text, cases[i][1]));
        AUTO_JSON json_t *reply = control_failure(&error);
        assert_string_equal(json_string_value(json_object_get(reply, "code")), "bad-request");
    }
}

static void an_amount_as_text_needs_its_unit(void **state)
{
    (void)state;
    static const struct {
        const char *request;
        uint64_t value;
        const char *cause;
    } cases[] = {
        {"{\"n\":7}", 7, NULL},
        {"{\"n\":\"1m30s\"}", 90 * NS_PER_SECOND, NULL},
        {"{\"n\":\"7\"}", 0, "needs a unit"},
        {"{\"n\":\"1M\"}", 0, "minutes or months"},
        {"{\"n\":\"0s\"}", 0, "out of range"},
        {"{\"n\":\"100y\"}", 0, "out of range"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_JSON json_t *object = parse(cases[i].request);
        struct error error;
        struct fields fields = fields_over(object, &error);
        assert_int_equal(fields_amount_or_text(&fields, "n", text_read_duration), cases[i].value);
        assert_int_equal(fields_finish(&fields), cases[i].cause ? -EINVAL : 0);
        assert_true(!cases[i].cause || strstr(error.text, cases[i].cause));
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
        cmocka_unit_test(an_amount_as_text_needs_its_unit),
        seeded_test(any_name_gives_a_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
