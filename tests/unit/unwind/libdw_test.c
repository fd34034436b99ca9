/*
 * Every row of real libraries against libdw's reading of the same file: first the full rules, then
 * the kernel's walker as it steps by the compact ones.
 */
#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <link.h>

#include "core/walk.h"
#include "support/fake_process.h"
#include "unwind/frame.h"
#include "unwind/rows.h"

struct scratch {
    Dwarf_CFI *reference;
    struct cfi cfi;
    struct rows rows;
    unsigned reads;
    unsigned failing_read; /* counted from 1 */
    uint64_t emitted;
    size_t total;
    size_t complex;
    size_t refused; /* by libdw */
};

static uint64_t salt;

/* Every word points into the middle of the copy, so that chains of reads stay inside it. */
static uint64_t memory(uint64_t address)
{
    uint64_t hash = (address ^ salt) * 0x9e3779b97f4a7c15ull;
    return fake_slot(FAKE_STACK_WORDS / 4 + (hash >> 40) % (FAKE_STACK_WORDS / 4));
}

static bool walk_read(struct scratch *scratch, __u64 address, __u64 *word)
{
    *word = memory(address);
    return ++scratch->reads != scratch->failing_read;
}

static __u32 walk_find_rule(struct scratch *scratch, __u64 address)
{
    uint64_t at = address - FAKE_BIAS - scratch->rows.base;
    size_t rank = array_rank(&scratch->rows.list, at);
    return rank ? scratch->rows.list.items[rank - 1].rule & ~RS_RULE_DOUBTED : RS_RULE_NO_TABLE;
}

static __u64 walk_register(struct scratch *scratch, __u32 number)
{
    (void)scratch;
    return fake.copy.registers.value[number];
}

static void walk_emit(struct scratch *scratch, __u32 depth, __u64 address)
{
    assert_int_equal(depth, 0);
    scratch->emitted = address;
}

static uint64_t register_of(uint64_t number)
{
    require(number < RS_REG_COUNT);
    return fake.copy.registers.value[number];
}

static uint64_t combine(uint8_t operation, uint64_t a, uint64_t b)
{
    switch (operation) {
    case DW_OP_plus:
        return a + b;
    case DW_OP_minus:
        return a - b;
    case DW_OP_mul:
        return a * b;
    case DW_OP_and:
        return a & b;
    case DW_OP_shl:
        return a << (b & 63);
    default:
        assert_int_equal(operation, DW_OP_ge);
        return (int64_t)a >= (int64_t)b;
    }
}

/* Shares no code with the evaluator under test. */
static uint64_t evaluate(const Dwarf_Op *ops, size_t count, uint64_t cfa, bool is_location)
{
    uint64_t stack[16] = {0};
    size_t top = 0;
    for (const Dwarf_Op *op = ops; op < ops + count; op++) {
        require(top + 1 < COUNT_OF(stack));
        if (op->atom == DW_OP_regx)
            return register_of(op->number);
        if (op->atom == DW_OP_stack_value)
            return stack[top];
        if (op->atom == DW_OP_call_frame_cfa) {
            stack[++top] = cfa;
        } else if (op->atom == DW_OP_bregx) {
            stack[++top] = register_of(op->number) + op->number2;
        } else if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31) {
            stack[++top] = register_of(op->atom - DW_OP_breg0) + op->number;
        } else if (op->atom >= DW_OP_lit0 && op->atom <= DW_OP_lit31) {
            stack[++top] = op->atom - DW_OP_lit0;
        } else if (op->atom >= DW_OP_const1u && op->atom <= DW_OP_consts) {
            stack[++top] = op->number;
        } else if (op->atom == DW_OP_plus_uconst) {
            stack[top] += op->number;
        } else if (op->atom == DW_OP_deref) {
            stack[top] = memory(stack[top]);
        } else {
            require(top-- > 0);
            if (op->atom != DW_OP_drop)
                stack[top] = combine(op->atom, stack[top], stack[top + 1]);
        }
    }
    return is_location ? memory(stack[top]) : stack[top];
}

