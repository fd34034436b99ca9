/* The walk that BPF runs and the naming of its frames, on heaps that are built here. */
#include "runtimes/node/heap.h"
#include "support/test.h"

static void expect(const char *text)
{
    struct played_stack stack = heap_walk();
    assert_string_equal(stack.text, text);
    assert_int_equal(stack.stop, RS_STOP_WHOLE);
}

static void expect_name(uint64_t name, const char *text)
{
    struct rs_thread before = heap.thread;
    heap_interpret(heap_function(heap_script(heap_text("a.js")), name, 0), 3);
    heap_leave();
    expect(text);
    heap.thread = before;
}

static void each_release_gives_each_tiers_frames(void **state)
{
    (void)state;
    for (int i = 0; i < 2 * LIBRARY_RELEASES; i++) {
        heap_build_scene(i / 2, i % 2);
        expect(HEAP_SCENE);
    }
}

/* A frame may lose its name or its line, but never has another's. */
static void a_failed_read_gives_no_wrong_frame(void **state)
{
    (void)state;
    for (int i = 0; i < 2 * LIBRARY_RELEASES; i++) {
        heap_build_scene(i / 2, i % 2);
        heap_walk();
        for (size_t failing = played_memory.reads; failing; failing--) {
            played_memory.failing = failing;
            AUTO_FREE char *text = strdup(heap_walk().text);
            for (char *rest = text, *frame; (frame = strsep(&rest, ";|"));) {
                char *no_line = strstr(frame, ":0");
                if (no_line)
                    *no_line = 0;
                if (!strstr(frame, "[node]") && !strstr(HEAP_SCENE, frame))
                    fail_msg("without read %zu of scene %d: %s", failing, i, frame);
            }
        }
    }
}

static void names_of_every_shape(void **state)
{
    (void)state;
    heap_begin(NODE_26, 4096);
    const uint16_t units[] = {0x4fa1, 0xd842, 0xdfb7};
    uint64_t wide = heap_wide_text(units, COUNT_OF(units));
    expect_name(wide, "|価𠮷 a.js:3;");
    expect_name(heap_indirect(RS_NODE_CONS, 6, heap_text("gr\xf6"), wide), "|grö価𠮷 a.js:3;");
    expect_name(heap_indirect(RS_NODE_SLICED, 2, wide, 1ull << 32), "|𠮷 a.js:3;");
    expect_name(heap_indirect(RS_NODE_THIN, 4, heap_text("thin"), 0), "|thin a.js:3;");
    expect_name(heap_indirect(RS_NODE_EXTERNAL, 3, 0, played_text("outside")), "|out a.js:3;");
    expect_name(heap_text(""), "|{anonymous} a.js:3;");
}

static void a_string_that_cannot_be_right_gives_no_name(void **state)
{
    (void)state;
    heap_begin(NODE_26, 4096);
    expect_name(heap_indirect(RS_NODE_SLICED, 3, heap_text("abc"), 1ull << 32), "| [node]:0;");
    uint64_t endless = heap_indirect(RS_NODE_CONS, 9, 0, heap_text("x"));
    heap_set(endless, RS_NODE_STRING_FIRST, endless);
    expect_name(endless, "| [node]:0;");
    uint64_t freed = heap_text("freed");
    heap_set(freed, 0, played_allocate(16));
    expect_name(freed, "| [node]:0;");
}

static void a_function_in_the_place_of_another_has_another_id(void **state)
{
    (void)state;
    heap_begin(NODE_18, 4096);
    uint64_t script = heap_script(heap_text("a.js"));
    uint64_t shared = heap_named(script, "first");
    heap_interpret(shared, 3);
    heap_leave();
    uint64_t first = heap_walk().words[1];
    heap_set(shared, heap.layout.shared_literal_id, 2);
    uint64_t second = heap_walk().words[1];
    heap_set(script, RS_NODE_SCRIPT_ID, 2ull << 32);
    uint64_t third = heap_walk().words[1];
    assert_true(first != second && second != third && first != third);
}

