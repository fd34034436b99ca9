/* The walk that BPF runs, on JVMs that are built here. */
#include "runtimes/jvm/layout.h"
#include "runtimes/jvm/player.h"
#include "support/test.h"

static void expect_of(struct unwind_run run, const char *text, enum rs_stop stop)
{
    struct played_stack stack = player_step(&run);
    assert_string_equal(stack.text, text);
    assert_int_equal(stack.stop, stop);
    if (stop != RS_STOP_NONE)
        return;
    assert_int_equal(run.registers.value[RS_REG_PC], IN_LIBRARY);
    assert_int_equal(run.registers.value[RS_REG_SP], built.stack_end);
    assert_int_equal(run.registers.value[RS_REG_FP], NOT_A_FRAME);
}

/* The second walk has the memos of the first. */
static void expect(bool interrupted, const char *text, enum rs_stop stop)
{
    assert_true(player_begin());
    expect_of(built_run(interrupted), text, stop);
    expect_of(built_run(interrupted), text, stop);
    assert_true(player_end());
}

static void each_build_gives_the_same_frames(void **state)
{
    (void)state;
    for (enum build build = 0; build < BUILDS; build++) {
        build_scene(build);
        expect(false, BUILT_SCENE, RS_STOP_NONE);
        built.pc -= 7;
        expect(true, BUILT_SCENE, RS_STOP_NONE);
    }
}

static void a_leaf_may_be_anywhere_in_its_prologue_or_epilogue(void **state)
{
    (void)state;
    /* An instruction's offset, and how much of the frame is there before it. */
    static const uint64_t moments[][2] = {{0, 8},
                                          {7, 8},
                                          {8, 16},
                                          {EPILOGUE_AT, FRAME_SIZE},
                                          {EPILOGUE_AT + 4, 16},
                                          {EPILOGUE_AT + 5, 8},
                                          {EPILOGUE_AT + 12, 8},
                                          {EPILOGUE_AT + 18, 8}};
    for (size_t i = 0; i < COUNT_OF(moments); i++) {
        build_scene(JAVA_17);
        built.pc = built.total.code + moments[i][0];
        built.sp += FRAME_SIZE - moments[i][1];
        expect(true, "a.Shop.total a/Shop.java:0;" BUILT_CHECKOUT BUILT_ROOT, RS_STOP_NONE);
    }
}

#define LEAF_AT (CALL_AT(3) - 7)

/*
 * The scene's leaf is about to run these bytes, and has pushed as many bytes as a frame has. So
 * where its return address would otherwise be, it has one that is left from an earlier call.
 */
static void build_pushing_scene(const char *code, size_t size)
{
    build_scene(JAVA_25);
    built.pc = built.total.code + LEAF_AT;
    memcpy(played_at(built.pc), code, size);
    built.sp -= FRAME_SIZE;
    played_store(built.sp + FRAME_SIZE - 8, built.checkout.code + CALL_AT(1), 8);
}

#define CODE(text) {text, sizeof(text) - 1}

static void a_leftover_frame_is_no_caller_of_a_leaf_that_has_pushed(void **state)
{
    (void)state;
    static const struct {
        const char *bytes;
        size_t size;
    } paths[] = {
        /* call r10; mov rax, [rsp + 8]; add rsp, 48 */
        CODE("\x41\xff\xd2\x48\x8b\x44\x24\x08\x48\x83\xc4\x30"),
        /* push rax; seven pops */
        CODE("\x50\x58\x59\x5a\x5b\x41\x5c\x41\x5d\x5e"),
        /* lea rsp, [rsp + 48]; push rax */
        CODE("\x48\x8d\x64\x24\x30\x50"),
        /* A loop that only its first branch leaves; add rsp, 48; int3 */
        CODE("\x74\x05\x75\x01\x90\xeb\xf9\x48\x83\xc4\x30\xcc"),
        /* add rsp, 48; a jump to the epilogue */
        CODE("\x48\x83\xc4\x30\xeb\x65"),
    };
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        build_pushing_scene(paths[i].bytes, paths[i].size);
        expect(true, BUILT_SCENE, RS_STOP_NONE);
    }
}

