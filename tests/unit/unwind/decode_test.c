/* x86-64: our decoder against Zydis, on real libraries and on random bytes. */
#include <Zydis/Zydis.h>
#include <fcntl.h>

#include "elf/elf_file.h"
#include "support/test.h"
#include "unwind/flow/instruction.h"

#define RANDOM_INSTRUCTIONS 300000

struct reference {
    ZydisDecodedInstruction instruction;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

static bool decode_reference(const uint8_t *bytes, size_t size, struct reference *reference)
{
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    return ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, size, &reference->instruction,
                                               reference->operands));
}

static uint32_t written_in_reference(const struct reference *reference)
{
    static const uint8_t numbers[] = {0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15};
    uint32_t written = 0;
    for (size_t i = 0; i < reference->instruction.operand_count; i++) {
        const ZydisDecodedOperand *operand = &reference->operands[i];
        if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER ||
            !(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
            continue;
        ZydisRegister whole =
            ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand->reg.value);
        if (whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15)
            written |= 1u << numbers[whole - ZYDIS_REGISTER_RAX];
    }
    return written;
}

static uint32_t written_by(const struct instruction *instruction)
{
    uint32_t written = instruction->clobbers;
    for (size_t i = 0; i < instruction->move_count; i++)
        if (instruction->moves[i].kind != MOVE_STORE)
            written |= 1u << instruction->moves[i].to;
    if (instruction->exit == EXIT_CALL || instruction->exit == EXIT_RETURN)
        written |= 1u << RS_REG_SP;
    return written & ~(1u << FLOW_TEMPORARY);
}

static bool exits_agree(const struct instruction *ours, const struct reference *reference)
{
    const ZydisDecodedInstruction *theirs = &reference->instruction;
    ZyanU64 target = 0;
    if (ours->target)
        ZydisCalcAbsoluteAddress(theirs, reference->operands, ours->address, &target);
    switch (theirs->meta.category) {
    case ZYDIS_CATEGORY_CALL:
        return target == ours->target && (ours->exit == EXIT_CALL || ours->move_count);
    case ZYDIS_CATEGORY_RET:
        return ours->exit == EXIT_RETURN;
    case ZYDIS_CATEGORY_UNCOND_BR:
        return theirs->mnemonic == ZYDIS_MNEMONIC_XABORT ||
               (target == ours->target && !instruction_goes_on(ours));
    case ZYDIS_CATEGORY_COND_BR:
        return theirs->meta.isa_ext == ZYDIS_ISA_EXT_RTM ||
               (target == ours->target && ours->exit == EXIT_BRANCH);
    default:
        return ours->exit == EXIT_NEXT || ours->exit == EXIT_SYSCALL ||
               (ours->exit == EXIT_JUMP && ours->target == reference->operands[1].imm.value.u);
    }
}

/* An instruction that we take for a trap ends a path, which is safe whatever it does. */
static void check(const struct instruction *ours, const struct reference *reference,
                  const uint8_t *bytes, bool is_real)
{
    uint32_t written = written_in_reference(reference);
    uint32_t kept = is_real ? ~FLOW_CALL_CLOBBERS : 1u << RS_REG_SP;
    /* A comparison that ends a loop is taken to set the stack pointer. */
    bool adds = written_by(ours) & ~written & kept &&
                reference->instruction.mnemonic != ZYDIS_MNEMONIC_CMP &&
                reference->instruction.mnemonic != ZYDIS_MNEMONIC_NOP;
    bool agrees = ours->exit == EXIT_TRAP ||
                  (!(written & ~written_by(ours)) && !adds && exits_agree(ours, reference));
    uint64_t first = 0;
    memcpy(&first, bytes, MIN(reference->instruction.length, sizeof(first)));
    if (ours->size != reference->instruction.length || !agrees)
        fail_msg("%s, %016lx: %u bytes for %u, writes %#x for %#x, exit %u",
                 ZydisMnemonicGetString(reference->instruction.mnemonic), __builtin_bswap64(first),
                 ours->size, reference->instruction.length, written_by(ours), written, ours->exit);
}

static void check_library(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        print_message("skipped: needs %s\n", path);
        skip();
    }
    CLEANUP(elf_file_close) struct elf_file file = {0};
    CLEANUP(elf_data_deinit) struct elf_data text = {0};
    require(elf_file_open(&file, fd) == 0 && elf_read_section(&file, ".text", &text) == 0);
    size_t count = 0;
    for (size_t at = 0; at < text.size; count++) {
        struct reference reference;
        struct instruction ours;
        require(decode_reference(text.bytes + at, text.size - at, &reference));
        require(instruction_decode(elf_data_from(&text, at), text.address + at, &ours));
        check(&ours, &reference, text.bytes + at, true);
        at += ours.size;
    }
    assert_true(count > 100000);
}

static void all_of_the_c_library_is_decoded(void **state)
{
    (void)state;
    check_library("/usr/lib/x86_64-linux-gnu/libc.so.6");
}

/* Prefixes are likelier than in noise, so that every map of opcodes is reached. */
static void random_instructions_agree(void **state)
{
    (void)state;
    static const char *const leads[] = {
        "",         "\x48", "\x41",         "\x0f",     "\x66\x0f",    "\xf3\x0f",
        "\x0f\x38", "\xc5", "\x66\x0f\x3a", "\xc4",     "\xc4\xe2",    "\xc4\xe3",
        "\x62",     "\x8f", "\x62\xf1",     "\x62\xf5", "\xf2\x0f\x38"};
    size_t valid = 0;
    size_t known = 0;
    for (size_t i = 0; i < RANDOM_INSTRUCTIONS; i++) {
        uint64_t words[] = {random_next(), random_next()};
        uint8_t *bytes = (uint8_t *)words;
        const char *lead = leads[random_below(COUNT_OF(leads))];
        for (size_t at = 0; lead[at]; at++)
            bytes[at] = (uint8_t)lead[at];
        struct reference reference;
        struct instruction ours;
        bool is_known = instruction_decode(cursor_over(bytes, sizeof(words)), 1ull << 40, &ours);
        if (!decode_reference(bytes, sizeof(words), &reference) ||
            reference.instruction.attributes & ZYDIS_ATTRIB_IS_PRIVILEGED ||
            reference.instruction.encoding == ZYDIS_INSTRUCTION_ENCODING_MVEX ||
            reference.instruction.meta.isa_ext == ZYDIS_ISA_EXT_KNC)
            continue;
        valid++;
        known += is_known;
        if (is_known)
            check(&ours, &reference, bytes, false);
    }
    print_message("%zu of %zu valid instructions are known\n", known, valid);
    assert_true(valid > RANDOM_INSTRUCTIONS / 4 && known * 1000 >= valid * 999);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_of_the_c_library_is_decoded),
        seeded_test(random_instructions_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
