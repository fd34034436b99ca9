/*
 * arm64: rows from Go's stack depths. In the CFI_EXTRA section each function has its kind, and its
 * depths as Go encodes them. A frame has the return address at its bottom, and the caller's frame
 * pointer just below that. Assembly that does otherwise is listed as stubs.
 */
#include "unwind/rows.h"
#include "base/cleanup.h"
#include "elf/aarch64/instructions.h"
#include "runtimes/go/unwind.h"
#include "unwind/aarch64/stubs.h"

/* Of the assembly that is read an instruction at a time: one function, and all together. */
#define MAX_CODE_SIZE 4096
#define MAX_ALL_CODE_SIZE 65536

enum kind {
    PLAIN,
    ROOT,
    INJECTED, /* by a signal handler, which keeps the link register in two more words of stack */
};

static enum kind classify(const struct go_function *function)
{
    /* These leave their goroutine for good, so the thread's stack starts with them. */
    if (function->is_root || go_is_named(function, "mcall") || go_is_named(function, "morestack") ||
        go_is_named(function, "morestack_noctxt") || strcmp(function->name, "gogo") == 0)
        return ROOT;
    return go_is_named(function, "asyncPreempt") || go_is_named(function, "sigpanic") ? INJECTED
                                                                                      : PLAIN;
}

static void set_frame(struct cfi_row *row, unsigned base, int64_t depth, bool saved_fp)
{
    row->return_register = RS_REG_LR;
    row->cfa = (struct cfi_rule){
        .kind = CFI_IS_REGISTER, .number = base, .offset = depth + (base == RS_REG_FP ? 8 : 0)};
    row->registers[RS_REG_LR] =
        (struct cfi_rule){.kind = depth ? CFI_AT_OFFSET : CFI_SAME, .offset = -depth};
    row->registers[RS_REG_FP] = (struct cfi_rule){
        .kind = depth && saved_fp ? CFI_AT_OFFSET : CFI_SAME, .offset = -depth - 8};
}

static uint32_t rule_of_frame(unsigned base, int64_t depth, bool saved_fp)
{
    struct cfi_row row = {0};
    set_frame(&row, base, depth, saved_fp);
    return rows_compact(&row);
}

static uint32_t word_at(const struct elf_data *code, uint64_t offset)
{
    struct cursor in = cursor_over(code->bytes, code->size);
    cursor_take(&in, offset);
    return (uint32_t)cursor_fixed(&in, 4);
}

/*
 * A function that moves to another stack, at its first `mov sp`. Its frame pointer then leads back,
 * unless it loads another, as asmcgocall does and systemstack once did.
 */
static int add_switching(struct cfi *cfi, const struct go_function *function,
                         const struct elf_data *code, struct go_depth run)
{
    uint64_t last_before = 0;
    while (last_before < code->size && (word_at(code, last_before) & 0xfffffc1f) != 0x9100001f)
        last_before += 4;
    bool loses_fp = (word_at(code, last_before + 4) & 0xffc0001f) == 0xf940001d;
    bool calls_c = go_is_named(function, "asmcgocall");
    bool saved_fp = false;
    int status = 0;
    for (uint64_t at = 0; at < code->size && go_depth_next(&run);) {
        for (uint64_t end = MIN(at + run.size, code->size); status == 0 && at < end; at += 4) {
            uint32_t rule = RS_RULE_NO_DATA;
            if (at <= last_before || (run.depth && at + 4 == end))
                rule = rule_of_frame(RS_REG_SP, run.depth, saved_fp);
            else if (calls_c && run.depth == 16 && a64_is_blr(word_at(code, at)))
                rule = RS_RULE(RS_RULE_SAVED_DEPTH, 2, RS_FP_ONE_BELOW_LR, 2);
            else if (run.depth && !calls_c)
                rule = loses_fp ? RS_RULE_OUTERMOST : rule_of_frame(RS_REG_FP, run.depth, true);
            saved_fp |= run.depth > 0;
            status = stubs_add(cfi, function->start + at, rule);
        }
        if (status)
            break;
    }
    return status;
}

static int add_assembly(struct go_builder *builder, const struct go_function *function,
                        struct cursor depths)
{
    CLEANUP(elf_data_deinit) struct elf_data code = {0};
    if (function->size > MAX_CODE_SIZE || builder->code_size > MAX_ALL_CODE_SIZE ||
        elf_read_loaded(builder->file, function->start, function->size, &code))
        return 0;
    builder->code_size += code.size;
    return function->sets_sp ? add_switching(builder->cfi, function, &code, go_depth_over(depths))
                             : stubs_add_code(builder->cfi, &code);
}

/* Whether the instruction there is `str x30, [sp, #-n]!`, or the `mov sp` of a large frame. */
static bool opens_usual_frame(const struct elf_file *file, uint64_t address)
{
    CLEANUP(elf_data_deinit) struct elf_data code = {0};
    uint32_t word = elf_read_loaded(file, address, 4, &code) ? 0 : word_at(&code, 0);
    return (word & 0xffe00fff) == 0xf8000ffe || (word & 0xfffffc1f) == 0x9100001f;
}

int go_add_function(struct go_builder *builder, const struct go_function *function,
                    const struct go_frame *frame)
{
    enum kind kind = classify(function);
    bool is_odd =
        function->sets_sp
            ? !go_is_named(function, "clone")
            : function->is_assembly && frame->frame_from &&
                  !opens_usual_frame(builder->file, function->start + frame->frame_from - 4);
    if (kind == PLAIN && is_odd)
        return add_assembly(builder, function, frame->depths);
    uint8_t head[] = {kind};
    return go_list_function(builder, function, frame, head, sizeof(head));
}

static void set_injected(struct cfi_row *row)
{
    struct cfi_rule *lr = &row->registers[RS_REG_LR];
    row->signal_frame = true;
    row->return_register = RS_REG_PC;
    row->registers[RS_REG_PC] =
        lr->kind == CFI_SAME ? (struct cfi_rule){.kind = CFI_IS_REGISTER, .number = RS_REG_LR}
                             : *lr;
    *lr = (struct cfi_rule){.kind = CFI_AT_OFFSET};
    row->registers[RS_REG_SP] = (struct cfi_rule){.kind = CFI_IS_OFFSET, .offset = 16};
}

void go_visit_rows(const struct cfi *cfi, const struct cfi_function *function, struct cfi_row *row,
                   bool (*visit)(void *context, const struct cfi_row *row), void *context)
{
    struct cursor in = cursor_over(cfi->sections[CFI_EXTRA].bytes, cfi->sections[CFI_EXTRA].size);
    cursor_take(&in, function->entry);
    enum kind kind = cursor_byte(&in);
    uint64_t end = function->start + function->size;
    bool saved_fp = false; /* that comes one instruction after the frame is made */
    for (struct go_depth run = go_depth_over(in); row->start < end && go_depth_next(&run);) {
        for (uint64_t run_end = MIN(row->start + run.size, end); row->start < run_end;
             row->start = row->end) {
            row->end = run.depth && !saved_fp ? MIN(row->start + 4, run_end) : run_end;
            set_frame(row, RS_REG_SP, run.depth, saved_fp);
            saved_fp |= run.depth > 0;
            if (kind == INJECTED)
                set_injected(row);
            else if (kind == ROOT)
                row->registers[RS_REG_LR].kind = CFI_UNDEFINED;
            if (!visit(context, row))
                return;
        }
    }
}
