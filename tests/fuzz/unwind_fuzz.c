/*
 * CFI entries, programs and expressions, compact rows, Windows' unwind data and the following of
 * code that has none. Parts: choices, .eh_frame, .debug_frame, code, Windows' data, and a stack.
 */
#include "fuzz.h"
#include "runtimes/dotnet/windows_unwind.h"
#include "unwind/rows.h"
#include "unwind/unwinder.h"

#define CODE 0x1000ull
#define CODE_SIZE 0x1000ull
#define GENERATED 0x4000ull
#define STACK 0x8000ull
#define EFFORT 20000 /* small, so that it also runs out */
#define EH_FRAME 0x2000ull

struct process {
    struct cfi cfi;
    struct cursor code;
    struct cursor windows;
    uint64_t symbol_size; /* of every symbol; 0 if there are none */
};

static enum rs_stop locate(void *context, uint64_t address, struct unwind_code *code)
{
    struct process *process = context;
    *code = (struct unwind_code){address - CODE < CODE_SIZE ? &process->cfi : NULL, 0};
    return code->cfi || address - GENERATED < CODE_SIZE ? RS_STOP_NONE : RS_STOP_NOT_CODE;
}

static bool read_code(void *context, uint64_t address, void *bytes, size_t size)
{
    struct cursor in = ((struct process *)context)->code;
    cursor_take(&in, address - (address < GENERATED ? CODE : GENERATED));
    const uint8_t *code = cursor_take(&in, size);
    return !in.failed && memcpy(bytes, code, size);
}

static uint64_t symbol_start(void *context, uint64_t address, struct buffer *name)
{
    (void)name;
    const struct process *process = context;
    bool has_one = process->symbol_size && address - CODE < CODE_SIZE;
    return has_one ? address - (address - CODE) % process->symbol_size : 0;
}

static enum rs_stop generated_row(void *context, uint64_t pc, bool interrupted, struct cfi_row *row)
{
    const struct process *process = context;
    size_t left = cursor_left(&process->windows);
    size_t size = left < WINDOWS_UNWIND_HEADER ? 0 : windows_unwind_size(process->windows.at);
    if (!size || size > left)
        return RS_STOP_NO_TABLE;
    struct windows_place place = {fuzz_copy(process->windows.at, size), pc - GENERATED, CODE_SIZE,
                                  process->code};
    cursor_take(&place.code, interrupted ? place.offset : UINT64_MAX);
    place.code = cursor_over(place.code.at, MIN(cursor_left(&place.code), WINDOWS_MAX_EPILOGUE));
    return windows_find_row(&place, row) ? RS_STOP_NONE : RS_STOP_BAD_FRAME;
}

static bool keeps_frame_pointer(void *context)
{
    return ((const struct process *)context)->symbol_size % 2;
}

static void learn(void *context, uint64_t address, const struct flow_lesson *lesson)
{
    (void)context;
    (void)address;
    for (const struct flow_span *span = lesson->spans; span < lesson->spans + lesson->count;
         span++) {
        unsigned kind = RS_RULE_KIND(span->rule);
        require(span->size > 0 && !(span->rule & RS_RULE_DOUBTED));
        require(kind != RS_RULE_NO_DATA && kind != RS_RULE_NO_TABLE && kind < RS_RULE_GENERATED);
    }
}

static struct elf_data section(struct cursor part, uint64_t address)
{
    return (struct elf_data){(uint8_t *)part.at, cursor_left(&part), address, false};
}

static void check_rows(const struct cfi *cfi)
{
    uint64_t covered = 0;
    array_for_each(function, &cfi->functions) {
        require(function->start >= covered && function->size > 0);
        covered = function->start + function->size;
    }
    CLEANUP(rows_deinit) struct rows rows;
    require(rows_init(&rows, cfi) == 0 && rows.list.count > 0);
    for (size_t i = 1; i < rows.list.count; i++)
        require(rows.list.items[i - 1].start < rows.list.items[i].start);
    require(rows.list.items[rows.list.count - 1].rule == RS_RULE_NO_DATA);
}

/* Addresses have 16 bits here, so that a changed byte or two often gives a useful one. */
static const struct rs_copy *make_copy(struct cursor *choices, struct cursor stack)
{
    struct rs_copy copy = {.start = STACK, .size = (uint32_t)(cursor_left(&stack) / 2 * 8)};
    copy.interrupted = cursor_byte(choices) & 1;
    copy.readable = cursor_byte(choices) & 1 ? 1 : RS_COPY_WHOLE;
    copy.stack_top = cursor_fixed(choices, 2);
    copy.registers.value[RS_REG_PC] = cursor_fixed(choices, 2);
    copy.registers.value[RS_REG_SP] = cursor_fixed(choices, 2);
    for (unsigned number = 0; number < RS_REG_COUNT; number++)
        if (number != RS_REG_PC && number != RS_REG_SP)
            copy.registers.value[number] = cursor_fixed(choices, 2);
    copy.registers.known = RS_REGS_ALL & ~cursor_fixed(choices, 8);
    copy.probes.page = cursor_fixed(choices, 2);
    copy.probes.moment = cursor_byte(choices) % (RS_PROBE_JUMPING + 1);
    copy.probes.return_count = cursor_byte(choices) % (RS_MAX_PROBED_RETURNS + 1);
    copy.size = MIN(copy.size, (RS_COPY_PAGES - 1) * RS_COPY_PAGE);

    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    buffer_put(&bytes, &copy, sizeof(copy));
    uint64_t *words = buffer_extend(&bytes, copy.size);
    require(!bytes.failed);
    for (size_t i = 0; i < copy.size / 8; i++)
        words[i] = cursor_fixed(&stack, 2);
    for (size_t i = 0; i < 2 * (size_t)copy.probes.return_count; i++)
        buffer_put_fixed(&bytes, cursor_fixed(choices, 2), 8);
    require(!bytes.failed);
    return fuzz_copy(bytes.data, bytes.size);
}

void fuzz_one(struct cursor in)
{
    struct cursor choices = fuzz_part(&in);
    struct process process = {.symbol_size = cursor_byte(&choices)};
    process.cfi.sections[CFI_EH_FRAME] = section(fuzz_part(&in), EH_FRAME);
    process.cfi.sections[CFI_DEBUG_FRAME] = section(fuzz_part(&in), 0);
    process.code = fuzz_part(&in);
    process.windows = fuzz_part(&in);
    require(cfi_index(&process.cfi) == 0);
    check_rows(&process.cfi);

    CLEANUP(flow_memory_deinit) struct flow_memory memory = {0};
    uint32_t effort = EFFORT;
    struct unwind_process callbacks = {.context = &process,
                                       .locate = locate,
                                       .read_code = read_code,
                                       .symbol_start = symbol_start,
                                       .generated_row = generated_row,
                                       .keeps_frame_pointer = keeps_frame_pointer,
                                       .learn = learn,
                                       .memory = &memory,
                                       .effort = &effort};
    static uint64_t frames[RS_MAX_USER_FRAMES];
    size_t count = 0;
    const struct rs_copy *copy = make_copy(&choices, fuzz_part(&in));
    callbacks.unlearned = copy->registers.value[RS_REG_PC];
    unwind_data_holds(&callbacks, callbacks.unlearned);
    enum rs_stop stop = unwind_copy(&callbacks, copy, frames, &count);
    require(effort <= EFFORT);
    require(stop != RS_STOP_NONE && stop < RS_STOP_COUNT && count > 0);
    array_free(&process.cfi.functions);
}