static void a_barrier_that_saves_the_frame_pointer_is_no_prologue(void **state)
{
    (void)state;
    /* mov [rsp], rbp; add rsp, 48 */
    build_pushing_scene("\x48\x89\x2c\x24\x48\x83\xc4\x30", 8);
    played_store(built.pc - 4, 0x30ec8348, 4); /* sub rsp, 48 */
    expect(true, BUILT_SCENE, RS_STOP_NONE);
}

static void a_leaf_may_have_saved_its_stack_pointer(void **state)
{
    (void)state;
    build_pushing_scene("\x58\x5c", 2); /* pop rax; pop rsp */
    played_store(built.sp + 8, built.sp + FRAME_SIZE, 8);
    expect(true, BUILT_SCENE, RS_STOP_NONE);

    build_pushing_scene("\x58\x51\x5c", 3); /* pop rax; push rcx; pop rsp */
    struct unwind_run run = built_run(true);
    run.registers.value[RS_REG_CX] = built.sp + FRAME_SIZE;
    assert_true(player_begin());
    expect_of(run, BUILT_SCENE, RS_STOP_NONE);
    assert_true(player_end());

    build_pushing_scene("\x48\x8b\xcc\x51\x5c", 5); /* mov rcx, rsp; push rcx; pop rsp */
    built.sp += FRAME_SIZE;
    expect(true, BUILT_SCENE, RS_STOP_NONE);
}

static void pushes_that_are_yet_to_come_do_not_count(void **state)
{
    (void)state;
    /* sub rsp, 48; add rsp, 48; a jump to the epilogue */
    build_pushing_scene("\x48\x83\xec\x30\x48\x83\xc4\x30\xeb\x61", 10);
    built.sp += FRAME_SIZE;
    expect(true, BUILT_SCENE, RS_STOP_NONE);
}

static void pushes_that_no_pop_shows_need_a_call_of_the_leaf(void **state)
{
    (void)state;
    build_scene(JAVA_25);
    built.pc = built.total.code + LEAF_AT;
    /* It is in a method's code, but follows no call. */
    uint64_t decoy = built.checkout.code + CALL_AT(1) + 1;
    push(decoy);
    expect(true, BUILT_LEAF, RS_STOP_BAD_FRAME);
    uint64_t returns_to = built.checkout.code + CALL_AT(6);
    played_store(returns_to - 5, 0xe8 | (built.total.code - returns_to) << 8, 5);
    for (int pushed = 1; pushed <= 20; pushed++) {
        expect(true, BUILT_SCENE, RS_STOP_NONE);
        push(decoy);
    }
}

static void a_stub_that_passes_an_exception_on_may_be_at_any_instruction(void **state)
{
    (void)state;
    /* sub rsp, 24; mov [rsp + 16], rbp; push [rsp + 24]; pop [rsp]; add rsp, 16; pop rbp; pop rdx;
     * jmp r10 */
    static const char code[] = "\x48\x83\xec\x18\x48\x89\x6c\x24\x10\xff\x74\x24\x18\x8f\x04\x24"
                               "\x48\x83\xc4\x10\x5d\x5a\x41\xff\xe2";
    /* An instruction's offset, and how much of the frame is there before it. */
    static const uint64_t moments[][2] = {{0, 8},   {4, 32},  {9, 32}, {13, 40},
                                          {16, 32}, {20, 16}, {21, 8}, {22, 0}};
    for (size_t i = 0; i < COUNT_OF(moments); i++) {
        build_scene(JAVA_25);
        struct built_blob stub = new_blob(1, "rethrow", 32, CODE_SIZE);
        memcpy(played_at(stub.code + 16), code, sizeof(code));
        start_thread(1024);
        push_interpreted(built.run, 12);
        built.sp &= -16ul;
        push_compiled(built.checkout, CALL_AT(6));
        push_compiled(built.total, CALL_AT(3));
        uint64_t thrown_at = built.pc;
        for (uint64_t size = 8; size <= moments[i][1]; size += 8)
            push(size == 8 ? thrown_at : built.checkout.code + CALL_AT(1));
        built.pc = stub.code + 16 + moments[i][0];
        struct unwind_run run = built_run(true);
        run.registers.value[RS_REG_DX] = thrown_at;
        assert_true(player_begin());
        expect_of(run, "rethrow [jvm]:0;" BUILT_SCENE, RS_STOP_NONE);
        assert_true(player_end());
    }
}

