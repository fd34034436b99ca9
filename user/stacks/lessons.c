#include "stacks/lessons.h"

#include <string.h>

#include "stacks/learned.h"

static bool read_lesson_code(void *context, uint64_t address, void *bytes, size_t size)
{
    const struct lesson_code *code = context;
    uint64_t offset = address - code->start;
    if (offset < code->size && size <= code->size - offset)
        memcpy(bytes, code->bytes + offset, size);
    else if (address == code->witness && size == sizeof(code->witness_bytes))
        memcpy(bytes, code->witness_bytes, size);
    else
        return false;
    return true;
}

/* Joins the rules of the bytes from `first` to `end` into spans, and returns how many. */
static size_t make_spans(const struct code_lesson *lesson, size_t first, size_t end,
                         struct flow_span *spans)
{
    size_t count = 0;
    for (size_t at = first; at < end; at++) {
        uint32_t rule = lesson->rules[at];
        if (rule == RS_RULE_NO_DATA)
            continue;
        if (at > first && lesson->rules[at - 1] == rule)
            spans[count - 1].size++;
        else
            spans[count++] =
                (struct flow_span){.start = lesson->code.start + at, .size = 1, .rule = rule};
    }
    return count;
}

void lesson_give(struct kernel *kernel, uint64_t image, uint64_t address,
                 struct code_lesson *lesson)
{
    const struct lesson_code *code = &lesson->code;
    struct flow_code reader = {.context = &lesson->code, .read = read_lesson_code};
    struct learned_code place = {.range = {0, UINT64_MAX}, .image = image, .generated = &reader};
    struct flow_span spans[LESSON_SIZE];
    /* A function's first block has all of the prologue that has run, and so needs no witness. */
    size_t plain = code->witness - code->start < RS_BLOCK_SIZE ? RS_BLOCK_SIZE : 0;
    learned_teach(kernel, &place, address,
                  &(struct flow_lesson){spans, make_spans(lesson, 0, plain, spans), 0});
    learned_teach(
        kernel, &place, address,
        &(struct flow_lesson){spans, make_spans(lesson, plain, code->size, spans), code->witness});
}
