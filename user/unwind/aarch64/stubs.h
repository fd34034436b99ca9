/* arm64: lists rows for code whose rules are found one instruction at a time. No state. */
#pragma once

#include "unwind/cfi.h"

/* Lists an instruction as a CFI_PLT_STUB that has this compact rule, unless that is of no use. */
int stubs_add(struct cfi *cfi, uint64_t address, uint32_t rule);
/* Does so for each instruction from which a return is found. */
int stubs_add_code(struct cfi *cfi, const struct elf_data *data);