static void a_stubs_earlier_call_of_libjvm_is_no_frame(void **state)
{
    (void)state;
    build_scene(JAVA_17);
    struct built_blob stub = new_blob(1, "handle_exception", 16, CODE_SIZE);
    uint64_t leftover = stub.code + CALL_AT(0);
    played_store(leftover - 5, 0xe8 | (IN_LIBRARY - leftover) << 8, 5);
    push_call();
    push(leftover);
    built.pc = stub.code + 100;
    expect(true, "handle_exception [jvm]:0;" BUILT_SCENE, RS_STOP_NONE);
}

static void an_older_call_through_a_table_of_methods_hides_no_frame(void **state)
{
    (void)state;
    build_scene(JAVA_25);
    struct built_blob table = new_blob(1, "vtable chunks", 0, CODE_SIZE);
    played_store(built.pc - 5, 0xe8 | (table.code - built.pc) << 8, 5);
    push_interpreted(built.run, 12);
    uint64_t fp = built.fp;
    push_compiled(built.checkout, CALL_AT(6));
    push(built.pc);
    built.fp = fp;
    built.pc = table.code + 100;
    expect(true, "vtable chunks [jvm]:0;" BUILT_CHECKOUT "a.Shop.run a/Shop.java:1201;" BUILT_SCENE,
           RS_STOP_NONE);
}

static void an_interpreted_leaf_has_its_bytecode_in_a_register(void **state)
{
    (void)state;
    for (enum build build = 0; build < BUILDS; build++) {
        build_scene(build);
        push_interpreted(built.price, 0);
        expect(true, "a.Shop.price a/Shop.java:4000;" BUILT_SCENE, RS_STOP_NONE);
        struct unwind_run run = built_run(true);
        run.registers.value[RS_REG_R8 + 5] = bytecode_of(built.price, 150);
        assert_true(player_begin());
        expect_of(run, "a.Shop.price a/Shop.java:3000;" BUILT_SCENE, RS_STOP_NONE);
        assert_true(player_end());
    }
}

static void a_deoptimised_frame_has_its_pc_in_a_slot(void **state)
{
    (void)state;
    for (enum build build = 0; build < BUILDS; build++) {
        build_scene(build);
        played_store(built.sp + ORIGINAL_PC_AT, built.pc, 8);
        built.pc = built.total.code + DEOPTIMISER_AT;
        push_compiled(built.checkout, CALL_AT(0));
        expect(false, BUILT_CHECKOUT BUILT_SCENE, RS_STOP_NONE);
    }
}

static void a_stub_is_named_after_its_blob(void **state)
{
    (void)state;
    build_scene(JAVA_17);
    push_compiled(new_blob(1, "_new_array_Java", FRAME_SIZE, CODE_SIZE), CALL_AT(0));
    expect(false, "_new_array_Java [jvm]:0;" BUILT_SCENE, RS_STOP_NONE);
}

static void a_stub_may_be_called_by_native_code(void **state)
{
    (void)state;
    build_jvm(JAVA_17);
    built.sp = built.fp - 16;
    built.pc = new_blob(2, "StubRoutines (2)", 0, CODE_SIZE).code + 100;
    expect(true, "StubRoutines (2) [jvm]:0;", RS_STOP_NONE);
    expect(false, "StubRoutines (2) [jvm]:0;", RS_STOP_NONE);
    built.sp = built.fp + 8;
    built.fp = NOT_A_FRAME;
    built.pc = new_blob(2, "jni_fast_GetIntField", 0, CODE_SIZE).code + 100;
    expect(true, "jni_fast_GetIntField [jvm]:0;", RS_STOP_NONE);
}

