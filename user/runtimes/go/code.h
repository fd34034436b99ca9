/* What the instructions of some of the runtime's functions show. Each architecture has a code.c. */
#pragma once

#include "abi/registers.h"
#include "abi/runtimes/go/layout.h"
#include "elf/elf_file.h"

#ifdef RS_AARCH64
#define GO_FUNCTION_THAT_LOADS_G "runtime.load_g"
#else
#define GO_FUNCTION_THAT_LOADS_G "runtime.morestack"
#endif

/* Addresses that code may refer to. Some are false, so each has to be checked. Zeroed is empty. */
struct go_operands {
    size_t count;
    uint64_t addresses[48];
};

static inline void go_operands_add(struct go_operands *operands, uint64_t address)
{
    for (size_t i = 0; i < operands->count; i++)
        if (operands->addresses[i] == address)
            return;
    if (operands->count < COUNT_OF(operands->addresses))
        operands->addresses[operands->count++] = address;
}

void go_code_add_operands(const struct elf_data *code, struct go_operands *operands);
/*
 * Sets `thread_local` or `thread_local_slot` from GO_FUNCTION_THAT_LOADS_G. The place depends on
 * the thread-local data of the C code that is linked with it.
 */
bool go_code_find_thread_local(const struct elf_data *code, struct rs_go *layout);
