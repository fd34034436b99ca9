/* arm64's part of leaving a frame that has no unwind data. */
#include "elf/aarch64/instructions.h"
#include "unwind/frame.h"
#include "unwind/stubs.h"

#define PROLOGUE_WORDS 16
#define MAX_FUNCTION_SIZE 65536 /* for a function known only from a call to it */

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

enum call frame_call_before(const struct frame *frame, uint64_t address, uint64_t *target)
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
    return frame_call_before(frame, address, &target) != NO_CALL;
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
    return frame->process->symbol_start(frame->process->context, address, NULL);
}

/* Until a function makes a call, the link register has its caller; from then on, itself. */
static bool link_leads_out(const struct frame *frame, uint64_t lr, uint64_t start)
{
    struct unwind_code code;
    uint64_t pc = register_of(frame, RS_REG_PC);
    uint64_t target = 0;
    enum call call = frame_call_before(frame, lr, &target);
    if (call == NO_CALL)
        return false;
    frame->process->locate(frame->process->context, lr - 1, &code);
    if (!frame->code.cfi)
        return code.cfi != NULL;
    if (!code.cfi || code.cfi->file != frame->code.cfi->file ||
        cfi_find_function(code.cfi, lr - 1 - code.bias))
        return true;
    if (start)
        return symbol_start(frame, lr - 1) != start;
    return call == CALL_DIRECT && pc - target < MAX_FUNCTION_SIZE && lr < target;
}

bool frame_step_by_frame_pointer(struct frame *frame, bool is_trusted, bool *is_own)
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
    if (is_trusted)
        return has_record && return_to(frame, saved_lr, fp + 16, saved_fp);

    uint64_t start = symbol_start(frame, register_of(frame, RS_REG_PC) - !frame->interrupted);
    bool ours = start && sets_fp(frame, start);
    if (!frame->interrupted || !frame_knows(frame, RS_REG_LR))
        ours = ours || (has_record && !frame_may_hold_return_address(frame, sp, fp));
    else if (has_record && saved_lr == lr)
        ours = true;
    else if (link_leads_out(frame, lr, start))
        return return_to(frame, lr, sp, fp);
    *is_own = !frame->interrupted || !frame->code.cfi;
    return has_record && ours && return_to(frame, saved_lr, fp + 16, saved_fp);
}

enum rs_stop frame_step_from_signal(struct frame *frame)
{
    uint64_t pc = register_of(frame, RS_REG_PC);
    if (!frame_knows(frame, RS_REG_SP) ||
        !(is_sigreturn(frame, pc) || (frame->interrupted && is_sigreturn(frame, pc - 4))))
        return RS_STOP_NO_UNWIND_DATA;
    struct cfi_row row = {0};
    cfi_stub_row(RS_RULE_SIGNAL, &row);
    return frame_step_by_row(frame, &row);
}

/* The child of clone branches round the parent's return, to the call of the thread's function. */
bool frame_is_new_thread(const struct frame *frame)
{
    uint64_t pc = register_of(frame, RS_REG_PC);
    uint32_t word = instruction_at(frame, pc);
    struct flow_code code = frame_code(frame);
    return frame->interrupted && frame_knows(frame, RS_REG_X0) && !register_of(frame, RS_REG_X0) &&
           (word & 0x7f00001f) == 0x34000000 /* cbz x0 */ &&
           flow_ends_new_thread(&code, pc + (uint64_t)(a64_signed(word, 5, 19) * 4));
}
