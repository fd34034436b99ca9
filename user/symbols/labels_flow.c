/*
 * A label such as `again` looks just like a local function that was given no type. The code tells
 * them apart: a function is called, and a label is reached from the start of the function before
 * it without a call. A symbol that is neither, such as the target of a jump table, stays doubtful.
 */
#include <errno.h>

#include "base/cleanup.h"
#include "base/map.h"
#include "symbols/labels.h"
#include "unwind/flow/instruction.h"

/* How far a local function's callers are looked for, and how long a function may be. */
#define MAX_DISTANCE 65536
/* For one table. Once they are used up, the symbols that are left stay doubtful. */
#define MAX_INSTRUCTIONS (8u << 20)
#define CODE_BLOCK 8192

struct label_search {
    struct symbol_table *table;
    struct elf_reader code; /* one section */
    size_t instructions_left;
    struct map seen; /* the set of addresses reached from the function in hand */
    ARRAY(uint64_t) pending;
};

static void label_search_deinit(struct label_search *search)
{
    elf_reader_deinit(&search->code);
    map_deinit(&search->seen);
    array_free(&search->pending);
}

static bool decode(struct label_search *search, uint64_t address, struct instruction *instruction)
{
    if (search->instructions_left == 0)
        return false;
    search->instructions_left--;
    uint64_t offset = address - search->code.span.address;
    return instruction_decode(elf_reader_at(&search->code, offset, INSTRUCTION_MAX_SIZE), address,
                              instruction);
}

static struct symbol *symbol_at(const struct label_search *search, uint64_t address)
{
    size_t rank = array_rank(&search->table->symbols, address);
    struct symbol *symbol = rank ? &search->table->symbols.items[rank - 1] : NULL;
    return symbol && symbol->start == address ? symbol : NULL;
}

/* Returns where it stopped. */
static uint64_t note_calls(struct label_search *search, uint64_t start, uint64_t end)
{
    uint64_t at = start;
    while (at < end && search->instructions_left) {
        struct instruction call;
        if (!decode(search, at, &call)) {
            at += INSTRUCTION_MAX_SIZE == 4 ? 4 : 1;
            continue;
        }
        at = instruction_end(&call);
        /* A call of the next instruction only finds out its address. */
        if (call.exit != EXIT_CALL || call.target == at ||
            MAX(call.target, at) - MIN(call.target, at) > MAX_DISTANCE / 2)
            continue;
        struct symbol *callee = symbol_at(search, call.target);
        if (callee)
            callee->flags &= ~SYMBOL_DOUBTFUL;
    }
    return at;
}

/* Each sweep starts well before any call that counts, so that it is in step with the code there. */
static void find_called(struct label_search *search, size_t first, size_t end)
{
    const struct elf_span *section = &search->code.span;
    uint64_t swept = section->address;
    for (size_t i = first; i < end; i++) {
        const struct symbol *symbol = &search->table->symbols.items[i];
        if (!(symbol->flags & SYMBOL_DOUBTFUL))
            continue;
        uint64_t offset = symbol->start - section->address;
        swept = note_calls(search, MAX(swept, symbol->start - MIN(offset, MAX_DISTANCE)),
                           symbol->start + MIN(section->size - offset, MAX_DISTANCE / 2));
    }
}

/* Follows the code from `start` until it has no next instruction, or has been seen. */
static int follow_run(struct label_search *search, struct address_range range, uint64_t start)
{
    bool is_after_call = false;
    bool may_have_ended = false; /* with a call that does not return, and then padding */
    for (uint64_t at = start; address_range_has(range, at) && !map_get(&search->seen, at);) {
        if (may_have_ended && symbol_at(search, at))
            return 0;
        if (map_put(&search->seen, at, true))
            return -ENOMEM;
        struct instruction instruction;
        if (!decode(search, at, &instruction))
            return 0;
        if ((instruction.exit == EXIT_JUMP || instruction.exit == EXIT_BRANCH) &&
            array_push(&search->pending, instruction.target))
            return -ENOMEM;
        if (!instruction_goes_on(&instruction))
            return 0;
        may_have_ended = is_after_call && instruction.is_padding;
        if (!instruction.is_padding)
            is_after_call = instruction.exit == EXIT_CALL || instruction.exit == EXIT_SYSCALL;
        at = instruction_end(&instruction);
    }
    return 0;
}

static int follow_function(struct label_search *search, struct address_range range)
{
    map_deinit(&search->seen);
    int status = follow_run(search, range, range.start);
    while (status == 0 && search->pending.count)
        status = follow_run(search, range, search->pending.items[--search->pending.count]);
    return status;
}

static bool may_continue_in(const struct symbol *symbol, const struct symbol *next)
{
    return symbol->flags & SYMBOL_UNSIZED && next->flags & SYMBOL_DOUBTFUL &&
           symbol->start + symbol->size == next->start;
}

/* Gives each function the code of its labels, and leaves those with a size of 0. */
static int join_labels(struct label_search *search, size_t first, size_t end)
{
    struct symbol *all = search->table->symbols.items;
    for (size_t next = first + 1, last = first; next < end; next++) {
        struct symbol *function = &all[next - 1];
        last = MAX(last, next - 1);
        while (last + 1 < end && may_continue_in(&all[last], &all[last + 1]))
            last++;
        if (last < next)
            continue;
        uint64_t size = MIN(all[last].start + all[last].size - function->start, MAX_DISTANCE);
        if (follow_function(search,
                            (struct address_range){function->start, function->start + size}))
            return -ENOMEM;
        for (; next <= last && map_get(&search->seen, all[next].start); next++) {
            function->size = MIN((uint64_t)function->size + all[next].size, SYMBOL_MAX_SIZE);
            all[next].size = 0;
        }
    }
    return 0;
}

static int search_section(struct label_search *search, int fd, const struct elf_span *span)
{
    const struct symbol_table *table = search->table;
    if (span->packing != ELF_PLAIN || span->address + span->size <= span->address)
        return 0;
    size_t first = span->address ? array_rank(&table->symbols, span->address - 1) : 0;
    size_t end = array_rank(&table->symbols, span->address + span->size - 1);
    /* Sections that overlap would otherwise have each symbol looked at without end. */
    search->instructions_left -= MIN(search->instructions_left, end - first);
    if (search->instructions_left == 0)
        return 0;
    elf_reader_deinit(&search->code);
    search->code = elf_reader_over(fd, span, CODE_BLOCK);
    find_called(search, first, end);
    return search->instructions_left ? join_labels(search, first, end) : 0;
}

int labels_drop_by_flow(struct symbol_table *table, const struct elf_file *file)
{
    bool has_doubt = false;
    array_for_each(symbol, &table->symbols)
        has_doubt |= (symbol->flags & SYMBOL_DOUBTFUL) != 0;
    if (!has_doubt || !elf_file_is_native(file))
        return 0;
    CLEANUP(label_search_deinit)
    struct label_search search = {.table = table, .instructions_left = MAX_INSTRUCTIONS};
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        GElf_Shdr header;
        struct elf_span span;
        if (gelf_getshdr(section, &header) && header.sh_flags & SHF_EXECINSTR &&
            header.sh_type == SHT_PROGBITS && elf_section_span(file, &header, &span) == 0 &&
            search_section(&search, file->fd, &span))
            return -ENOMEM;
    }
    size_t kept = 0;
    array_for_each(symbol, &table->symbols)
        if (symbol->size)
            table->symbols.items[kept++] = *symbol;
    table->symbols.count = kept;
    return 0;
}