/* Returns false for a register that the row does not restore. */
static bool reference_value(Dwarf_Frame *frame, int number, uint64_t cfa, uint64_t *value)
{
    Dwarf_Op space[3];
    Dwarf_Op *ops = NULL;
    size_t count = 0;
    require(dwarf_frame_register(frame, number, space, &ops, &count) == 0);
    *value = count ? evaluate(ops, count, cfa, true) : register_of((uint64_t)number);
    return count > 0;
}

static uint64_t our_value(const struct cfi_rule *rule, const uint64_t *cfa)
{
    if (rule->kind == CFI_IS_REGISTER)
        return register_of(rule->number) + (uint64_t)rule->offset;
    uint64_t value = (cfa ? *cfa : 0) + (uint64_t)rule->offset;
    if (rule->kind == CFI_AT_EXPRESSION || rule->kind == CFI_IS_EXPRESSION) {
        struct frame frame = {.process = &(struct unwind_process){0},
                              .copy = &fake.copy,
                              .registers = fake.copy.registers};
        assert_true(frame_evaluate(&frame, rule, cfa, &value));
    }
    return rule->kind == CFI_AT_OFFSET || rule->kind == CFI_AT_EXPRESSION ? memory(value) : value;
}

static void check_rules(Dwarf_Frame *frame, const struct cfi_row *row, uint64_t cfa)
{
    bool signal_frame = false;
    assert_int_equal(dwarf_frame_info(frame, NULL, NULL, &signal_frame), row->return_register);
    assert_int_equal(row->signal_frame, signal_frame);
    assert_int_equal(our_value(&row->cfa, NULL), cfa);
    for (int number = 0; number < RS_REG_COUNT; number++) {
        const struct cfi_rule *rule = &row->registers[number];
        uint64_t expected;
        bool restored = reference_value(frame, number, cfa, &expected);
        if (rule->kind != CFI_SAME && rule->kind != CFI_UNDEFINED)
            assert_true(restored && our_value(rule, &cfa) == expected);
        else
            assert_true(!restored || (number == RS_REG_SP && expected == cfa));
    }
}

static void check_walk(struct scratch *scratch, Dwarf_Frame *frame, uint64_t cfa, bool in_signal)
{
    uint64_t pc = register_of(RS_REG_PC);
    const struct walk before = {pc, register_of(RS_REG_SP), register_of(RS_REG_FP),
                                .interrupted = 1};
    struct walk walk = before;
    scratch->reads = scratch->failing_read = 0;
    enum rs_stop stop = walk_step(scratch, &walk);
    assert_int_equal(scratch->emitted, pc);
    scratch->complex += stop == RS_STOP_COMPLEX_RULE;
    if (stop == RS_STOP_COMPLEX_RULE)
        return;
    uint64_t expected;
    bool has_caller = reference_value(frame, RS_REG_PC, cfa, &expected);
    assert_int_equal(stop, has_caller ? RS_STOP_NONE : RS_STOP_WHOLE);
    if (!has_caller)
        return;
    assert_int_equal(walk.pc, expected);
    assert_int_equal(walk.sp, reference_value(frame, RS_REG_SP, cfa, &expected) ? expected : cfa);
    reference_value(frame, RS_REG_FP, cfa, &expected);
    assert_int_equal(walk.fp, expected);
    assert_int_equal(walk.interrupted, in_signal);

    scratch->failing_read = 1 + (unsigned)random_below(scratch->reads);
    scratch->reads = 0;
    walk = before;
    assert_int_equal(walk_step(scratch, &walk), RS_STOP_UNREADABLE);
    assert_true(walk.pc == pc && walk.sp == before.sp && walk.fp == before.fp && walk.interrupted);
}

