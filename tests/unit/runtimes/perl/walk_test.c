/* The walk that BPF runs, on interpreters that are built here. */
#include "runtimes/perl/interpreter.h"
#include "support/test.h"

#define THREADED_5_36 (5 * BUILD_OPTIONS + BUILD_THREADS)
#define MAIN "<main> main.pl:9;"

static void expect(const char *text, enum rs_stop stop)
{
    struct played_stack stack = built_walk();
    assert_string_equal(stack.text, text);
    assert_int_equal(stack.stop, stop);
}

static uint64_t leaf_id(void)
{
    return built_walk().words[1];
}

static void each_build_gives_the_same_frames(void **state)
{
    (void)state;
    for (size_t build = 0; build < BUILDS; build++) {
        build_scene(build);
        expect(BUILT_SCENE, RS_STOP_WHOLE);
    }
}

/* Each name is the scene's or none, and no frame is missing from a stack that passes for whole. */
static void a_failed_read_gives_no_wrong_name(void **state)
{
    (void)state;
    for (size_t build = 0; build < BUILDS; build += 7) {
        build_scene(build);
        size_t frames = built_walk().frames;
        for (size_t failing = played_memory.reads; failing; failing--) {
            played_memory.failing = failing;
            struct played_stack stack = built_walk();
            /* With no word at all, the recorder marks a stack that is in the loop. */
            if (stack.stop == RS_STOP_WHOLE && stack.word_count)
                assert_int_equal(stack.frames, frames);
            AUTO_FREE char *text = strdup(stack.text);
            for (char *rest = text, *frame; (frame = strsep(&rest, ";|"));) {
                char name[64];
                snprintf(name, sizeof(name), "%.*s ", (int)strcspn(frame, " "), frame);
                assert_non_null(strstr(BUILT_SCENE, name));
            }
        }
    }
}

static void a_thread_is_given_only_the_interpreter_that_it_runs(void **state)
{
    (void)state;
    for (size_t build = 0; build < BUILD_OPTIONS; build++) {
        build_main_program(build, 4);
        uint64_t other_stack = played_allocate(64);
        played_store(other_stack, built.catcher + 8, 8);
        played_store(built.catcher, other_stack, 8);
        assert_int_equal(built_walk().word_count, 0);
    }
}

static void a_threads_key_leads_to_its_interpreter(void **state)
{
    (void)state;
    const struct rs_perl *layout = &built.facts.layout;
    for (int is_musl = 0; is_musl < 2; is_musl++) {
        build_main_program(THREADED_5_36, 4);
        played_store(layout->first_interpreter, played_allocate(1024), 8);
        assert_int_equal(built_walk().word_count, 0);
        uint64_t pointer = built.thread.thread_pointer;
        uint64_t slot = pointer + layout->glibc_keys + 16ull * BUILT_KEY;
        if (is_musl) {
            played_store(pointer + layout->musl_keys, played_allocate(64), 8);
            slot = built_word(pointer + layout->musl_keys) + 8ull * BUILT_KEY;
        }
        played_store(slot, built.interpreter, 8);
        expect("|" MAIN, RS_STOP_WHOLE);
    }
}

static void frames_with_no_catcher_need_a_native_loop(void **state)
{
    (void)state;
    for (size_t build = 0; build < BUILD_OPTIONS; build++) {
        build_interpreter(build, 4);
        built_call(build_plain_sub("handle"), 2);
        assert_int_equal(built_walk().words[0], RS_ANCHOR_IN_LOOP(RS_FRAME_perl));
        played_store(built.catcher,
                     build <= BUILD_MULTIPLICITY ? built.catcher + 8 : build_pointer(0), 8);
        expect("|Shop::handle shop.pm:2;", RS_STOP_WHOLE);
        assert_true(built_walk().words[0] & RS_ANCHOR_NEEDS_LOOP);
    }
}

static void an_interpreter_in_no_context_says_that_it_was_walked(void **state)
{
    (void)state;
    build_interpreter(THREADED_5_36, 4);
    expect("|", RS_STOP_WHOLE);
    assert_int_equal(built_walk().word_count, 2);
}

