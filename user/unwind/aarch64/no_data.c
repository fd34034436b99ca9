/*
 * arm64: leaves a frame that has no unwind data, such as hand-written assembly.
 *
 * The code's own way to its return is tried first. Following the frame pointer blindly skips the
 * caller of any function that has not set one up, so that is checked against the link register and
 * the stack. Either way, a return address must come after a call.
 */
#include "elf/aarch64/instructions.h"
#include "unwind/aarch64/flow.h"
#include "unwind/frame.h"
#include "unwind/stubs.h"

#define BLOCK_WORDS 64
#define PROLOGUE_WORDS 16
#define MAX_FUNCTION_SIZE 65536 /* for a function known only from a call to it */

enum call {
    NO_CALL,
    CALL_ANYWHERE, /* indirect, through a PLT stub, by a signal, or in code that we cannot read */
    CALL_DIRECT,
};

static uint64_t register_of(const struct frame *frame, unsigned number)
{
    return frame->registers.value[number];
}

/* 0, which is no instruction, if it cannot be read. */
static uint32_t instruction_at(const struct frame *frame, uint64_t address)
{
    uint32_t word;
    return address % 4 == 0 && frame->process->read_code(frame->process->context, address, &word, 4)
               ? word
               : 0;
}

static bool is_sigreturn(const struct frame *frame, uint64_t address)
{
    return instruction_at(frame, address) == A64_MOV_X8_SIGRETURN &&
           instruction_at(frame, address + 4) == A64_SVC;
}

static enum call call_before(const struct frame *frame, uint64_t address, uint64_t *target)
{
    struct unwind_code code;
    if (address % 4 ||
        frame->process->locate(frame->process->context, address - 1, &code) != RS_STOP_NONE)
        return NO_CALL;
    if (!code.cfi)
        return CALL_ANYWHERE;
    uint32_t word = instruction_at(frame, address - 4);
    if (!a64_is_bl(word))
        return a64_is_blr(word) || is_sigreturn(frame, address) ? CALL_ANYWHERE : NO_CALL;
    *target = a64_target(word, address - 4);
    uint32_t first = instruction_at(frame, *target);
    bool is_stub = a64_is_adrp_x16(a64_is_hint(first) ? instruction_at(frame, *target + 4) : first);
    return is_stub ? CALL_ANYWHERE : CALL_DIRECT;
}

static bool follows_call(const struct frame *frame, uint64_t address)
{
    uint64_t target;
    return call_before(frame, address, &target) != NO_CALL;
}

/* A word that cannot be read, or that points to code that cannot, may be one. */
static bool may_hold_return_address(struct frame *frame, uint64_t from, uint64_t to)
{
    for (uint64_t slot = from; slot < to; slot += 8) {
        uint64_t word;
        struct unwind_code code;
        if (!frame_read(frame, slot, 8, &word))
            return true;
        word &= rs_code_mask();
        enum rs_stop stop = frame->process->locate(frame->process->context, word - 1, &code);
        if (stop == RS_STOP_NONE ? follows_call(frame, word) : stop != RS_STOP_NOT_CODE)
            return true;
    }
    return false;
}

/* Each read of a file is a system call. */
struct code_block {
    const struct frame *frame;
    uint64_t start;
    bool filled;
    uint32_t words[BLOCK_WORDS];
};

static bool read_instruction(void *context, uint64_t address, uint32_t *instruction)
{
    struct code_block *block = context;
    const struct unwind_process *process = block->frame->process;
    uint64_t start = address - address % sizeof(block->words);
    if (start != block->start)
        block->filled =
            process->read_code(process->context, start, block->words, sizeof(block->words));
    block->start = start;
    *instruction =
        block->filled ? block->words[(address - start) / 4] : instruction_at(block->frame, address);
    return *instruction != 0;
}

static bool step_by_flow(struct frame *frame)
{
    struct code_block block = {.frame = frame};
    struct cfi_row row;
    enum flow_result result = flow_find_row(&(struct flow_code){&block, read_instruction},
                                            register_of(frame, RS_REG_PC), &row);
    struct frame caller = *frame;
    if (result == FLOW_NO_RETURN || frame_step_by_row(&caller, &row) != RS_STOP_NONE ||
        !follows_call(frame, register_of(&caller, RS_REG_PC)))
        return false;
    if (result == FLOW_LEAST_SP)
        caller.registers.known &= ~RS_REG_BIT(RS_REG_SP);
    *frame = caller;
    return true;
}

