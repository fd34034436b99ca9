/* Runs a function's call frame instructions, which build its rows. */
#include <dwarf.h>
#include <errno.h>

#include "unwind/entry.h"
#include "unwind/stubs.h"

#define MAX_REMEMBERED 8
#define CFA_NEGATE_RA_STATE_WITH_PC 0x2c

struct machine {
    const struct elf_data *section;
    const struct cfi_common *common;
    struct cfi_row row;
    struct cfi_rule initial[RS_REG_COUNT];
    struct cfi_rule untracked;
    uint64_t location;
    size_t remembered_count;
    struct cfi_row remembered[MAX_REMEMBERED];
};

static struct cfi_rule *rule_of(struct machine *machine, uint64_t number)
{
    return number < RS_REG_COUNT ? &machine->row.registers[number] : &machine->untracked;
}

static uint8_t read_register(struct cursor *in)
{
    uint64_t number = cursor_uleb(in);
    return (uint8_t)MIN(number, RS_REG_COUNT);
}

static int64_t read_factored(const struct machine *machine, struct cursor *in, bool is_signed)
{
    return (int64_t)(cursor_leb(in, is_signed) * (uint64_t)machine->common->data_alignment);
}

static void read_expression(struct cursor *in, enum cfi_rule_kind kind, struct cfi_rule *rule)
{
    struct cursor expression = cursor_split(in, cursor_uleb(in));
    rule->kind = kind;
    rule->expression = expression.at;
    rule->expression_size = (uint32_t)cursor_left(&expression);
}

static void restore(struct machine *machine, uint64_t number)
{
    if (number < RS_REG_COUNT)
        machine->row.registers[number] = machine->initial[number];
}

/* The instructions whose first operand is a register to give a rule. */
static void run_register_instruction(struct machine *machine, uint8_t opcode, struct cursor *in)
{
    uint64_t number = cursor_uleb(in);
    struct cfi_rule *rule = rule_of(machine, number);
    *rule = (struct cfi_rule){.kind = CFI_SAME};
    switch (opcode) {
    case DW_CFA_offset_extended:
    case DW_CFA_offset_extended_sf:
        rule->kind = CFI_AT_OFFSET;
        rule->offset = read_factored(machine, in, opcode == DW_CFA_offset_extended_sf);
        break;
    case DW_CFA_GNU_negative_offset_extended:
        rule->kind = CFI_AT_OFFSET;
        rule->offset = (int64_t)(0 - (uint64_t)read_factored(machine, in, false));
        break;
    case DW_CFA_val_offset:
    case DW_CFA_val_offset_sf:
        rule->kind = CFI_IS_OFFSET;
        rule->offset = read_factored(machine, in, opcode == DW_CFA_val_offset_sf);
        break;
    case DW_CFA_restore_extended:
        restore(machine, number);
        break;
    case DW_CFA_undefined:
        rule->kind = CFI_UNDEFINED;
        break;
    case DW_CFA_same_value:
        break;
    case DW_CFA_register:
        rule->kind = CFI_IS_REGISTER;
        rule->number = read_register(in);
        break;
    case DW_CFA_expression:
        read_expression(in, CFI_AT_EXPRESSION, rule);
        break;
    case DW_CFA_val_expression:
        read_expression(in, CFI_IS_EXPRESSION, rule);
        break;
    default:
        cursor_fail(in);
    }
}

/* One that sets a rule: the CFA's, or else a register's. */
static void run_rule_instruction(struct machine *machine, uint8_t opcode, struct cursor *in)
{
    struct cfi_row *row = &machine->row;
    switch (opcode) {
    case DW_CFA_def_cfa:
    case DW_CFA_def_cfa_sf:
        row->cfa.kind = CFI_IS_REGISTER;
        row->cfa.number = read_register(in);
        row->cfa.offset =
            opcode == DW_CFA_def_cfa ? (int64_t)cursor_uleb(in) : read_factored(machine, in, true);
        break;
    case DW_CFA_def_cfa_register:
        /* Hand-written code does this after an expression, and means the offset from before it. */
        row->cfa.kind = CFI_IS_REGISTER;
        row->cfa.number = read_register(in);
        break;
    case DW_CFA_def_cfa_offset:
        row->cfa.offset = (int64_t)cursor_uleb(in);
        break;
    case DW_CFA_def_cfa_offset_sf:
        row->cfa.offset = read_factored(machine, in, true);
        break;
    case DW_CFA_def_cfa_expression:
        read_expression(in, CFI_IS_EXPRESSION, &row->cfa);
        break;
    default:
        run_register_instruction(machine, opcode, in);
    }
}

static void run_extended_instruction(struct machine *machine, uint8_t opcode, struct cursor *in)
{
    struct cfi_row *row = &machine->row;
    switch (opcode) {
#ifdef RS_AARCH64
    /*
     * These say where a return address is signed. Taking off a signature that is not there is safe.
     */
    case DW_CFA_AARCH64_negate_ra_state:
    case CFA_NEGATE_RA_STATE_WITH_PC:
#endif
    case DW_CFA_nop:
        break;
    case DW_CFA_set_loc:
        machine->location =
            cfi_read_pointer(in, machine->common->pointer_encoding, machine->section);
        break;
    case DW_CFA_advance_loc1:
    case DW_CFA_advance_loc2:
    case DW_CFA_advance_loc4:
        machine->location += cursor_fixed(in, 1u << (opcode - DW_CFA_advance_loc1)) *
                             machine->common->code_alignment;
        break;
    case DW_CFA_remember_state:
        if (machine->remembered_count == MAX_REMEMBERED)
            cursor_fail(in);
        else
            machine->remembered[machine->remembered_count++] = *row;
        break;
    case DW_CFA_restore_state:
        if (machine->remembered_count == 0) {
            cursor_fail(in);
        } else {
            machine->remembered[--machine->remembered_count].start = row->start;
            *row = machine->remembered[machine->remembered_count];
        }
        break;
    case DW_CFA_GNU_args_size:
        cursor_uleb(in);
        break;
    default:
        run_rule_instruction(machine, opcode, in);
    }
}