static void an_adapter_may_have_called_libjvm(void **state)
{
    (void)state;
    static const uint64_t fpu_states[] = {512, 2688};
    for (size_t i = 0; i < COUNT_OF(fpu_states); i++) {
        build_scene(JAVA_17);
        start_thread(4096);
        push_interpreted(built.run, 12);
        push_compiled(built.checkout, CALL_AT(6));
        push(built.pc);
        played_store(built.sp - 136, built.sp, 8);
        built.sp -= 152 + fpu_states[i];
        built.pc = new_blob(0, "I2C/C2I adapters", 0, CODE_SIZE).code + 100;
        expect(false, "I2C/C2I adapters [jvm]:0;" BUILT_CHECKOUT BUILT_ROOT, RS_STOP_NONE);
    }
}

static void a_made_methods_pool_has_no_file(void **state)
{
    (void)state;
    build_jvm(JAVA_17);
    uint64_t pool = PLAYED_BASE + played_memory.used;
    push_interpreted(new_method("Handle", "invoke", 7), 0);
    set(pool, "ConstantPool", "_length", 2);
    expect(false, "Handle.invoke [jvm]:7;call_stub [jvm]:0;", RS_STOP_NONE);
}

static void an_interpreters_bytecode_must_be_its_methods(void **state)
{
    (void)state;
    build_scene(JAVA_17);
    push_interpreted(built.run, 5000);
    expect(false, "Interpreter [jvm]:0;", RS_STOP_BAD_FRAME);
}

static void a_virtual_thread_goes_on_past_a_marked_gap(void **state)
{
    (void)state;
    build_scene(JAVA_25);
    push_call();
    built.sp -= 80;
    built.pc = new_blob(1, "StubRoutines (continuation stubs)", 0, CODE_SIZE).code + 16;
    push_compiled(built.checkout, CALL_AT(0));
    expect(false, BUILT_CHECKOUT "[frames in the heap] [jvm]:0;" BUILT_SCENE, RS_STOP_NONE);
}

static void code_in_a_freed_methods_place_has_its_own_name(void **state)
{
    (void)state;
    for (enum build build = 0; build < BUILDS; build++) {
        build_scene(build);
        assert_true(player_begin());
        expect_of(built_run(false), BUILT_SCENE, RS_STOP_NONE);
        compile_into(built.total, &(struct built_scope){built.price, 0}, 1);
        expect_of(built_run(false), "a.Shop.price a/Shop.java:4000;" BUILT_CHECKOUT BUILT_ROOT,
                  RS_STOP_NONE);
        set(built.total.start - size_of("HeapBlock"), "HeapBlock", "_used", false);
        expect_of(built_run(false), "", RS_STOP_BAD_FRAME);
        assert_true(player_end());
    }
}

static void a_class_in_an_unloaded_ones_place_has_its_own_name(void **state)
{
    (void)state;
    for (enum build build = 0; build < BUILDS; build++) {
        build_jvm(build);
        size_t used = played_memory.used;
        push_interpreted(new_method("A", "run", 7), 0);
        assert_true(player_begin());
        expect_of(built_run(false), "A.run Shop.java:7;call_stub [jvm]:0;", RS_STOP_NONE);
        played_memory.used = used;
        new_method("B", "run", 7);
        set(built.collector, "CollectedHeap", "_total_collections", 1);
        expect_of(built_run(false), "B.run Shop.java:7;call_stub [jvm]:0;", RS_STOP_NONE);
        assert_true(player_end());
    }
}

static void a_name_lacks_what_differs_between_runs(void **state)
{
    (void)state;
    static const char *const classes[][2] = {
        {"A$$Lambda$14+0x00007f3a0c000c00", "A$$Lambda"},
        {"A$$Lambda+0x00007f3a0c000c00", "A$$Lambda"},
        {"A$$Lambda$3", "A$$Lambda"},
        {"A$$Lambda$3rd", "A$$Lambda$3rd"},
        {"A+0xgood", "A+0xgood"},
        {"\xed\xa0\xbd\xed\xb8\x80", "\xf0\x9f\x98\x80"},
    };
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        build_jvm(JAVA_17);
        push_interpreted(new_method(classes[i][0], "run", 7), 0);
        CLEANUP(buffer_deinit) struct buffer text = {0};
        buffer_printf(&text, "%s.run Shop.java:7;call_stub [jvm]:0;", classes[i][1]);
        expect(false, buffer_text(&text), RS_STOP_NONE);
    }
}

