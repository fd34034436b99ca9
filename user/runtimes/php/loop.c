/*
 * The native frames that are calls of execute_ex, the VM's loop.
 *
 * GCC moves the loop's unlikely code to a function of its own. And in GCC's builds, which have the
 * hybrid VM, the loop jumps to the JIT's code, which works in the loop's frame and jumps back.
 * Either is shown as execute_ex, so that a PHP function has one place in a call tree.
 */
#include <string.h>

#include "base/cleanup.h"
#include "model/binary.h"
#include "runtimes/php/php.h"

#define MAX_LOOP_SIZE (1u << 20)
#define COLD_REACH 65536ull

static bool read_loop(void *context, uint64_t address, void *bytes, size_t size)
{
    const struct elf_data *loop = context;
    uint64_t offset = address - loop->address;
    if (offset > loop->size || size > loop->size - offset)
        return false;
    memcpy(bytes, loop->bytes + offset, size);
    return true;
}

/* Compilers reach it by branches. A plain jump out of the loop could also be a tail call. */
static uint64_t find_cold_part(const struct elf_data *loop)
{
    struct instruction instruction;
    for (uint64_t at = 0; at < loop->size; at += instruction.size) {
        if (!instruction_decode(elf_data_from(loop, at), loop->address + at, &instruction))
            return 0;
        if (instruction.exit == EXIT_BRANCH && instruction.target - loop->address >= loop->size)
            return instruction.target;
    }
    return 0;
}

void php_study_loop(const struct file_scan *scan, struct runtime_finding *finding)
{
    struct php_facts *facts = finding->facts;
    CLEANUP(elf_data_deinit) struct elf_data loop = {0};
    if (elf_read_loaded(&scan->elf, finding->loop_start,
                        MIN(facts->layout.loop_size, MAX_LOOP_SIZE), &loop))
        return;
    loop.address = finding->loop_start;
    facts->cold_loop = find_cold_part(&loop);
    flow_find_dispatch(&(struct flow_code){.context = &loop, .read = read_loop}, loop.address,
                       RS_PHP_REG_OP, &finding->dispatch);
}

static bool is_cold_part(struct runtime_file file, struct code_address frame)
{
    uint64_t cold = php_facts_of(file)->cold_loop;
    if (!cold || frame.address - cold + COLD_REACH > 2 * COLD_REACH || !frame.module ||
        !module_is_same_file(frame.module, file.module))
        return false;
    const struct cfi *cfi = binary_cfi(frame.module, frame.address);
    const struct cfi_function *function = cfi ? cfi_find_function(cfi, frame.address) : NULL;
    return function && cold - function->start < function->size;
}

/* Opcache's code is in memory that the workers share, and PCRE's is not. */
static bool is_jit_code(const struct process *process, struct code_address frame)
{
    if (!frame.module || frame.module->kind != MODULE_GENERATED)
        return false;
    const struct mapping *mapping = process_find_mapping(process, frame.address);
    return mapping && mapping->shared_inode;
}

void php_gather_loop(struct runtime_instance *instance, const struct process *process,
                     struct code_address *frames, size_t count)
{
    struct runtime_file file = instance->file;
    const struct runtime_finding *finding = file.finding;
    struct php_state *state = instance->state;
    state->is_leaf_compiled = count && is_jit_code(process, frames[0]);
    const struct mapping *own = process_find_mapping(process, finding->loop_start + file.bias);
    if (!own || !own->module->binary || !module_is_same_file(own->module, file.module))
        return;
    /* The JIT's code also calls stubs of its own, which have frames. */
    bool is_caller_jit = false;
    for (size_t i = count; i-- > 0;) {
        bool is_jit = finding->dispatch.rule.is_found && is_jit_code(process, frames[i]);
        if (is_jit ? !is_caller_jit : is_cold_part(file, frames[i]))
            frames[i] = (struct code_address){own->module, finding->loop_start};
        is_caller_jit = is_jit;
    }
}
