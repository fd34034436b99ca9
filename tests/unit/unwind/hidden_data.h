/*
 * Hides a real library's unwind data, and compares what its instructions give with that data, at
 * random instructions of .text other than padding. Each architecture's flow_test.c includes this.
 */
#pragma once

#include <fcntl.h>
#include <inttypes.h>

#include "support/test.h"
#include "symbols/elf_symbols.h"
#include "unwind/flow/search.h"
#include "unwind/rows.h"

#define ALIGNED_STACK 0x7f0000100000ull

struct library {
    struct buffer bytes;
    struct elf_summary summary;
    struct symbol_table symbols;
    struct cfi cfi;
    ARRAY(uint64_t) instructions;
    size_t false_functions;
};

struct score {
    size_t asked;
    size_t found;
    size_t wrong;
    size_t unjudged; /* of those found: from another register than the data's, with no way across */
};

static bool read_library(void *context, uint64_t address, void *bytes, size_t size)
{
    const struct library *library = context;
    array_for_each(segment, &library->summary.code) {
        uint64_t inside = address - segment->address;
        if (inside < segment->size && size <= segment->size - inside)
            return memcpy(bytes, library->bytes.data + segment->offset + inside, size);
    }
    return false;
}

/* The libraries are stripped, so this knows their exports and PLT stubs. */
static uint64_t find_symbol(void *context, uint64_t address, struct buffer *name)
{
    const struct library *library = context;
    const struct symbol *symbol = symbol_table_find(&library->symbols, address);
    if (!symbol || !(symbol->flags & (SYMBOL_GLOBAL | SYMBOL_PLT)) ||
        symbol->flags & SYMBOL_UNSIZED)
        return 0;
    symbol_put_name(&library->symbols, symbol, name);
    return symbol->start;
}

static bool decode_at(const struct library *library, uint64_t address, struct instruction *out)
{
    uint8_t bytes[INSTRUCTION_MAX_SIZE];
    return read_library((void *)library, address, bytes, sizeof(bytes)) &&
           instruction_decode(cursor_over(bytes, sizeof(bytes)), address, out);
}

/*
 * Hand-written data can be false, as in glibc's mpn functions, whose pushes it leaves out. It then
 * cannot judge: it shows no change over an instruction that adds to the stack pointer.
 */
static bool data_misses_move(const struct library *library, const struct instruction *instruction)
{
    struct cfi_row before;
    uint64_t next = instruction_end(instruction);
    return instruction_stack_change(instruction) < 0 &&
           cfi_find_row(&library->cfi, instruction->address, &before) && next < before.end &&
           before.cfa.kind == CFI_IS_REGISTER && before.cfa.number == RS_REG_SP;
}

static void list_instructions(struct library *library, const struct cfi_function *function)
{
    size_t first = library->instructions.count;
    struct instruction instruction;
    for (uint64_t at = function->start;
         at < function->start + function->size && decode_at(library, at, &instruction);
         at += instruction.size) {
        if (data_misses_move(library, &instruction)) {
            library->instructions.count = first;
            library->false_functions++;
            return;
        }
        require(instruction.is_padding || array_push(&library->instructions, at) == 0);
    }
}

static void library_load(struct library *library, const char *path)
{
    *library = (struct library){0};
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        print_message("skipped: needs %s\n", path);
        skip();
    }
    require(fd >= 0);
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    struct elf_origin origin = {fd, -1, path, NULL};
    require(elf_read_at(fd, buffer_extend(&library->bytes, size), size, 0) == 0);
    require(elf_summary_init(&library->summary, fd) == 0 && cfi_init(&library->cfi, &origin) == 0 &&
            elf_symbols_load(&library->symbols, &origin) == 0);
    CLEANUP(elf_file_close) struct elf_file file = {0};
    GElf_Shdr text;
    require(elf_file_open(&file, fd) == 0 && elf_find_section(&file, ".text", &text));
    array_for_each(function, &library->cfi.functions)
        if (function->source == CFI_EH_FRAME && function->start - text.sh_addr < text.sh_size)
            list_instructions(library, function);
    print_message("%s: %zu instructions, without %zu functions whose data is false\n", path,
                  library->instructions.count, library->false_functions);
    assert_true(library->false_functions * 100 < library->cfi.functions.count);
}

static void library_unload(struct library *library)
{
    buffer_deinit(&library->bytes);
    elf_summary_deinit(&library->summary);
    symbol_table_deinit(&library->symbols);
    cfi_deinit(&library->cfi);
    array_free(&library->instructions);
}

static struct flow_rule ask(struct library *library, struct flow_query query)
{
    CLEANUP(flow_result_deinit) struct flow_result result;
    flow_find(&(struct flow_code){library, read_library, find_symbol}, &query,
              &(uint32_t){FLOW_MAX_EFFORT}, &result);
    return result.rule;
}