static void a_function_that_is_being_moved_keeps_its_name(void **state)
{
    (void)state;
    heap_begin(NODE_26, 4096);
    /* The collector replaces a pair whose second half is empty by its first. */
    uint64_t name = heap_indirect(RS_NODE_CONS, 6, 0, heap_text(""));
    heap_set(name, 0, heap_text("moving") - RS_NODE_TAG);
    uint64_t shared = heap_function(heap_script(heap_text("a.js")), name, 0);
    heap_interpret(shared, 3);
    heap_leave();
    uint64_t copy = played_allocate(80);
    memcpy(played_at(copy), played_at(shared - RS_NODE_TAG), 80);
    heap_set(shared, 0, copy);
    expect("|moving a.js:3;");
    heap_set(shared, 0, heap_map(HEAP_OTHER_TYPE));
    assert_int_equal(heap_walk().frames, 0);
}

/* Each frame is a chance to describe it. */
static void a_function_that_could_not_be_read_is_tried_again(void **state)
{
    (void)state;
    heap_begin(NODE_26, 8192);
    uint64_t shared = heap_named(heap_script(heap_text("a.js")), "again");
    uint64_t start = heap_baseline(shared, 3);
    for (int i = 0; i < 3; i++)
        heap_run(shared, start + 32);
    heap_leave();
    heap_walk();
    for (size_t failing = played_memory.reads; failing; failing--) {
        played_memory.failing = failing;
        struct played_stack stack = heap_walk();
        assert_true(stack.frames == 0 || strstr(stack.text, "again"));
    }
}

static void recursion_takes_no_more_reads_and_keeps_its_lines(void **state)
{
    (void)state;
    heap_begin(NODE_26, 8192);
    uint64_t shared = heap_named(heap_script(heap_text("a.js")), "f");
    uint64_t start = heap_baseline(shared, 3);
    heap_run(shared, start + 32);
    uint64_t closure =
        heap_get(heap.thread.registers.value[RS_REG_FP] + RS_NODE_TAG - NODE_SLOT_FUNCTION, 0);
    size_t reads[2];
    for (size_t round = 0; round < COUNT_OF(reads); round++) {
        for (int i = 0; i < 20; i++)
            heap_call(start + (i % 2 ? 32 : 48), heap.context, closure);
        struct rs_thread before = heap.thread;
        heap_leave();
        assert_non_null(strstr(heap_walk().text, "f a.js:4;f a.js:3;f a.js:4;f a.js:3;f a.js:4;"));
        reads[round] = played_memory.reads;
        heap.thread = before;
    }
    /* Those are for more of the stack. */
    assert_in_range(reads[1] - reads[0], 0, 3);
}

static void a_pc_beyond_its_code_costs_its_neighbours_nothing(void **state)
{
    (void)state;
    heap_begin(NODE_18, 4096);
    uint64_t script = heap_script(heap_text("a.js"));
    uint64_t hot = heap_named(script, "hot");
    const struct heap_inlining inlining = {heap_named(script, "inner"), {.line = 9}};
    uint64_t start = heap_optimized(hot, &inlining, 1, (struct heap_position[]){{0, 4, 1}, {0}});
    heap_set(heap.code, heap.layout.code_size, 16);
    heap_run(hot, start + 8);
    heap_run(heap_named(script, "stale"), start + 24);
    heap_leave();
    expect("|stale a.js:0;inner a.js:4[i];hot a.js:9;");
}

static void build_many_inlined(size_t count)
{
    heap_begin(NODE_26, 4096);
    uint64_t script = heap_script(heap_text("a.js"));
    uint64_t hot = heap_named(script, "hot");
    struct heap_inlining inlinings[40];
    for (size_t i = 0; i < count; i++)
        inlinings[i] = (struct heap_inlining){heap_named(script, i + 1 < count ? "other" : "last"),
                                              {.line = 9}};
    const struct heap_position positions[] = {{0, 4, (uint32_t)count}, {0}};
    heap_run(hot, heap_optimized(hot, inlinings, count, positions) + 0xe00);
    heap_leave();
}

