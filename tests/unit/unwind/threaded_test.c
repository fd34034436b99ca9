/* x86-64: generated code that runs in an interpreter's frame, and a coroutine's planted root. */
#include "support/fake_process.h"

#define ROOT 0x100
#define LOOP 0x200
#define HELPER 0x400
#define DISPATCH_REGISTER 15
#define LOOP_FRAME_WORDS 6

/* push %rbp; push %rbx; sub $24, %rsp */
#define PROLOGUE "\x55\x53\x48\x83\xec\x18"
#define JUMP_BY_R15 "\x41\xff\x27"

static bool find_dispatch(struct flow_dispatch *dispatch)
{
    struct unwind_process process = fake_callbacks();
    struct flow_code code = {.read = process.read_code};
    return flow_find_dispatch(&code, fake_pc(LOOP), DISPATCH_REGISTER, dispatch);
}

/* ROOT has called the loop, which has jumped to the code, which has pushed this many words. */
static enum rs_stop unwind_generated(const char *bytes, size_t size, size_t pushed, bool is_told)
{
    fake_stop(NULL);
    fake_start(NULL);
    fake_cfi(ROOT, 0x100, BYTES("\x07\x10"));
    fake_code(LOOP, BYTES(PROLOGUE JUMP_BY_R15));
    fake.stack[20 + LOOP_FRAME_WORDS - 1] = fake_code(ROOT + 0x10, BYTES("\xff\xd0"));
    memset(fake.generated, 0xcc, sizeof(fake.generated));
    memcpy(fake.generated + 0x100, bytes, size);
    fake.copy.registers.value[RS_REG_SP] = fake_slot(20 - pushed);
    fake.copy.registers.value[RS_REG_PC] = FAKE_GENERATED + 0x100;
    struct flow_dispatch dispatch;
    assert_true(find_dispatch(&dispatch));
    struct unwind_process process = fake_callbacks();
    process.dispatch = is_told ? &dispatch : NULL;
    return unwind_copy(&process, &fake.copy, fake.frames, &fake.count);
}

static void code_that_ends_in_a_dispatch_has_the_loops_caller(void **state)
{
    (void)state;
    static const struct {
        const char *bytes;
        size_t size;
        size_t pushed;
    } cases[] = {
        {BYTES("\x31\xc0" JUMP_BY_R15), 0},
        {BYTES("\x49\x8b\x07\xff\xe0"), 0},                 /* mov (%r15), %rax; jmp *%rax */
        {BYTES("\xff\xd1\x48\x83\xc4\x10" JUMP_BY_R15), 2}, /* call *%rcx; add $16, %rsp */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(unwind_generated(cases[i].bytes, cases[i].size, cases[i].pushed, true),
                         RS_STOP_WHOLE);
        assert_true(fake.count == 2 && fake.frames[1] == fake_pc(ROOT + 0x11));
        assert_int_equal(fake_learned(FAKE_GENERATED + 0x100),
                         RS_RULE(RS_RULE_SP, 2, LOOP_FRAME_WORDS + cases[i].pushed));
        assert_int_equal(unwind_generated(cases[i].bytes, cases[i].size, cases[i].pushed, false),
                         RS_STOP_NO_UNWIND_DATA);
    }
}

static void another_computed_jump_is_no_dispatch(void **state)
{
    (void)state;
    /* jmp *(%r14) */
    assert_int_equal(unwind_generated(BYTES("\x41\xff\x26"), 0, true), RS_STOP_NO_UNWIND_DATA);
    /* mov (%r15), %rax; xor %eax, %eax; jmp *%rax */
    assert_int_equal(unwind_generated(BYTES("\x49\x8b\x07\x31\xc0\xff\xe0"), 0, true),
                     RS_STOP_NO_UNWIND_DATA);
}

static void loop_that_calls_its_handlers_has_no_dispatch(void **state)
{
    (void)state;
    struct flow_dispatch dispatch;
    /* call *(%r15), in a loop */
    fake_code(LOOP, BYTES(PROLOGUE "\x41\xff\x17\xeb\xfb"));
    assert_false(find_dispatch(&dispatch));
    fake_code(LOOP, BYTES(JUMP_BY_R15));
    assert_false(find_dispatch(&dispatch));
}

static void planted_address_of_an_exit_is_a_root(void **state)
{
    (void)state;
    fake_cfi(LOOP, 0x100, BYTES(""));
    /* jmp *%rbx; and then, where the coroutine would return to: xor %rdi, %rdi; call */
    fake.stack[0] = fake_code(ROOT, BYTES("\xff\xe3"));
    fake_call(fake_code(ROOT + 2, BYTES("\x48\x31\xff")) - FAKE_BIAS, HELPER);
    fake_code(ROOT + 10, BYTES("\xf4"));
    fake_code(HELPER, BYTES("\xc3"));
    assert_int_equal(fake_unwind(fake_pc(LOOP)), RS_STOP_NO_UNWIND_DATA);
    fake_code(HELPER, BYTES("\xb8\xe7\x00\x00\x00\x0f\x05")); /* exit_group */
    assert_int_equal(fake_unwind(fake_pc(LOOP)), RS_STOP_WHOLE);
    assert_int_equal(fake.count, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fake_test(code_that_ends_in_a_dispatch_has_the_loops_caller),
        fake_test(another_computed_jump_is_no_dispatch),
        fake_test(loop_that_calls_its_handlers_has_no_dispatch),
        fake_test(planted_address_of_an_exit_is_a_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
