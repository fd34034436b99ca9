/* Runtimes' frames find their way in among the native ones. This file plays the frame resolver. */
#define frame_resolver_walked played_resolver_walked
#define frame_resolver_is_loop played_resolver_is_loop
#define interpreted_merge merge_with_played_resolver
#include "stacks/interpreted.c" /* NOLINT(bugprone-suspicious-include) */

#include "support/test.h"

enum {
    LOWER = 40, /* a runtime whose frames are letters; 0 is hidden, and `*` has two inlined calls */
    UPPER,      /* likewise, but the letter is in the frame's second word */
    UNKNOWN,
};

#define L(letter) RS_FRAME(LOWER, 1, letter)
#define U(letter) RS_FRAME(UPPER, 2, 0), (letter)
#define AT(native) RS_ANCHOR(native, 0)
#define LOOP RS_ANCHOR_IN_LOOP(LOWER)
#define WORDS(...) (const uint64_t[]){__VA_ARGS__}, COUNT_OF(((const uint64_t[]){__VA_ARGS__}))

static struct module module;
static struct user_stack stack;
static const uint64_t *words_end;
static struct unwound_frames unwound = {.first = SIZE_MAX};

int frame_resolver_walked(struct frame_resolver *resolver, const uint64_t *words,
                          struct code_address *frames)
{
    (void)resolver;
    require(words + RS_FRAME_WORDS(*words) <= words_end);
    if (RS_FRAME_KIND(*words) != LOWER && RS_FRAME_KIND(*words) != UPPER)
        return -ENOENT;
    uint8_t letter = (uint8_t)words[RS_FRAME_WORDS(*words) - 1];
    for (size_t i = 0; i < 3; i++)
        frames[i] = (struct code_address){&module, letter == '*' ? 'x' + i : letter};
    return letter == '*' ? 3 : letter != 0;
}

/* The native frames 2, 5 and 8 are LOWER's loop, and all but 3 are UPPER's. */
bool frame_resolver_is_loop(struct frame_resolver *resolver, uint64_t kind,
                            const struct code_address *frames, size_t count)
{
    (void)resolver;
    if (kind == UPPER)
        return frames->address != '3';
    require(frames + count == stack.frames + stack.count);
    return kind == LOWER && (frames->address - '0') % 3 == 2;
}

/* The native frames are the digits. Returns the stack as text, leaf first. */
static const char *merge(size_t natives, enum rs_stop stop, const uint64_t *words, size_t count)
{
    AUTO_FREE struct rs_stack_event *event =
        calloc(1, sizeof(*event) + (natives + count) * sizeof(*words));
    require(event);
    event->user_words = (uint16_t)(natives + count);
    event->runtime_stop = stop;
    words_end = mempcpy((uint64_t *)(event + 1) + natives, words, count * sizeof(*words));
    stack.stop = RS_STOP_WHOLE;
    stack.count = natives;
    for (size_t i = 0; i < natives; i++)
        stack.frames[i] = (struct code_address){NULL, '0' + i % 10};
    interpreted_merge(event, &(struct frame_resolver){0}, unwound, &stack);
    static char text[RS_MAX_USER_FRAMES + 1];
    require(stack.count <= RS_MAX_USER_FRAMES);
    for (size_t i = 0; i < stack.count; i++)
        text[i] = (char)stack.frames[i].address;
    text[stack.count] = 0;
    return text;
}

static void two_runtimes_that_call_each_other_are_interleaved(void **state)
{
    (void)state;
    assert_string_equal(merge(8, RS_STOP_WHOLE,
                              WORDS(AT(1), L('a'), L('b'), AT(5), L('c'), AT(0), U('A'), AT(3),
                                    U('B'), U('C'), AT(6), U('D'))),
                        "A0ab12BC34c5D67");
    assert_int_equal(stack.stop, RS_STOP_WHOLE);
}

