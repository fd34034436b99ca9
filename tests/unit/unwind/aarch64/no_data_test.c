/* arm64 code with no unwind data: its caller is found, or the stack ends; none is skipped. */
#include "support/test.h"
#include "unwind/unwinder.h"

#define BASE 0x550000000000ull
#define STACK 0x7f0000000000ull
#define SIGNATURE (0x2aull << 48)
#define NOP 0xd503201f
#define RET 0xd65f03c0
#define BLR_X1 0xd63f0020
#define BR_X1 0xd61f0020
#define LOOP 0x14000000
#define PUSH_RECORD 0xa9be7bfd /* stp x29, x30, [sp, #-32]! */
#define SET_FP 0x910003fd
#define POP_RECORD 0xa8c27bfd

/* Places in the code, in instructions. Each function has a symbol. */
enum {
    GRANDPARENT = 64,
    PARENT = 128,
    OURS = 192,
    CODE_WORDS = 256,
};

static struct {
    uint32_t code[CODE_WORDS];
    struct cfi cfi;
    struct rs_copy copy;
    uint64_t stack[128];
    struct rs_probed_return returns[3];
    uint64_t frames[RS_MAX_USER_FRAMES];
    size_t count;
} scratch;

static uint64_t at(unsigned word)
{
    return BASE + 4ull * word;
}

static enum rs_stop locate(void *context, uint64_t address, struct unwind_code *code)
{
    (void)context;
    *code = (struct unwind_code){&scratch.cfi, BASE};
    return address - BASE < sizeof(scratch.code) ? RS_STOP_NONE : RS_STOP_NOT_CODE;
}

static bool read_code(void *context, uint64_t address, void *bytes, size_t size)
{
    (void)context;
    bool inside = address - BASE <= sizeof(scratch.code) - size;
    if (inside)
        memcpy(bytes, (char *)scratch.code + (address - BASE), size);
    return inside;
}

static uint64_t symbol_start(void *context, uint64_t address, struct buffer *name)
{
    (void)name;
    (void)context;
    return address - address % (4ull * GRANDPARENT);
}

/* Our caller has its record at word 8 of the stack. With `framed`, ours is at word 4. */
static void set_up(const uint32_t *ours, size_t size, bool framed)
{
    static const uint32_t caller[] = {PUSH_RECORD, SET_FP, BLR_X1, POP_RECORD, RET};
    memset(&scratch, 0, sizeof(scratch));
    memcpy(scratch.code + GRANDPARENT, caller, sizeof(caller));
    memcpy(scratch.code + PARENT, caller, sizeof(caller));
    memcpy(scratch.code + OURS, ours, size);
    scratch.copy = (struct rs_copy){.start = STACK,
                                    .size = sizeof(scratch.stack),
                                    .readable = RS_COPY_WHOLE,
                                    .interrupted = true,
                                    .registers.known = RS_REGS_ALL};
    __u64 *value = scratch.copy.registers.value;
    value[RS_REG_SP] = value[RS_REG_FP] = STACK + (framed ? 32 : 64);
    value[RS_REG_LR] = at(PARENT + 3) | SIGNATURE;
    scratch.stack[4] = framed ? STACK + 64 : 0;
    scratch.stack[5] = framed ? value[RS_REG_LR] : 0;
    scratch.stack[8] = STACK + 96;
    scratch.stack[9] = at(GRANDPARENT + 3) | SIGNATURE;
}

static void unwind_from(unsigned word)
{
    struct unwind_process process = {
        .locate = locate, .read_code = read_code, .symbol_start = symbol_start};
    scratch.copy.registers.value[RS_REG_PC] = at(word);
    scratch.count = 0;
    unwind_copy(&process, &scratch.copy, scratch.frames, &scratch.count);
}

static void expect_callers(unsigned word)
{
    unwind_from(word);
    assert_int_equal(scratch.count, 3);
    assert_int_equal(scratch.frames[1], at(PARENT + 3) - 1);
    assert_int_equal(scratch.frames[2], at(GRANDPARENT + 3) - 1);
}

static void every_instruction_of_a_function(void **state)
{
    (void)state;
    static const uint32_t ours[] = {PUSH_RECORD, SET_FP, BLR_X1, POP_RECORD, RET};
    for (unsigned i = 0; i < COUNT_OF(ours); i++) {
        set_up(ours, sizeof(ours), i >= 1 && i <= 3);
        if (i == 1)
            scratch.copy.registers.value[RS_REG_FP] = STACK + 64;
        if (i == 3)
            scratch.copy.registers.value[RS_REG_LR] = at(OURS + 3);
        expect_callers(OURS + i);
    }
}

static void a_call_that_never_returns_is_passed_over(void **state)
{
    (void)state;
    static const uint32_t ours[] = {
        0xb40000a0 /* cbz x0, +20 */, BLR_X1, PUSH_RECORD, POP_RECORD, RET, RET};
    set_up(ours, sizeof(ours), false);
    expect_callers(OURS);
}

static void a_leaf_that_shows_no_return_keeps_its_caller(void **state)
{
    (void)state;
    static const uint32_t ours[] = {NOP, BR_X1};
    set_up(ours, sizeof(ours), false);
    expect_callers(OURS + 1);
}

static void a_jump_table_through_x17_is_no_stub(void **state)
{
    (void)state;
    static const uint32_t ours[] = {PUSH_RECORD,
                                    SET_FP,
                                    BLR_X1,
                                    0x8b120a31 /* add x17, x17, x18, lsl 2 */,
                                    0xd61f0220 /* br x17 */,
                                    POP_RECORD,
                                    RET};
    for (unsigned word = 3; word <= 4; word++) {
        set_up(ours, sizeof(ours), true);
        scratch.copy.registers.value[RS_REG_LR] = at(OURS + 3);
        expect_callers(OURS + word);
    }
}