static bool return_to(struct frame *frame, uint64_t pc, uint64_t least_sp, uint64_t fp)
{
    frame->registers.value[RS_REG_PC] = pc;
    frame->registers.value[RS_REG_SP] = least_sp;
    frame->registers.value[RS_REG_FP] = fp;
    frame->registers.known = RS_REG_BIT(RS_REG_PC) | RS_REG_BIT(RS_REG_FP);
    frame->interrupted = false;
    return true;
}

/* Whether a function that starts here points x29 into its frame before it reaches our pc. */
static bool sets_fp(const struct frame *frame, uint64_t start)
{
    uint64_t size = MIN(register_of(frame, RS_REG_PC) - start, 4ull * PROLOGUE_WORDS);
    for (uint64_t at = 0; at < size; at += 4)
        if ((instruction_at(frame, start + at) & 0xffc003ff) == 0x910003fd) /* add x29, sp, #n */
            return true;
    return false;
}

static uint64_t symbol_start(const struct frame *frame, uint64_t address)
{
    return frame->process->symbol_start(frame->process->context, address);
}

/* Until a function makes a call, the link register has its caller; from then on, itself. */
static bool link_leads_out(const struct frame *frame, uint64_t lr, uint64_t start)
{
    struct unwind_code code;
    uint64_t pc = register_of(frame, RS_REG_PC);
    uint64_t target = 0;
    enum call call = call_before(frame, lr, &target);
    if (call == NO_CALL)
        return false;
    frame->process->locate(frame->process->context, lr - 1, &code);
    if (!code.cfi || code.cfi->file != frame->code.cfi->file ||
        cfi_find_function(code.cfi, lr - 1 - code.bias))
        return true;
    if (start)
        return symbol_start(frame, lr - 1) != start;
    return call == CALL_DIRECT && pc - target < MAX_FUNCTION_SIZE && lr < target;
}

/* For code that never returns by itself, such as an interpreter's, or that cannot be read. */
static bool step_by_frame_pointer(struct frame *frame)
{
    uint64_t sp = register_of(frame, RS_REG_SP);
    uint64_t fp = register_of(frame, RS_REG_FP);
    uint64_t lr = register_of(frame, RS_REG_LR) & rs_code_mask();
    uint64_t saved_fp = 0;
    uint64_t saved_lr = 0;
    if (!frame_knows(frame, RS_REG_FP))
        return false;
    bool has_record = fp - sp <= FRAME_MAX_SIZE && fp % 8 == 0 &&
                      frame_read(frame, fp, 8, &saved_fp) &&
                      frame_read(frame, fp + 8, 8, &saved_lr);
    saved_lr &= rs_code_mask();
    has_record = has_record && follows_call(frame, saved_lr);
    /* Generated code cannot be read, so there the frame pointer has to be trusted. */
    if (!frame->code.cfi)
        return has_record && return_to(frame, saved_lr, fp + 16, saved_fp);

    uint64_t start = symbol_start(frame, register_of(frame, RS_REG_PC) - !frame->interrupted);
    bool ours = start && sets_fp(frame, start);
    if (!frame->interrupted || !frame_knows(frame, RS_REG_LR))
        ours = ours || (has_record && !may_hold_return_address(frame, sp, fp));
    else if (has_record && saved_lr == lr)
        ours = true;
    else if (link_leads_out(frame, lr, start))
        return return_to(frame, lr, sp, fp);
    return has_record && ours && return_to(frame, saved_lr, fp + 16, saved_fp);
}

/* makecontext and its like plant the first byte of a function as a stack's last return address. */
static bool is_planted_root(const struct frame *frame)
{
    uint64_t pc = register_of(frame, RS_REG_PC);
    uint64_t own = pc - frame->code.bias;
    return !frame->interrupted && cfi_function_starts_between(frame->code.cfi, own - 1, own) &&
           !follows_call(frame, pc);
}

enum rs_stop frame_step_without_data(struct frame *frame)
{
    uint64_t pc = register_of(frame, RS_REG_PC);
    if (!frame->code.cfi)
        return step_by_frame_pointer(frame) ? RS_STOP_NONE : RS_STOP_BAD_FRAME;
    if (is_sigreturn(frame, pc) || (frame->interrupted && is_sigreturn(frame, pc - 4))) {
        struct cfi_row row = {0};
        cfi_stub_row(RS_RULE_SIGNAL, &row);
        return frame_knows(frame, RS_REG_SP) ? frame_step_by_row(frame, &row)
                                             : RS_STOP_NO_UNWIND_DATA;
    }
    if (is_planted_root(frame)) {
        frame->named_by_pc = true;
        return RS_STOP_WHOLE;
    }
    return step_by_flow(frame) || step_by_frame_pointer(frame) ? RS_STOP_NONE
                                                               : RS_STOP_NO_UNWIND_DATA;
}
