/*
 * x86-64: frames that only following the instructions can leave, and the rules that the kernel then
 * gets. ROOT calls the code under test through a register. The bytes are from an assembler.
 */
#include "core/walk.h"
#include "support/fake_process.h"

#define ROOT 0x100
#define SUBJECT 0x1000
#define ENDLESS 0x2000
#define RETURN_SLOT 1001 /* so that the stack is aligned as the ABI has it */
#define CALLERS_FP 0x1234560

struct scratch {
    uint32_t rule;
};

static bool walk_read(struct scratch *scratch, __u64 address, __u64 *word)
{
    (void)scratch;
    uint64_t slot = (address - FAKE_STACK) / 8;
    *word = slot < FAKE_STACK_WORDS ? fake.stack[slot] : 0;
    return slot < FAKE_STACK_WORDS;
}

static __u32 walk_find_rule(struct scratch *scratch, __u64 address)
{
    (void)address;
    return scratch->rule;
}

static __u64 walk_register(struct scratch *scratch, __u32 number)
{
    (void)scratch;
    return fake.copy.registers.value[number];
}

static void walk_emit(struct scratch *scratch, __u32 depth, __u64 address)
{
    (void)scratch;
    (void)depth;
    (void)address;
}

static __u64 *const registers = fake.copy.registers.value;

/* Every other word of the stack is a stale return address. Returns the true one. */
static uint64_t call_subject(size_t sp_slot)
{
    fake_cfi(ROOT, 0x100, BYTES("\x07\x10"));
    for (size_t i = 0; i < FAKE_STACK_WORDS; i++)
        fake.stack[i] = fake_code(ROOT + 0x40, BYTES("\xff\xd0"));
    registers[RS_REG_SP] = fake_slot(sp_slot);
    registers[RS_REG_FP] = CALLERS_FP;
    return fake.stack[RETURN_SLOT] = fake_code(ROOT + 0x10, BYTES("\xff\xd0"));
}

/* Both in user space, and in the kernel by the rule that was learned. */
static void expect_caller(uint64_t pc, enum rs_rule_kind kind)
{
    assert_int_equal(fake_unwind(pc), RS_STOP_WHOLE);
    assert_int_equal(fake.count, 2);
    assert_int_equal(fake.frames[1], fake.stack[RETURN_SLOT] - 1);
    struct scratch scratch = {fake_learned(fake.frames[0])};
    struct walk walk = {.pc = pc,
                        .sp = registers[RS_REG_SP],
                        .fp = registers[RS_REG_FP],
                        .interrupted = fake.copy.interrupted};
    assert_int_equal(RS_RULE_KIND(scratch.rule), kind);
    assert_int_equal(walk_step(&scratch, &walk), RS_STOP_NONE);
    assert_int_equal(walk.pc, fake.stack[RETURN_SLOT]);
    assert_int_equal(walk.sp, fake_slot(RETURN_SLOT + 1));
    assert_int_equal(walk.fp, CALLERS_FP);
}

static uint64_t put(const char *before, size_t before_size, const char *after, size_t after_size)
{
    uint64_t pc = fake_code(SUBJECT, before, before_size);
    fake_code(pc - FAKE_BIAS, after, after_size);
    return pc;
}

/* push rbx; mov rbx, rsp; and rsp, -4096 | dec rdi; jne; mov rsp, rbx; pop rbx; ret */
static uint64_t put_realigned_kernel(void)
{
    call_subject(512);
    registers[RS_REG_BX] = fake_slot(RETURN_SLOT - 1);
    return put(BYTES("\x53\x48\x89\xe3\x48\x81\xe4\x00\xf0\xff\xff"),
               BYTES("\x48\xff\xcf\x75\xfb\x48\x89\xdc\x5b\xc3"));
}

static void the_old_stack_pointer_is_in_a_register(void **state)
{
    (void)state;
    expect_caller(put_realigned_kernel(), RS_RULE_REGISTER);
}

/* nop | mov rsp, [rsp + 24]; pop rbx; ret */
static void the_old_stack_pointer_is_in_a_slot(void **state)
{
    (void)state;
    call_subject(900);
    fake.stack[903] = fake_slot(RETURN_SLOT - 1);
    expect_caller(put(BYTES("\x90"), BYTES("\x48\x8b\x64\x24\x18\x5b\xc3")), RS_RULE_STORED);
}