static void an_endless_loop_is_left_by_its_frame_pointer(void **state)
{
    (void)state;
    static const uint32_t ours[] = {PUSH_RECORD, SET_FP, BLR_X1, LOOP};
    set_up(ours, sizeof(ours), true);
    scratch.copy.registers.value[RS_REG_LR] = at(OURS + 3);
    expect_callers(OURS + 3);
}

static void the_callers_frame_pointer_is_not_taken_for_ours(void **state)
{
    (void)state;
    static const uint32_t ours[] = {0xf81e0ffe /* str x30, [sp, #-32]! */, BLR_X1, LOOP};
    for (int interrupted = 0; interrupted < 2; interrupted++) {
        set_up(ours, sizeof(ours), false);
        scratch.copy.interrupted = interrupted;
        scratch.stack[4] = scratch.copy.registers.value[RS_REG_LR];
        scratch.copy.registers.value[RS_REG_SP] = STACK + 32;
        scratch.copy.registers.value[RS_REG_LR] = at(OURS + 2);
        scratch.copy.registers.known &= interrupted ? ~0ull : ~RS_REG_BIT(RS_REG_LR);
        expect_callers(OURS + 2);
    }
}

static void a_trampoline_in_the_c_library(void **state)
{
    (void)state;
    static const uint32_t ours[] = {0xd2801168 /* mov x8, #139 */, 0xd4000001 /* svc */, NOP, RET};
    set_up(ours, sizeof(ours), false);
    scratch.copy.registers.value[RS_REG_SP] = STACK + 128;
    uint64_t *saved = scratch.stack + 16 + RS_SIGNAL_X0_OFFSET / 8;
    saved[RS_REG_SP] = saved[RS_REG_FP] = STACK + 64;
    saved[RS_REG_LR] = at(PARENT + 3);
    saved[RS_REG_PC] = at(OURS + 2);
    unwind_from(OURS);
    assert_int_equal(scratch.count, 4);
    assert_int_equal(scratch.frames[1], at(OURS + 2));
    assert_int_equal(scratch.frames[2], at(PARENT + 3) - 1);
}

/* Ours and our caller have return probes, and so had a call from ours that longjmp has left. */
static void return_probes_are_undone_in_the_link_register_and_on_the_stack(void **state)
{
    (void)state;
    static const uint32_t ours[] = {PUSH_RECORD, SET_FP, BLR_X1, POP_RECORD, RET};
    const uint64_t trampoline = 0x7ffffffff000;
    __u64 *value = scratch.copy.registers.value;
    for (unsigned i = 0; i <= COUNT_OF(ours); i++) {
        bool framed = i >= 1 && i <= 3;
        set_up(ours, sizeof(ours), framed);
        if (i == 1)
            value[RS_REG_FP] = STACK + 64;
        scratch.copy.probes = (struct rs_probes){.page = trampoline, .return_count = 3};
        scratch.returns[0] = (struct rs_probed_return){STACK + 32, at(OURS + 3)};
        scratch.returns[1] = (struct rs_probed_return){STACK + 64, at(PARENT + 3)};
        scratch.returns[2] = (struct rs_probed_return){STACK + 96, at(GRANDPARENT + 3)};
        value[RS_REG_LR] = scratch.stack[5] = scratch.stack[9] = trampoline | SIGNATURE;
        if (i < COUNT_OF(ours)) {
            expect_callers(OURS + i);
            continue;
        }
        struct unwind_process process = {
            .locate = locate, .read_code = read_code, .symbol_start = symbol_start};
        value[RS_REG_PC] = trampoline;
        scratch.copy.probes.moment = RS_PROBE_IN_PAGE;
        unwind_copy(&process, &scratch.copy, scratch.frames, &scratch.count);
        assert_int_equal(scratch.count, 2);
        assert_int_equal(scratch.frames[0], at(PARENT + 3));
        assert_int_equal(scratch.frames[1], at(GRANDPARENT + 3) - 1);
    }
}

static void any_code_gives_only_frames_that_follow_a_call(void **state)
{
    (void)state;
    static const uint32_t usual[] = {PUSH_RECORD, SET_FP, BLR_X1, POP_RECORD, RET};
    for (int round = 0; round < 3000; round++) {
        uint32_t ours[24];
        for (size_t i = 0; i < COUNT_OF(ours); i++)
            ours[i] =
                random_below(3) ? (uint32_t)random_next() : usual[random_below(COUNT_OF(usual))];
        set_up(ours, sizeof(ours), round % 2);
        unwind_from(OURS);
        for (size_t i = 1; i < scratch.count; i++)
            assert_int_equal(scratch.code[(scratch.frames[i] - BASE) / 4], BLR_X1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_instruction_of_a_function),
        cmocka_unit_test(a_call_that_never_returns_is_passed_over),
        cmocka_unit_test(a_leaf_that_shows_no_return_keeps_its_caller),
        cmocka_unit_test(a_jump_table_through_x17_is_no_stub),
        cmocka_unit_test(an_endless_loop_is_left_by_its_frame_pointer),
        cmocka_unit_test(the_callers_frame_pointer_is_not_taken_for_ours),
        cmocka_unit_test(a_trampoline_in_the_c_library),
        cmocka_unit_test(return_probes_are_undone_in_the_link_register_and_on_the_stack),
        cmocka_unit_test_setup(any_code_gives_only_frames_that_follow_a_call, random_restart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