static void inlined_functions_of_several_notes(void **state)
{
    (void)state;
    for (size_t count = 1; count <= 40; count++) {
        build_many_inlined(count);
        expect("|last a.js:4[i];hot a.js:9;");
    }
}

/* The line of an inlined call must not pass for one of its caller. */
static void calls_that_cannot_be_told_stay_unnamed(void **state)
{
    (void)state;
    build_many_inlined(1);
    heap.layout.plain_bytes_type = heap.layout.bytes_type;
    expect("|last a.js:4[i]; [node]:0[i];hot a.js:0;");
}

static void maglev_without_positions_has_its_calls_translated(void **state)
{
    (void)state;
    for (int is_discarded = 0; is_discarded < 2; is_discarded++) {
        heap_build_scene(NODE_26, is_discarded);
        heap_make_bare(heap.hot);
        assert_non_null(
            strstr(heap_walk().text, "|inner b.js:0[i];middle b.js:12[i];hot a.js:30;"));
        heap_set(heap.data, RS_NODE_ARRAY_DATA, 0);
        assert_non_null(strstr(heap_walk().text, "| [node]:0[i];hot a.js:0;"));
    }
}

static void baseline_code_keeps_its_name_without_a_table(void **state)
{
    (void)state;
    heap_build_scene(NODE_26, false);
    heap.layout.sizes = PLAYED_BASE - 4096;
    assert_non_null(strstr(heap_walk().text, ";compiled a.js:0;"));
}

static void frames_that_reach_no_entry_are_left_out(void **state)
{
    (void)state;
    heap_begin(NODE_26, 4096);
    played_store(heap.thread.registers.value[RS_REG_FP] - NODE_SLOT_MARKER, 0, 8);
    heap_interpret(heap_named(heap_script(heap_text("a.js")), "stale"), 3);
    heap_leave();
    expect("");
}

static void a_deep_stack_is_whole_or_marked(void **state)
{
    (void)state;
    for (size_t depth = 1000; depth <= 5000; depth += 4000) {
        heap_begin(NODE_26, 512 << 10);
        uint64_t script = heap_script(heap_text("a.js"));
        for (size_t i = 0; i < depth; i++)
            heap_interpret(heap_named(script, "deep"), 3);
        heap_leave();
        struct played_stack stack = heap_walk();
        assert_int_equal(stack.stop, depth == 1000 ? RS_STOP_WHOLE : RS_STOP_TOO_DEEP);
        assert_in_range(stack.frames, 1000, depth);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_release_gives_each_tiers_frames),
        cmocka_unit_test(a_failed_read_gives_no_wrong_frame),
        cmocka_unit_test(names_of_every_shape),
        cmocka_unit_test(a_string_that_cannot_be_right_gives_no_name),
        cmocka_unit_test(a_function_in_the_place_of_another_has_another_id),
        cmocka_unit_test(a_function_that_is_being_moved_keeps_its_name),
        cmocka_unit_test(a_function_that_could_not_be_read_is_tried_again),
        cmocka_unit_test(recursion_takes_no_more_reads_and_keeps_its_lines),
        cmocka_unit_test(a_pc_beyond_its_code_costs_its_neighbours_nothing),
        cmocka_unit_test(inlined_functions_of_several_notes),
        cmocka_unit_test(calls_that_cannot_be_told_stay_unnamed),
        cmocka_unit_test(maglev_without_positions_has_its_calls_translated),
        cmocka_unit_test(baseline_code_keeps_its_name_without_a_table),
        cmocka_unit_test(frames_that_reach_no_entry_are_left_out),
        cmocka_unit_test(a_deep_stack_is_whole_or_marked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
