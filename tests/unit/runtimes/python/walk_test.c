/*
 * The walk that BPF runs, and the naming of its frames, on the memory of each version of CPython.
 */
#include "image.h"
#include "support/test.h"

/* The frames must be the innermost, each under its own call. A part may be unknown, never wrong. */
static size_t count_right_frames(struct played_stack stack, bool may_lack_parts)
{
    const char *at = stack.text;
    const uint64_t *word = stack.words;
    size_t right = 0;
    for (size_t i = 0; i < stack.frames; i++, word += RS_FRAME_WORDS(*word)) {
        const struct frame *frame = &image.frames[i];
        if (i == 0 || frame[-1].begins_call) {
            word += *word == RS_ANCHOR_UNPLACED;
            assert_int_equal(*at++, '|');
            /* After a failed read, the interpreter may not be the only one. */
            uint64_t anchor = *word++;
            if (may_lack_parts && anchor & RS_ANCHOR_MAY_LACK_INNER)
                anchor ^= RS_ANCHOR_MAY_LACK_INNER | RS_ANCHOR_MAY_LACK_OUTER;
            assert_int_equal(anchor, frame->anchor);
        }
        char name[16] = "";
        char file[16];
        char line[16];
        assert_true(sscanf(at, "%15[^ ]", name) >= 0);
        assert_int_equal(sscanf(strchr(at, ' '), " %15[^:]:%15[0-9]", file, line), 2);
        at = strchr(at, ';') + 1;
        bool has_name = *name == 'f' && strtoul(name + 1, NULL, 10) == i;
        bool has_file = strcmp(file, "a.py") == 0;
        bool has_line = strtoul(line, NULL, 10) == frame->line;
        right += has_name && has_file && has_line;
        assert_true(has_name || (may_lack_parts && !has_file && *name != 'f'));
        assert_true(has_file || (may_lack_parts && strcmp(file, "[python]") == 0));
        assert_true(has_line || (may_lack_parts && strcmp(line, "0") == 0));
    }
    return right;
}

static void expect_all_frames(void)
{
    struct played_stack stack = walk_thread();
    assert_int_equal(stack.stop, RS_STOP_WHOLE);
    assert_int_equal(count_right_frames(stack, false), image.count);
}

/* Reads the first words as the recorder reads a wait's, and returns how many frames they give. */
static size_t count_frames_of_prefix(struct played_stack stack, size_t words)
{
    uint64_t anchor = 0;
    size_t found = 0;
    for (size_t at = 0; at < words && at + RS_FRAME_WORDS(stack.words[at]) <= words;
         at += RS_FRAME_WORDS(stack.words[at])) {
        if (RS_FRAME_KIND(stack.words[at]) == RS_FRAME_ANCHOR)
            anchor = stack.words[at];
        else
            assert_int_equal(anchor, image.frames[found++].anchor);
    }
    return found;
}

static void every_version_gives_all_frames_and_every_prefix_is_valid(void **state)
{
    (void)state;
    for_each_version(version)
    {
        for (size_t frames_a_call = 1; frames_a_call < 6; frames_a_call++) {
            build_thread(*version, 13, frames_a_call);
            expect_all_frames();
            struct played_stack stack = walk_thread();
            size_t before = 0;
            for (size_t words = 0; words <= stack.word_count; words++) {
                size_t found = count_frames_of_prefix(stack, words);
                assert_in_range(found, before, before + 1);
                before = found;
            }
            assert_int_equal(before, 13);
        }
    }
}

/* Returns how many words the walk gives. */
static size_t walk_with(void **reader)
{
    struct thread_reading reading = {.thread = &(struct rs_thread){.thread_pointer = OWN_THREAD}};
    struct runtime_file file = {.finding = &(struct runtime_finding){.facts = &image.facts}};
    played_memory.reads = 0;
    assert_int_equal(python_runtime.read_thread(reader, file, &reading), 0);
    assert_int_equal(reading.stop, RS_STOP_WHOLE);
    size_t words = reading.words.size / sizeof(uint64_t);
    buffer_deinit(&reading.words);
    buffer_deinit(&reading.notes);
    return words;
}

static void a_remembered_thread_saves_the_search_and_a_stale_one_does_no_harm(void **state)
{
    (void)state;
    for_each_version(version)
    {
        build_thread(*version, 5, 2);
        void *reader = NULL;
        size_t words = walk_with(&reader);
        size_t with_search = played_memory.reads;
        struct map *memos = &((struct host_walker *)reader)->memos;
        const uint64_t hints[] = {image.thread, image.idle_thread, image.frames[0].code, 8};
        for (size_t i = 0; i < COUNT_OF(hints); i++) {
            assert_int_equal(map_get(memos, OWN_THREAD), image.thread);
            assert_int_equal(map_put(memos, OWN_THREAD, hints[i]), 0);
            assert_int_equal(walk_with(&reader), words);
            assert_int_equal(played_memory.reads < with_search, i == 0);
        }
        python_runtime.close_reader(reader);
    }
}

