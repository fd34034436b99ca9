#include <locale.h>
#include <wchar.h>

#include "base/error.h"
#include "base/text.h"
#include "support/test.h"

static uint64_t parsed(int (*parse)(const char *, uint64_t *), const char *text)
{
    uint64_t value = 0;
    assert_int_equal(parse(text, &value), 0);
    return value;
}

static void numbers_take_units(void **state)
{
    (void)state;
    assert_int_equal(parsed(text_parse_count, "18446744073709551615"), UINT64_MAX);
    assert_int_equal(parsed(text_parse_count, "010"), 10);
    assert_int_equal(parsed(text_parse_duration, "0.6"), 600 * NS_PER_MS);
    assert_int_equal(parsed(text_parse_duration, "250us"), 250000);
    assert_int_equal(parsed(text_parse_duration, ".5m"), 30 * NS_PER_SECOND);
    assert_int_equal(parsed(text_parse_duration, "2h"), 7200 * NS_PER_SECOND);
    assert_int_equal(parsed(text_parse_size, "1.5M"), 1536 * KIB);
    assert_int_equal(parsed(text_parse_size, "64kib"), 65536);
}

static void anything_else_is_refused(void **state)
{
    (void)state;
    static const char *const bad[] = {
        "",    ".",    "-1",  "+1",  " 1",    "1 ", "1e3",
        "nan", "0x10", "inf", "1,5", "1.2.3", "s",  "18446744073709551616"};
    uint64_t value;
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_int_equal(text_parse_count(bad[i], &value), -EINVAL);
        assert_int_equal(text_parse_duration(bad[i], &value), -EINVAL);
        assert_int_equal(text_parse_size(bad[i], &value), -EINVAL);
    }
    assert_int_equal(text_parse_duration("9999999h", &value), -EINVAL);
}

static void numbers_are_shown_for_people(void **state)
{
    (void)state;
    assert_string_equal(text_size(1023).text, "1023 B");
    assert_string_equal(text_size(12595).text, "12.3 KiB");
    assert_string_equal(text_size(MIB - 1).text, "1.0 MiB");
    assert_string_equal(text_count(999).text, "999");
    assert_string_equal(text_count(UINT64_MAX).text, "18,446,744,073,709,551,615");
}

static void controls_and_bad_utf8_are_escaped(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"é€😀", "é€😀"},
        {"a\033[0m\n\x7f", "a\\x1b[0m\\x0a\\x7f"},
        {"\xc2\x9b", "\\xc2\\x9b"},
        {"\xc0\xaf", "\\xc0\\xaf"},
        {"\xed\xa0\x80", "\\xed\\xa0\\x80"},
        {"\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80"},
        {"x\xe2\x82", "x\\xe2\\x82"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CLEANUP(buffer_deinit) struct buffer out = {0};
        text_put_escaped(&out, cases[i][0], strlen(cases[i][0]));
        assert_string_equal(buffer_text(&out), cases[i][1]);
    }
}

static void any_bytes_become_text_that_libc_decodes(void **state)
{
    (void)state;
    if (!setlocale(LC_CTYPE, "C.UTF-8")) {
        print_message("skipped: needs the C.UTF-8 locale\n");
        skip();
    }
    for (int i = 0; i < 20000; i++) {
        CLEANUP(buffer_deinit) struct buffer out = {0};
        uint64_t bytes = random_next();
        text_put_escaped(&out, &bytes, sizeof(bytes));
        wchar_t wide[40];
        size_t count = mbstowcs(wide, buffer_text(&out), COUNT_OF(wide));
        require(count < COUNT_OF(wide));
        for (size_t k = 0; k < count; k++)
            assert_true(wide[k] >= ' ' && (wide[k] < 0x7f || wide[k] >= 0xa0));
    }
}

static void an_error_is_one_line(void **state)
{
    (void)state;
    struct error error;
    assert_int_equal(error_set(&error, -EIO, "bad %s", "a\nb\033\x7f"), -EIO);
    assert_string_equal(error.text, "bad a?b??");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_take_units),
        cmocka_unit_test(anything_else_is_refused),
        cmocka_unit_test(numbers_are_shown_for_people),
        cmocka_unit_test(controls_and_bad_utf8_are_escaped),
        seeded_test(any_bytes_become_text_that_libc_decodes),
        cmocka_unit_test(an_error_is_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