static void groups_pair_with_loops_from_the_root_unless_the_walk_was_cut(void **state)
{
    (void)state;
    assert_string_equal(merge(10, RS_STOP_WHOLE, WORDS(LOOP, L('a'), LOOP, LOOP, L('b'))),
                        "01a234567b89");
    assert_string_equal(merge(10, RS_STOP_WHOLE, WORDS(LOOP, L('a'), LOOP, L('b'))),
                        "01234a567b89");
    assert_string_equal(merge(7, RS_STOP_WHOLE, WORDS(LOOP, L('a'), LOOP, L('b'), LOOP, L('c'))),
                        "01ab234c56");
    assert_string_equal(merge(10, RS_STOP_BAD_FRAME, WORDS(LOOP, L('a'), LOOP, L('b'))),
                        "01a234b56789");
    assert_string_equal(merge(4, RS_STOP_WHOLE, WORDS(LOOP, L('a'), RS_ANCHOR_AT_ROOT, L('b'))),
                        "01a23b");
}

static void a_group_that_needs_a_loop_is_left_out_without_one(void **state)
{
    (void)state;
    const uint64_t words[] = {LOOP | RS_ANCHOR_NEEDS_LOOP, L('a'), LOOP, L('b')};
    assert_string_equal(merge(7, RS_STOP_WHOLE, words, 4), "01a234b56");
    assert_string_equal(merge(4, RS_STOP_WHOLE, words, 4), "01b23");
}

#define REPLACING(native) (AT(native) | RS_ANCHOR_REPLACES)

static void frames_may_replace_native_ones(void **state)
{
    (void)state;
    assert_string_equal(
        merge(7, RS_STOP_WHOLE, WORDS(REPLACING(0), U('A'), U('*'), U(0), REPLACING(5), U('B'))),
        "Axyz34B6");
    assert_string_equal(
        merge(1, RS_STOP_WHOLE, WORDS(RS_ANCHOR_AT_LEAF | RS_ANCHOR_REPLACES, U('A'))), "A");
}

static void a_frame_replaces_only_one_of_its_loop_that_is_still_there(void **state)
{
    (void)state;
    assert_string_equal(merge(6, RS_STOP_WHOLE, WORDS(REPLACING(2), U('A'), U('B'), U('C'))),
                        "01A3C5");
    assert_string_equal(merge(3, RS_STOP_WHOLE, WORDS(REPLACING(0), U('A'), REPLACING(0), U('B'))),
                        "A12");
    assert_string_equal(
        merge(2, RS_STOP_WHOLE, WORDS(REPLACING(0), U('A'), U('B'), U('C'), REPLACING(7), U('D'))),
        "AB");
}

static void a_bare_unplaced_anchor_lets_the_next_group_be_nearer_the_leaf(void **state)
{
    (void)state;
    assert_string_equal(
        merge(5, RS_STOP_WHOLE, WORDS(AT(3), L('a'), RS_ANCHOR_UNPLACED, AT(1), L('b'))),
        "0b12a34");
}

static void one_raw_frame_may_give_several_or_none(void **state)
{
    (void)state;
    assert_string_equal(merge(3, RS_STOP_WHOLE, WORDS(AT(1), L('a'), L(0), L('*'), L('b'))),
                        "0axyzb12");
    assert_int_equal(stack.stop, RS_STOP_WHOLE);
}

static void a_second_word_is_never_taken_for_a_frame(void **state)
{
    (void)state;
    assert_string_equal(merge(4, RS_STOP_WHOLE, WORDS(AT(1), U(AT(2) | 'A'), U('B'))), "0AB123");
}

static void an_anchor_beyond_the_kernels_walk_is_placed_by_its_address(void **state)
{
    (void)state;
    const uint64_t stack_pointers[] = {0,           0x1ffffff00, 0x1ffffffc0,
                                       0x200000040, 0x200000100, 0x200000200};
    unwound = (struct unwound_frames){1, stack_pointers, NULL};
    const char *text =
        merge(6, RS_STOP_WHOLE,
              WORDS(RS_ANCHOR(1, 0x200000010), L('a'), RS_ANCHOR(1, 0x200000100), L('b')));
    unwound = (struct unwound_frames){.first = SIZE_MAX};
    assert_string_equal(text, "01a23b45");
}