static void frames_of_every_interpreter_are_found(void **state)
{
    (void)state;
    for_each_version(version)
    {
        begin_image(*version);
        struct top inner = make_frames(4, 2);
        for (size_t i = 0; i < image.count; i++)
            if (image.frames[i].anchor & RS_ANCHOR_MAY_LACK_OUTER)
                image.frames[i].anchor |= RS_ANCHOR_NEEDS_LOOP;
        add_thread(image.interpreter, OWN_THREAD, make_frames(3, 2));
        for (size_t i = 0; i < image.count; i++)
            if (image.frames[i].anchor & RS_ANCHOR_MAY_LACK_OUTER)
                image.frames[i].anchor ^= RS_ANCHOR_MAY_LACK_OUTER | RS_ANCHOR_MAY_LACK_INNER;
        void *reader = NULL;
        size_t outer_words = walk_with(&reader);
        /* From 3.10 to 3.12, the state may be one that another thread has made. */
        bool is_borrowed = LAYOUT.thread_cframe != RS_PYTHON_ABSENT;
        add_thread(add_interpreter(), is_borrowed ? OTHER_THREAD : OWN_THREAD, inner);
        add_thread(add_interpreter(), OWN_THREAD, make_idle_top());
        expect_all_frames();
        /* This reader's thread has its stack elsewhere. */
        assert_int_equal(walk_with(&reader) > outer_words + 1, !is_borrowed);
        python_runtime.close_reader(reader);
    }
}

/* A walk with no frames at all is marked by the recorder, which sees the interpreter's loop. */
static void a_failed_read_never_gives_a_wrong_frame_or_hides_a_cut(void **state)
{
    (void)state;
    for_each_version(version)
    {
        build_thread(*version, 9, 3);
        walk_thread();
        size_t reads = played_memory.reads;
        size_t cuts = 0;
        for (played_memory.failing = 1; played_memory.failing <= reads; played_memory.failing++) {
            struct played_stack stack = walk_thread();
            assert_true(count_right_frames(stack, true) + 1 >= stack.frames);
            if (stack.stop == RS_STOP_WHOLE)
                assert_true(stack.frames == 0 || stack.frames == 9);
            else
                assert_int_equal(stack.stop, RS_STOP_BAD_FRAME);
            cuts += stack.stop != RS_STOP_WHOLE;
        }
        assert_true(cuts > 9);
    }
}

static void too_little_room_keeps_the_innermost_frames_and_says_so(void **state)
{
    (void)state;
    for_each_version(version)
    {
        build_thread(*version, MAX_FRAMES, 50);
        struct played_stack stack = walk_thread();
        assert_int_equal(stack.stop, RS_STOP_TOO_DEEP);
        assert_true(count_right_frames(stack, false) > RS_MAX_USER_FRAMES);
    }
}

static void a_circle_of_frames_ends_and_an_object_that_is_not_code_stops_the_walk(void **state)
{
    (void)state;
    for_each_version(version)
    {
        build_thread(*version, 6, 3);
        store_word(image.frames[3].code + HEAD - 8, image.text_type);
        struct played_stack stack = walk_thread();
        assert_int_equal(stack.stop, RS_STOP_BAD_FRAME);
        assert_int_equal(count_right_frames(stack, false), 3);
        store_word(image.frames[1].address + LAYOUT.frame_previous, image.frames[0].address);
        assert_int_not_equal(walk_thread().stop, RS_STOP_WHOLE);
    }
}

static void a_frame_whose_call_has_just_ended_is_left_out(void **state)
{
    (void)state;
    begin_image((struct version){10, false});
    struct top top = make_frames(3, 1);
    uint64_t ended = played_allocate(112);
    store_word(ended + LAYOUT.frame_previous, top.frame);
    set_instruction(ended, image.frames[0].code, 0);
    add_thread(image.interpreter, OWN_THREAD, (struct top){ended, top.cframe});
    assert_int_equal(walk_thread().stop, RS_STOP_BAD_FRAME);
    played_store(ended + PYTHON_3_10_FRAME_STATE, 1, 1);
    expect_all_frames();
}

static void a_call_that_has_linked_only_its_c_frame_moves_no_frame(void **state)
{
    (void)state;
    begin_image((struct version){10, false});
    struct top top = make_frames(3, 1);
    make_call(&top);
    add_thread(image.interpreter, OWN_THREAD, top);
    expect_all_frames();
}

