/*
 * x86-64 code with no unwind data. ROOT calls CALLER, which calls the code under test. Each
 * function is run on a model of the stack, and sampled at every instruction: what comes out must be
 * the true stack.
 */
#include "support/fake_process.h"

#define ROOT 0x100
#define CALLER 0x200
#define SUBJECT 0x300
#define TRAMPOLINE 0x800
#define SIGRETURN "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05"
#define INDIRECT_CALL "\xff\xd0"

/* An instruction is a letter here: see `instructions`. */
static const char *const functions[] = {
    "nr",      "enr",     "bnBr",    "bcnCBr",  "bcnCBnr",  "bnBnr",    "pmnPr",
    "epmnPnr", "pmsnlr",  "pmsnlnr", "pmbnBPr", "pnPr",     "pbsnaBPr", "snar",
    "snanr",   "bsnaBnr", "nbnBr",   "npmnPr",  "bcpnPCBr",
};

static const struct {
    char letter;
    const char *bytes;
} instructions[] = {
    {'n', "\x31\xc0"},         /* xor %eax, %eax */
    {'e', "\xf3\x0f\x1e\xfa"}, /* endbr64 */
    {'b', "\x53"},             /* push %rbx */
    {'B', "\x5b"},             /* pop %rbx */
    {'c', "\x41\x54"},         /* push %r12 */
    {'C', "\x41\x5c"},         /* pop %r12 */
    {'p', "\x55"},             /* push %rbp */
    {'P', "\x5d"},             /* pop %rbp */
    {'m', "\x48\x89\xe5"},     /* mov %rsp, %rbp */
    {'s', "\x48\x83\xec\x10"}, /* sub $16, %rsp */
    {'a', "\x48\x83\xc4\x10"}, /* add $16, %rsp */
    {'l', "\xc9"},             /* leave */
    {'r', "\xc3"},             /* ret */
};

enum variant {
    NAMED = 1,
    CALLED_INDIRECTLY = 2,
    CALLER_CALLED_INDIRECTLY = 4,
    CALLER_HAS_FRAME_POINTER = 8,
    VARIANTS = 16,
};

static uint64_t *word_at(uint64_t address)
{
    return &fake.stack[(address - FAKE_STACK) / 8];
}

static void push(uint64_t value)
{
    fake.copy.registers.value[RS_REG_SP] -= 8;
    *word_at(fake.copy.registers.value[RS_REG_SP]) = value;
}

static uint64_t pop(void)
{
    fake.copy.registers.value[RS_REG_SP] += 8;
    return *word_at(fake.copy.registers.value[RS_REG_SP] - 8);
}

static void run(char letter)
{
    __u64 *value = fake.copy.registers.value;
    if (strchr("bcp", letter))
        push(letter == 'p' ? value[RS_REG_FP] : 7);
    else if (strchr("BC", letter))
        pop();
    else if (letter == 'm')
        value[RS_REG_FP] = value[RS_REG_SP];
    else if (letter == 's' || letter == 'l')
        value[RS_REG_SP] = letter == 's' ? value[RS_REG_SP] - 16 : value[RS_REG_FP];
    else if (letter == 'a')
        value[RS_REG_SP] += 16;
    if (letter == 'P' || letter == 'l')
        value[RS_REG_FP] = pop();
}

static const char *bytes_of(char letter)
{
    size_t i = 0;
    while (instructions[i].letter != letter)
        i++;
    return instructions[i].bytes;
}

static uint64_t call(uint64_t from, uint64_t to, bool indirect)
{
    uint64_t back = indirect ? fake_code(from, BYTES(INDIRECT_CALL)) : fake_call(from, to);
    push(back);
    return back - 1;
}

/* Fills in the true callers. */
static void call_subject(unsigned variant, uint64_t *callers)
{
    fake_cfi(ROOT, 0x100, BYTES("\x07\x10"));
    if (variant & CALLER_HAS_FRAME_POINTER)
        fake_cfi(CALLER, 0x100, BYTES("\x0c\x06\x10\x86\x02"));
    else
        fake_cfi(CALLER, 0x100, BYTES("\x0e\x10"));
    fake.copy.registers.value[RS_REG_SP] = fake_slot(100);
    callers[1] = call(ROOT + 0x10, CALLER, variant & CALLER_CALLED_INDIRECTLY);
    run('p');
    if (variant & CALLER_HAS_FRAME_POINTER)
        run('m');
    callers[0] = call(CALLER + 0x10, SUBJECT, variant & CALLED_INDIRECTLY);
    if (variant & NAMED)
        fake_symbol(SUBJECT, 0x100);
}

