/* The rules that BPF is taught for a .NET method. */
#include "runtimes/dotnet/method_rules.h"

#include "support/test.h"

#define START 0x10010
#define CALL_END 10
#define POP 14

/* The call's last byte is that of `pop %rbx`. */
static const uint8_t code[] = {
    0x53,                         /* push %rbx */
    0x48, 0x83, 0xec, 0x20,       /* sub $32, %rsp */
    0xe8, 0x00, 0x00, 0x00, 0x5b, /* call */
    0x48, 0x83, 0xc4, 0x20,       /* add $32, %rsp */
    0x5b,                         /* pop %rbx */
    0xc3,                         /* ret */
};

static struct dotnet_method method;
static struct code_lesson lesson;

static int set_up(void **state)
{
    (void)state;
    method = (struct dotnet_method){
        .start = START, .size = sizeof(code), .unwind = {1, 5, 2, 0, 5, 0x32, 1, 0x30}};
    memcpy(method.opening, code, sizeof(code));
    lesson = (struct code_lesson){.code = {.start = START & -RS_BLOCK_SIZE, .size = LESSON_SIZE}};
    memcpy(lesson.code.bytes + START % RS_BLOCK_SIZE, code, sizeof(code));
    return 0;
}

/* The words from the stack pointer to the caller's, by the byte's rule; 0 if it has none. */
static uint32_t words_at(size_t offset)
{
    return RS_RULE_OFFSET(lesson.rules[START % RS_BLOCK_SIZE + offset]);
}

static void a_byte_that_could_be_either_gets_a_rule_only_from_a_frame(void **state)
{
    if (RS_ELF_MACHINE != EM_X86_64)
        skip();
    assert_true(dotnet_method_fill_lesson(&method, START + CALL_END, false, &lesson));
    assert_int_equal(words_at(CALL_END - 1), 6);
    assert_int_equal(words_at(CALL_END), 6);
    assert_int_equal(words_at(1), 2);
    assert_int_equal(words_at(POP), 0);
    assert_int_equal(words_at(sizeof(code)), 0);
    assert_int_equal(lesson.code.witness, START);

    set_up(state);
    assert_true(dotnet_method_fill_lesson(&method, START + POP, true, &lesson));
    assert_int_equal(words_at(POP), 2);
    assert_int_equal(words_at(CALL_END - 1), 0);
}

static void code_that_was_written_over_is_taught_nothing(void **state)
{
    (void)state;
    lesson.code.bytes[START % RS_BLOCK_SIZE + 4] = 0x40;
    assert_false(dotnet_method_fill_lesson(&method, START + CALL_END, false, &lesson));

    method = (struct dotnet_method){.start = START + 5, .size = 1, .is_stub = true};
    assert_true(dotnet_method_fill_lesson(&method, START + 5, true, &lesson));
    assert_int_equal(words_at(5), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_byte_that_could_be_either_gets_a_rule_only_from_a_frame, set_up),
        cmocka_unit_test_setup(code_that_was_written_over_is_taught_nothing, set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