/* nop | mov rsp, rbp; pop rsp; pop rbp; ret */
static void the_old_stack_pointer_is_behind_the_frame_pointer(void **state)
{
    (void)state;
    call_subject(900);
    registers[RS_REG_FP] = fake_slot(950);
    fake.stack[950] = fake_slot(RETURN_SLOT - 1);
    fake.stack[RETURN_SLOT - 1] = CALLERS_FP;
    expect_caller(put(BYTES("\x90"), BYTES("\x48\x89\xec\x5c\x5d\xc3")), RS_RULE_STORED);
}

/* push rbp; mov rbp, rsp; push 0 | mov rbp, [rbp]; add rsp, 16; ret */
static void the_frame_pointer_is_restored_through_itself(void **state)
{
    (void)state;
    call_subject(RETURN_SLOT - 2);
    registers[RS_REG_FP] = fake_slot(RETURN_SLOT - 1);
    fake.stack[RETURN_SLOT - 1] = CALLERS_FP;
    expect_caller(
        put(BYTES("\x55\x48\x89\xe5\x6a\x00"), BYTES("\x48\x8b\x6d\x00\x48\x83\xc4\x10\xc3")),
        RS_RULE_FP);
}

/* pop [rsp] | mov rax, [rsp]; push rax; ret, as in PCRE2's subroutines */
static void the_return_address_is_in_the_callers_frame(void **state)
{
    (void)state;
    uint64_t back = call_subject(RETURN_SLOT);
    uint64_t pc = put(BYTES("\x8f\x04\x24"), BYTES("\x48\x8b\x04\x24\x50\xc3"));
    expect_caller(pc - 3, RS_RULE_SP);
    uint64_t stack_pointers[2];
    struct unwind_process process = fake_callbacks();
    process.stack_pointers = stack_pointers;
    registers[RS_REG_PC] = pc;
    fake.count = 0;
    assert_int_equal(unwind_copy(&process, &fake.copy, fake.frames, &fake.count), RS_STOP_WHOLE);
    assert_int_equal(fake.frames[1], back - 1);
    assert_int_equal(stack_pointers[1], stack_pointers[0]);
}

/* sub rsp, 4096 | or [rsp], 0; cmp rsp, r11; jne; add rsp, 4104; ret */
static void a_loop_that_probes_the_stack_is_left_by_its_limit(void **state)
{
    (void)state;
    call_subject(900);
    registers[11] = fake_slot(RETURN_SLOT - 513);
    expect_caller(
        put(BYTES("\x48\x81\xec\x00\x10\x00\x00"), BYTES("\x48\x83\x0c\x24\x00\x4c\x39\xdc\x75\xef"
                                                         "\x48\x81\xc4\x08\x10\x00\x00\xc3")),
        RS_RULE_REGISTER);
    expect_caller(fake_pc(SUBJECT + 15), RS_RULE_REGISTER);
}

/* | pop rax; dec rdi; jne; ret */
static void a_loop_that_pops_gives_no_caller(void **state)
{
    (void)state;
    call_subject(RETURN_SLOT - 5);
    assert_int_equal(fake_unwind(put(BYTES(""), BYTES("\x58\x48\xff\xcf\x75\xfa\xc3"))),
                     RS_STOP_NO_UNWIND_DATA);
    assert_int_equal(fake.learned_count, 0);
}

/* | mov rsp, [rdi]; pop rbx; ret */
static void a_switch_of_stacks_gives_no_caller(void **state)
{
    (void)state;
    call_subject(RETURN_SLOT - 1);
    registers[RS_REG_DI] = fake_slot(1100);
    fake.stack[1100] = fake_slot(1200);
    assert_int_equal(fake_unwind(put(BYTES(""), BYTES("\x48\x8b\x27\x5b\xc3"))),
                     RS_STOP_NO_UNWIND_DATA);
}

/* ret; sub rsp, 40; call ENDLESS | and then another function's: add rsp, 8; ret */
static void what_follows_a_call_that_never_returns_is_not_followed(void **state)
{
    (void)state;
    call_subject(RETURN_SLOT - 5);
    fake_code(ENDLESS, BYTES("\xeb\xfe"));
    uint64_t pc = fake_call(fake_code(SUBJECT, BYTES("\xc3\x48\x83\xec\x28")) - FAKE_BIAS, ENDLESS);
    fake_code(pc - FAKE_BIAS, BYTES("\x48\x83\xc4\x08\xc3"));
    expect_caller(pc - 5, RS_RULE_SP);
    fake.copy.interrupted = false;
    expect_caller(pc, RS_RULE_SP);
}

