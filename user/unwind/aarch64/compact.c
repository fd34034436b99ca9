/* arm64: which CFI rows have a compact rule. bpf/arch/aarch64_step.h gives the rules' meaning. */
#include "unwind/rows.h"

static bool is_saved_at(const struct cfi_rule *rule, uint64_t offset)
{
    return rule->kind == CFI_AT_OFFSET && (uint64_t)rule->offset == offset;
}

static bool find_lr_place(const struct cfi_rule *lr, uint64_t cfa_offset, uint32_t *place)
{
    uint64_t below = 0 - (uint64_t)lr->offset;
    uint64_t above = cfa_offset - below;
    *place = RS_LR_UNSAVED;
    if (lr->kind != CFI_AT_OFFSET || below % 8)
        return lr->kind == CFI_SAME;
    if (below && below / 8 <= RS_LR_MAX_WORDS)
        *place = (uint32_t)(below / 8);
    else if (above / 8 <= RS_LR_MAX_WORDS)
        *place = (uint32_t)(above / 8) | RS_LR_ABOVE_BASE;
    return *place != RS_LR_UNSAVED;
}

static bool find_fp_place(const struct cfi_rule *fp, const struct cfi_rule *lr, uint32_t *place)
{
    for (*place = RS_FP_ONE_ABOVE_LR; *place != RS_FP_UNSAVED; --*place)
        if (lr->kind == CFI_AT_OFFSET &&
            is_saved_at(fp, (uint64_t)lr->offset + (uint64_t)RS_FP_DISTANCE(*place)))
            return true;
    return fp->kind == CFI_SAME;
}

uint32_t rows_compact(const struct cfi_row *row)
{
    const struct cfi_rule *cfa = &row->cfa;
    const struct cfi_rule *lr = &row->registers[row->return_register];
    uint64_t offset = (uint64_t)cfa->offset;
    if (row->kernel_rule)
        return row->kernel_rule;
    if (lr->kind == CFI_UNDEFINED)
        return RS_RULE_OUTERMOST;
    uint32_t lr_place;
    uint32_t fp_place;
    if (row->signal_frame || row->return_register != RS_REG_LR ||
        row->registers[RS_REG_SP].kind != CFI_SAME || cfa->kind != CFI_IS_REGISTER ||
        (cfa->number != RS_REG_SP && cfa->number != RS_REG_FP) || offset % 8 ||
        offset / 8 > RS_RULE_MAX_OFFSET || !find_lr_place(lr, offset, &lr_place) ||
        !find_fp_place(&row->registers[RS_REG_FP], lr, &fp_place))
        return RS_RULE_COMPLEX;
    /* A frame of no size cannot have saved anything, and would be its own caller. */
    if (cfa->number == RS_REG_SP && offset == 0 && lr_place != RS_LR_UNSAVED)
        return RS_RULE_COMPLEX;
    return RS_RULE(cfa->number == RS_REG_SP ? RS_RULE_SP : RS_RULE_FP, lr_place, fp_place,
                   offset / 8);
}
