/*
 * Leaves a frame that has no unwind data: musl, hand-written assembly, or generated code.
 *
 * The instructions say where the caller is (flow/flow.h). Failing that, the frame pointer is tried,
 * though not blindly: that would skip the caller of any function that has not set one up, and so
 * show a call that never happened. Either way, a return address must come after a call.
 */
#include "base/cleanup.h"
#include "unwind/frame.h"

/* From the finding of a rule to its being in the kernel. */
#define TEACHING_NS 10000000

static bool follows_call(const struct frame *frame, uint64_t address)
{
    uint64_t target;
    return frame_call_before(frame, address, &target) != NO_CALL;
}

/* Some JITs have their data in executable memory too, and frames are full of pointers to that. */
static bool may_be_return_address(const struct frame *frame, const struct unwind_code *place,
                                  uint64_t word)
{
    if (place->cfi)
        return follows_call(frame, word);
    struct flow_code code = frame_code(frame);
    struct instruction call;
    uint8_t before[8];
    return !code.read(code.context, word - sizeof(before), before, sizeof(before)) ||
           flow_call_before(&code, word, &call) || *frame->effort == 0;
}

bool frame_may_hold_return_address(struct frame *frame, uint64_t from, uint64_t to)
{
    for (uint64_t slot = from; slot < to; slot += frame_word_size(frame)) {
        uint64_t word;
        struct unwind_code code;
        flow_spend(frame->effort, 1);
        if (*frame->effort == 0 || !frame_read(frame, slot, frame_word_size(frame), &word))
            return true;
        word &= rs_code_mask();
        enum rs_stop stop = frame->process->locate(frame->process->context, word - 1, &code);
        if (stop == RS_STOP_NONE ? may_be_return_address(frame, &code, word)
                                 : stop != RS_STOP_NOT_CODE)
            return true;
    }
    return false;
}

/* makecontext and its like plant the first byte of a function as a stack's last return address. */
static bool is_planted_root(const struct frame *frame, uint64_t pc)
{
    struct unwind_code code;
    return frame->process->locate(frame->process->context, pc, &code) == RS_STOP_NONE && code.cfi &&
           cfi_function_starts_between(code.cfi, pc - code.bias - 1, pc - code.bias) &&
           !follows_call(frame, pc);
}

void frame_teach(const struct frame *frame, struct flow_lesson lesson)
{
    if (frame->process->learn && lesson.count)
        frame->process->learn(frame->process->context, frame_address(frame), &lesson);
}

void frame_learn(const struct frame *frame, uint32_t rule)
{
    struct flow_span span = {.start = frame_address(frame), .size = 1, .rule = rule};
    frame_teach(frame, (struct flow_lesson){.spans = &span, .count = 1});
}

/* Whether the kernel has dropped the rule since it was found, rather than not had it yet. */
static bool is_forgotten(const struct frame *frame, const struct flow_memo *memo)
{
    return frame_address(frame) == frame->process->unlearned && memo->rule.is_found &&
           frame->process->memory->now > memo->made_at + TEACHING_NS &&
           flow_rule_compact(&memo->rule) != RS_RULE_COMPLEX;
}

bool frame_find_flow(const struct frame *frame, uint64_t start, struct flow_result *found)
{
    const __u64 *value = frame->registers.value;
    struct flow_question question = {
        .file = frame->code.cfi ? frame->code.cfi->file : frame->process->image,
        .bias = frame->code.bias,
        .query = {.pc = value[RS_REG_PC],
                  .interrupted = frame->interrupted,
                  .sp = frame_knows(frame, RS_REG_SP) ? value[RS_REG_SP] : 0,
                  .start = start,
                  .is_generated = !frame->code.cfi,
                  .lacks_fp = !frame_knows(frame, RS_REG_FP),
                  .dispatch = frame->process->dispatch}};
    struct flow_memory *memory = frame->process->memory;
    const struct flow_memo *memo = memory ? flow_memory_get(memory, &question) : NULL;
    struct flow_rule known = memo ? memo->rule : (struct flow_rule){0};
    *found = (struct flow_result){.rule = known};
    if (memo && !is_forgotten(frame, memo))
        return known.is_found;
    struct flow_code code = frame_code(frame);
    if (!flow_find(&code, &question.query, frame->effort, found))
        found->rule = known;
    /* Without the frame pointer, a rule may be one that holds only on some paths. */
    if (question.query.lacks_fp)
        found->spans.count = 0;
    if (memory && *frame->effort)
        flow_memory_put(memory, &question, found);
    return found->rule.is_found;
}

/* A JIT may push a return address by hand, which only a sure rule is believed about. */
static bool is_caller(const struct frame *frame, const struct frame *caller, bool is_sure)
{
    uint64_t pc = caller->registers.value[RS_REG_PC];
    uint64_t size = caller->registers.value[RS_REG_SP] - frame->registers.value[RS_REG_SP];
    struct unwind_code code;
    if (size > FRAME_MAX_SIZE ||
        frame->process->locate(frame->process->context, pc - 1, &code) != RS_STOP_NONE)
        return false;
    return (is_sure && !code.cfi) || may_be_return_address(frame, &code, pc) ||
           is_planted_root(frame, pc);
}