static void check_address(struct scratch *scratch, const struct cfi_row *row, uint64_t address)
{
    for (size_t i = 0; i < RS_REG_COUNT; i++)
        fake.copy.registers.value[i] = memory(random_next());
    /* Hand-written code indexes its frame by a small count in r9. */
    fake.copy.registers.value[RS_REG_R8 + 1] =
        random_below(2) || row->cfa.kind == CFI_IS_EXPRESSION ? random_below(64) : memory(address);
    fake.copy.registers.value[RS_REG_PC] = fake_pc(address);
    AUTO_FREE Dwarf_Frame *frame = NULL;
    Dwarf_Op *ops = NULL;
    size_t count = 0;
    scratch->total++;
    if (dwarf_cfi_addrframe(scratch->reference, address, &frame) ||
        dwarf_frame_cfa(frame, &ops, &count)) {
        scratch->refused++;
        return;
    }
    uint64_t cfa = evaluate(ops, count, 0, false);
    check_rules(frame, row, cfa);
    check_walk(scratch, frame, cfa, row->signal_frame);
}

static bool check_row(void *context, const struct cfi_row *row)
{
    check_address(context, row, row->start);
    check_address(context, row, row->end - 1);
    /* An expression may depend on the address, as that of a PLT does. */
    for (uint64_t at = row->start + 1;
         row->cfa.kind == CFI_IS_EXPRESSION && at < MIN(row->end, row->start + 16); at++)
        check_address(context, row, at);
    return true;
}

static void check_gap(struct scratch *scratch, uint64_t from, uint64_t to)
{
    for (uint64_t address = from; address < to; address += 4) {
        AUTO_FREE Dwarf_Frame *frame = NULL;
        assert_int_not_equal(dwarf_cfi_addrframe(scratch->reference, address, &frame), 0);
        assert_int_equal(walk_find_rule(scratch, fake_pc(address)), RS_RULE_NO_DATA);
    }
}

static void check_library(const char *name, size_t least_compact_per_mille)
{
    void *library = dlopen(name, RTLD_LAZY);
    struct link_map *loaded = NULL;
    if (!library) {
        print_message("skipped: needs %s\n", name);
        skip();
    }
    require(library && dlinfo(library, RTLD_DI_LINKMAP, &loaded) == 0);
    AUTO_CLOSE int fd = open(loaded->l_name, O_RDONLY | O_CLOEXEC);
    CLEANUP(elf_file_close) struct elf_file file = {0};
    require(elf_file_open(&file, fd) == 0);
    struct scratch scratch = {.reference = dwarf_getcfi_elf(file.elf)};
    require(scratch.reference &&
            cfi_init(&scratch.cfi, &(struct elf_origin){fd, -1, loaded->l_name, NULL}) == 0);
    require(rows_init(&scratch.rows, &scratch.cfi) == 0);
    salt = random_next();
    for (size_t i = 0; i < FAKE_STACK_WORDS; i++)
        fake.stack[i] = memory(fake_slot(i));

    uint64_t covered = scratch.rows.base;
    array_for_each(function, &scratch.cfi.functions) {
        check_gap(&scratch, covered, function->start);
        covered = function->start + function->size;
        if (function->source == CFI_EH_FRAME)
            assert_int_equal(cfi_visit_rows(&scratch.cfi, function, check_row, &scratch), 0);
    }
    print_message("%s: %zu addresses, %zu complex, %zu that libdw refuses\n", name, scratch.total,
                  scratch.complex, scratch.refused);
    assert_true(scratch.total > 10000 && scratch.refused * 200 < scratch.total);
    assert_true((scratch.total - scratch.complex) * 1000 >=
                scratch.total * least_compact_per_mille);
    rows_deinit(&scratch.rows);
    cfi_deinit(&scratch.cfi);
    dwarf_cfi_end(scratch.reference);
}

static void libc_agrees(void **state)
{
    (void)state;
    check_library("libc.so.6", 995);
}

static void libstdcxx_agrees(void **state)
{
    (void)state;
    check_library("libstdc++.so.6", 999);
}

static void libcrypto_agrees(void **state)
{
    (void)state;
    check_library("libcrypto.so.3", 970);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fake_test(libc_agrees),
        fake_test(libstdcxx_agrees),
        fake_test(libcrypto_agrees),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
