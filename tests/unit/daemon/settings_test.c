/* Every option of a recording, by every route, and against the manuals. */
#include "daemon/settings.h"

#include <libgen.h>

#include "control/option_apply.h"
#include "control/option_words.h"
#include "support/test.h"

static json_t *parse(const char *text)
{
    json_t *object = json_loads(text, 0, NULL);
    require(object);
    return object;
}

static int type_option(json_t *given, const char *key, const char *word, struct error *error)
{
    struct option_ref option = option_find(&job_option_table, key);
    require(option.spec);
    return option_take_word(&job_option_table, option, word, given, error);
}

static int apply(json_t *options, struct error *error)
{
    CLEANUP(job_settings_deinit) struct job_settings settings;
    options_init(&job_option_table, &settings);
    return options_apply(&job_option_table, OPTIONS_ALL, options, &settings, error);
}

static bool are_same(const char *one, const char *other)
{
    return one && other && strcmp(one, other) == 0;
}

#define NAME_OF_FIELD(unused, kind, name) " " #name " "

static void descriptions_are_sound(void **state)
{
    (void)state;
    for (EACH_OPTION(option, &job_option_table)) {
        const struct option_spec *spec = option.spec;
        assert_int_equal(!spec->name, !spec->help);
        assert_true(!spec->name || !spec->argument == (spec->type == OPTION_TYPE_FLAG));
        assert_true(spec->offset + spec->size <= option.table->size);
        if (spec->type == OPTION_TYPE_FLAG)
            assert_int_equal(spec->size, sizeof(bool));
        else if (option_is_number(spec))
            assert_true(spec->size == 8 || (spec->size == 4 && spec->highest - 1 < UINT32_MAX));
        else
            assert_true(spec->parse || spec->size >= sizeof(char *));
        if (spec->type == OPTION_TYPE_DURATION || spec->type == OPTION_TYPE_SIZE)
            assert_true(spec->lowest <= 1 || spec->lowest_text);
        assert_true(!spec->implies || option_find(&job_option_table, spec->implies).spec);
        char field[64];
        snprintf(field, sizeof(field), " %s ", spec->trace_field ? spec->trace_field : "target");
        assert_non_null(strstr(TRACE_SETTINGS_FIELDS(NAME_OF_FIELD, 0), field));
        for (unsigned i = 0; i < option.index; i++) {
            const struct option_spec *other = option_at(&job_option_table, i).spec;
            assert_false(are_same(spec->key, other->key) || are_same(spec->name, other->name));
            assert_false(spec->letter && spec->letter == other->letter);
        }
    }
}

/* Takes over `value`, which is what a client would send for the typed `word`. */
static void expect_same_refusal(const char *key, const char *word, json_t *value)
{
    struct error typed;
    struct error sent;
    AUTO_JSON json_t *given = json_object();
    assert_int_equal(type_option(given, key, word, &typed), -EINVAL);
    AUTO_JSON json_t *options = json_pack("{s:o}", key, value);
    assert_int_equal(apply(options, &sent), -EINVAL);
    assert_string_equal(typed.text, sent.text);
}

static void expect_number_refused(const struct option_spec *spec, json_int_t number)
{
    const char *unit = "";
    if (number > 0 && spec->type == OPTION_TYPE_DURATION)
        unit = "ns";
    if (number > 0 && spec->type == OPTION_TYPE_SIZE)
        unit = "B";
    char word[32];
    snprintf(word, sizeof(word), "%lld%s", number, unit);
    expect_same_refusal(spec->key, word, json_integer(number));
}

