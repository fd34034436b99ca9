#include "sources/options.h"

#include "control/option_apply.h"
#include "control/protocol.h"
#include "support/test.h"

static int apply(struct source_settings *settings, const char *text, struct error *error)
{
    AUTO_JSON json_t *options = json_loads(text, 0, NULL);
    require(options);
    return options_apply(&source_option_table, OPTIONS_ALL, options, settings, error);
}

/* `expected` has NAME:FREQUENCY:PERIOD and a space for each event. */
static void expect_events(struct source_settings *settings, const char *options,
                          const char *expected)
{
    struct error error;
    assert_int_equal(apply(settings, options, &error), 0);
    CLEANUP(buffer_deinit) struct buffer text = {0};
    for (unsigned i = 0; i < settings->timer.event_count; i++) {
        const struct perf_sampling *event = &settings->timer.events[i];
        buffer_printf(&text, "%s:%d:%d ", event->kind->name, (int)event->frequency,
                      (int)event->period);
    }
    assert_string_equal(buffer_text(&text), expected);
}

static void each_event_counts_once_and_gets_the_rate(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{}", "cpu-clock:999:0 "},
        {"{\"event\":\"faults, cpu-clock,page-faults\"}", "page-faults:999:0 cpu-clock:999:0 "},
        {"{\"event\":\"cpu-clock,cycles\",\"frequency\":9}", "cpu-clock:9:0 cycles:9:0 "},
        {"{\"event\":\"faults,cycles\",\"period\":1}", "page-faults:0:1 cycles:0:1 "},
        {"{\"event\":\"faults,cpu-clock\",\"period\":10000,\"off_cpu\":true}",
         "page-faults:0:10000 cpu-clock:0:10000 "},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_events(&(struct source_settings){0}, cases[i][0], cases[i][1]);
}

static void a_change_keeps_a_frequency_but_no_count_of_another_event(void **state)
{
    (void)state;
    struct source_settings settings = {0};
    expect_events(&settings, "{\"frequency\":9}", "cpu-clock:9:0 ");
    expect_events(&settings, "{\"event\":\"faults,cycles\"}", "page-faults:9:0 cycles:9:0 ");
    expect_events(&settings, "{\"period\":5}", "page-faults:0:5 cycles:0:5 ");
    expect_events(&settings, "{\"event\":\"faults\"}", "page-faults:0:5 ");
    expect_events(&settings, "{\"event\":\"faults,cpu-clock\"}",
                  "page-faults:999:0 cpu-clock:999:0 ");
    expect_events(&settings, "{\"event\":\"cycles\",\"period\":7}", "cycles:0:7 ");
    expect_events(&settings, "{\"frequency\":3}", "cycles:3:0 ");
}

#define EIGHT "cpu-clock,faults,minor-faults,major-faults,cycles,instructions,branches,ref-cycles"

static void events_that_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{\"event\":\"\"}", "there is no event ''"},
        {"{\"event\":\"faults,\"}", "there is no event ''"},
        {"{\"event\":\"faults,luck\"}", "there is no event 'luck'"},
        {"{\"event\":\"" EIGHT ",cache-misses\"}", "at most 8 events"},
        {"{\"event\":\"faults,cpu-clock\",\"period\":9999}", "counts nanoseconds"},
        {"{\"event\":\"faults,cycles\",\"off_cpu\":true}", "--off-cpu measures time"},
        {"{\"frequency\":1,\"period\":1}", "only one of -F and -c"},
    };
    struct error error;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(apply(&(struct source_settings){0}, cases[i][0], &error), -EINVAL);
        assert_non_null(strstr(error.text, cases[i][1]));
    }
    struct source_settings full = {0};
    assert_int_equal(apply(&full, "{\"event\":\"" EIGHT ",cpu-cycles\"}", &error), 0);
    assert_int_equal(full.timer.event_count, RS_EVENTS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_event_counts_once_and_gets_the_rate),
        cmocka_unit_test(a_change_keeps_a_frequency_but_no_count_of_another_event),
        cmocka_unit_test(events_that_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