static void of_too_many_inlined_methods_both_ends_are_kept(void **state)
{
    (void)state;
    build_scene(JAVA_25);
    struct built_scope scopes[RS_JVM_MAX_SCOPES + 30] = {{built.run, 0}};
    for (size_t i = 1; i < COUNT_OF(scopes); i++)
        scopes[i] = (struct built_scope){built.price, 0};
    compile_into(built.total, scopes, COUNT_OF(scopes));
    CLEANUP(buffer_deinit) struct buffer text = {0};
    for (size_t i = 0; i < RS_JVM_MAX_SCOPES - 2; i++)
        buffer_put_text(&text, "a.Shop.price a/Shop.java:4000[i];");
    buffer_put_text(&text, " [jvm]:0;a.Shop.run a/Shop.java:1200;" BUILT_CHECKOUT BUILT_ROOT);
    expect(false, buffer_text(&text), RS_STOP_NONE);
}

static void a_stack_is_cut_only_beyond_the_limit(void **state)
{
    (void)state;
    build_scene(JAVA_17);
    start_thread(200000);
    assert_true(player_begin());
    for (size_t depth = 2; depth <= 1200; depth += 2) {
        push_interpreted(built.run, 0);
        push_compiled(built.checkout, CALL_AT(depth % 7));
        if (depth % 200)
            continue;
        struct unwind_run run = built_run(false);
        struct played_stack stack = player_step(&run);
        assert_int_equal(stack.stop, depth <= 1000 ? RS_STOP_NONE : RS_STOP_TOO_DEEP);
        assert_int_equal(stack.frames, MIN(depth + 1, RS_MAX_USER_FRAMES));
    }
    assert_true(player_end());
}

static void a_frame_that_leads_nowhere_ends_the_stack(void **state)
{
    (void)state;
    build_scene(JAVA_17);
    uint64_t slot = built.sp + FRAME_SIZE + FRAME_SIZE - 8;
    const uint64_t callers[] = {0, IN_LIBRARY, built.total.code + 30, built.code + HEAP_SIZE - 8};
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        played_store(slot, callers[i], 8);
        expect(false, BUILT_LEAF BUILT_CHECKOUT, RS_STOP_BAD_FRAME);
    }
}

static void expect_only_frames_of_the_scene(struct played_stack stack)
{
    AUTO_FREE char *text = strdup(stack.text);
    for (char *rest = text, *frame; (frame = strsep(&rest, ";"));) {
        frame[strcspn(frame, " ")] = '\0';
        assert_non_null(strstr(BUILT_SCENE, frame));
    }
}

/* No frame is missing from a stack that passes for whole, unless an unnamed one stands for it. */
static void a_failed_read_gives_no_wrong_stack(void **state)
{
    (void)state;
    for (enum build build = 0; build < BUILDS; build++) {
        build_scene(build);
        for (size_t failing = 1, reads = 1; failing <= reads; failing++) {
            assert_true(player_begin());
            played_memory.failing = failing;
            struct unwind_run run = built_run(false);
            struct played_stack stack = player_step(&run);
            reads = MAX(reads, played_memory.reads);
            played_memory.failing = 0;
            expect_only_frames_of_the_scene(stack);
            if (stack.stop == RS_STOP_NONE && !strstr(stack.text, "; [jvm]") && *stack.text != ' ')
                assert_int_equal(stack.frames, 5);
            assert_true(player_end());
        }
    }
}

static int find_layout(struct error *problem)
{
    struct rs_jvm layout;
    return jvm_find_layout(NULL, &tables.facts, PLAYED_BASE, &layout, problem);
}

