/* The walk that BPF runs, on memory that is built here in the shape of each version of CRuby. */
#include <stdio.h>

#include "runtimes/ruby/image.h"
#include "support/test.h"

#define UNNAMED " [ruby]:0"

static void every_version_gives_all_frames(void **state)
{
    (void)state;
    for (size_t version = 0; version < COUNT_OF(image_versions); version++) {
        image_build_mixed(version);
        struct played_stack stack = image_walk();
        assert_string_equal(stack.text, IMAGE_MIXED_TEXT);
        assert_int_equal(stack.stop, RS_STOP_WHOLE);
    }
}

static void only_releases_of_known_versions_have_a_layout(void **state)
{
    (void)state;
    static const char *const unknown[] = {"3.0.7p220", "3.5.0preview1", "3.4.0preview2", "4.0.0dev",
                                          "3.4.0rc1",  "3.10.0",        "4.1.0",         "3.4."};
    for (size_t i = 0; i < COUNT_OF(unknown); i++)
        assert_null(ruby_layout_of(unknown[i]));
    assert_non_null(ruby_layout_of("3.4.11 (2026-01-01 revision 0) +PRISM"));
}

/* Each frame is as expected, or lacks its line, or is unnamed. */
static void expect_nothing_wrong(const char *text)
{
    for (const char *expected = IMAGE_MIXED_TEXT; *text;) {
        expected += strspn(expected, "|");
        text += strspn(text, "|");
        size_t length = strcspn(text, ";");
        size_t compared = strncmp(text + length - 2, ":0", 2) == 0 ? length - 1 : length + 1;
        if (strncmp(text, UNNAMED, length) != 0 && strncmp(text, expected, compared) != 0)
            fail_msg("%s is not %s", text, expected);
        text += length + 1;
        expected += strcspn(expected, ";") + 1;
    }
}

static void a_failed_read_never_hides_a_cut_or_changes_a_name(void **state)
{
    (void)state;
    for (size_t version = 0; version < COUNT_OF(image_versions); version++) {
        image_build_mixed(version);
        size_t frames = image_walk().frames;
        for (size_t read = played_memory.reads; read > 0; read--) {
            played_memory.failing = read;
            struct played_stack stack = image_walk();
            expect_nothing_wrong(stack.text);
            /* With no frames at all, the native frames of the interpreter show the lack. */
            assert_true(stack.frames == frames || stack.frames == 0 || stack.stop != RS_STOP_WHOLE);
        }
    }
}

static uint64_t push_method(const char *name, size_t size, size_t position, uint64_t *method)
{
    uint64_t code = image_code(CODE_METHOD, name, image_string("a.rb"), 100, size, 0);
    *method = image_method(image_class("A"), name, code);
    image_push(RUBY_KIND_METHOD | RUBY_SCOPE_ENDS_CALL, code, position, *method, 0);
    return code;
}

static void every_position_has_its_line_and_a_stale_pc_has_none(void **state)
{
    (void)state;
    enum {
        SIZE = 1200
    };
    uint64_t method;
    image_begin(3, 1);
    push_method("long", SIZE, 0, &method);
    uint64_t first = image_word(image.frame);
    for (size_t position = 0; position <= SIZE; position++) {
        played_store(image.frame, first + position * 8, 8);
        char expected[64];
        snprintf(expected, sizeof(expected), "|A#long a.rb:%zu;",
                 position < SIZE ? 100 + position / IMAGE_WORDS_A_LINE : 0);
        assert_string_equal(image_walk().text, expected);
    }
}

static uint64_t leaf_word(void)
{
    struct played_stack stack = image_walk();
    require(stack.word_count >= 2 && RS_FRAME_VALUE(stack.words[1]));
    return stack.words[1];
}

static void new_code_at_the_same_addresses_has_a_new_id(void **state)
{
    (void)state;
    uint64_t method;
    image_begin(3, 2);
    push_method("run", 9, 0, &method);
    uint64_t before = leaf_word();
    played_store(image_word(method + 16) + 40, ++image.serial, 8);
    assert_int_not_equal(leaf_word(), before);

    uint64_t file = image_string("first.rb");
    uint64_t code = image_code(CODE_TOP, "<class:A>", file, 1, 9, 0);
    image_push(RUBY_KIND_CLASS | RUBY_SCOPE_ENDS_CALL, code, 0, 0, 0);
    before = leaf_word();
    played_store(file + 24, 'F', 1);
    assert_int_not_equal(leaf_word(), before);
    before = leaf_word();
    played_store(image_word(image_body(code) + 80) + 24 + 7, 'B', 1);
    assert_int_not_equal(leaf_word(), before);
}

static void move_object(uint64_t object, size_t size)
{
    uint64_t copy = played_allocate(size);
    memcpy(played_at(copy), played_at(object), size);
    memset(played_at(object), 0, size);
    played_store(object, RUBY_MOVED, 8);
    played_store(object + 16, copy, 8);
}

static void objects_are_followed_while_the_heap_is_compacted(void **state)
{
    (void)state;
    for (size_t version = 0; version < COUNT_OF(image_versions); version++) {
        uint64_t method;
        image_begin(version, 1);
        uint64_t code = push_method("run", 9, 0, &method);
        move_object(image_word(image_body(code) + 80), 40);
        move_object(image_word(method + 32), 160);
        move_object(code, 40);
        move_object(method, 40);
        assert_string_equal(image_walk().text, "|A#run a.rb:100;");
    }
}

static void a_context_of_another_stack_gives_no_frames(void **state)
{
    (void)state;
    image_build_mixed(2);
    image.thread.registers.value[RS_REG_SP] -= IMAGE_MACHINE_SIZE;
    assert_int_equal(image_walk().frames, 0);
}

static void a_deep_stack_keeps_its_innermost_frames_and_says_so(void **state)
{
    (void)state;
    uint64_t method;
    image_begin(0, IMAGE_MAX_FRAMES);
    uint64_t code = push_method("recurse", 9, 0, &method);
    for (size_t frames = 2; frames <= IMAGE_MAX_FRAMES; frames++) {
        image_push(RUBY_KIND_METHOD, code, 0, method, 0);
        if (frames != 1000)
            continue;
        struct played_stack stack = image_walk();
        assert_true(stack.stop == RS_STOP_WHOLE && stack.frames == frames);
        assert_in_range(played_memory.reads, 0, frames * 32 / 10);
    }
    struct played_stack stack = image_walk();
    assert_true(stack.stop == RS_STOP_TOO_DEEP && stack.frames == RS_MAX_USER_FRAMES);
}

static void damaged_memory_stays_within_every_bound(void **state)
{
    (void)state;
    for (size_t round = 0; round < 100; round++) {
        image_build_mixed(round % COUNT_OF(image_versions));
        for (int i = 0; i < 20; i++) {
            random_damage(played_memory.bytes, played_memory.used);
            assert_in_range(image_walk().stop, RS_STOP_WHOLE, RS_STOP_TOO_DEEP);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_version_gives_all_frames),
        cmocka_unit_test(only_releases_of_known_versions_have_a_layout),
        cmocka_unit_test(a_failed_read_never_hides_a_cut_or_changes_a_name),
        cmocka_unit_test(every_position_has_its_line_and_a_stale_pc_has_none),
        cmocka_unit_test(new_code_at_the_same_addresses_has_a_new_id),
        cmocka_unit_test(objects_are_followed_while_the_heap_is_compacted),
        cmocka_unit_test(a_context_of_another_stack_gives_no_frames),
        cmocka_unit_test(a_deep_stack_keeps_its_innermost_frames_and_says_so),
        seeded_test(damaged_memory_stays_within_every_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