static void a_sub_that_has_not_begun_lacks_its_callers_line(void **state)
{
    (void)state;
    build_main_program(THREADED_5_36, 4);
    built_push(PERL_CONTEXT_SUB, build_plain_sub("price"), PLAYED_BASE);
    expect("|Shop::price first.pm:0;" MAIN, RS_STOP_WHOLE);
}

static void a_sub_that_calls_itself_keeps_its_line(void **state)
{
    (void)state;
    build_main_program(THREADED_5_36, 4);
    uint64_t sub = build_plain_sub("price");
    uint64_t op = played_allocate(64);
    built_call(sub, 4);
    uint64_t context = built_push(PERL_CONTEXT_SUB, sub, PLAYED_BASE);
    played_store(context + 8ull * (built.facts.layout.context_sub_word + 1), 1, 4);
    played_store(built.op, op, 8);
    expect("|Shop::price shop.pm:4;Shop::price shop.pm:4;" MAIN, RS_STOP_WHOLE);
    played_store(op, PLAYED_BASE, 8); /* it is still the op that made the call */
    expect("|Shop::price first.pm:0;Shop::price shop.pm:4;" MAIN, RS_STOP_WHOLE);
}

static void only_the_top_context_may_be_half_made(void **state)
{
    (void)state;
    build_main_program(THREADED_5_36, 4);
    uint64_t context = built_call(0, 2);
    expect("|" MAIN, RS_STOP_WHOLE);
    played_store(context + 8ull * built.facts.layout.context_sub_word, 20000, 8);
    expect("|" MAIN, RS_STOP_WHOLE);
    played_store(context + 8ull * built.facts.layout.context_sub_word, 0, 8);
    built_call(build_stash("Stale", false), 3);
    expect("|" MAIN, RS_STOP_WHOLE);
    built_call(build_plain_sub("price"), 4);
    expect("|Shop::price shop.pm:4;", RS_STOP_BAD_FRAME);
}

static void the_compilers_place_belongs_to_the_innermost_file(void **state)
{
    (void)state;
    build_main_program(THREADED_5_36, 8);
    uint64_t compiling = build_statement("Inner.pm", 12);
    played_store(compiling + PERL_OP_TYPE, 0, 2);
    built_push(PERL_CONTEXT_EVAL, 0, PLAYED_BASE);
    played_store(built.statement, compiling, 8);
    built_call(build_plain_sub("BEGIN"), 2);
    built_push(PERL_CONTEXT_EVAL, 0, PLAYED_BASE);
    played_store(built.statement, compiling, 8);
    expect("|<require> Inner.pm:12;Shop::BEGIN shop.pm:2;<require> [perl]:0;" MAIN, RS_STOP_WHOLE);
    uint64_t id = leaf_id();
    played_store(built_word(compiling + PERL_STATEMENT_FILE) + 4, 'n', 1);
    assert_int_not_equal(leaf_id(), id);
}

static void code_in_a_used_place_has_another_id(void **state)
{
    (void)state;
    build_main_program(THREADED_5_36, 4);
    uint64_t key = build_key("price", false);
    uint64_t sub = build_sub(0, key, 0);
    built_call(sub, 2);
    uint64_t id = leaf_id();
    played_store(built_word(built.statement) + PERL_STATEMENT_SEQUENCE, ++built.sequence, 4);
    assert_int_not_equal(leaf_id(), id);

    played_store(built_word(sub) + PERL_SUB_FLAGS, PERL_SUB_HOLDS_GLOB, 4);
    id = leaf_id();
    memcpy(played_at(key), played_at(build_key("total", false)), 16);
    assert_int_not_equal(leaf_id(), id);
    expect("|__ANON__::total shop.pm:2;" MAIN, RS_STOP_WHOLE);
}

static void long_names_and_paths_are_cut(void **state)
{
    (void)state;
    char text[700] = {0};
    memset(text, 'x', sizeof(text) - 1);
    build_main_program(THREADED_5_36, 4);
    built_call(build_plain_sub(text), 2);
    built_go_to(text, 3);
    char expected[2048];
    snprintf(expected, sizeof(expected), "|Shop::%.510s %.512s:3;" MAIN, text, text);
    expect(expected, RS_STOP_WHOLE);
}

