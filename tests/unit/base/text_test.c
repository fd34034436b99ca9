#include <locale.h>
#include <wchar.h>

#include "base/error.h"
#include "base/text.h"
#include "support/test.h"

#define MINUTE (60 * NS_PER_SECOND)
#define DAY (24 * (60 * MINUTE))

static void counts_are_digits_alone(void **state)
{
    (void)state;
    uint64_t value;
    assert_int_equal(text_parse_count("18446744073709551615", &value), 0);
    assert_int_equal(value, UINT64_MAX);
    assert_int_equal(text_parse_count("010", &value), 0);
    assert_int_equal(value, 10);
    static const char *const bad[] = {"",    "-1",   "+1",  " 1", "1 ",
                                      "1e3", "0x10", "1,5", "s",  "18446744073709551616"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(text_parse_count(bad[i], &value), -EINVAL);
}

static void amounts_are_read_as_people_write_them(void **state)
{
    (void)state;
    static const struct {
        struct text_amount (*read)(const char *);
        const char *text;
        uint64_t value;
    } cases[] = {
        {text_read_duration, "0.6", 600 * NS_PER_MS},
        {text_read_duration, "250us", 250000},
        {text_read_duration, "250\u00b5s", 250000},
        {text_read_duration, ".5m", 30 * NS_PER_SECOND},
        {text_read_duration, "2H", 120 * MINUTE},
        {text_read_duration, "1m30s", 90 * NS_PER_SECOND},
        {text_read_duration, "1h0m0.5s", 60 * MINUTE + 500 * NS_PER_MS},
        {text_read_duration, "1h 30min", 90 * MINUTE},
        {text_read_duration, " 1 s\r\n", NS_PER_SECOND},
        {text_read_duration, "1sec", NS_PER_SECOND},
        {text_read_duration, "7d", 7 * DAY},
        {text_read_duration, "2 weeks 1 day", 15 * DAY},
        {text_read_duration, "1month", 2629800 * NS_PER_SECOND},
        {text_read_duration, "1y", 31557600 * NS_PER_SECOND},
        {text_read_size, "4096", 4096},
        {text_read_size, "1.5M", 1536 * KIB},
        {text_read_size, "64kib", 64 * KIB},
        {text_read_size, "128Mi", 128 * MIB},
        {text_read_size, " 64 MB\r", 64 * MIB},
        {text_read_size, "2Gi", 2048 * MIB},
        {text_read_size, "1T", MIB * MIB},
        {text_read_rate, "99", 99},
        {text_read_rate, "99Hz", 99},
        {text_read_rate, "1k", 1000},
        {text_read_rate, "1.5 kHz", 1500},
        {text_read_rate, "1,000 hz", 1000},
        {text_read_quantity, "1,000,003", 1000003},
        {text_read_quantity, "10_000", 10000},
        {text_read_quantity, "2.5M", 2500000},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct text_amount amount = cases[i].read(cases[i].text);
        if (amount.fault || amount.value != cases[i].value)
            fail_msg("'%s' is misread", cases[i].text);
    }
    assert_false(text_read_duration("7 ").has_unit);
    assert_true(text_read_duration("7s").has_unit);
    assert_false(text_read_size("500").has_unit);
    assert_true(text_read_size("500B").has_unit);
}

static void a_refusal_names_its_cause(void **state)
{
    (void)state;
    static const struct {
        struct text_amount (*read)(const char *);
        const char *text;
        const char *cause;
    } cases[] = {
        {text_read_duration, "1M", "minutes or months"},
        {text_read_duration, "1y6M", "minutes or months"},
        {text_read_duration, "1h30", "its own unit"},
        {text_read_duration, "1 500s", "its own unit"},
        {text_read_duration, "0,5", "comma"},
        {text_read_duration, "00:01", "colon"},
        {text_read_duration, "3 fortnights", "the units are"},
        {text_read_duration, "9999999h", "too large"},
        {text_read_duration, "100y 100y", "too large"},
        {text_read_duration, "-5m", "negative"},
        {text_read_size, "1,5G", "comma"},
        {text_read_size, "1.500", "whole"},
        {text_read_size, "1G 5M", "follows"},
        {text_read_size, "1 Mbit", "the units are"},
        {text_read_rate, "1.000", "whole"},
        {text_read_rate, "0,500", "comma"},
        {text_read_rate, "1,500k", "comma"},
        {text_read_rate, "10ms", "Hz"},
        {text_read_quantity, "5m", "k, M or G"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *fault = cases[i].read(cases[i].text).fault;
        if (!fault || !strstr(fault, cases[i].cause))
            fail_msg("'%s' gives: %s", cases[i].text, fault ? fault : "no fault");
    }
}

static void anything_else_is_refused(void **state)
{
    (void)state;
    static const char *const bad[] = {
        "",     " ",   ".",   "-1",    "+1", "1e3", "nan",
        "0x10", "inf", "1,5", "1.2.3", "s",  "1 2", "18446744073709551616"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_non_null(text_read_duration(bad[i]).fault);
        assert_non_null(text_read_size(bad[i]).fault);
        assert_non_null(text_read_quantity(bad[i]).fault);
        assert_non_null(text_read_rate(bad[i]).fault);
    }
}

static void only_the_ends_are_trimmed(void **state)
{
    (void)state;
    assert_string_equal(text_trim((char[]){" \ta b\r\n"}), "a b");
    assert_string_equal(text_trim((char[]){" \r"}), "");
    assert_string_equal(text_trim((char[]){"\ufeffa\n"}), "a");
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
        cmocka_unit_test(counts_are_digits_alone),
        cmocka_unit_test(amounts_are_read_as_people_write_them),
        cmocka_unit_test(a_refusal_names_its_cause),
        cmocka_unit_test(only_the_ends_are_trimmed),
        cmocka_unit_test(anything_else_is_refused),
        cmocka_unit_test(numbers_are_shown_for_people),
        cmocka_unit_test(controls_and_bad_utf8_are_escaped),
        seeded_test(any_bytes_become_text_that_libc_decodes),
        cmocka_unit_test(an_error_is_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
