/* x86-64: the decoder with which BPF follows a method, against Zydis on random bytes. */
#include <Zydis/Zydis.h>

#include "abi/runtimes/jvm/decode_x86_64.h"
#include "support/test.h"

#define RANDOM_INSTRUCTIONS 300000

static bool is_never_generated(const ZydisDecodedInstruction *theirs)
{
    bool has_rex = theirs->attributes & ZYDIS_ATTRIB_HAS_REX;
    for (size_t i = 0; i + has_rex < theirs->raw.prefix_count; i++)
        if ((theirs->raw.prefixes[i].value & 0xf0) == 0x40)
            return true;
    return theirs->raw.prefix_count > JVM_MAX_PREFIXES || theirs->address_width != 64 ||
           theirs->encoding == ZYDIS_INSTRUCTION_ENCODING_XOP ||
           theirs->encoding == ZYDIS_INSTRUCTION_ENCODING_MVEX ||
           theirs->meta.isa_set == ZYDIS_ISA_SET_SSE4A ||
           theirs->meta.isa_ext == ZYDIS_ISA_EXT_KNC || theirs->meta.isa_ext == ZYDIS_ISA_EXT_KNCV;
}

static void expect_effect(const struct jvm_instruction *ours, const ZydisDecodedInstruction *theirs,
                          const ZydisDecodedOperand *operands)
{
    bool is_of_sp = theirs->operand_count_visible &&
                    operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER &&
                    operands[0].reg.value == ZYDIS_REGISTER_RSP;
    ZydisMnemonic name = theirs->mnemonic;
    if (name == ZYDIS_MNEMONIC_PUSH && theirs->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT)
        assert_int_equal(ours->popped, -8);
    if (name == ZYDIS_MNEMONIC_POP && theirs->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT && !is_of_sp &&
        theirs->operand_width == 64)
        assert_int_equal(ours->popped, 8);
    if (name == ZYDIS_MNEMONIC_JMP && operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
        assert_int_equal(ours->flow, JVM_JUMPS);
    if (ours->flow == JVM_JUMPS || ours->flow == JVM_BRANCHES)
        assert_int_equal(ours->distance, theirs->raw.imm[0].value.s);
    if (ours->popped && (name == ZYDIS_MNEMONIC_ADD || name == ZYDIS_MNEMONIC_SUB))
        assert_true(is_of_sp && ours->popped == (name == ZYDIS_MNEMONIC_ADD ? 1 : -1) *
                                                    theirs->raw.imm[0].value.s);
}

static void lengths_and_effects_agree(void **state)
{
    (void)state;
    static const uint8_t leads[] = {0x48, 0x0f, 0x66, 0xc4, 0xc5, 0x62, 0x83, 0x81, 0x38, 0x3a};
    static struct walker walker;
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    size_t compared = 0;
    for (size_t i = 0; i < RANDOM_INSTRUCTIONS; i++) {
        for (size_t at = 0; at < JVM_LONGEST_INSTRUCTION; at++)
            walker.object[at] = at < 3 && random_below(2) ? leads[random_below(COUNT_OF(leads))]
                                                          : (uint8_t)random_next();
        ZydisDecodedInstruction theirs;
        ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
        struct jvm_instruction ours = {0};
        jvm_decode_at(&walker, 0, &ours);
        if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, walker.object, JVM_LONGEST_INSTRUCTION,
                                               &theirs, operands)) ||
            is_never_generated(&theirs) || ours.flow == JVM_IS_LOST)
            continue;
        if (ours.size != theirs.length)
            fail_msg("%016llx has %u bytes", walker_field(&walker, 0), theirs.length);
        expect_effect(&ours, &theirs, operands);
        compared++;
    }
    assert_true(compared > RANDOM_INSTRUCTIONS / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {seeded_test(lengths_and_effects_agree)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
