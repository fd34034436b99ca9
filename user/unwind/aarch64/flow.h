/*
 * arm64: finds a row of CFI from instructions alone. No state.
 *
 * It follows the code from an address to a return, and notes what is done to each register on the
 * way. That needs no symbol, holds in prologues and epilogues, and covers a leaf whose return
 * address never leaves its register. Calls on the way are taken to keep to the ABI.
 */
#pragma once

#include "unwind/cfi.h"

struct flow_code {
    void *context;
    bool (*read)(void *context, uint64_t address, uint32_t *instruction);
};

enum flow_result {
    FLOW_NO_RETURN,
    FLOW_EXACT,
    FLOW_LEAST_SP, /* the caller's stack pointer may be higher than the row says */
};

/* Sets all of `row` but its range. */
enum flow_result flow_find_row(const struct flow_code *code, uint64_t address, struct cfi_row *row);

/* Lists an instruction as a CFI_PLT_STUB that has this compact rule, unless that is of no use. */
int stubs_add(struct cfi *cfi, uint64_t address, uint32_t rule);
/* Does so for each instruction from which a return is found. */
int stubs_add_code(struct cfi *cfi, const struct elf_data *data);
