/*
 * Finds the interpreter's own functions in a file that may be stripped. The unwind data gives the
 * bounds of every function. The nearest calls from rb_yield lead to the loop over instructions,
 * which is large and ends each instruction with a computed jump; and its caller is rb_vm_exec.
 */
#include <errno.h>

#include "base/cleanup.h"
#include "runtimes/ruby/ruby.h"
#include "unwind/flow/instruction.h"

#define MAX_VISITS 512
#define MAX_FUNCTION_SIZE (1 << 20)
#define LEAST_CORE_SIZE 8192
#define LEAST_CORE_JUMPS 40

struct visit {
    struct address_range range;
    struct address_range cold;
    size_t caller;
};

struct search {
    const struct file_scan *scan;
    struct cfi cfi;
    size_t count;
    struct visit visits[MAX_VISITS];
};

/* Empty if there is none. */
static struct address_range function_at(const struct search *search, uint64_t address)
{
    const struct cfi_function *function = cfi_find_function(&search->cfi, address);
    return function ? (struct address_range){function->start, function->start + function->size}
                    : (struct address_range){0};
}

static void add_visit(struct search *search, uint64_t address, size_t caller)
{
    struct address_range range = function_at(search, address);
    if (!address || range.start != address || search->count == MAX_VISITS)
        return;
    for (size_t i = 0; i < search->count; i++)
        if (search->visits[i].range.start == address)
            return;
    search->visits[search->count++] = (struct visit){range, .caller = caller};
}

/* Adds its callees to the search. Returns whether it is the loop. */
static bool visit_function(struct search *search, size_t number)
{
    struct visit *visit = &search->visits[number];
    struct address_range range = visit->range;
    CLEANUP(elf_data_deinit) struct elf_data code = {0};
    if (elf_read_loaded(&search->scan->elf, range.start,
                        MIN(range.end - range.start, (uint64_t)MAX_FUNCTION_SIZE), &code))
        return false;
    size_t jumps = 0;
    struct instruction instruction;
    for (size_t at = 0; at < code.size; at += instruction.size) {
        if (!instruction_decode(elf_data_from(&code, at), range.start + at, &instruction))
            break;
        bool leaves = instruction.target < range.start || instruction.target >= range.end;
        jumps += instruction.exit == EXIT_COMPUTED;
        if (leaves && (instruction.exit == EXIT_CALL || instruction.exit == EXIT_JUMP))
            add_visit(search, instruction.target, number);
        if (leaves && instruction.exit == EXIT_BRANCH)
            visit->cold = function_at(search, instruction.target);
    }
    return code.size >= LEAST_CORE_SIZE && jumps >= LEAST_CORE_JUMPS;
}

static bool search_calls(struct search *search, struct ruby_functions *functions)
{
    /* Up to 3.2 it is exported, and so may be called through a table that is not followed here. */
    const struct elf_exports *exports = &search->scan->exports;
    add_visit(search,
              elf_exports_find(exports, "rb_vm_exec") ?: elf_exports_find(exports, "rb_yield"), 0);
    for (size_t i = 0; i < search->count; i++) {
        if (!visit_function(search, i) || i == 0)
            continue;
        const struct visit *exec = &search->visits[search->visits[i].caller];
        *functions = (struct ruby_functions){exec->range, exec->cold, search->visits[i].range};
        return true;
    }
    return false;
}

bool ruby_find_functions(const struct file_scan *scan, struct ruby_functions *functions)
{
    AUTO_FREE struct search *search = calloc(1, sizeof(*search));
    if (!search) {
        elf_note_failure(-ENOMEM);
        return false;
    }
    search->scan = scan;
    bool is_found =
        elf_read_section(&scan->elf, ".eh_frame", &search->cfi.sections[CFI_EH_FRAME]) == 0 &&
        cfi_index(&search->cfi) == 0 && search_calls(search, functions);
    cfi_deinit(&search->cfi);
    return is_found;
}
