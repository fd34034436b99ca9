#include "runtimes/dotnet/method_rules.h"

#include <string.h>

#include "unwind/rows.h"

/* `jmp *OFFSET(%rip)`, by which most calls pass through a stub. */
#define STUB_JUMP "\xff\x25"

bool dotnet_method_row(const struct dotnet_method *method, uint64_t pc, struct cursor code,
                       struct cfi_row *row)
{
    /* Stubs have no frame, and call nothing. */
    static const uint8_t frameless[WINDOWS_UNWIND_HEADER] = {1};
    struct windows_place place = {.unwind = method->is_stub ? frameless : method->unwind,
                                  .offset = pc - method->start,
                                  .function_size = method->size};
    if (!method->is_stub)
        place.code = code;
    return windows_find_row(&place, row);
}

static uint32_t rule_at(const struct dotnet_method *method, uint64_t pc, struct cursor code)
{
    struct cfi_row row;
    return dotnet_method_row(method, pc, code, &row) ? rows_compact(&row) : RS_RULE_NO_DATA;
}

static struct cursor code_at(const struct lesson_code *code, uint64_t start, uint64_t end)
{
    return cursor_over(code->bytes + (start - code->start),
                       MIN(end, code->start + code->size) - start);
}

/* RS_RULE_NO_DATA where an epilogue could go on past the lesson's code. */
static uint32_t leaf_rule(const struct dotnet_method *method, const struct lesson_code *code,
                          uint64_t pc)
{
    uint64_t end = MIN(method->start + method->size, pc + WINDOWS_MAX_EPILOGUE);
    if (end > code->start + code->size)
        return RS_RULE_NO_DATA;
    return rule_at(method, pc, code_at(code, pc, end));
}

/* Returns false if the lesson has other bytes where the method's opening was. */
static bool set_witness(const struct dotnet_method *method, struct lesson_code *code)
{
    code->witness = method->start;
    for (size_t i = 0; i < sizeof(method->opening); i++) {
        uint64_t offset = method->start + i - code->start;
        code->witness_bytes[i] = offset < code->size ? code->bytes[offset] : method->opening[i];
        if (i < method->size && code->witness_bytes[i] != method->opening[i])
            return false;
    }
    return true;
}

/*
 * A byte may start an instruction or end a call, and nothing here says which. So it gets a rule
 * only if both would give the same, or if the frame shows which it is.
 */
bool dotnet_method_fill_lesson(const struct dotnet_method *method, uint64_t pc, bool interrupted,
                               struct code_lesson *lesson)
{
    struct lesson_code *code = &lesson->code;
    /* A method that has just been freed passes for a stub, so only a jump is believed. */
    if (method->is_stub) {
        struct cursor in = code_at(code, pc, UINT64_MAX);
        if (interrupted && cursor_match_literal(&in, STUB_JUMP))
            lesson->rules[pc - code->start] = rule_at(method, pc, in);
        return true;
    }
    if (!method->is_precompiled && !set_witness(method, code))
        return false;
    uint64_t end = MIN(method->start + method->size, code->start + code->size);
    for (uint64_t at = MAX(code->start, method->start); at < end; at++) {
        uint32_t as_caller = rule_at(method, at + 1, (struct cursor){0});
        uint32_t as_leaf = leaf_rule(method, code, at);
        if (at == pc - !interrupted)
            lesson->rules[at - code->start] = interrupted ? as_leaf : as_caller;
        else if (as_leaf == as_caller)
            lesson->rules[at - code->start] = as_leaf;
    }
    return true;
}