enum rs_stop frame_step_by_flow(struct frame *frame, const struct flow_result *found)
{
    struct cfi_row row;
    flow_rule_row(&found->rule, &row);
    struct frame caller = *frame;
    enum rs_stop stop = frame_step_by_row(&caller, &row);
    bool is_beyond = stop == RS_STOP_COPY_ENDED || stop == RS_STOP_UNREADABLE;
    if (!(stop == RS_STOP_NONE ? is_caller(frame, &caller, found->rule.is_sure)
                               : is_beyond && found->rule.is_sure))
        return RS_STOP_NO_UNWIND_DATA;
    frame_teach(frame, flow_result_lesson(found));
    if (found->rule.is_least)
        caller.registers.known &= ~RS_REG_BIT(RS_REG_SP);
    if (stop == RS_STOP_NONE)
        *frame = caller;
    return stop;
}

enum fp_evidence {
    FP_UNCHECKED,
    FP_SHOWN,    /* by the instructions */
    FP_PROMISED, /* by the runtime */
};

/*
 * For JITs whose calls are not the ABI's, such as SBCL. A leaf may be a stub that works on its
 * caller's frame, but one that calls has a frame of its own.
 */
static bool shows_frame_pointer(const struct frame *frame)
{
    const __u64 *value = frame->registers.value;
    struct flow_code code = frame_code(frame);
    return !frame->code.cfi && !frame->interrupted && frame_knows(frame, RS_REG_FP) &&
           flow_uses_frame_pointer(&code, value[RS_REG_PC], value[RS_REG_FP] - value[RS_REG_SP],
                                   frame->effort);
}

static enum rs_stop step_by_frame_pointer(struct frame *frame, enum fp_evidence evidence)
{
    struct frame callee = *frame;
    bool is_own = false;
    if (!frame_step_by_frame_pointer(frame, evidence != FP_UNCHECKED, &is_own))
        return evidence == FP_PROMISED ? RS_STOP_BAD_FRAME : RS_STOP_NO_UNWIND_DATA;
    if (evidence == FP_SHOWN || (evidence == FP_UNCHECKED && is_own))
        frame_learn(&callee, RS_RULE_FRAME_POINTER);
    return RS_STOP_NONE;
}

/*
 * For a runtime's own routines, which may move their arguments or never return. One that calls has
 * a frame, whose return address the runtime may have pushed by hand. A leaf most often has none.
 */
static bool step_like_generated(struct frame *frame)
{
    const struct unwind_process *process = frame->process;
    if (!frame->code.cfi || !process->is_like_generated ||
        !process->is_like_generated(process->context, frame_address(frame)))
        return false;
    struct cfi_row row = {.return_register = RS_REG_PC, .cfa = {CFI_IS_REGISTER, RS_REG_FP}};
    row.cfa.offset = 16;
    row.registers[RS_REG_PC] = (struct cfi_rule){CFI_AT_OFFSET, .offset = -8};
    row.registers[RS_REG_FP] = (struct cfi_rule){CFI_AT_OFFSET, .offset = -16};
    if (frame->interrupted) {
#ifdef RS_AARCH64
        return false;
#endif
        row.cfa = (struct cfi_rule){CFI_IS_REGISTER, RS_REG_SP, .offset = 8};
        row.registers[RS_REG_FP].kind = CFI_SAME;
    }
    struct frame caller = *frame;
    if (frame_step_by_row(&caller, &row) != RS_STOP_NONE)
        return false;
    uint64_t pc = caller.registers.value[RS_REG_PC];
    bool is_planted = !frame->interrupted && process->is_like_generated(process->context, pc - 1) &&
                      caller.registers.value[RS_REG_SP] > frame->registers.value[RS_REG_SP];
    if (!is_planted && !is_caller(frame, &caller, false))
        return false;
    if (!frame->interrupted)
        frame_learn(frame, RS_RULE_FRAME_POINTER);
    *frame = caller;
    return true;
}

static bool is_root(struct frame *frame)
{
    uint64_t pc = frame->registers.value[RS_REG_PC];
    if (!frame->interrupted && is_planted_root(frame, pc)) {
        frame->named_by_pc = true;
        return true;
    }
    struct flow_code code = frame_code(frame);
    /* Boost.Context plants the address of a few instructions that end the process. */
    bool is_planted_exit = !frame->interrupted && !follows_call(frame, pc) &&
                           flow_only_exits(&code, pc, frame->effort);
    if (!is_planted_exit && !flow_ends_new_thread(&code, pc))
        return false;
    frame_learn(frame, RS_RULE_OUTERMOST);
    return true;
}

enum rs_stop frame_step_without_data(struct frame *frame)
{
    const struct unwind_process *process = frame->process;
    if (!frame->code.cfi && !frame->interrupted && process->keeps_frame_pointer &&
        process->keeps_frame_pointer(process->context))
        return step_by_frame_pointer(frame, FP_PROMISED);
    enum rs_stop stop = frame->code.cfi ? frame_step_from_signal(frame) : RS_STOP_NO_UNWIND_DATA;
    if (stop != RS_STOP_NO_UNWIND_DATA)
        return stop;
    if (frame->code.cfi && is_root(frame))
        return RS_STOP_WHOLE;

    CLEANUP(flow_result_deinit) struct flow_result found;
    if (frame_find_flow(frame, 0, &found))
        stop = frame_step_by_flow(frame, &found);
    if (stop != RS_STOP_NO_UNWIND_DATA)
        return stop;
    if (frame_is_new_thread(frame))
        return RS_STOP_WHOLE;
    if (step_like_generated(frame))
        return RS_STOP_NONE;
    return step_by_frame_pointer(frame, shows_frame_pointer(frame) ? FP_SHOWN : FP_UNCHECKED);
}