static void an_unknown_version_gets_no_layout(void **state)
{
    (void)state;
    struct error problem;
    build_scene(JAVA_25);
    set(0, STATIC, "_vm_major_version", 26);
    assert_int_equal(find_layout(&problem), -ENOTSUP);
    assert_non_null(strstr(problem.text, "Java 26 is newer"));
    build_scene(JAVA_8);
    set(0, STATIC, "_vm_major_version", 24);
    assert_int_equal(find_layout(&problem), -ENOTSUP);
}

/* Without some members, a JVM is taken for another version, or for one that has not started. */
static void no_missing_member_is_guessed(void **state)
{
    (void)state;
    for (size_t i = 0; i < BUILDS * COUNT_OF(MEMBERS); i++) {
        build_scene(i % BUILDS);
        if (!tables.entries[i / BUILDS])
            continue;
        played_store(tables.entries[i / BUILDS] + FIELD_NAME * 8ul, played_text("_gone"), 8);
        struct error problem;
        if (find_layout(&problem) == 0)
            expect(false, BUILT_SCENE, RS_STOP_NONE);
    }
}

static void a_jvm_is_looked_at_again_until_it_has_started(void **state)
{
    (void)state;
    build_scene(JAVA_17);
    uint64_t queue = *(const uint64_t *)played_at(offset_of(STATIC, "_code"));
    set(0, STATIC, "_code", 0);
    assert_false(player_begin());
    assert_false(jvm_runtime.stepper->owns_code(&player.instance, built.pc));
    set(0, STATIC, "_code", queue);
    assert_true(jvm_runtime.stepper->find_code(&player.instance));
    assert_true(jvm_runtime.stepper->owns_code(&player.instance, built.pc));
    assert_true(player_end());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_build_gives_the_same_frames),
        cmocka_unit_test(a_leaf_may_be_anywhere_in_its_prologue_or_epilogue),
        cmocka_unit_test(a_leftover_frame_is_no_caller_of_a_leaf_that_has_pushed),
        cmocka_unit_test(a_barrier_that_saves_the_frame_pointer_is_no_prologue),
        cmocka_unit_test(a_leaf_may_have_saved_its_stack_pointer),
        cmocka_unit_test(pushes_that_are_yet_to_come_do_not_count),
        cmocka_unit_test(pushes_that_no_pop_shows_need_a_call_of_the_leaf),
        cmocka_unit_test(a_stub_that_passes_an_exception_on_may_be_at_any_instruction),
        cmocka_unit_test(a_stubs_earlier_call_of_libjvm_is_no_frame),
        cmocka_unit_test(an_older_call_through_a_table_of_methods_hides_no_frame),
        cmocka_unit_test(an_interpreted_leaf_has_its_bytecode_in_a_register),
        cmocka_unit_test(a_deoptimised_frame_has_its_pc_in_a_slot),
        cmocka_unit_test(a_stub_is_named_after_its_blob),
        cmocka_unit_test(a_stub_may_be_called_by_native_code),
        cmocka_unit_test(an_adapter_may_have_called_libjvm),
        cmocka_unit_test(a_made_methods_pool_has_no_file),
        cmocka_unit_test(an_interpreters_bytecode_must_be_its_methods),
        cmocka_unit_test(a_virtual_thread_goes_on_past_a_marked_gap),
        cmocka_unit_test(code_in_a_freed_methods_place_has_its_own_name),
        cmocka_unit_test(a_class_in_an_unloaded_ones_place_has_its_own_name),
        cmocka_unit_test(a_name_lacks_what_differs_between_runs),
        cmocka_unit_test(of_too_many_inlined_methods_both_ends_are_kept),
        cmocka_unit_test(a_stack_is_cut_only_beyond_the_limit),
        cmocka_unit_test(a_frame_that_leads_nowhere_ends_the_stack),
        cmocka_unit_test(a_failed_read_gives_no_wrong_stack),
        cmocka_unit_test(an_unknown_version_gets_no_layout),
        cmocka_unit_test(no_missing_member_is_guessed),
        cmocka_unit_test(a_jvm_is_looked_at_again_until_it_has_started),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