/* | pop rbx; jmp rax */
static void a_computed_jump_is_a_tail_call_only_if_the_stack_is_aligned_for_one(void **state)
{
    (void)state;
    call_subject(RETURN_SLOT - 1);
    uint64_t pc = put(BYTES(""), BYTES("\x5b\xff\xe0"));
    expect_caller(pc, RS_RULE_SP);
    registers[RS_REG_SP] -= 8;
    assert_int_equal(fake_unwind(pc), RS_STOP_NO_UNWIND_DATA);
}

/* syscall; test eax, eax; jnz; xor ebp, ebp; pop rdi; call r9 | mov edi, eax; mov al, 60; syscall
 */
static void the_child_of_clone_is_a_root(void **state)
{
    (void)state;
    call_subject(RETURN_SLOT);
    fake.copy.interrupted = false;
    uint64_t pc = put(BYTES("\x0f\x05\x85\xc0\x75\x0d\x31\xed\x5f\x41\xff\xd1"),
                      BYTES("\x89\xc7\xb0\x3c\x0f\x05\xf4\xc3"));
    assert_int_equal(fake_unwind(pc), RS_STOP_WHOLE);
    assert_int_equal(fake.count, 1);
    assert_int_equal(fake_learned(pc - 1), RS_RULE_OUTERMOST);
    /* Any function may end its thread. */
    registers[RS_REG_SP] -= 8;
    fake_code(SUBJECT, BYTES("\x90\x90\x90\x90\x90\x90\x90\x90\x50"));
    expect_caller(pc, RS_RULE_SP);
}

static void data_that_tells_of_no_frame_gives_way_to_the_instructions(void **state)
{
    (void)state;
    uint64_t pc = put_realigned_kernel();
    fake_cfi(SUBJECT, 0x100, BYTES(""));
    expect_caller(pc, RS_RULE_REGISTER);
    struct unwind_process process = fake_callbacks();
    assert_false(unwind_data_holds(&process, pc));
    assert_int_equal(RS_RULE_KIND(fake_learned(pc)), RS_RULE_REGISTER);
    assert_true(unwind_data_holds(&process, fake_pc(SUBJECT)));
    assert_int_equal(fake_learned(fake_pc(SUBJECT)), RS_RULE_AT_ENTRY);
}

/* | xor ebp, ebp; ret, as in OpenSSL's inner routines */
static void a_leaf_that_spoils_the_frame_pointer_still_has_true_data(void **state)
{
    (void)state;
    call_subject(RETURN_SLOT);
    fake_cfi(SUBJECT, 0x100, BYTES(""));
    uint64_t pc = put(BYTES(""), BYTES("\x31\xed\xc3"));
    expect_caller(pc, RS_RULE_SP);
    struct unwind_process process = fake_callbacks();
    assert_true(unwind_data_holds(&process, pc));
}

/* | ja NEVER; jmp rax, where NEVER is in another function: add rsp, 24; ret */
static void a_jump_to_code_that_is_never_reached_does_not_belie_the_data(void **state)
{
    (void)state;
    call_subject(RETURN_SLOT);
    fake_cfi(SUBJECT, 4, BYTES(""));
    uint64_t pc = put(BYTES(""), BYTES("\x77\x02\xff\xe0\x48\x83\xc4\x18\xc3"));
    assert_int_equal(fake_unwind(pc), RS_STOP_WHOLE);
    assert_int_equal(fake.frames[1], fake.stack[RETURN_SLOT] - 1);
    struct unwind_process process = fake_callbacks();
    assert_true(unwind_data_holds(&process, pc));
}

static void data_that_could_not_be_checked_does_not_hold(void **state)
{
    (void)state;
    uint64_t pc = put_realigned_kernel();
    fake_cfi(SUBJECT, 0x100, BYTES(""));
    struct unwind_process process = fake_callbacks();
    process.effort = &(uint32_t){1};
    assert_false(unwind_data_holds(&process, pc));
}