static void run_instruction(struct machine *machine, struct cursor *in)
{
    uint8_t opcode = cursor_byte(in);
    uint8_t operand = opcode & 0x3f;
    switch (opcode & 0xc0) {
    case DW_CFA_advance_loc:
        machine->location += operand * machine->common->code_alignment;
        break;
    case DW_CFA_offset:
        *rule_of(machine, operand) =
            (struct cfi_rule){.kind = CFI_AT_OFFSET, .offset = read_factored(machine, in, false)};
        break;
    case DW_CFA_restore:
        restore(machine, operand);
        break;
    default:
        run_extended_instruction(machine, opcode, in);
    }
}

static bool visit_mended(const struct cfi_row *row,
                         bool (*visit)(void *context, const struct cfi_row *row), void *context)
{
#ifdef RS_AARCH64
    /* glibc's lazy resolver leaves out of its frame the two words that the PLT has pushed. */
    const struct cfi_rule *lr = &row->registers[RS_REG_LR];
    if (lr->kind == CFI_AT_OFFSET && lr->offset == 8 && row->cfa.kind == CFI_IS_REGISTER &&
        !row->signal_frame) {
        struct cfi_row mended = *row;
        mended.cfa.offset = (int64_t)((uint64_t)row->cfa.offset + 16);
        for (struct cfi_rule *rule = mended.registers; rule < mended.registers + RS_REG_COUNT;
             rule++)
            if (rule->kind == CFI_AT_OFFSET)
                rule->offset = (int64_t)((uint64_t)rule->offset - 16);
        return visit(context, &mended);
    }
#endif
    return visit(context, row);
}

/* Pointers in an FDE count from its own address, so a copy is read as if it lay there. */
static struct elf_data section_of(const struct cfi *cfi, const struct cfi_function *function)
{
    struct elf_data section = cfi->sections[function->source];
    if (cfi->is_piece) {
        struct cursor in = elf_data_from(&section, function->entry - 4u);
        section.address += cursor_fixed(&in, 4) - function->entry;
    }
    return section;
}

int cfi_visit_rows(const struct cfi *cfi, const struct cfi_function *function,
                   bool (*visit)(void *context, const struct cfi_row *row), void *context)
{
    uint64_t end = function->start + function->size;
    /* Not zeroed as a whole: the remembered rows are large, and this runs for every frame. */
    struct machine machine;
    struct cfi_row *row = &machine.row;
    *row = (struct cfi_row){.start = function->start,
                            .end = end,
                            .return_register = RS_REG_PC,
                            .cfa.kind = CFI_UNDEFINED};
    if (function->source == CFI_PLT_STUB) {
        cfi_stub_row(function->entry, row);
        visit(context, row);
        return 0;
    }
    if (function->source == CFI_EXTRA) {
        cfi->extra_format->visit_rows(cfi, function, row, visit, context);
        return 0;
    }

    struct cfi_entry entry = {0};
    uint64_t offset = function->entry;
    struct elf_data section = section_of(cfi, function);
    machine.section = &section;
    if (cfi_parse_entry(machine.section, function->source, &offset, &entry) != CFI_ENTRY_FUNCTION)
        return -EBADMSG;
    machine.common = &entry.common;
    machine.remembered_count = 0;
    machine.location = 0;
    memset(machine.initial, 0, sizeof(machine.initial));
    row->signal_frame = entry.common.signal_frame;
    row->return_register = (uint8_t)entry.common.return_register;
    while (cursor_left(&entry.common.instructions))
        run_instruction(&machine, &entry.common.instructions);
    if (entry.common.instructions.failed)
        return -EBADMSG;
    memcpy(machine.initial, row->registers, sizeof(machine.initial));

    for (machine.location = row->start; row->start < end; row->start = row->end) {
        while (machine.location == row->start && cursor_left(&entry.instructions))
            run_instruction(&machine, &entry.instructions);
        if (entry.instructions.failed || machine.location < row->start)
            return -EBADMSG;
        row->end = machine.location == row->start ? end : MIN(machine.location, end);
        if (!visit_mended(row, visit, context))
            break;
    }
    return 0;
}

struct row_search {
    uint64_t address;
    struct cfi_row *row;
    bool found;
};

static bool keep_if_covering(void *context, const struct cfi_row *row)
{
    struct row_search *search = context;
    search->found = search->address < row->end;
    if (search->found)
        *search->row = *row;
    return !search->found;
}

bool cfi_find_row(const struct cfi *cfi, uint64_t address, struct cfi_row *row)
{
    const struct cfi_function *function = cfi_find_function(cfi, address);
    struct row_search search = {.address = address, .row = row};
    if (function)
        cfi_visit_rows(cfi, function, keep_if_covering, &search);
    return search.found;
}
