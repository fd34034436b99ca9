/*
 * x86-64: rows from Go's stack depths. In the CFI_EXTRA section each function has its kind, one
 * more byte, and its depths as Go encodes them.
 */
#include "abi/unwind.h"
#include "base/cleanup.h"
#include "runtimes/go/unwind.h"

/* The frame pointer is set within this many bytes of the first change of depth. */
#define FRAME_SETUP_SIZE 10

enum kind {
    PLAIN,
    ROOT,
    INJECTED,  /* by a signal handler, as if the interrupted instruction had called it */
    SWITCHING, /* moves to another stack, and keeps the frame pointer on the old one */
    CALLING_C, /* the same; the second byte is where it saves its depth in the goroutine's stack */
    UNKNOWN,
};

/*
 * asmcgocall saves the goroutine, then `mov 8(%rdi), %rdi; sub %rdx, %rdi`, and saves that depth in
 * the word below. Returns that word's offset, or -1.
 */
static int find_depth_slot(const struct elf_file *file, const struct go_function *function)
{
    static const char between[] = "\x48\x8b\x7f\x08\x48\x29\xd7";
    CLEANUP(elf_data_deinit) struct elf_data code = {0};
    if (elf_read_loaded(file, function->start, MIN(function->size, 1024), &code))
        return -1;
    const uint8_t *at = memmem(code.bytes, code.size, between, sizeof(between) - 1);
    if (!at || at < code.bytes + 5 || memcmp(at - 5, "\x48\x89\x7c\x24", 4) != 0 || at[-1] < 8)
        return -1;
    struct cursor in = cursor_over(at, code.size - (size_t)(at - code.bytes));
    cursor_take(&in, sizeof(between) - 1);
    int slot = cursor_match_literal(&in, "\x48\x89\x3c\x24")   ? 0
               : cursor_match_literal(&in, "\x48\x89\x7c\x24") ? cursor_byte(&in)
                                                               : -1;
    return slot == at[-1] - 8 && slot % 8 == 0 ? slot : -1;
}

static enum kind classify(const struct go_function *function, bool has_frame)
{
    /* These leave their goroutine for good, so the thread's stack starts with them. */
    if (function->is_root || go_is_named(function, "mcall") || go_is_named(function, "morestack") ||
        strcmp(function->name, "gogo") == 0)
        return ROOT;
    if (go_is_named(function, "asyncPreempt"))
        return INJECTED;
    if (!function->sets_sp || go_is_named(function, "clone"))
        return PLAIN;
    if (go_is_named(function, "asmcgocall"))
        return CALLING_C;
    return has_frame || go_is_named(function, "systemstack") ? SWITCHING : UNKNOWN;
}

int go_add_function(struct go_builder *builder, const struct go_function *function,
                    const struct go_frame *frame)
{
    enum kind kind = classify(function, frame->has_frame);
    if (kind == UNKNOWN)
        return 0;
    int slot = kind == CALLING_C ? find_depth_slot(builder->file, function) : 0;
    uint8_t head[] = {slot < 0 ? SWITCHING : kind, (uint8_t)(slot | frame->has_frame)};
    return go_list_function(builder, function, frame, head, sizeof(head));
}

static void set_frame(struct cfi_row *row, unsigned base, int64_t offset, bool saves_fp)
{
    row->cfa = (struct cfi_rule){.kind = CFI_IS_REGISTER, .number = base, .offset = offset};
    row->registers[RS_REG_FP] =
        (struct cfi_rule){.kind = saves_fp ? CFI_AT_OFFSET : CFI_SAME, .offset = -16};
}

void go_visit_rows(const struct cfi *cfi, const struct cfi_function *function, struct cfi_row *row,
                   bool (*visit)(void *context, const struct cfi_row *row), void *context)
{
    struct cursor in = cursor_over(cfi->sections[CFI_EXTRA].bytes, cfi->sections[CFI_EXTRA].size);
    cursor_take(&in, function->entry);
    enum kind kind = cursor_byte(&in);
    uint8_t detail = cursor_byte(&in);
    bool has_frame = detail & 1;
    bool switches = kind == SWITCHING || kind == CALLING_C;
    row->signal_frame = kind == INJECTED;
    row->registers[RS_REG_PC] =
        (struct cfi_rule){.kind = kind == ROOT ? CFI_UNDEFINED : CFI_AT_OFFSET, .offset = -8};

    uint64_t end = function->start + function->size;
    uint64_t settled = has_frame ? 0 : function->start + 1; /* where the switch may begin */
    for (struct go_depth run = go_depth_over(in); row->start < end && go_depth_next(&run);) {
        uint64_t run_end = MIN(row->start + run.size, end);
        if (!settled && run.depth)
            settled = row->start + FRAME_SETUP_SIZE;
        for (; row->start < run_end; row->start = row->end) {
            bool may_switch = switches && (run.depth || !has_frame);
            bool switched = may_switch && row->start >= settled;
            row->end = may_switch && !switched ? MIN(run_end, settled) : run_end;
            if (switched)
                set_frame(row, RS_REG_FP, 16, true);
            else
                set_frame(row, RS_REG_SP, run.depth + 8, run.depth > 0);
            row->kernel_rule = switched && kind == CALLING_C
                                   ? RS_RULE(RS_RULE_SAVED_DEPTH, has_frame ? 2 : 0, detail / 8)
                                   : 0;
            if (!visit(context, row))
                return;
        }
    }
}