/* push rbp; mov rbp, rsp; call rax, which never returns; and then another function: | jmp rax */
static void a_guessed_entry_does_not_lead_into_the_next_function(void **state)
{
    (void)state;
    call_subject(RETURN_SLOT);
    registers[RS_REG_FP] = fake_slot(RETURN_SLOT + 9);
    uint64_t pc = put(BYTES("\x55\x48\x89\xe5\xff\xd0"), BYTES("\xff\xe0"));
    uint64_t padded = fake_code(ENDLESS, BYTES("\x55\x48\x89\xe5\xff\xd0\x90\x90\xff\xe0")) - 2;
    for (int i = 0; i < 2; i++) {
        assert_int_equal(fake_unwind(i ? padded : pc), RS_STOP_WHOLE);
        assert_int_equal(fake.frames[1], fake.stack[RETURN_SLOT] - 1);
    }
}

/* push rbp; mov rbp, rsp; pop rbp | ret, whose data stays that of the frame */
static void data_with_no_epilogue_gives_way_to_the_instructions(void **state)
{
    (void)state;
    call_subject(RETURN_SLOT);
    fake_cfi(SUBJECT, 0x100, BYTES("\x44\x0c\x06\x10\x86\x02"));
    expect_caller(put(BYTES("\x55\x48\x89\xe5\x5d"), BYTES("\xc3")), RS_RULE_SP);
}

/* push rbx; push 0 | pop rax; pop rbx; ret, whose data leaves out the second push */
static void a_zero_in_a_wrong_slot_is_no_root(void **state)
{
    (void)state;
    call_subject(RETURN_SLOT - 2);
    fake.stack[RETURN_SLOT - 1] = 0;
    fake_cfi(SUBJECT, 0x100, BYTES("\x41\x0e\x10\x44\x0e\x08"));
    assert_int_equal(fake_unwind(put(BYTES("\x53\x6a\x00"), BYTES("\x58\x5b\xc3"))), RS_STOP_WHOLE);
    assert_int_equal(fake.count, 2);
    assert_int_equal(fake.frames[1], fake.stack[RETURN_SLOT] - 1);
}

/* call rax | call rax | call rax; mov rsp, rcx; pop rcx; jmp rcx */
static void a_handler_that_is_being_installed_is_not_the_caller(void **state)
{
    (void)state;
    uint64_t thrower = call_subject(RETURN_SLOT - 31);
    uint64_t pc = put(BYTES("\xff\xd0"), BYTES("\xff\xd0\xff\xd0\x48\x89\xcc\x59\xff\xe1"));
    fake_cfi(SUBJECT, 0x100, BYTES("\x41\x0e\x80\x02\x80\x04\x81\x03\x86\x02"));
    fake.copy.interrupted = false;
    assert_int_equal(fake_unwind(pc), RS_STOP_WHOLE);
    assert_int_equal(fake.frames[1], thrower - 1);

    fake.stack[RETURN_SLOT] = fake.stack[0];
    assert_int_equal(fake_unwind(pc + 2), RS_STOP_BAD_FRAME);
    fake.stack[RETURN_SLOT - 20] = fake_slot(RETURN_SLOT + 1);
    fake.stack[RETURN_SLOT - 19] = thrower;
    assert_int_equal(fake_unwind(pc + 2), RS_STOP_WHOLE);
    assert_int_equal(fake.frames[1], thrower - 1);
}

/* push rbx | pop rbx; ret, called from a frame that the frame pointer still belongs to */
static void frameless_generated_code_keeps_its_caller(void **state)
{
    (void)state;
    call_subject(RETURN_SLOT - 1);
    memcpy(fake.generated, BYTES("\x53\x5b\xc3"));
    for (int keeps = 0; keeps < 2; keeps++) {
        fake.keeps_frame_pointer = keeps;
        expect_caller(FAKE_GENERATED + 1, RS_RULE_SP);
    }
    memset(fake.generated, 0, sizeof(fake.generated));
    registers[RS_REG_FP] = fake_slot(RETURN_SLOT + 9);
    assert_int_equal(fake_unwind(FAKE_GENERATED + 1), RS_STOP_NO_UNWIND_DATA);
}