static void no_native_frame_seems_to_call_the_last_before_a_cut(void **state)
{
    (void)state;
    const uint64_t words[] = {AT(1), L('a'), U('A'), AT(3), L('b')};
    const char *const expected[] = {"01234", "01234", "0a", "0a", "0aA", "0aA", "0aA12b"};
    const enum rs_stop stops[] = {RS_STOP_TOO_DEEP, RS_STOP_STORM};
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        for (size_t count = 0; count <= COUNT_OF(words); count++) {
            assert_string_equal(merge(5, stops[i], words, count), expected[count]);
            assert_int_equal(stack.stop, stops[i]);
        }
    }
}

static void a_broken_walk_keeps_the_native_frames_and_says_so(void **state)
{
    (void)state;
    assert_string_equal(
        merge(4, RS_STOP_BAD_FRAME, WORDS(AT(1), L('a'), RS_ANCHOR_UNPLACED, L('b'))), "0a123");
    assert_int_equal(stack.stop, RS_STOP_BAD_FRAME);
}

static void a_frame_of_no_known_runtime_marks_the_stack(void **state)
{
    (void)state;
    assert_string_equal(
        merge(3, RS_STOP_WHOLE, WORDS(AT(1), L('a'), RS_FRAME(UNKNOWN, 1, 'u'), L('b'))), "0ab12");
    assert_int_equal(stack.stop, RS_STOP_BAD_FRAME);
}

static void inlined_frames_that_do_not_fit_make_the_stack_too_deep(void **state)
{
    (void)state;
    uint64_t words[400] = {AT(1)};
    for (size_t i = 1; i < COUNT_OF(words); i++)
        words[i] = L('*');
    assert_memory_equal(merge(3, RS_STOP_WHOLE, words, COUNT_OF(words)), "0xyzx", 5);
    assert_int_equal(stack.count, RS_MAX_USER_FRAMES);
    assert_int_equal(stack.stop, RS_STOP_TOO_DEEP);
}

static uint64_t forge_word(void)
{
    const uint64_t choices[] = {AT(random_below(12)),
                                RS_ANCHOR(random_below(1 << 16), random_next()),
                                RS_ANCHOR_UNPLACED,
                                L('a'),
                                RS_FRAME(UPPER, 1 + random_below(4), 'A'),
                                LOOP,
                                random_next() & ~RS_ANCHOR_REPLACES};
    return choices[random_below(COUNT_OF(choices))];
}

static void forged_words_leave_the_native_frames_whole_and_in_order(void **state)
{
    (void)state;
    for (int round = 0; round < 3000; round++) {
        uint64_t words[200];
        size_t count = 1 + random_below(COUNT_OF(words));
        words[0] = AT(random_below(12));
        for (size_t i = 1; i < count; i++)
            words[i] = forge_word();
        size_t natives = random_below(10);
        merge(natives, RS_STOP_WHOLE, words, count);
        size_t seen = 0;
        for (size_t i = 0; i < stack.count; i++) {
            if (stack.frames[i].module)
                continue;
            assert_int_equal(stack.frames[i].address, '0' + seen);
            seen++;
        }
        assert_int_equal(seen, natives);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_runtimes_that_call_each_other_are_interleaved),
        cmocka_unit_test(groups_pair_with_loops_from_the_root_unless_the_walk_was_cut),
        cmocka_unit_test(a_group_that_needs_a_loop_is_left_out_without_one),
        cmocka_unit_test(frames_may_replace_native_ones),
        cmocka_unit_test(a_frame_replaces_only_one_of_its_loop_that_is_still_there),
        cmocka_unit_test(a_bare_unplaced_anchor_lets_the_next_group_be_nearer_the_leaf),
        cmocka_unit_test(one_raw_frame_may_give_several_or_none),
        cmocka_unit_test(a_second_word_is_never_taken_for_a_frame),
        cmocka_unit_test(an_anchor_beyond_the_kernels_walk_is_placed_by_its_address),
        cmocka_unit_test(no_native_frame_seems_to_call_the_last_before_a_cut),
        cmocka_unit_test(a_broken_walk_keeps_the_native_frames_and_says_so),
        cmocka_unit_test(a_frame_of_no_known_runtime_marks_the_stack),
        cmocka_unit_test(inlined_frames_that_do_not_fit_make_the_stack_too_deep),
        seeded_test(forged_words_leave_the_native_frames_whole_and_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
