#include "unwind/rows.h"

/* A push, a pop or a move of the stack pointer, but no call with its arguments. */
#define MAX_SHORT_ROW 8
#define MAX_PADDING 16

struct compiler {
    struct rows *rows;
    uint64_t covered;
    uint64_t end;
    size_t first; /* of the rows of the function in hand, whose rules may yet change */
    struct cfi_survey survey;
    int status;
};

static void append(struct compiler *compiler, uint64_t address, uint32_t rule)
{
    struct rows *rows = compiler->rows;
    bool repeats =
        rows->list.count > compiler->first && rows->list.items[rows->list.count - 1].rule == rule;
    if (!repeats && compiler->status == 0)
        compiler->status =
            array_push(&rows->list, (struct rs_row){(uint32_t)(address - rows->base), rule});
}

static bool compile_row(void *context, const struct cfi_row *row)
{
    struct compiler *compiler = context;
    cfi_survey_row(&compiler->survey, row);
    if (row->end <= compiler->covered || row->start >= compiler->end)
        return true;
    if (row->start > compiler->covered)
        append(compiler, compiler->covered, RS_RULE_NO_DATA);
    append(compiler, MAX(row->start, compiler->covered), rows_compact(row));
    compiler->covered = MIN(row->end, compiler->end);
    return compiler->status == 0;
}

static uint32_t rule_by_trust(uint32_t rule, enum cfi_trust trust)
{
    unsigned kind = RS_RULE_KIND(rule);
    if (trust == CFI_DOUBTED && (kind == RS_RULE_SP || kind == RS_RULE_FP))
        return rule | RS_RULE_DOUBTED;
    return trust == CFI_INSTALLS_HANDLER && kind != RS_RULE_NO_DATA ? RS_RULE_COMPLEX : rule;
}

static void compile_function(struct compiler *compiler, const struct cfi *cfi,
                             const struct cfi_function *function)
{
    struct rows *rows = compiler->rows;
    size_t kept = compiler->first = rows->list.count;
    compiler->survey = (struct cfi_survey){0};
    cfi_visit_rows(cfi, function, compile_row, compiler);
    enum cfi_trust trust = cfi_survey_result(&compiler->survey, function);
    for (size_t i = kept; i < rows->list.count; i++) {
        struct rs_row row = rows->list.items[i];
        row.rule = rule_by_trust(row.rule, trust);
        if (kept == 0 || rows->list.items[kept - 1].rule != row.rule)
            rows->list.items[kept++] = row;
    }
    rows->list.count = kept;
    compiler->first = 0;
}

int rows_init(struct rows *rows, const struct cfi *cfi)
{
    uint64_t first = cfi->functions.count ? cfi->functions.items[0].start : 0;
    *rows = (struct rows){.base = MAX(first, cfi->range.start)};
    struct compiler compiler = {.rows = rows, .covered = rows->base, .end = cfi->range.end};
    array_for_each(function, &cfi->functions) {
        /* Code beyond a row's reach is left to user space, as is 32-bit code. */
        if (!cfi->is_compat && function->start + function->size - rows->base <= UINT32_MAX)
            compile_function(&compiler, cfi, function);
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
