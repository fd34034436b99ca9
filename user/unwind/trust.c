/* How far a function's unwind data can be believed, as far as its rows alone show. */
#include "unwind/cfi.h"
#include "unwind/flow/instruction.h"

static bool is_entry(const struct cfi_row *row)
{
    const struct cfi_rule *back = &row->registers[row->return_register];
    return row->cfa.kind == CFI_IS_REGISTER && row->cfa.number == RS_REG_SP &&
           row->cfa.offset == FLOW_CALL_PUSHES && !row->signal_frame &&
           back->kind == (FLOW_CALL_PUSHES ? CFI_AT_OFFSET : CFI_SAME);
}

/*
 * __builtin_eh_return hands a handler its arguments in the first two registers, which no other
 * function saves together with its frame pointer.
 */
static bool saves_handler_arguments(const struct cfi_row *row)
{
    return row->registers[0].kind == CFI_AT_OFFSET && row->registers[1].kind == CFI_AT_OFFSET &&
           row->registers[RS_REG_FP].kind == CFI_AT_OFFSET && row->registers[4].kind == CFI_SAME &&
           !row->signal_frame;
}

void cfi_survey_row(struct cfi_survey *survey, const struct cfi_row *row)
{
    if (survey->rows++ == 0)
        survey->starts_at_entry = is_entry(row);
    else if (is_entry(row))
        survey->undoes_frame = true;
    survey->installs_handler |= saves_handler_arguments(row);
}

enum cfi_trust cfi_survey_result(const struct cfi_survey *survey,
                                 const struct cfi_function *function)
{
    if (function->source != CFI_EH_FRAME && function->source != CFI_DEBUG_FRAME)
        return CFI_EXACT;
    if (survey->installs_handler && survey->starts_at_entry)
        return CFI_INSTALLS_HANDLER;
    return survey->starts_at_entry && !survey->undoes_frame ? CFI_DOUBTED : CFI_EXACT;
}

static bool survey_row(void *survey, const struct cfi_row *row)
{
    cfi_survey_row(survey, row);
    return true;
}

enum cfi_trust cfi_trust(const struct cfi *cfi, const struct cfi_function *function)
{
    struct cfi_survey survey = {0};
    if (function->source == CFI_EH_FRAME || function->source == CFI_DEBUG_FRAME)
        cfi_visit_rows(cfi, function, survey_row, &survey);
    return cfi_survey_result(&survey, function);
}

bool cfi_call_needs_trust(const struct cfi_row *row)
{
    return is_entry(row) || saves_handler_arguments(row);
}