static bool is_whole_at(const char *function, size_t sampled, unsigned variant)
{
    fake_stop(NULL);
    fake_start(NULL);
    uint64_t callers[2];
    call_subject(variant, callers);
    uint64_t pc = 0;
    for (uint64_t i = 0, at = SUBJECT; function[i]; i++) {
        const char *bytes = bytes_of(function[i]);
        pc = i == sampled ? fake_pc(at) : pc;
        at = fake_code(at, bytes, strlen(bytes)) - FAKE_BIAS;
        if (i < sampled)
            run(function[i]);
    }
    bool whole = fake_unwind(pc) == RS_STOP_WHOLE;
    if (fake.count > 3 || whole != (fake.count == 3) ||
        memcmp(fake.frames + 1, callers, (fake.count - 1) * 8) != 0)
        fail_msg("a wrong stack at instruction %zu of %s, variant %u", sampled, function, variant);
    return whole;
}

static void every_instruction_has_the_true_stack(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        for (unsigned variant = 0; variant < VARIANTS; variant++)
            for (size_t sampled = 0; functions[i][sampled]; sampled++)
                if (!is_whole_at(functions[i], sampled, variant))
                    fail_msg("cut at instruction %zu of %s, variant %u", sampled, functions[i],
                             variant);
}

static void a_stale_return_address_is_not_a_caller(void **state)
{
    (void)state;
    uint64_t callers[2];
    call_subject(NAMED, callers);
    uint64_t pc = fake_code(SUBJECT, BYTES("\x48\x83\xec\x08"));
    push(fake_call(CALLER + 0x40, 0x900));
    assert_int_equal(fake_unwind(pc), RS_STOP_WHOLE);
    assert_memory_equal(fake.frames + 1, callers, sizeof(callers));
}

/* An unnamed function makes a frame, runs `between`, and calls a leaf past a stale word. */
static enum rs_stop unwind_past_stale_word(const char *between, uint64_t *callers)
{
    static const uint64_t leaf = 0x900;
    fake_stop(NULL);
    fake_start(NULL);
    call_subject(CALLED_INDIRECTLY, callers);
    uint64_t at = fake_code(SUBJECT, BYTES("\x55\x48\x89\xe5\x48\x83\xec\x08")) - FAKE_BIAS;
    run('p');
    run('m');
    push(fake_call(CALLER + 0x40, leaf));
    call(fake_code(at, between, strlen(between)) - FAKE_BIAS, leaf, true);
    fake_cfi(leaf, 0x10, BYTES("\x0e\x08"));
    return fake_unwind(fake_pc(leaf));
}

static void a_call_straight_from_a_new_frame_shows_that_the_frame_pointer_is_ours(void **state)
{
    (void)state;
    uint64_t callers[2];
    assert_int_equal(unwind_past_stale_word("\x31\xc0", callers), RS_STOP_WHOLE);
    assert_int_equal(fake.count, 4);
    assert_memory_equal(fake.frames + 2, callers, sizeof(callers));
    assert_int_equal(unwind_past_stale_word(INDIRECT_CALL, callers), RS_STOP_WHOLE);
    assert_memory_equal(fake.frames + 2, callers, sizeof(callers));
    /* After each of these, another function, which makes no frame, may begin. */
    static const char *const ends[] = {"\xc3", "\xeb\x10", "\x0f\x0b", "\xcc"};
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        assert_int_equal(unwind_past_stale_word(ends[i], callers), RS_STOP_NO_UNWIND_DATA);
}

static void a_register_that_was_pushed_is_not_taken_for_the_callers(void **state)
{
    (void)state;
    fake_cfi(ROOT, 0x100, BYTES("\x07\x10"));
    fake_cfi(CALLER, 0x100, BYTES("\x0c\x03\x08")); /* CFA = rbx + 8 */
    fake_symbol(SUBJECT, 0x100);
    fake.stack[0] = fake_slot(4);
    fake.stack[1] = fake_call(CALLER + 0x10, SUBJECT);
    fake.stack[4] = fake_call(ROOT + 0x10, CALLER);
    fake.stack[8] = fake_pc(ROOT + 0x80);
    fake.copy.registers.value[RS_REG_BX] = fake_slot(8);
    fake_unwind(fake_code(SUBJECT, BYTES("\x53\x31\xc0")));
    assert_true(fake.count == 2 || (fake.count == 3 && fake.frames[2] == fake.stack[4] - 1));
}

/* The frame pointer is the caller's, and the only sign of that is the word at the stack pointer. */
static void check_caller_is_not_skipped(uint64_t return_address)
{
    fake.stack[0] = return_address;
    fake.copy.registers.value[RS_REG_FP] = fake_slot(600);
    fake.stack[601] = fake_call(ROOT + 0x10, CALLER);
    assert_int_not_equal(fake_unwind(fake_pc(SUBJECT + 8)), RS_STOP_WHOLE);
    assert_true(fake.count == 1 || fake.frames[1] == return_address - 1);
}

