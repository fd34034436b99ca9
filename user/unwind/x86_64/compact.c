/* x86-64: which CFI rows have a compact rule. bpf/arch/x86_64_step.h gives the rules' meaning. */
#include <dwarf.h>

#include "base/cursor.h"
#include "unwind/rows.h"

static struct cursor expression_of(const struct cfi_rule *rule)
{
    return cursor_over(rule->expression, rule->expression_size);
}

static bool takes(struct cursor *in, uint8_t operation)
{
    return cursor_match(in, (const char *)&operation, 1);
}

/* Whether the register is saved at another register plus this offset. */
static bool is_saved_at(const struct cfi_rule *rule, uint8_t base, int64_t offset)
{
    struct cursor in = expression_of(rule);
    return rule->kind == CFI_AT_EXPRESSION && takes(&in, DW_OP_breg0 + base) &&
           cursor_sleb(&in) == offset && !in.failed && !cursor_left(&in);
}

static uint32_t pack(enum rs_rule_kind kind, uint32_t fp_slot, uint64_t offset)
{
    if (offset % 8 || offset / 8 > RS_RULE_MAX_OFFSET)
        return RS_RULE_COMPLEX;
    return RS_RULE(kind, fp_slot, offset / 8);
}

/* sp + 8 + (((pc & 15) >= N) << 3), as GNU ld writes it. */
static uint32_t compact_plt(struct cursor in)
{
    static const char start[] = {DW_OP_breg7, 8, (char)DW_OP_breg16, 0, DW_OP_lit15, DW_OP_and};
    static const char end[] = {DW_OP_ge, DW_OP_lit3, DW_OP_shl, DW_OP_plus};
    if (!cursor_match(&in, start, sizeof(start)))
        return RS_RULE_COMPLEX;
    unsigned threshold = cursor_byte(&in) - (unsigned)DW_OP_lit0;
    bool fits = threshold < 16 && cursor_match(&in, end, sizeof(end)) && !cursor_left(&in);
    return fits ? RS_RULE(RS_RULE_PLT, 0, threshold) : RS_RULE_COMPLEX;
}

/* Whether the CFA is *(base + offset) + addend. */
static bool is_indirect(const struct cfi_rule *cfa, uint8_t base, uint64_t addend, int64_t *offset)
{
    struct cursor in = expression_of(cfa);
    if (cfa->kind != CFI_IS_EXPRESSION || !takes(&in, DW_OP_breg0 + base))
        return false;
    *offset = cursor_sleb(&in);
    return takes(&in, DW_OP_deref) &&
           (takes(&in, DW_OP_plus_uconst) ? cursor_uleb(&in) : 0) == addend && !in.failed &&
           !cursor_left(&in);
}

static uint32_t compact_signal_frame(const struct cfi_row *row)
{
    int64_t offset;
    bool kernels = is_indirect(&row->cfa, RS_REG_SP, 0, &offset) && offset == RS_SIGNAL_SP_OFFSET &&
                   is_saved_at(&row->registers[RS_REG_FP], RS_REG_SP, RS_SIGNAL_FP_OFFSET) &&
                   is_saved_at(&row->registers[RS_REG_PC], RS_REG_SP, RS_SIGNAL_PC_OFFSET);
    return kernels ? RS_RULE_SIGNAL : RS_RULE_COMPLEX;
}

static uint32_t compact_register(const struct cfi_rule *cfa, uint32_t fp_slot)
{
    uint64_t offset = (uint64_t)cfa->offset;
    if (cfa->number >= RS_REG_PC || cfa->number == RS_REG_SP || offset % 8 ||
        offset / 8 > RS_RULE_MAX_OFFSET >> 4)
        return RS_RULE_COMPLEX;
    return RS_RULE(RS_RULE_REGISTER, fp_slot, RS_REGISTER_OFFSET(cfa->number, offset / 8));
}

static uint32_t compact_stored(const struct cfi_rule *cfa, uint32_t fp_slot)
{
    uint64_t addend = (uint64_t)cfa->addend;
    uint64_t slot = (uint64_t)(cfa->offset / 8);
    if ((cfa->number != RS_REG_SP && cfa->number != RS_REG_FP) || cfa->offset % 8 || addend % 8 ||
        addend / 8 > RS_STORED_MAX_ADDEND || slot + RS_STORED_BIAS > RS_RULE_MAX_OFFSET >> 6)
        return RS_RULE_COMPLEX;
    return RS_RULE(RS_RULE_STORED, fp_slot,
                   RS_STORED_OFFSET(cfa->number == RS_REG_FP, addend / 8, slot));
}

uint32_t rows_compact(const struct cfi_row *row)
{
    const struct cfi_rule *cfa = &row->cfa;
    const struct cfi_rule *fp = &row->registers[RS_REG_FP];
    const struct cfi_rule *pc = &row->registers[row->return_register];
    if (row->kernel_rule)
        return row->kernel_rule;
    if (pc->kind == CFI_UNDEFINED)
        return RS_RULE_OUTERMOST;
    if (row->signal_frame)
        return compact_signal_frame(row);
    if (pc->kind != CFI_AT_OFFSET || pc->offset != -8 || row->registers[RS_REG_SP].kind != CFI_SAME)
        return RS_RULE_COMPLEX;

    /* GCC's frame for over-aligned locals. */
    int64_t offset;
    if (is_saved_at(fp, RS_REG_FP, 0) && is_indirect(cfa, RS_REG_FP, 0, &offset))
        return pack(RS_RULE_FP_INDIRECT, 0, 0 - (uint64_t)offset);

    uint32_t fp_slot = 0;
    if (fp->kind == CFI_AT_OFFSET && fp->offset < 0 && fp->offset % 8 == 0 &&
        fp->offset >= -8 * (int64_t)RS_RULE_MAX_FP_SLOT)
        fp_slot = (uint32_t)(fp->offset / -8);
    else if (fp->kind != CFI_SAME)
        return RS_RULE_COMPLEX;

    if (cfa->kind == CFI_IS_REGISTER && cfa->number == RS_REG_SP && cfa->offset != 0)
        return pack(RS_RULE_SP, fp_slot, (uint64_t)cfa->offset);
    if (cfa->kind == CFI_IS_REGISTER && cfa->number == RS_REG_FP)
        return pack(RS_RULE_FP, fp_slot, (uint64_t)cfa->offset);
    if (cfa->kind == CFI_IS_REGISTER)
        return compact_register(cfa, fp_slot);
    if (cfa->kind == CFI_IS_STORED)
        return compact_stored(cfa, fp_slot);
    /* OpenSSL's assembly keeps the old stack pointer in its frame. */
    if (is_indirect(cfa, RS_REG_SP, 8, &offset))
        return pack(RS_RULE_SP_INDIRECT, fp_slot, (uint64_t)offset);
    return cfa->kind == CFI_IS_EXPRESSION && !fp_slot ? compact_plt(expression_of(cfa))
                                                      : RS_RULE_COMPLEX;
}