/* call rax | mov rdx, [rbp - 8]; int3, in a JIT whose frames have stale return addresses */
static void generated_code_that_keeps_locals_by_its_frame_pointer_has_one(void **state)
{
    (void)state;
    call_subject(RETURN_SLOT - 8);
    registers[RS_REG_FP] = fake_slot(RETURN_SLOT - 1);
    fake.stack[RETURN_SLOT - 1] = CALLERS_FP;
    fake.copy.interrupted = false;
    memcpy(fake.generated + 16, BYTES("\xff\xd0\x48\x8b\x55\xf8\xcc"));
    expect_caller(FAKE_GENERATED + 18, RS_RULE_FRAME_POINTER);
    fake.generated[21] = 8;
    assert_int_equal(fake_unwind(FAKE_GENERATED + 18), RS_STOP_NO_UNWIND_DATA);
}

/* call ROUTINE; mov rsp, rcx; ret, on a stack that is not aligned for a call */
static void a_routine_may_leave_any_register_alone(void **state)
{
    (void)state;
    call_subject(901);
    registers[RS_REG_CX] = fake_slot(RETURN_SLOT);
    fake_code(ENDLESS, BYTES("\xc3"));
    fake_code(fake_call(SUBJECT + 11, ENDLESS) - FAKE_BIAS, BYTES("\x48\x89\xcc\xc3"));
    expect_caller(fake_pc(SUBJECT + 11), RS_RULE_REGISTER);
}

/* One entry of data for much assembly, which is false for this piece: | jmp rax */
static void a_zero_is_no_root_where_nothing_bears_the_data_out(void **state)
{
    (void)state;
    call_subject(900);
    fake.stack[909] = 0;
    fake_cfi(SUBJECT, 0x100, BYTES("\x0e\x50"));
    assert_int_equal(fake_unwind(put(BYTES(""), BYTES("\xff\xe0"))), RS_STOP_BAD_FRAME);
}

static void a_search_ends_when_its_effort_is_spent(void **state)
{
    (void)state;
    call_subject(RETURN_SLOT);
    fake_code(FAKE_CODE_SIZE - 1, BYTES("\xc3"));
    expect_caller(fake_pc(SUBJECT), RS_RULE_SP);
    struct unwind_process process = fake_callbacks();
    uint32_t effort = FAKE_CODE_SIZE - SUBJECT;
    process.effort = &effort;
    fake.count = 0;
    assert_int_equal(unwind_copy(&process, &fake.copy, fake.frames, &fake.count),
                     RS_STOP_NO_UNWIND_DATA);
    assert_int_equal(effort, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fake_test(the_old_stack_pointer_is_in_a_register),
        fake_test(the_old_stack_pointer_is_in_a_slot),
        fake_test(the_old_stack_pointer_is_behind_the_frame_pointer),
        fake_test(the_frame_pointer_is_restored_through_itself),
        fake_test(the_return_address_is_in_the_callers_frame),
        fake_test(a_loop_that_probes_the_stack_is_left_by_its_limit),
        fake_test(a_loop_that_pops_gives_no_caller),
        fake_test(a_switch_of_stacks_gives_no_caller),
        fake_test(what_follows_a_call_that_never_returns_is_not_followed),
        fake_test(a_computed_jump_is_a_tail_call_only_if_the_stack_is_aligned_for_one),
        fake_test(the_child_of_clone_is_a_root),
        fake_test(data_that_tells_of_no_frame_gives_way_to_the_instructions),
        fake_test(a_leaf_that_spoils_the_frame_pointer_still_has_true_data),
        fake_test(a_jump_to_code_that_is_never_reached_does_not_belie_the_data),
        fake_test(data_that_could_not_be_checked_does_not_hold),
        fake_test(a_guessed_entry_does_not_lead_into_the_next_function),
        fake_test(data_with_no_epilogue_gives_way_to_the_instructions),
        fake_test(a_zero_in_a_wrong_slot_is_no_root),
        fake_test(a_handler_that_is_being_installed_is_not_the_caller),
        fake_test(frameless_generated_code_keeps_its_caller),
        fake_test(generated_code_that_keeps_locals_by_its_frame_pointer_has_one),
        fake_test(a_routine_may_leave_any_register_alone),
        fake_test(a_zero_is_no_root_where_nothing_bears_the_data_out),
        fake_test(a_search_ends_when_its_effort_is_spent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