static void a_mistake_has_one_message_by_either_route(void **state)
{
    (void)state;
    for (EACH_OPTION(option, &job_option_table)) {
        const struct option_spec *spec = option.spec;
        if (spec->parse || spec->type == OPTION_TYPE_DURATION || spec->type == OPTION_TYPE_SIZE)
            expect_same_refusal(spec->key, "nonsense", json_string("nonsense"));
        if (spec->deletes)
            expect_same_refusal(spec->key, "5000", json_string("5000"));
        if (!option_is_number(spec))
            continue;
        expect_number_refused(spec, -1);
        if (spec->lowest) {
            expect_number_refused(spec, 0);
            expect_number_refused(spec, (json_int_t)spec->lowest - 1);
        }
        if (spec->highest && spec->highest <= UINT32_MAX)
            expect_number_refused(spec, (json_int_t)spec->highest + 1);
    }
    expect_same_refusal("pids", "", json_array());
    expect_same_refusal("pids", "0", json_pack("[i]", 0));
}

static void requests_that_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{\"slip\":1}", "'slip' means nothing here"},
        {"{\"all\":false}", "nothing to record"},
        {"{\"all\":1}", "'all' has the wrong type"},
        {"{\"pids\":[1],\"all\":true}", "only one of -p"},
        {"{\"pids\":[\"1\"]}", "'pids' has the wrong type"},
        {"{\"all\":true,\"no_inherit\":true}", "--no-inherit goes with"},
        {"{\"all\":true,\"duration\":1.0}", "'duration' has the wrong type"},
        {"{\"all\":true,\"duration\":\"7\"}", "needs a unit"},
        {"{\"all\":true,\"duration\":\"1M\"}", "minutes or months"},
        {"{\"all\":true,\"duration\":\"0s\"}", "more than 0"},
        {"{\"all\":true,\"keep\":\"100y\"}", "--keep must be at most"},
        {"{\"all\":true,\"output\":\"\"}", "'output' must be an absolute path"},
        {"{\"all\":true,\"rotate\":\"1s\"}", "rotation needs a folder"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_JSON json_t *options = parse(cases[i][0]);
        CLEANUP(job_settings_deinit) struct job_settings settings;
        struct error error;
        assert_int_equal(job_settings_init(&settings, options, &error), -EINVAL);
        if (!strstr(error.text, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], error.text);
    }
}

static void options_reach_the_settings_the_status_and_the_trace(void **state)
{
    (void)state;
    AUTO_JSON json_t *options = parse(
        "{\"pids\":[7,8,7],\"event\":\"faults,cpu-clock\",\"period\":20000,\"unwind\":\"fp\","
        "\"off_cpu\":true,\"keep\":\"1m30s\",\"save_dir\":\"/s\",\"memory\":\"2M\",\"gid\":5}");
    CLEANUP(job_settings_deinit) struct job_settings settings;
    struct error error;
    assert_int_equal(job_settings_init(&settings, options, &error), 0);
    assert_string_equal(buffer_text(&settings.recording.target.description), "process 7,8");
    assert_int_equal(settings.keep, 90 * NS_PER_SECOND);
    assert_int_equal(settings.cool_down, 300 * NS_PER_SECOND);
    assert_true(settings.triggers.deaths);
    assert_true(settings.owner.uid == USER_FILE_OURS.uid && settings.owner.gid == 5);

    AUTO_JSON json_t *status = json_object();
    options_put_status(&job_option_table, &settings, status);
    AUTO_JSON json_t *expected = parse(
        "{\"event\":\"page-faults,cpu-clock\",\"frequency\":0,\"period\":20000,\"unwind\":\"fp\","
        "\"off_cpu\":true,\"async\":false,\"async_events\":\"tasks,frames,labels\",\"memory\":"
        "2097152}");
    assert_true(json_equal(status, expected));

    struct trace_settings trace = slot_options_describe(&settings.recording.slot);
    assert_string_equal(trace.event.data, "page-faults");
    assert_string_equal(trace.unwind.data, "fp");
    assert_true(trace.frequency == 0 && trace.period == 20000 && trace.off_cpu && !trace.async);
}

static void set_takes_only_what_can_change(void **state)
{
    (void)state;
    struct job_settings current;
    options_init(&job_option_table, &current);
    for (EACH_OPTION(option, &job_option_table)) {
        AUTO_JSON json_t *options = json_pack("{s:n}", option.spec->key);
        CLEANUP(job_settings_deinit) struct job_settings changed;
        struct error error;
        assert_int_equal(job_settings_init_changed(&changed, &current, options, &error), -EINVAL);
        assert_non_null(
            strstr(error.text, option.spec->changeable ? "wrong type" : "means nothing"));
    }
}

