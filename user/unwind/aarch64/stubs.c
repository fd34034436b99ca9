/*
 * arm64: the entry of a CFI_PLT_STUB is a compact rule; or, with a kind of 0, the depth of a PLT's
 * stub, whose return address stays in its register.
 */
#include "unwind/stubs.h"

#include <dwarf.h>

#include "base/cleanup.h"
#include "base/cursor.h"
#include "elf/aarch64/instructions.h"
#include "elf/exports.h"
#include "unwind/aarch64/stubs.h"
#include "unwind/flow/flow.h"
#include "unwind/rows.h"

#define MAX_VDSO_SIZE 32768
#define MAX_EFFORT 4096 /* for each instruction */
#define MAX_ENTRY ((1u << 30) - 1)

static struct cfi_rule saved_at(int64_t offset)
{
    return (struct cfi_rule){.kind = CFI_AT_OFFSET, .offset = offset};
}

static void set_signal_frame(struct cfi_row *row)
{
    row->signal_frame = true;
    row->return_register = RS_REG_PC;
    for (unsigned number = 0; number < RS_REG_COUNT; number++)
        row->registers[number] = saved_at(RS_SIGNAL_X0_OFFSET + 8ll * number);
}

/* The end of the descriptor's stack, less the depth, plus the two words of the frame. */
static void set_saved_depth(struct cfi_row *row)
{
    static const uint8_t cfa[] = {
        DW_OP_breg31, 0, DW_OP_deref, DW_OP_plus_uconst, RS_DESCRIPTOR_END_OFFSET, DW_OP_deref,
        DW_OP_breg31, 8, DW_OP_deref, DW_OP_minus,       DW_OP_plus_uconst,        16};
    row->cfa = (struct cfi_rule){
        .kind = CFI_IS_EXPRESSION, .expression = cfa, .expression_size = sizeof(cfa)};
}

void cfi_stub_row(uint32_t entry, struct cfi_row *row)
{
    unsigned kind = RS_RULE_KIND(entry);
    int64_t offset = kind ? RS_RULE_OFFSET(entry) * 8ll : entry;
    row->return_register = RS_REG_LR;
    row->cfa = (struct cfi_rule){.kind = CFI_IS_REGISTER,
                                 .number = kind == RS_RULE_FP ? RS_REG_FP : RS_REG_SP,
                                 .offset = offset};
    if (!kind)
        return;
    row->kernel_rule = entry;
    if (kind == RS_RULE_OUTERMOST)
        row->registers[RS_REG_LR].kind = CFI_UNDEFINED;
    if (kind == RS_RULE_SIGNAL)
        set_signal_frame(row);
    if (kind == RS_RULE_SAVED_DEPTH)
        set_saved_depth(row);
    uint32_t lr_place = RS_RULE_LR_PLACE(entry);
    if (lr_place == RS_LR_UNSAVED)
        return;
    int64_t words = (lr_place & RS_LR_MAX_WORDS) * 8ll;
    int64_t lr_at = lr_place & RS_LR_ABOVE_BASE ? words - offset : -words;
    row->registers[RS_REG_LR] = saved_at(lr_at);
    if (RS_RULE_FP_PLACE(entry))
        row->registers[RS_REG_FP] = saved_at(lr_at + RS_FP_DISTANCE(RS_RULE_FP_PLACE(entry)));
    /* A function that has a frame may have saved these there, and changed them. */
    for (unsigned number = RS_REG_X19; number < RS_REG_FP; number++)
        row->registers[number].kind = CFI_UNDEFINED;
}

int stubs_add(struct cfi *cfi, uint64_t address, uint32_t rule)
{
    if (rule == RS_RULE_NO_DATA || rule == RS_RULE_COMPLEX || rule > MAX_ENTRY)
        return 0;
    if (cfi->functions.count) {
        struct cfi_function *last = &cfi->functions.items[cfi->functions.count - 1];
        if (last->source == CFI_PLT_STUB && last->entry == rule &&
            last->start + last->size == address) {
            last->size += 4;
            return 0;
        }
    }
    return array_push(&cfi->functions, (struct cfi_function){address, 4, CFI_PLT_STUB, rule});
}

static bool read_code(void *context, uint64_t address, void *bytes, size_t size)
{
    const struct elf_data *code = context;
    struct cursor in = elf_data_from(code, address - code->address);
    const uint8_t *found = cursor_take(&in, size);
    return found && memcpy(bytes, found, size);
}

/* The instruction before it counts too, since a return address is looked up less one. */
static bool is_in_sigreturn(const struct flow_code *code, uint64_t address)
{
    for (uint64_t start = address - 4; start != address + 8; start += 4) {
        uint32_t words[2];
        if (code->read(code->context, start, words, sizeof(words)) &&
            words[0] == A64_MOV_X8_SIGRETURN && words[1] == A64_SVC)
            return true;
    }
    return false;
}

static uint32_t rule_at(const struct flow_code *code, uint64_t address)
{
    if (is_in_sigreturn(code, address))
        return RS_RULE_SIGNAL;
    CLEANUP(flow_result_deinit) struct flow_result result;
    flow_find(code, &(struct flow_query){.pc = address, .interrupted = true},
              &(uint32_t){MAX_EFFORT}, &result);
    return result.rule.is_found && result.rule.is_sure && !result.rule.is_least
               ? flow_rule_compact(&result.rule)
               : RS_RULE_NO_DATA;
}

int stubs_add_code(struct cfi *cfi, const struct elf_data *data)
{
    struct flow_code code = {.context = (void *)data, .read = read_code};
    int status = 0;
    for (uint64_t at = 0; status == 0 && at + 4 <= data->size; at += 4)
        status = stubs_add(cfi, data->address + at, rule_at(&code, data->address + at));
    return status;
}

int cfi_add_vdso(struct cfi *cfi, const struct elf_file *file)
{
    GElf_Shdr header;
    if (!elf_find_section(file, ".text", &header) || header.sh_size > MAX_VDSO_SIZE)
        return 0;
    CLEANUP(elf_exports_deinit) struct elf_exports exports = {0};
    CLEANUP(elf_data_deinit) struct elf_data text = {0};
    elf_exports_init(&exports, file);
    if (!elf_exports_find(&exports, "__kernel_rt_sigreturn") ||
        elf_read_section(file, ".text", &text))
        return 0;
    return stubs_add_code(cfi, &text);
}