static void a_thousand_frames_take_little_more_than_a_read_each(void **state)
{
    (void)state;
    build_main_program(THREADED_5_36, BUILT_MAX_CONTEXTS);
    uint64_t subs[] = {build_plain_sub("even"), build_plain_sub("odd")};
    uint64_t statements[] = {build_statement("shop.pm", 2), build_statement("shop.pm", 3)};
    for (size_t i = 0; i < 1023; i++) {
        built_push(PERL_CONTEXT_BLOCK, 0, 0);
        built_push(PERL_CONTEXT_SUB, subs[i % 2], PLAYED_BASE);
        played_store(built.statement, statements[i % 2], 8);
    }
    struct played_stack stack = built_walk();
    assert_int_equal(stack.stop, RS_STOP_WHOLE);
    assert_int_equal(stack.frames, 1024);
    assert_in_range(played_memory.reads, 1024, 1400);
}

static void endless_chains_end(void **state)
{
    (void)state;
    build_main_program(THREADED_5_36, 4);
    built_call(build_plain_sub("price"), 2);
    uint64_t stackinfo = built_word(built.stackinfo);
    played_store(stackinfo + PERL_STACKINFO_PREVIOUS, stackinfo, 8);
    assert_int_equal(built_walk().stop, RS_STOP_TOO_DEEP);
    played_store(stackinfo + PERL_STACKINFO_TOP, 4, 4);
    expect("", RS_STOP_BAD_FRAME);
}

/*
 * The letters are a loop and its callers: L the loop, C call_sv, p Perl's other code, x not Perl.
 */
static bool begins_frames(const char *letters, bool has_static_callbacks)
{
    static struct module perl;
    struct perl_facts facts = {.sub_callers = {{'C', 1}},
                               .has_static_callbacks = has_static_callbacks};
    struct runtime_finding finding = {.facts = &facts, .loop_start = 'L', .loop_end = 'L' + 1};
    struct runtime_instance instance = {.file = {&perl, .finding = &finding}};
    struct code_address frames[8];
    for (size_t i = 0; letters[i]; i++)
        frames[i] = (struct code_address){letters[i] == 'x' ? NULL : &perl, (uint8_t)letters[i]};
    return perl_runtime.is_loop(&instance, frames, strlen(letters));
}

static void only_the_loop_of_docatch_begins_no_frame(void **state)
{
    (void)state;
    const char *const loops[] = {"L", "Lp", "Lpp", "LCpL", "LxpL", "LpppL"};
    for (size_t i = 0; i < COUNT_OF(loops); i++)
        assert_true(begins_frames(loops[i], false));
    assert_false(begins_frames("pL", false));
    assert_false(begins_frames("LpL", false));
    assert_false(begins_frames("LppL", false));
    assert_true(begins_frames("LppL", true));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_build_gives_the_same_frames),
        cmocka_unit_test(a_failed_read_gives_no_wrong_name),
        cmocka_unit_test(a_thread_is_given_only_the_interpreter_that_it_runs),
        cmocka_unit_test(a_threads_key_leads_to_its_interpreter),
        cmocka_unit_test(frames_with_no_catcher_need_a_native_loop),
        cmocka_unit_test(an_interpreter_in_no_context_says_that_it_was_walked),
        cmocka_unit_test(a_sub_that_has_not_begun_lacks_its_callers_line),
        cmocka_unit_test(a_sub_that_calls_itself_keeps_its_line),
        cmocka_unit_test(only_the_top_context_may_be_half_made),
        cmocka_unit_test(the_compilers_place_belongs_to_the_innermost_file),
        cmocka_unit_test(code_in_a_used_place_has_another_id),
        cmocka_unit_test(long_names_and_paths_are_cut),
        cmocka_unit_test(a_thousand_frames_take_little_more_than_a_read_each),
        cmocka_unit_test(endless_chains_end),
        cmocka_unit_test(only_the_loop_of_docatch_begins_no_frame),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