static void the_frame_pointer_does_not_lead_past_what_cannot_be_seen(void **state)
{
    (void)state;
    fake_cfi(ROOT, 0x100, BYTES("\x07\x10"));
    check_caller_is_not_skipped(FAKE_GONE + 9);
    fake.copy.readable = 0xfffe;
    check_caller_is_not_skipped(fake_call(CALLER + 0x10, SUBJECT));
}

static void a_signal_handler_leads_to_the_interrupted_function(void **state)
{
    (void)state;
    fake_cfi(ROOT, 0x100, BYTES("\x07\x10"));
    fake_cfi(CALLER, 0x100, BYTES("\x0c\x06\x10\x86\x02"));
    fake_code(TRAMPOLINE, BYTES(SIGRETURN));
    fake.stack[0] = fake_pc(TRAMPOLINE);
    fake.stack[1 + RS_SIGNAL_PC_OFFSET / 8] = fake_pc(CALLER);
    fake.stack[1 + RS_SIGNAL_SP_OFFSET / 8] = fake_slot(90);
    fake.stack[1 + RS_SIGNAL_FP_OFFSET / 8] = fake.copy.registers.value[RS_REG_FP] = fake_slot(100);
    fake.stack[101] = fake_call(ROOT + 0x10, CALLER);
    assert_int_equal(fake_unwind(fake_pc(SUBJECT + 8)), RS_STOP_NO_UNWIND_DATA);
    assert_int_equal(fake.count, 1);

    fake_symbol(SUBJECT, 0x100);
    assert_int_equal(fake_unwind(fake_pc(SUBJECT + 8)), RS_STOP_WHOLE);
    uint64_t expected[] = {fake_pc(TRAMPOLINE), fake_pc(CALLER), fake.stack[101] - 1};
    assert_int_equal(fake.count, 4);
    assert_memory_equal(fake.frames + 1, expected, sizeof(expected));
}

static void generated_code_is_left_by_a_frame_pointer_that_leads_to_a_call(void **state)
{
    (void)state;
    fake_cfi(ROOT, 0x100, BYTES("\x07\x10"));
    fake.copy.registers.value[RS_REG_FP] = fake_slot(2);
    fake.stack[2] = fake_slot(6);
    fake.stack[3] = FAKE_GENERATED + 9;
    fake.stack[7] = fake_code(ROOT + 0x10, BYTES(INDIRECT_CALL));
    assert_int_equal(fake_unwind(FAKE_GENERATED), RS_STOP_WHOLE);
    assert_int_equal(fake.count, 3);
    fake.stack[7] = fake_pc(ROOT + 0x80);
    assert_int_equal(fake_unwind(FAKE_GENERATED), RS_STOP_NO_UNWIND_DATA);
    fake.keeps_frame_pointer = true;
    assert_int_equal(fake_unwind(FAKE_GENERATED), RS_STOP_BAD_FRAME);
    assert_int_equal(fake.count, 2);
}

static void roots_without_data_are_recognised(void **state)
{
    (void)state;
    assert_int_equal(fake_unwind(fake_pc(SUBJECT)), RS_STOP_NO_UNWIND_DATA);
    uint64_t after_clone = fake_code(0x900, BYTES("\x0f\x05\x48\x85\xc0")) - 3;
    assert_int_equal(fake_unwind(after_clone), RS_STOP_WHOLE);

    fake_cfi(CALLER, 0x100, BYTES(""));
    fake.stack[0] = fake_pc(CALLER);
    assert_int_equal(fake_unwind(fake_pc(CALLER + 4)), RS_STOP_WHOLE);
    assert_true(fake.count == 2 && fake.frames[1] == fake_pc(CALLER));

    fake.copy.stack_top = FAKE_STACK + 8;
    assert_int_equal(fake_unwind(fake_pc(SUBJECT)), RS_STOP_WHOLE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fake_test(every_instruction_has_the_true_stack),
        fake_test(a_stale_return_address_is_not_a_caller),
        fake_test(a_call_straight_from_a_new_frame_shows_that_the_frame_pointer_is_ours),
        fake_test(a_register_that_was_pushed_is_not_taken_for_the_callers),
        fake_test(the_frame_pointer_does_not_lead_past_what_cannot_be_seen),
        fake_test(a_signal_handler_leads_to_the_interrupted_function),
        fake_test(generated_code_is_left_by_a_frame_pointer_that_leads_to_a_call),
        fake_test(roots_without_data_are_recognised),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
