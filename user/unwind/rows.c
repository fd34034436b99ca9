#include "unwind/rows.h"

/* A push, a pop or a move of the stack pointer, but no call with its arguments. */
#define MAX_SHORT_ROW 8
#define MAX_PADDING 16

struct compiler {
    struct rows *rows;
    uint64_t covered;
    uint64_t end;
    int status;
};

static void append(struct compiler *compiler, uint64_t address, uint32_t rule)
{
    struct rows *rows = compiler->rows;
    bool repeats = rows->list.count && rows->list.items[rows->list.count - 1].rule == rule;
    if (!repeats && compiler->status == 0)
        compiler->status =
            array_push(&rows->list, (struct rs_row){(uint32_t)(address - rows->base), rule});
}

static bool compile_row(void *context, const struct cfi_row *row)
{
    struct compiler *compiler = context;
    if (row->end <= compiler->covered || row->start >= compiler->end)
        return true;
    if (row->start > compiler->covered)
        append(compiler, compiler->covered, RS_RULE_NO_DATA);
    append(compiler, MAX(row->start, compiler->covered), rows_compact(row));
    compiler->covered = MIN(row->end, compiler->end);
    return compiler->status == 0;
}

int rows_init(struct rows *rows, const struct cfi *cfi)
{
    uint64_t first = cfi->functions.count ? cfi->functions.items[0].start : 0;
    *rows = (struct rows){.base = MAX(first, cfi->range.start)};
    struct compiler compiler = {.rows = rows, .covered = rows->base, .end = cfi->range.end};
    array_for_each(function, &cfi->functions) {
        /* Code beyond a row's reach is left to user space, as is 32-bit code. */
        if (!cfi->is_compat && function->start + function->size - rows->base <= UINT32_MAX)
            cfi_visit_rows(cfi, function, compile_row, &compiler);
    }
    append(&compiler, compiler.covered, RS_RULE_NO_DATA);
    return compiler.status;
}

static bool is_short(const struct rs_row *row)
{
    uint32_t size = row[1].start - row->start;
    unsigned kind = RS_RULE_KIND(row->rule);
    if (kind == RS_RULE_NO_DATA)
        return size <= MAX_PADDING;
    return size <= MAX_SHORT_ROW && (kind == RS_RULE_SP || kind == RS_RULE_FP);
}

void rows_coarsen(struct rows *rows)
{
    struct rs_row *all = rows->list.items;
    size_t kept = 0;
    for (size_t first = 0, end; first < rows->list.count; first = end) {
        end = first;
        while (end + 1 < rows->list.count && is_short(&all[end]))
            end++;
        all[kept] = all[first];
        if (end > first + 1)
            all[kept].rule = RS_RULE_COMPLEX;
        else
            end = first + 1;
        kept++;
    }
    rows->list.count = kept;
}

void rows_deinit(struct rows *rows)
{
    array_free(&rows->list);
}