static uint64_t id_of_leaf(void)
{
    return RS_FRAME_VALUE(walk_thread().words[1]) >> RS_PYTHON_POSITION_BITS;
}

/* Every object is where it was, and as long as it was. */
static void other_code_at_the_same_address_has_another_id(void **state)
{
    (void)state;
    char long_text[300] = "";
    memset(long_text, 'a', sizeof(long_text) - 1);
    for_each_version(version)
    {
        build_thread(*version, 1, 1);
        uint64_t code = image.frames[0].code;
        uint64_t name = make_text(long_text);
        uint64_t file = make_text(long_text);
        store_word(code + LAYOUT.code_name, name);
        store_word(code + LAYOUT.code_file, file);
        uint64_t last_character = HEAD + LAYOUT.shapes.ascii_data + strlen(long_text) - 1;
        uint64_t lines = word_at(code + LAYOUT.code_lines) + HEAD + RS_PYTHON_BYTES_DATA;
        const uint64_t changes[] = {name + last_character, name + last_character - 150,
                                    code + LAYOUT.code_first_line, file + last_character,
                                    lines + 5};
        for (size_t i = 0; i < COUNT_OF(changes); i++) {
            uint64_t id = id_of_leaf();
            assert_int_equal(id_of_leaf(), id);
            played_store(changes[i], 'b', 1);
            /* A new interpreter repeats serial numbers, which are trusted only for the lines. */
            if (changes[i] == lines + 5 && LAYOUT.code_version != RS_PYTHON_ABSENT)
                played_store(code + LAYOUT.code_version, i, 4);
            assert_int_not_equal(id_of_leaf(), id);
        }
    }
}

static void expect_line(uint32_t instruction, uint32_t line)
{
    set_instruction(image.frames[0].address, image.frames[0].code, instruction);
    image.frames[0].line = line;
    expect_all_frames();
}

static void a_long_function_has_its_own_line_or_none(void **state)
{
    (void)state;
    for_each_version(version)
    {
        build_thread(*version, 1, 1);
        store_word(image.frames[0].code + LAYOUT.code_lines, make_lines(RS_PYTHON_MAX_LINES, 1));
        /* The second is the first whose entry lies in two notes. */
        const uint32_t instructions[] = {0, (WALKER_MAX_PART - RS_PYTHON_BYTES_DATA) / 3, 6003,
                                         99999};
        for (size_t i = 0; i < COUNT_OF(instructions); i++)
            expect_line(instructions[i], 11 + instructions[i]);
        expect_line(RS_PYTHON_MAX_LINES - 1, 0);
    }
}

static void damaged_memory_stays_within_every_bound(void **state)
{
    (void)state;
    for (size_t round = 0; round < 100; round++) {
        build_thread(versions[round % COUNT_OF(versions)], 4, 2);
        for (int i = 0; i < 10; i++) {
            random_damage(played_memory.bytes, played_memory.used);
            assert_in_range(walk_thread().stop, RS_STOP_WHOLE, RS_STOP_TOO_DEEP);
        }
    }
}

static void a_version_or_a_table_that_is_not_known_gives_no_layout(void **state)
{
    (void)state;
    struct python_facts facts;
    uint64_t table[PYTHON_TABLE_SIZE / 8] = {0};
    struct cursor in = cursor_over(table, sizeof(table));
    fill_table(table, (struct version){15, false});
    assert_true(python_find_layout(0x030f07f0, in, &facts));
    const uint64_t others[] = {0, 0x030814f0, 0x030f00b4, 0x031000f0, 0x040f00f0, 0x030e00f0};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(python_find_layout(others[i], in, &facts));
    assert_false(python_find_layout(0x030f00f0, cursor_over(table, 400), &facts));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_version_gives_all_frames_and_every_prefix_is_valid),
        cmocka_unit_test(a_remembered_thread_saves_the_search_and_a_stale_one_does_no_harm),
        cmocka_unit_test(frames_of_every_interpreter_are_found),
        cmocka_unit_test(a_failed_read_never_gives_a_wrong_frame_or_hides_a_cut),
        cmocka_unit_test(too_little_room_keeps_the_innermost_frames_and_says_so),
        cmocka_unit_test(a_circle_of_frames_ends_and_an_object_that_is_not_code_stops_the_walk),
        cmocka_unit_test(a_frame_whose_call_has_just_ended_is_left_out),
        cmocka_unit_test(a_call_that_has_linked_only_its_c_frame_moves_no_frame),
        cmocka_unit_test(other_code_at_the_same_address_has_another_id),
        cmocka_unit_test(a_long_function_has_its_own_line_or_none),
        seeded_test(damaged_memory_stays_within_every_bound),
        cmocka_unit_test(a_version_or_a_table_that_is_not_known_gives_no_layout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
