/* Reads and decodes a target's code, within an effort. */
#include "unwind/flow/search.h"

#define CODE_ALIGNMENT 16
#define LINE_EFFORT 8
#define EDGE_EFFORT 4

void search_init(struct search *search, const struct flow_code *code, uint32_t *effort)
{
    search->code = code;
    search->effort = effort;
    search->is_generated = search->passed_alignment = false;
    search->dispatch = NULL;
    search->dead = search->verdicts = (struct map){0};
    for (size_t i = 0; i < CODE_LINES; i++)
        search->lines[i].is_tried = false;
}

void search_deinit(struct search *search)
{
    map_deinit(&search->dead);
    map_deinit(&search->verdicts);
}

static const struct code_line *line_of(struct search *search, uint64_t address)
{
    struct code_line *line = &search->lines[address / CODE_LINE % CODE_LINES];
    uint64_t start = address - address % CODE_LINE;
    if (line->is_tried && line->start == start)
        return line;
    const struct flow_code *code = search->code;
    flow_spend(search->effort, LINE_EFFORT);
    line->start = start;
    line->is_tried = true;
    line->size = sizeof(line->bytes);
    if (!code->read(code->context, start, line->bytes, line->size))
        line->size = 0;
    return line;
}

/* Near an end of the code, where only some of a line can be read. */
static bool decode_at_edge(const struct flow_code *code, uint64_t address,
                           struct instruction *instruction)
{
    uint8_t bytes[2 * INSTRUCTION_MAX_SIZE];
    if (code->read(code->context, address, bytes, sizeof(bytes)))
        return instruction_decode(cursor_over(bytes, sizeof(bytes)), address, instruction);
    size_t size = 0;
    while (size < INSTRUCTION_MAX_SIZE &&
           code->read(code->context, address + size, bytes + size, RS_INSTRUCTION_UNIT))
        size += RS_INSTRUCTION_UNIT;
    return instruction_decode(cursor_over(bytes, size), address, instruction);
}

bool search_decode(struct search *search, uint64_t address, struct instruction *instruction)
{
    if (*search->effort == 0)
        return false;
    flow_spend(search->effort, 1);
    const struct code_line *line = line_of(search, address);
    if (line->size == 0) {
        flow_spend(search->effort, EDGE_EFFORT);
        return decode_at_edge(search->code, address, instruction);
    }
    size_t inside = address % CODE_LINE;
    return instruction_decode(cursor_over(line->bytes + inside, line->size - inside), address,
                              instruction);
}

bool search_is_aligned_anew(struct search *search, uint64_t address)
{
    struct instruction next;
    return address % CODE_ALIGNMENT == 0 ||
           (search_decode(search, address, &next) && next.is_padding);
}

#ifdef RS_AARCH64
static const uint8_t call_sizes[] = {4};
#else
static const uint8_t call_sizes[] = {5, 2, 3, 4, 6, 7};
#endif

bool flow_call_before(const struct flow_code *code, uint64_t pc, struct instruction *call)
{
    for (size_t i = 0; i < COUNT_OF(call_sizes); i++) {
        uint8_t bytes[INSTRUCTION_MAX_SIZE];
        size_t size = call_sizes[i];
        if (!code->read(code->context, pc - size, bytes, size) ||
            !instruction_decode(cursor_over(bytes, size), pc - size, call) ||
            call->exit != EXIT_CALL || call->size != size)
            continue;
        /* The end of a longer call can look like a direct one, whose target is then anywhere. */
        if (!call->target || i + 1 == COUNT_OF(call_sizes) ||
            code->read(code->context, call->target, bytes, RS_INSTRUCTION_UNIT))
            return true;
    }
    return false;
}
