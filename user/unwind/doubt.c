/* Leaves a frame whose unwind data may be false there, and lets its instructions decide. */
#include "base/cleanup.h"
#include "unwind/frame.h"
#include "unwind/rows.h"

/* Both may be true and yet differ: a function with a frame pointer has two ways to its CFA. */
static bool belies(const struct flow_rule *rule, const struct cfi_row *row)
{
    if (row->cfa.kind != CFI_IS_REGISTER)
        return false;
    if (rule->base == row->cfa.number && !rule->is_stored && !rule->is_least)
        return rule->offset != row->cfa.offset;
    if (row->cfa.number == RS_REG_FP)
        return rule->places[FLOW_KEPT_FP] == FLOW_PLACE_SAME;
    return row->cfa.number == RS_REG_SP && row->cfa.offset == FLOW_CALL_PUSHES;
}

static const struct cfi_function *function_of(const struct frame *frame)
{
    return cfi_find_function(frame->code.cfi, frame_address(frame) - frame->code.bias);
}

enum truth {
    ROW_HOLDS, /* or the instructions say nothing */
    ROW_IS_FALSE,
    ROW_IS_UNCHECKED, /* for want of effort */
};

/* A row that holds is learned, so that it is no longer doubted. */
static enum truth find_truth(const struct frame *frame, const struct cfi_row *row,
                             struct flow_result *found)
{
    if (!frame_find_flow(frame, function_of(frame)->start + frame->code.bias, found) &&
        *frame->effort == 0)
        return ROW_IS_UNCHECKED;
    if (found->rule.is_found && belies(&found->rule, row))
        return ROW_IS_FALSE;
    if (found->rule.is_found && found->rule.is_sure && found->spans.count)
        frame_teach(frame, flow_result_lesson(found));
    else if (frame_address(frame) == frame->process->unlearned)
        frame_learn(frame, rows_compact(row));
    return ROW_HOLDS;
}

static enum rs_stop step_by_doubted_row(struct frame *frame, const struct cfi_row *row)
{
    CLEANUP(flow_result_deinit) struct flow_result found;
    enum truth truth = find_truth(frame, row, &found);
    if (truth == ROW_IS_UNCHECKED)
        return RS_STOP_NO_UNWIND_DATA;
    return truth == ROW_HOLDS ? frame_step_by_row(frame, row) : frame_step_by_flow(frame, &found);
}

/* Whether a step's result shows that the row was false, or wants a register that was lost. */
static bool has_failed(const struct frame *caller, const struct cfi_row *row, enum rs_stop stop)
{
    struct unwind_code code;
    if (stop == RS_STOP_WHOLE)
        return row->registers[row->return_register].kind != CFI_UNDEFINED;
    if (stop != RS_STOP_NONE)
        return stop == RS_STOP_BAD_FRAME;
    return caller->process->locate(caller->process->context, frame_address(caller), &code) ==
           RS_STOP_NOT_CODE;
}

/* Inline assembly that pushes, and mistakes in hand-written data, show only by where they lead. */
enum rs_stop frame_step_by_exact_row(struct frame *frame, const struct cfi_row *row)
{
    struct frame callee = *frame;
    enum rs_stop stop = frame_step_by_row(frame, row);
    if (row->signal_frame || !has_failed(frame, row, stop))
        return stop;
    const struct cfi_function *function = function_of(&callee);
    if (function->source != CFI_EH_FRAME && function->source != CFI_DEBUG_FRAME)
        return stop;
    struct cfi_row first;
    bool has_entry =
        cfi_find_row(callee.code.cfi, function->start, &first) && cfi_call_needs_trust(&first);
    CLEANUP(flow_result_deinit) struct flow_result found;
    bool is_found =
        frame_find_flow(&callee, has_entry ? function->start + callee.code.bias : 0, &found);
    /* The kernel's own row would still come first. */
    found.spans.count = 0;
    if (is_found && frame_step_by_flow(&callee, &found) == RS_STOP_NONE) {
        *frame = callee;
        return RS_STOP_NONE;
    }
    if (stop == RS_STOP_BAD_FRAME && frame_find_lost_fp(frame, row))
        return frame_step_by_row(frame, row);
    /* A zero is a root only in a function that has an entry, or whose instructions agree. */
    bool is_doubtful = is_found ? found.rule.is_sure && belies(&found.rule, row) : !has_entry;
    return stop == RS_STOP_WHOLE && is_doubtful ? RS_STOP_BAD_FRAME : stop;
}

enum rs_stop frame_step_by_data(struct frame *frame, const struct cfi_row *row)
{
    enum cfi_trust trust = CFI_EXACT;
    if (frame->interrupted || cfi_call_needs_trust(row))
        trust = cfi_trust(frame->code.cfi, function_of(frame));
    if (trust == CFI_INSTALLS_HANDLER)
        return frame_step_from_installer(frame, row);
    return trust == CFI_DOUBTED ? step_by_doubted_row(frame, row)
                                : frame_step_by_exact_row(frame, row);
}

bool unwind_data_holds(const struct unwind_process *process, uint64_t pc)
{
    uint32_t effort = UNWIND_MAX_EFFORT;
    struct frame frame = {.process = process,
                          .effort = process->effort ? process->effort : &effort,
                          .registers = {.known = RS_REG_BIT(RS_REG_PC) | RS_REG_BIT(RS_REG_FP)},
                          .interrupted = true};
    frame.registers.value[RS_REG_PC] = pc;
    struct cfi_row row;
    if (process->locate(process->context, pc, &frame.code) != RS_STOP_NONE || !frame.code.cfi ||
        !cfi_find_row(frame.code.cfi, pc - frame.code.bias, &row))
        return true;
    CLEANUP(flow_result_deinit) struct flow_result found;
    enum truth truth = find_truth(&frame, &row, &found);
    /* Only a copy can bear out a rule that is not sure, so the next sample here is to bring one. */
    if (truth == ROW_IS_FALSE && found.rule.is_sure)
        frame_teach(&frame, flow_result_lesson(&found));
    else if (truth == ROW_IS_FALSE)
        frame_learn(&frame, RS_RULE_COMPLEX);
    return truth == ROW_HOLDS;
}