/* The rule by a path from the function's true start, which the hidden data gives. */
static struct flow_rule ask_from_start(struct library *library, struct flow_query query,
                                       uint64_t address, bool lacks_fp)
{
    query.start = cfi_find_function(&library->cfi, address)->start;
    query.lacks_fp = lacks_fp;
    struct cfi_row first;
    require(cfi_find_row(&library->cfi, query.start, &first));
    struct flow_code code = {library, read_library, find_symbol};
    CLEANUP(flow_result_deinit) struct flow_result result = {0};
    CLEANUP(search_deinit) struct search search;
    uint32_t effort = FLOW_MAX_EFFORT;
    search_init(&search, &code, &effort);
    if (first.cfa.number == RS_REG_SP && first.cfa.offset == FLOW_CALL_PUSHES)
        forward_find(&search, query.start, ENTRY_KNOWN, &query, &result);
    return result.rule;
}

static struct flow_rule rule_of_row(const struct cfi_row *row)
{
    if (row->cfa.kind == CFI_IS_REGISTER)
        return (struct flow_rule){
            .is_found = true, .base = row->cfa.number, .offset = (int32_t)row->cfa.offset};
    uint32_t compact = rows_compact(row);
    return (struct flow_rule){.is_found = RS_RULE_KIND(compact) == RS_RULE_SP_INDIRECT,
                              .base = RS_REG_SP,
                              .is_stored = true,
                              .offset = (int32_t)RS_RULE_OFFSET(compact) * 8,
                              .addend = 8};
}

static bool have_one_base(const struct flow_rule *a, const struct flow_rule *b)
{
    return b->is_found && a->base == b->base && a->is_stored == b->is_stored;
}

/* Around a save or a restore, a register and its slot are both right. */
static bool slots_agree(const struct flow_rule *rule, const struct cfi_row *row)
{
    static const uint8_t kept[] = FLOW_KEPT;
    if (row->cfa.number != RS_REG_SP && row->cfa.number != RS_REG_FP)
        return true;
    for (size_t i = FLOW_KEPT_FP; i < FLOW_KEPT_COUNT; i++) {
        const struct cfi_rule *theirs = &row->registers[kept[i]];
        if (rule->places[i] < 0 && rule->places[i] != FLOW_PLACE_LOST && !rule->is_least &&
            theirs->kind == CFI_AT_OFFSET && theirs->offset != rule->places[i])
            return false;
    }
    return true;
}

static void score_instruction(struct library *library, uint64_t address, struct score *score)
{
    struct cfi_row row;
    struct instruction instruction;
    require(cfi_find_row(&library->cfi, address, &row) &&
            decode_at(library, address, &instruction));
    if (row.signal_frame || row.registers[row.return_register].kind == CFI_UNDEFINED)
        return;
    struct flow_query query = {.pc = address, .interrupted = true};
    if (instruction.exit == EXIT_CALL && random_below(2))
        query = (struct flow_query){.pc = instruction_end(&instruction)};
    struct flow_rule truth = rule_of_row(&row);
    struct flow_rule by_sp = truth;
    if (!truth.is_found || truth.is_stored || truth.base != RS_REG_SP)
        by_sp = ask_from_start(library, query, address, true);
    bool knows_sp = by_sp.is_found && by_sp.base == RS_REG_SP && !by_sp.is_stored;
    query.sp = ALIGNED_STACK - (knows_sp ? (uint64_t)by_sp.offset : 0);

    struct flow_rule rule = ask(library, query);
    score->asked++;
    if (!rule.is_found)
        return;
    score->found++;
    if (!have_one_base(&rule, &truth))
        truth =
            have_one_base(&rule, &by_sp) ? by_sp : ask_from_start(library, query, address, false);
    /* In code that no path reaches, a frame pointer is taken to point at the saved one. */
    const struct cfi_rule *fp = &row.registers[RS_REG_FP];
    if (!truth.is_found && fp->kind == CFI_AT_OFFSET && rule.base == RS_REG_FP &&
        rule.offset == -rule.places[FLOW_KEPT_FP])
        truth =
            (struct flow_rule){.is_found = true, .base = RS_REG_FP, .offset = (int32_t)-fp->offset};
    bool is_judged = have_one_base(&rule, &truth) && !rule.is_least;
    bool is_right = slots_agree(&rule, &row) &&
                    (!is_judged || (rule.offset == truth.offset && rule.addend == truth.addend));
    score->unjudged += !is_judged && is_right;
    score->wrong += !is_right;
    if (!is_right)
        print_message("at %#" PRIx64 ": register %d%+d, but the data has %d%+d\n", address,
                      rule.base, rule.offset, truth.base, truth.offset);
}

static struct score score_library(const char *path, size_t count)
{
    struct library library;
    struct score score = {0};
    library_load(&library, path);
    while (score.asked < count)
        score_instruction(
            &library, library.instructions.items[random_below(library.instructions.count)], &score);
    print_message("%s: a caller at %zu of %zu instructions; %zu wrong, %zu not judged\n", path,
                  score.found, score.asked, score.wrong, score.unjudged);
    library_unload(&library);
    return score;
}

/* A rule that could not be judged counts as not found. */
static void check_libraries(const char *const *paths, size_t count, size_t instructions)
{
    struct score all = {0};
    for (size_t i = 0; i < count; i++) {
        struct score score = score_library(paths[i], instructions);
        assert_true((score.found - score.unjudged) * 100 >= score.asked * 97);
        all.found += score.found - score.unjudged;
        all.wrong += score.wrong;
    }
    assert_true(all.wrong * 10000 < all.found);
}
