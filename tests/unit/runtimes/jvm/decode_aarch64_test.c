/* arm64: the decoder with which BPF follows a method. The encodings are LLVM's. */
#include "abi/runtimes/jvm/decode_aarch64.h"
#include "support/test.h"

static void each_way_to_move_the_stack_pointer_or_the_pc(void **state)
{
    (void)state;
    static const struct {
        uint32_t code;
        enum jvm_flow flow;
        int popped;
        int distance;
    } cases[] = {
        {0xa9427bfd, JVM_LOADS_LINK, 0, 48},  /* ldp x29, x30, [sp, #32] */
        {0xa8c17bfd, JVM_LOADS_LINK, 16, 16}, /* ldp x29, x30, [sp], #16 */
        {0x9100c3ff, JVM_SPILLS, 48, 0},      /* add sp, sp, #48 */
        {0xd14007ff, JVM_SPILLS, -4096, 0},   /* sub sp, sp, #1, lsl #12 */
        {0xa9b607e0, JVM_SPILLS, -160, 0},    /* stp x0, x1, [sp, #-160]! */
        {0xa8ca07e0, JVM_SPILLS, 160, 0},     /* ldp x0, x1, [sp], #160 */
        {0x28c207e0, JVM_SPILLS, 16, 0},      /* ldp w0, w1, [sp], #16 */
        {0x6dbe07e0, JVM_SPILLS, -32, 0},     /* stp d0, d1, [sp, #-32]! */
        {0xacc207e0, JVM_SPILLS, 64, 0},      /* ldp q0, q1, [sp], #64 */
        {0xf81f0fe0, JVM_SPILLS, -16, 0},     /* str x0, [sp, #-16]! */
        {0x3cc107e0, JVM_SPILLS, 16, 0},      /* ldr q0, [sp], #16 */
        {0x4cdf2fe0, JVM_SPILLS, 64, 0},      /* ld1 {v0.2d, v1.2d, v2.2d, v3.2d}, [sp], #64 */
        {0x0cdfafe0, JVM_SPILLS, 16, 0},      /* ld1 {v0.1d, v1.1d}, [sp], #16 */
        {0xa94107e0, JVM_SPILLS, 0, 0},       /* ldp x0, x1, [sp, #16] */
        {0xf94007e0, JVM_SPILLS, 0, 0},       /* ldr x0, [sp, #8] */
        {0x910043e0, JVM_SPILLS, 0, 0},       /* add x0, sp, #16 */
        {0xa8c10440, JVM_GOES_ON, 0, 0},      /* ldp x0, x1, [x2], #16 */
        {0xd63f0100, JVM_GOES_ON, 0, 0},      /* blr x8 */
        {0x94000010, JVM_GOES_ON, 0, 0},      /* bl #64 */
        {0x910003bf, JVM_IS_LOST, 0, 0},      /* mov sp, x29 */
        {0x8b2863ff, JVM_IS_LOST, 0, 0},      /* add sp, sp, x8 */
        {0x927ced3f, JVM_IS_LOST, 0, 0},      /* and sp, x9, #-16 */
        {0x0c88afe0, JVM_IS_LOST, 0, 0},      /* st1 {v0.1d, v1.1d}, [sp], x8 */
        {0xd4200000, JVM_IS_LOST, 0, 0},      /* brk #0 */
        {0x17fffffe, JVM_JUMPS, 0, -12},      /* b #-8 */
        {0x54000081, JVM_BRANCHES, 0, 12},    /* b.ne #16 */
        {0x34ffffa0, JVM_BRANCHES, 0, -16},   /* cbz w0, #-12 */
        {0xb70800a0, JVM_BRANCHES, 0, 16},    /* tbnz x0, #33, #20 */
        {0xd65f03c0, JVM_RETURNS, 0, 0},      /* ret */
        {0xd61f0100, JVM_JUMPS_AWAY, 0, 0},   /* br x8 */
    };
    static struct walker walker;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        memcpy(walker.object + 8, &cases[i].code, sizeof(cases[i].code));
        struct jvm_instruction found = {0};
        jvm_decode_at(&walker, 8, &found);
        assert_int_equal(found.flow, cases[i].flow);
        assert_int_equal(found.popped, cases[i].popped);
        assert_int_equal(found.distance, cases[i].distance);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_way_to_move_the_stack_pointer_or_the_pc),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