static void the_command_line_overrides_variables_and_their_rivals(void **state)
{
    (void)state;
    AUTO_JSON json_t *variables =
        parse("{\"all\":true,\"frequency\":99,\"event\":\"cycles\",\"unwind\":\"fp\"}");
    AUTO_JSON json_t *given = json_object();
    struct error error;
    static const char *const typed[][2] = {
        {"pids", "1 2"}, {"period", "1M"}, {"event", "faults"}, {"event", "cpu-clock"}};
    for (size_t i = 0; i < COUNT_OF(typed); i++)
        assert_int_equal(type_option(given, typed[i][0], typed[i][1], &error), 0);
    assert_int_equal(options_add_defaults(&job_option_table, variables, given, &error), 0);
    AUTO_JSON json_t *expected = parse(
        "{\"pids\":[1,2],\"period\":1000000,\"event\":\"faults,cpu-clock\",\"unwind\":\"fp\"}");
    assert_true(json_equal(given, expected));
}

/* From the source tree that this program was built in. Loads nothing if it has been moved out. */
static void load_manual(const char *name, struct buffer *text)
{
    AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
    require(program);
    for (char *folder = dirname(program); folder[1]; folder = dirname(folder)) {
        char path[4096];
        snprintf(path, sizeof(path), "%s/docs/%s", folder, name);
        AUTO_FCLOSE FILE *file = fopen(path, "re");
        if (!file)
            continue;
        char block[4096];
        for (size_t size; (size = fread(block, 1, sizeof(block), file)) > 0;)
            buffer_put(text, block, size);
        return;
    }
}

/* Copies the Markdown table that starts with `heading`. */
static char *table_of(struct buffer *page, const char *heading)
{
    const char *start = strstr(buffer_text(page), heading);
    require(start);
    const char *end = strstr(start, "\n\n");
    return strndup(start, end ? (size_t)(end - start) : strlen(start));
}

static bool has_code(const char *text, const char *prefix, const char *word)
{
    char quoted[64];
    snprintf(quoted, sizeof(quoted), "`%s%s`", prefix, word);
    return strstr(text, quoted);
}

/* test_manual.py checks the man page and the completion, against --help. */
static void the_protocols_manual_has_every_option(void **state)
{
    (void)state;
    CLEANUP(buffer_deinit) struct buffer page = {0};
    load_manual("control-protocol.md", &page);
    if (page.size == 0)
        skip();
    AUTO_FREE char *changeable = table_of(&page, "| For `start` and `set` |");
    AUTO_FREE char *fixed = table_of(&page, "| Only for `start` |");
    AUTO_FREE char *status = table_of(&page, "| Of a recording |");
    require(changeable && fixed && status);
    for (EACH_OPTION(option, &job_option_table)) {
        const struct option_spec *spec = option.spec;
        const char *table = spec->changeable ? changeable : fixed;
        const char letter[] = {(char)spec->letter, 0};
        bool has_flag =
            !spec->name || has_code(table, "--", spec->name) || has_code(table, "-", letter);
        if (!has_code(table, "", spec->key) || !has_flag)
            fail_msg("the table of options lacks %s, or its flag", spec->key);
        if (spec->in_status && !has_code(status, "", spec->key))
            fail_msg("the table of a recording's status lacks %s", spec->key);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(descriptions_are_sound),
        cmocka_unit_test(a_mistake_has_one_message_by_either_route),
        cmocka_unit_test(requests_that_are_refused),
        cmocka_unit_test(options_reach_the_settings_the_status_and_the_trace),
        cmocka_unit_test(set_takes_only_what_can_change),
        cmocka_unit_test(the_command_line_overrides_variables_and_their_rivals),
        cmocka_unit_test(the_protocols_manual_has_every_option),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
